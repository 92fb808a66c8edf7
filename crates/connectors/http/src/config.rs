//! The keys of a table. The doc comments are the descriptions that editors show.

use alluvion_http_client::Reply;
use alluvion_tabular::GridOptions;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct EndpointOptions {
    pub path: Option<String>,
    pub records: Option<String>,
    /// API: true if the response, or what it has at `records`, is one record.
    pub single_record: Option<bool>,
    /// API: default `GET`, or `POST` with a body.
    pub method: Option<Method>,
    /// API: the URL's parameters. A list repeats its parameter.
    pub params: Option<IndexMap<String, Value>>,
    /// API: the request's headers.
    pub headers: Option<IndexMap<String, String>>,
    /// API: the request's JSON body.
    pub body: Option<Value>,
    /// API: how to get the next page.
    pub paginate: Option<Paginate>,
    /// API: the parent table. This table is requested once for each of the parent's records.
    pub parent: Option<String>,
    /// API: with `parent`, how many requests run at once. Default: 4.
    pub concurrency: Option<usize>,
    /// API: the statuses that mean that there are no records, such as 404.
    pub empty_on: Option<Vec<u64>>,
    /// API: the cursor's first value, such as the date of a backfill.
    pub start: Option<String>,
    /// API: how `{cursor}` and a window spell a time: `unix`, `unix_ms`, or a pattern like `%Y-%m-%d`. Default: as the records do.
    pub cursor_format: Option<String>,
    /// API: how much time one request asks for, such as `30d`, by `{window.start}` and `{window.end}`. Each window is committed separately.
    pub window: Option<String>,
    /// The key is also one of files, which have more values for it. So it is read apart.
    #[serde(skip)]
    pub format: Option<Format>,
    /// Its keys stand beside these, and are read apart.
    #[serde(skip)]
    pub grid: GridOptions,
    /// The names and values that the request has taken from the environment.
    #[serde(skip)]
    pub variables: Vec<(String, String)>,
}

impl EndpointOptions {
    pub fn path_and_query(&self) -> (&str, &str) {
        let path = self.path.as_deref().unwrap_or_default();
        path.split_once('?').unwrap_or((path, ""))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Jsonl,
    Csv,
    Tsv,
}

impl Format {
    /// The format that the response's Content-Type names.
    pub fn of_reply(reply: &Reply) -> Self {
        let kind =
            reply.header("content-type").and_then(|kind| kind.split(';').next()).unwrap_or_default().to_lowercase();
        let known = [
            ("ndjson", Self::Jsonl),
            ("jsonl", Self::Jsonl),
            ("json-lines", Self::Jsonl),
            ("csv", Self::Csv),
            ("comma-separated", Self::Csv),
            ("tab-separated", Self::Tsv),
        ];
        known.into_iter().find(|(name, _)| kind.contains(name)).map_or(Self::Json, |(_, format)| format)
    }

    pub fn is_csv(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "post")]
    Post,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    /// The list has one page.
    #[default]
    None,
    /// The `Link` header's `rel="next"`.
    LinkHeader,
    /// A URL in the response.
    NextUrl,
    /// A token in the response.
    Cursor,
    /// The count of the records so far.
    Offset,
    /// The page's number.
    Page,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paginate {
    #[serde(rename = "type")]
    pub style: Style,
    /// Where the response has the next URL or token. Default: `next`, or `next_cursor`.
    pub path: Option<String>,
    /// In place of `path`: the response header that has the next URL or token.
    pub header: Option<String>,
    /// In place of `path`: the field of the page's last record that is the token.
    pub last_record: Option<String>,
    /// The parameter that takes the token, offset or number. Default: `cursor`, `offset` or `page`.
    pub param: Option<String>,
    /// In place of `param`: the path in the request's body.
    pub body_field: Option<String>,
    /// In place of `param`: the request's header.
    pub request_header: Option<String>,
    /// What the first request sends. Default: no token, offset 0, page 1.
    #[schemars(with = "Option<Value>")]
    pub first: Option<String>,
    /// Where the response says whether there is another page.
    pub has_more: Option<String>,
    /// In place of `has_more`: where the response says whether this is the last page.
    pub is_last: Option<String>,
    /// Where the response has the count of all records.
    pub total: Option<String>,
    /// In place of `total`: the response header that has the count of all records.
    pub total_header: Option<String>,
    /// False for an API that takes only offsets at the start of a page.
    pub overlap: Option<bool>,
    /// The most records that the API gives for one query. When it is reached, a new query starts from the last cursor value.
    pub result_cap: Option<u64>,
    /// Stop after this many pages, with a warning, and without a sweep.
    pub max_pages: Option<u64>,
}
