//! Requests to an org: its errors, and its daily quota.

use std::sync::Mutex;

use alluvion_core::{Class, Error, Result, Retry, Stop, locked};
use alluvion_http_client::{Auth, Client, Reply, Request, Url};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::{Login, Quota};

#[derive(Default)]
struct Usage {
    /// The requests of this run, and those of the whole org.
    own: u64,
    used: u64,
    allowed: Option<u64>,
    /// The server's time in the last reply.
    time: Option<Timestamp>,
}

/// One of the two limits on daily requests: this job's, or the whole org's.
struct Limit {
    who: &'static str,
    used: u64,
    allowed: u64,
    left: u64,
    key: &'static str,
}

pub struct Org {
    client: Client,
    pub id: String,
    version: String,
    quota: Quota,
    usage: Mutex<Usage>,
    pub stop: Stop,
}

/// A request that Salesforce has understood and will not serve. The caller may know another way.
#[derive(Debug, Default, Deserialize)]
pub struct Refusal {
    #[serde(rename = "errorCode")]
    pub code: String,
    #[serde(default)]
    pub message: String,
    #[serde(skip)]
    pub status: u16,
}

pub type Answer<T> = Result<Result<T, Refusal>>;

impl From<Refusal> for Error {
    fn from(Refusal { code, message, .. }: Refusal) -> Self {
        let error =
            Self::system(format!("Salesforce: {code}: {}", message.split_whitespace().collect::<Vec<_>>().join(" ")));
        match code.as_str() {
            // The server has let go of the query's results, or was busy.
            "INVALID_QUERY_LOCATOR" | "SERVER_UNAVAILABLE" | "UNABLE_TO_LOCK_ROW" => error.with_class(Class::Transient),
            "REQUEST_LIMIT_EXCEEDED" if message.contains("oncurrent") => error.with_class(Class::Transient),
            "REQUEST_LIMIT_EXCEEDED" => error.hint("the org has used up its requests; run it again later"),
            "QUERY_TIMEOUT" | "OPERATION_TOO_LARGE" => error.hint("use `api: bulk`, or a later `start`"),
            "API_DISABLED_FOR_ORG" | "API_CURRENTLY_DISABLED" | "INVALID_SESSION_ID" => {
                error.hint("the user needs the permission API Enabled, and the app the scope `api`")
            }
            "MALFORMED_QUERY" | "EXCEEDED_ID_LIMIT" | "INVALID_TYPE_FOR_OPERATION" => {
                error.hint("some objects cannot be read in full; remove this object from the sync")
            }
            _ => error,
        }
    }
}

impl Org {
    /// The login's answer says where the org is.
    pub fn connect(login: &Login, stop: &Stop) -> Result<Self> {
        let Login { url, oauth, version, quota, http_options } = login.clone();
        let token = Retry { first_wait: http_options.backoff(), stop }.run(|| oauth.token(stop))?;
        let instance = token.answer["instance_url"]
            .as_str()
            .and_then(|instance| Url::parse(instance).ok())
            .filter(|instance| ["https", url.scheme()].contains(&instance.scheme()))
            .ok_or_else(|| Error::system("the login's answer has no `instance_url`").hint("check `login_url`"))?;
        let client = Client::new(instance, Auth::OAuth(oauth), &http_options)?;
        // The user's URL ends in the ids of the org and the user.
        let id = token.answer["id"].as_str().and_then(|url| url.rsplit('/').nth(1)).unwrap_or_default();
        Ok(Self { client, id: id.to_owned(), version, quota, usage: Mutex::default(), stop: stop.clone() })
    }

    /// See [`alluvion_core::SourceTable::identity`]. An id has 15 characters, or 18 with a checksum.
    pub fn identity(&self) -> String {
        let id = Some(self.id.as_str()).filter(|id| !id.is_empty()).map(|id| id.get(..15).unwrap_or(id));
        format!("salesforce {}", id.unwrap_or(self.client.base.authority()))
    }

    /// By the org's clock.
    pub fn time(&self) -> Timestamp {
        locked(&self.usage).time.unwrap_or_else(Timestamp::now)
    }

    /// A path that starts with a slash is one that the server has given.
    pub fn request(&self, path: &str, params: &[(&str, &str)]) -> Request {
        let mut url = self.client.base.clone();
        let full_path = format!("/services/data/{}/{path}", self.version);
        url.set_path(if path.starts_with('/') { path } else { &full_path });
        url.query_pairs_mut().extend_pairs(params);
        url.set_query(url.query().filter(|query| !query.is_empty()).map(str::to_owned).as_deref());
        Request::get(url).labelled(path)
    }

    pub fn ask<T>(&self, request: &Request, mut take: impl FnMut(&mut Reply) -> Result<T>) -> Answer<T> {
        self.check_quota()?;
        self.client.fetch(request, &self.stop, |reply| {
            self.note_usage(reply);
            match reply.status {
                200..300 => take(reply).map(Ok),
                400..=404 => {
                    let plain = reply.refusal();
                    let refusal = reply.json::<Vec<Refusal>>().unwrap_or_default().into_iter().next().ok_or(plain)?;
                    Ok(Err(Refusal { status: reply.status, ..refusal }))
                }
                _ => Err(reply.refusal()),
            }
        })
    }

    pub fn json<T: DeserializeOwned>(&self, request: &Request) -> Answer<T> {
        self.ask(request, Reply::json)
    }

    /// One try, also after a signal. It only tidies up, so its failure does not matter.
    pub fn clean_up(&self, request: &Request) {
        drop(self.client.send_briefly(request));
    }

    /// Reads `api-usage=25/15000`, beside which there may be a count for the app.
    fn note_usage(&self, reply: &Reply) {
        let counts = reply.header("sforce-limit-info").and_then(|info| {
            info.split([',', ';']).find_map(|part| part.trim().strip_prefix("api-usage="))?.split_once('/')
        });
        let mut usage = locked(&self.usage);
        (usage.own, usage.time) = (usage.own + 1, Some(reply.time()));
        if let Some((Ok(used), Ok(allowed))) = counts.map(|(used, allowed)| (used.parse(), allowed.parse())) {
            (usage.used, usage.allowed) = (used, Some(allowed));
        }
    }

    /// How many more requests this run may make, if the org has told its limit.
    pub fn requests_left(&self) -> Option<u64> {
        self.tightest_limit().map(|limit| limit.left)
    }

    fn tightest_limit(&self) -> Option<Limit> {
        let Usage { own, used, allowed: Some(allowed @ 1..), .. } = *locked(&self.usage) else { return None };
        let limit = |who, used: u64, percent: u64, key| {
            let left = allowed.saturating_mul(percent).div_ceil(100).saturating_sub(used);
            Limit { who, used, allowed, left, key }
        };
        let limits = [
            limit("the org", used, self.quota.percent_total, "quota_percent_total"),
            limit("this run", own, self.quota.percent_per_run, "quota_percent_per_run"),
        ];
        limits.into_iter().min_by_key(|limit| limit.left)
    }

    fn check_quota(&self) -> Result<()> {
        let Some(Limit { who, used, allowed, left: 0, key }) = self.tightest_limit() else { return Ok(()) };
        Err(Error::conflict(format!("{who} has used {used} of Salesforce's {allowed} daily requests"))
            .hint(format!("run it again later, or raise `{key}`")))
    }
}
