//! A table's config, checked, and the requests that it makes.

pub mod query;
pub mod template;
pub mod window;

use std::collections::BTreeSet;

use alluvion_core::{Error, Extract, Result, Table, is_null_marker, refuse};
use alluvion_http_client::{Reply, Request, Url, add_param, set_param};
use alluvion_source_kit::fields::{Scalar, json_in};
use alluvion_source_kit::{CursorValue, TimeFormat};
use serde_json::{Value, json};

use self::template::{CURSOR, OF_WINDOW, PARENT, Values, WINDOW_START, link_field, placeholders};
use self::window::{START_FIELD, Window};
use crate::config::{EndpointOptions, Format, Method, Paginate, Style};
use crate::record::{Content, Record};

pub struct Endpoint {
    pub table: Table,
    pub options: EndpointOptions,
    pub paginate: Paginate,
    pub format: Option<TimeFormat>,
    pub window: Option<Window>,
    /// The placeholders that the table's requests use.
    names: BTreeSet<String>,
}

/// Every text of the request that may have placeholders, with its key.
fn templates(options: &EndpointOptions) -> impl Iterator<Item = (&'static str, String)> {
    fn strings(value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(strings).collect(),
            Value::Object(members) => members.values().flat_map(strings).collect(),
            other => other.as_str().map(str::to_owned).into_iter().collect(),
        }
    }
    let EndpointOptions { path, params, headers, body, .. } = options;
    let parts = [("path", json!(path)), ("params", json!(params)), ("headers", json!(headers)), ("body", json!(body))];
    parts.into_iter().flat_map(|(key, part)| strings(&part).into_iter().map(move |text| (key, text)))
}

pub fn is_secret_name(name: &str) -> bool {
    ["auth", "cookie", "key", "password", "secret", "token"].iter().any(|part| name.to_lowercase().contains(part))
}

impl Endpoint {
    pub fn new(table: Table, options: EndpointOptions) -> Result<Self> {
        let texts: Vec<String> = templates(&options).map(|(_, text)| text).collect();
        let names: BTreeSet<String> =
            texts.iter().flat_map(|text| placeholders(text)).map(|(_, name)| name.to_owned()).collect();
        let format = options.cursor_format.as_deref().map(TimeFormat::parse);
        let format = format.transpose().map_err(|error| error.at_key("cursor_format"))?;
        let window = Window::new(&table, &options, format.as_ref(), |name| names.contains(name))?;
        let paginate = options.paginate.clone().unwrap_or_default();
        let endpoint = Self { table, paginate, options, format, window, names };
        endpoint.check_request()?;
        endpoint.check_values()?;
        endpoint.check_window()?;
        endpoint.check_cursor()?;
        endpoint.check_paging()?;
        endpoint.options.grid.check()?;
        if endpoint.options.format.is_some_and(Format::is_csv) {
            endpoint.check_paging_of_csv()?;
        }
        Ok(endpoint)
    }

    fn check_request(&self) -> Result<()> {
        let EndpointOptions { path, parent, method, body, params, concurrency, .. } = &self.options;
        let is_plain = |value: &Value| {
            !value.is_object() && value.as_array().is_none_or(|items| items.iter().all(Value::is_string))
        };
        match (path, parent.is_some(), self.parent_names().next().is_some()) {
            (None, ..) => refuse(
                "path",
                format!("the table `{}` has no `path`", self.table.source.name),
                "add one like `path: /orders`",
            ),
            _ if self.options.path_and_query().0.contains("://") => {
                refuse("path", "`path` is a whole URL", "give the part after `base_url`")
            }
            (_, true, false) => refuse(
                "parent",
                "the request is the same for every record of the parent",
                "put one of its fields in, like {parent.id}",
            ),
            (_, false, true) => refuse(
                "path",
                "the request uses a field of a parent, but the table has no `parent`",
                "name its table with `parent`",
            ),
            _ if *method == Some(Method::Get) && body.is_some() => {
                refuse("method", "a GET request has no body", "use POST")
            }
            _ if !params.iter().flatten().all(|(_, value)| is_plain(value)) => refuse(
                "params",
                "a parameter is a map",
                "put a placeholder in quotes, like \"{cursor}\"; write a nested name like \"created[gte]\"",
            ),
            _ if concurrency.is_some_and(|count| !(1..=32).contains(&count)) => {
                refuse("concurrency", "`concurrency` is out of range", "use 1 to 32")
            }
            _ => Ok(()),
        }
    }

