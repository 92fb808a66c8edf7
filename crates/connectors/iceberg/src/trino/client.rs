//! Trino's HTTP protocol: a statement is posted, and its pages are fetched until there is no next one.

use alluvion_core::{Context, Error, Result, Stop, Waiting, trace_sql};
use alluvion_http_client::{Auth, AuthOptions, Client, HttpOptions, Reply, Request, Url, parse_url};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::LakeConfig;
use crate::tables::DEFAULT_NAMESPACE;

#[derive(Clone)]
pub struct Cluster {
    url: Url,
    user: String,
    auth: Auth,
    http: HttpOptions,
    /// The cluster's name for the lake's catalog.
    pub catalog: String,
}

pub struct Session {
    cluster: Cluster,
    client: Client,
    stop: Stop,
    transaction: Option<String>,
}

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    id: String,
    next_uri: Option<String>,
    columns: Option<Vec<Column>>,
    data: Option<Vec<Vec<Value>>>,
    update_count: Option<u64>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    message: Option<String>,
    error_name: String,
    error_type: String,
}

pub type TakeRows<'t> = &'t mut dyn FnMut(&[Column], Vec<Vec<Value>>) -> Result<()>;

pub fn text_of(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

impl Cluster {
    pub fn new(text: &str, lake: &LakeConfig) -> Result<Self> {
        let misspelt = || {
            Error::config("`engine` is not the URL of a Trino catalog")
                .hint("write trino://host:8080/CATALOG, with the user and an @ before the host")
        };
        let given = Url::parse(text)
            .ok()
            .filter(|url| url.scheme() == "trino" && !url.username().is_empty())
            .ok_or_else(misspelt)?;
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, catalog, host) =
            (plain(given.username()), plain(given.path().trim_matches('/')), given.host_str().ok_or_else(misspelt)?);
        if catalog.is_empty() || catalog.contains('/') || given.query().is_some_and(|query| query != "ssl=true") {
            return Err(misspelt());
        }
        if lake.folder().is_some() {
            return Err(Error::config("Trino cannot use the embedded catalog")
                .hint("give a `catalog` in Postgres, or a REST catalog"));
        }
        // A password is never sent in the clear.
        let is_secure = given.password().is_some() || given.query().is_some() || given.port() == Some(443);
        let (scheme, usual_port) = if is_secure { ("https", 443) } else { ("http", 8080) };
        let url =
            parse_url(&format!("{scheme}://{host}:{}/v1/statement", given.port().unwrap_or(usual_port)), "engine")?;
        let login = given.password().map(|password| json!({"basic": {"user": user, "password": plain(password)}}));
        let login: Option<AuthOptions> = login.map(serde_json::from_value).transpose().map_err(|_| misspelt())?;
        Ok(Self {
            url,
            user,
            auth: Auth::new(login.unwrap_or_default(), &lake.http)?,
            http: lake.http.clone(),
            catalog,
        })
    }
}

impl Session {
    pub fn new(cluster: &Cluster, stop: &Stop) -> Result<Self> {
        let client = Client::new(cluster.url.clone(), cluster.auth.clone(), &cluster.http)?;
        Ok(Self { cluster: cluster.clone(), client, stop: stop.clone(), transaction: None })
    }

    fn request(&self, method: &'static str, url: Url) -> Request {
        let Cluster { user, catalog, .. } = &self.cluster;
        let mut request = Request { method, ..Request::get(url).labelled("/v1/statement") };
        let headers = [
            ("User", user.as_str()),
            ("Source", "alluvion"),
            ("Catalog", catalog),
            ("Schema", DEFAULT_NAMESPACE),
            ("Time-Zone", "UTC"),
            ("Client-Capabilities", "PARAMETRIC_DATETIME"),
            ("Transaction-Id", self.transaction.as_deref().unwrap_or("NONE")),
        ];
        request.headers.extend(headers.map(|(name, value)| (format!("X-Trino-{name}"), value.to_owned())));
        request
    }

    /// Makes one attempt. After a transient error, the whole transaction is retried.
    fn page(&mut self, request: &Request) -> Result<Page> {
        let read = |reply: &mut Reply| match reply.is_success() {
            true => Ok((reply.header("x-trino-started-transaction-id").map(str::to_owned), reply.json::<Page>()?)),
            // A coordinator that has restarted no longer knows the statement.
            false if matches!(reply.status, 404 | 410) && request.method == "GET" => {
                Err(Error::transient("it has lost the statement"))
            }
            false => Err(reply.refusal()),
        };
        let reply = self.client.send(request, &self.stop).and_then(|mut reply| read(&mut reply));
        let (transaction, page) = reply.within(|| format!("Trino at {}", self.cluster.url.authority()))?;
        self.transaction = transaction.or(self.transaction.take());
        Ok(page)
    }

    /// Gives the number of rows changed.
    pub fn execute(&mut self, sql: &str) -> Result<u64> {
        self.run(sql, &mut |_, _| Ok(()))
    }

    pub fn run(&mut self, sql: &str, take: TakeRows<'_>) -> Result<u64> {
        trace_sql("Trino", '"', sql);
        let post =
            self.request("POST", self.cluster.url.clone()).with_body("POST", "text/plain; charset=utf-8", sql.into());
        let (mut page, mut changed, mut waiting) = (self.page(&post)?, 0, Waiting::start());
        loop {
            let Page { id, next_uri, columns, data, update_count, error } = page;
            error.map_or(Ok(()), |failure| Err(Self::explain(failure, &id)))?;
            changed = update_count.unwrap_or(changed);
            let taken = columns.map_or(Ok(()), |columns| take(&columns, data.unwrap_or_default()));
            let Some(next) = next_uri else { return taken.map(|()| changed) };
            // Keep only the path, since behind a proxy Trino may give another host name.
            let next = Url::parse(&next)
                .and_then(|next| self.cluster.url.join(next.path()))
                .map_err(|_| Error::system("Trino's next page has no URL"))?;
            waiting.tell(|| format!("Trino's query {id}"));
            let fetched =
                taken.and_then(|()| self.stop.check()).and_then(|()| self.page(&self.request("GET", next.clone())));
            page = fetched.inspect_err(|_| drop(self.client.send_briefly(&self.request("DELETE", next))))?;
        }
    }

    fn explain(Failure { message, error_name, error_type }: Failure, id: &str) -> Error {
        let message = format!("Trino's query {id}: {}", message.unwrap_or_else(|| error_name.clone()));
        match (error_type.as_str(), error_name.as_str()) {
            ("INTERNAL_ERROR" | "EXTERNAL", _)
            | (_, "QUERY_QUEUE_FULL" | "CLUSTER_OUT_OF_MEMORY" | "TRANSACTION_CONFLICT") => Error::transient(message),
            (_, "READ_ONLY_VIOLATION") => Error::system("`query` only reads"),
            (_, "CATALOG_NOT_FOUND") => {
                Error::config(message).hint("the last part of `engine` is Trino's name for the lake's catalog")
            }
            _ => Error::system(message),
        }
    }
}