    fn check_values(&self) -> Result<()> {
        let EndpointOptions { path, params, empty_on, .. } = &self.options;
        let mut texts = params
            .iter()
            .flatten()
            .filter_map(|(_, value)| value.as_str())
            .chain(path.iter().flat_map(|path| path.split(['/', '=', '&'])));
        let is_misspelt = |text: &&str| {
            let name = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default().trim();
            !name.is_empty()
                && name.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter))
                && placeholders(text).next().is_none()
        };
        match texts.find(is_misspelt) {
            Some(text) => refuse(
                "path",
                format!("`{text}` is no placeholder"),
                "those are {cursor}, {parent.FIELD}, {window.start}, {window.end} and {window.last}",
            ),
            None if empty_on.iter().flatten().any(|status| !matches!(status, 400 | 403..=407 | 409..=424)) => refuse(
                "empty_on",
                "an outage or a lost login must not be mistaken for an empty list",
                "list only statuses like 404",
            ),
            None if self.paginate.max_pages.is_some() && self.table.mode.replaces_all() => refuse(
                "paginate",
                "a table is not replaced by a list that `max_pages` cuts short",
                "give it a `key`, or append",
            ),
            None => Ok(()),
        }
    }

    fn check_window(&self) -> Result<()> {
        let misfits = if self.window.is_some() { &[CURSOR][..] } else { &OF_WINDOW };
        let misfit_in = |text: &str| placeholders(text).find_map(|(_, name)| misfits.iter().find(|own| **own == name));
        match templates(&self.options).find_map(|(key, text)| Some((key, *misfit_in(&text)?))) {
            Some((key, CURSOR)) => refuse(key, "a table with `window` has no {cursor}", "use {window.start}"),
            Some((key, name)) => {
                refuse(key, format!("{{{name}}} needs `window`"), "give its length, like `window: 30d`")
            }
            None => Ok(()),
        }
    }

    fn check_cursor(&self) -> Result<()> {
        let (Table { cursor, extract, .. }, EndpointOptions { start, parent, .. }) = (&self.table, &self.options);
        let is_part = |text: &String| placeholders(text).any(|(span, name)| name == CURSOR && span.len() < text.len());
        match cursor.len() {
            2.. => refuse("cursor", "an API's cursor is one field", "name just one"),
            0 if self.sends_cursor() || (*extract == Extract::Incremental && parent.is_none()) => {
                refuse("cursor", "the table needs a cursor", "name a field that grows with every change, with `cursor`")
            }
            _ if start.is_none() && templates(&self.options).any(|(_, text)| is_part(&text)) => refuse(
                "cursor",
                "`{cursor}` is part of a longer text, and has no value on the first run",
                "give it one with `start`",
            ),
            _ => Ok(()),
        }
    }

    fn check_paging(&self) -> Result<()> {
        let Paginate { style, path, header, last_record, param, body_field, request_header, first, result_cap, .. } =
            &self.paginate;
        let is_given = last_record.is_none() && matches!(style, Style::NextUrl | Style::Cursor);
        let is_counted = matches!(style, Style::Offset | Style::Page);
        let is_sent = is_counted || *style == Style::Cursor;
        let misfits = [
            ("path", path.is_some() && !is_given),
            ("header", header.is_some() && (!is_given || path.is_some())),
            ("request_header", request_header.is_some() && (!is_sent || param.is_some() || body_field.is_some())),
            ("last_record", last_record.is_some() && *style != Style::Cursor),
            ("param", param.is_some() && (!is_sent || body_field.is_some())),
            ("body_field", body_field.is_some() && (!is_sent || self.options.body.is_none())),
            ("first", first.as_ref().is_some_and(|first| !is_sent || (is_counted && first.parse::<u32>().is_err()))),
            (
                "result_cap",
                result_cap.is_some()
                    && !self.sends_cursor()
                    && self.window.as_ref().is_none_or(|window| window.adds_start),
            ),
        ];
        match misfits.into_iter().find(|(_, is_misfit)| *is_misfit) {
            Some((key, _)) => refuse(
                "paginate",
                format!("`{key}` does not go with the rest of `paginate` and of the request"),
                "the manual's page on APIs says which keys each type takes",
            ),
            None => Ok(()),
        }
    }

    /// Refuses paging by a field of the response, since CSV has nothing but its records.
    pub fn check_paging_of_csv(&self) -> Result<()> {
        let Paginate { style, header, last_record, total, .. } = &self.paginate;
        let is_in_body = matches!(style, Style::NextUrl | Style::Cursor) && header.is_none() && last_record.is_none();
        if is_in_body || total.is_some() || self.paginate.has_flag() {
            let hint = "page by `link_header`, `offset` or `page`, or use `header`, `last_record` or `total_header`";
            return refuse("paginate", "`paginate` looks for a field of the response, which is CSV and has none", hint);
        }
        Ok(())
    }

    pub fn format_of(&self, reply: &Reply) -> Format {
        self.options.format.unwrap_or_else(|| Format::of_reply(reply))
    }

    pub fn check_as_child_of(&self, parent: &Self) -> Result<()> {
        if self.follows_parents_cursor() && parent.table.cursor.is_empty() {
            return refuse(
                "extract",
                "`extract: incremental` needs a cursor, of this table or of its parent",
                "name one with `cursor`",
            );
        }
        let is_hidden = |table: &Table, field: &str| table.is_masked(field) || !table.selection.keeps(field);
        let would_show = |name: &&String| {
            is_hidden(&parent.table, &name[PARENT.len()..]) && !is_hidden(&self.table, &link_field(name))
        };
        match self.parent_names().find(would_show) {
            Some(name) => refuse(
                "parent",
                format!("`{}` would show a field that the parent hides", link_field(name)),
                "mask or exclude it here too",
            ),
            None => Ok(()),
        }
    }

    /// Whether this child table is requested only for the parent's changed records.
    pub fn follows_parents_cursor(&self) -> bool {
        self.table.extract == Extract::Incremental && self.table.cursor.is_empty()
    }

    pub fn sends_cursor(&self) -> bool {
        self.names.contains(CURSOR)
    }

    fn parent_names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| name.starts_with(PARENT))
    }

    /// `start` means nothing without a cursor.
    pub fn start(&self) -> Option<&str> {
        self.options.start.as_deref().filter(|_| !self.table.cursor.is_empty())
    }

    /// The key's values, without the fields that link to a parent or a window.
    pub fn own_key(&self, record: &str) -> Option<Vec<String>> {
        let own = self.table.key.iter().filter(|field| !field.starts_with("_parent_") && *field != START_FIELD);
        own.map(|field| Scalar::in_record(record, field).map(|part| part.text))
            .collect::<Option<Vec<_>>>()
            .filter(|parts| !parts.is_empty())
    }

    /// The fields that link its records to their parents.
    pub fn links(&self) -> impl Iterator<Item = String> {
        self.parent_names().map(|name| link_field(name))
    }

    pub fn cursor_of(&self, record: &Record) -> Option<CursorValue> {
        let is_null =
            |text: &str| text.is_empty() || (matches!(record.content, Content::Row { .. }) && is_null_marker(text));
        let value =
            Scalar::in_record(&record.json, self.table.cursor.first()?).filter(|value| !is_null(&value.text))?;
        Some(CursorValue::new(&value.text, self.format.as_ref()))
    }

    /// The placeholder that says where a list starts, with its value for this floor.
    pub fn floor_value(&self, floor: &CursorValue) -> (String, Scalar) {
        if let Some((window, time)) = self.window.as_ref().zip(floor.time()) {
            return (WINDOW_START.to_owned(), window.value(time));
        }
        let text = floor.spelled(self.format.as_ref());
        (CURSOR.to_owned(), Scalar { is_string: text.parse::<f64>().is_err(), text })
    }

    pub fn values_from(&self, floor: Option<&CursorValue>, mut values: Values) -> Values {
        values.0.extend(floor.map(|floor| self.floor_value(floor)));
        values
    }

    /// The values that a record of the parent gives. None if one of them is null, so that it has no children.
    pub fn values_of_parent(&self, record: &str) -> Result<Option<Values>> {
        if self.parent_names().any(|name| json_in(record, &name[PARENT.len()..]) == Some("null")) {
            return Ok(None);
        }
        let parent = self.options.parent.as_deref().unwrap_or_default();
        let value = |name: &String| match Scalar::in_record(record, &name[PARENT.len()..]) {
            // In a path, these would lead to another resource.
            Some(value) if !matches!(value.text.as_str(), "" | "." | "..") => Ok((name.clone(), value)),
            _ => Err(Error::data(format!("a record of {parent} has no usable value for {{{name}}}"))),
        };
        Ok(Some(Values(self.parent_names().map(value).collect::<Result<_>>()?)))
    }

    /// Builds a request. A `given` URL comes from the server, and already has all its parameters.
    pub fn request(&self, base: &Url, values: &Values, given: Option<&Url>, token: Option<&Scalar>) -> Result<Request> {
        let EndpointOptions { method, headers, body, .. } = &self.options;
        let mut request =
            Request::get(given.cloned().map_or_else(|| self.url(base, values), Ok)?).labelled(&self.table.source.name);
        match self.options.format {
            Some(Format::Csv) => request.set_header("Accept", "text/csv, */*;q=0.1".to_owned()),
            Some(Format::Tsv) => request.set_header("Accept", "text/tab-separated-values, */*;q=0.1".to_owned()),
            _ => {}
        }
        let mut body = body.as_ref().map(|body| values.in_json(body).unwrap_or_default());
        match (token, self.paginate.body_field.as_ref().zip(body.as_mut())) {
            (None, _) => {}
            (Some(token), Some((path, body))) => {
                let place = path
                    .split('.')
                    .try_fold(body, |outer, name| (outer.is_object() || outer.is_null()).then(|| &mut outer[name]));
                *place.ok_or_else(|| {
                    Error::config(format!("the body has no object for `{path}`")).at_key("paginate")
                })? = token.to_value();
            }
            (Some(token), None) => match &self.paginate.request_header {
                Some(name) => request.set_header(name, token.text.clone()),
                None => set_param(&mut request.url, self.paginate.param(), Some(&token.text)),
            },
        }
        if body.is_some() || *method == Some(Method::Post) {
            let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
            request = request.with_body("POST", "application/json", body);
        }
        for (name, value) in headers.iter().flatten().filter_map(|(name, value)| Some((name, values.in_header(value)?)))
        {
            request.set_header(name, value);
        }
        let params = self.options.params.iter().flatten().filter_map(|(name, value)| Some((name, value.as_str()?)));
        let given = params.chain(headers.iter().flatten().map(|(name, value)| (name, value.as_str())));
        request.secrets = given
            .filter(|(name, _)| is_secret_name(name))
            .filter_map(|(_, value)| value.rsplit(' ').next())
            .map(str::to_owned)
            .collect();
        Ok(request)
    }

    fn url(&self, base: &Url, values: &Values) -> Result<Url> {
        let filled = values
            .in_url(self.options.path.as_deref().unwrap_or_default())
            .ok_or_else(|| Error::bug("a placeholder of the path has no value"))?;
        let (mut url, (path, query)) = (base.clone(), filled.split_once('?').unwrap_or((&filled, "")));
        url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        let queries = [base.query().unwrap_or_default(), query].into_iter().filter(|part| !part.is_empty());
        url.set_query(queries.map(str::to_owned).reduce(|first, second| format!("{first}&{second}")).as_deref());
        for (name, given) in self.options.params.iter().flatten() {
            let texts =
                given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice).iter().filter_map(Scalar::of);
            texts.filter_map(|value| values.in_text(&value.text)).for_each(|value| add_param(&mut url, name, &value));
        }
        Ok(url)
    }
}
