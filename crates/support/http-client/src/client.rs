//! A request with all its tries: redirects, a new token, and the waits that the server asks for.

use std::time::{Duration, Instant};

use alluvion_core::{Context, Error, Result, Retry, Stop, tell_pause};
use url::Url;

use crate::gate::Gate;
use crate::transport::Transport;
use crate::{Auth, HttpOptions, Reply, is_http, set_param, shown};

const MOST_REDIRECTS: usize = 10;
/// Waits that a server asks for do not count as failures, so they have a limit of their own.
const MOST_WAITS: usize = 20;
const LONGEST_WAIT: Duration = Duration::from_secs(3700);
/// For a rate limit that names no wait. It doubles each time, as GitHub asks.
const UNNAMED_WAIT: Duration = Duration::from_secs(60);
const MOST_UNNAMED_WAITS: u32 = 4;

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
    /// The secrets among its parameters and headers, to be kept out of messages.
    pub secrets: Vec<String>,
    /// Stands for the URL's path in logs, since a path may hold a row's value or a secret.
    pub label: String,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self {
            method: "GET",
            url,
            headers: vec![("Accept".to_owned(), "application/json".to_owned())],
            body: None,
            secrets: Vec::new(),
            label: String::new(),
        }
    }

    #[must_use]
    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    pub(crate) fn for_log(&self) -> String {
        format!("{} {} {}", self.method, self.url.origin().ascii_serialization(), self.label).trim_end().to_owned()
    }

    #[must_use]
    pub fn with_body(mut self, method: &'static str, content_type: &str, body: Vec<u8>) -> Self {
        self.set_header("Content-Type", content_type.to_owned());
        Self { method, body: Some(body), ..self }
    }

    pub fn set_header(&mut self, name: &str, value: String) {
        self.headers.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
        self.headers.push((name.to_owned(), value));
    }
}

pub struct Client {
    /// Credentials, and a request's own headers and body, are sent only to this URL's origin.
    pub base: Url,
    auth: Auth,
    transport: Transport,
    gate: Gate,
    backoff: Duration,
}

impl Client {
    pub fn new(base: Url, auth: Auth, http_options: &HttpOptions) -> Result<Self> {
        let transport = Transport::new(http_options, &base)?;
        let gate = Gate::new(http_options.rate_limit.map_or(Duration::ZERO, |rate| rate.0));
        Ok(Self { base, auth, transport, gate, backoff: http_options.backoff() })
    }

    /// A client without credentials for another origin, which shares this one's connections and timeouts.
    #[must_use]
    pub fn at(&self, origin: &Url) -> Self {
        let (transport, gate) = (self.transport.clone(), Gate::new(Duration::ZERO));
        Self { base: origin.clone(), auth: Auth::None, transport, gate, backoff: self.backoff }
    }

    /// Sends the request and passes the reply, whatever its status, to `take`. Retries both after a transient error.
    pub fn fetch<T>(&self, request: &Request, stop: &Stop, mut take: impl FnMut(&mut Reply) -> Result<T>) -> Result<T> {
        let _span = tracing::info_span!("request", request = request.for_log()).entered();
        let retry = Retry { first_wait: self.backoff, stop };
        retry
            .run(|| take(&mut self.send(request, stop)?))
            .within(|| format!("{} {}", request.method, shown(&request.url)))
    }

    /// One attempt of a few seconds at most, which a stop does not interrupt.
    pub fn send_briefly(&self, request: &Request) -> Result<Reply> {
        self.send_within(request, Duration::from_secs(3))
    }

    pub fn send_within(&self, request: &Request, patience: Duration) -> Result<Reply> {
        let (stop, (done, is_done)) = (&Stop::default(), crossbeam_channel::bounded::<()>(0));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if is_done.recv_timeout(patience).is_err_and(|error| error.is_timeout()) {
                    stop.request_as("the server did not answer in time");
                }
            });
            let reply = self.send(request, stop);
            drop(done);
            reply
        })
    }

    /// One try, for a request that must not arrive twice.
    pub fn send(&self, request: &Request, stop: &Stop) -> Result<Reply> {
        let (mut request, mut has_new_token) = (request.clone(), false);
        let (mut redirects, mut waits, mut unnamed_waits, began) = (0, 0, 0, Instant::now());
        loop {
            self.gate.pass(stop)?;
            let mut reply = self.sign_and_send(request.clone(), stop)?;
            let mut wait = reply.asked_wait();
            if let Some(first) = self.unnamed_wait(&mut reply).filter(|_| wait.is_none()) {
                if unnamed_waits == MOST_UNNAMED_WAITS {
                    let hint = "send fewer requests with `rate_limit`, or run it again later";
                    return Err(Error::system(reply.refusal().description()).hint(hint));
                }
                (wait, unnamed_waits) = (Some(first * (1 << unnamed_waits)), unnamed_waits + 1);
            }
            match (reply.status, reply.header("location"), wait, &self.auth) {
                (301..=303 | 307 | 308, Some(location), ..) => {
                    redirects += 1;
                    let url = request.url.join(location).ok().filter(|url| is_http(url) && redirects <= MOST_REDIRECTS);
                    request.url = url.ok_or_else(|| Error::data("the server's redirects lead nowhere"))?;
                    if reply.status == 303 {
                        (request.method, request.body) = ("GET", None);
                    }
                }
                (401 | 403, ..) if !self.is_own(&request.url) => {
                    let (other, own) = (shown(&request.url), self.base.origin().ascii_serialization());
                    let hint = format!("it came from {other}, and credentials go to {own} only");
                    return Err(reply.refusal().hint(hint));
                }
                (401, .., Auth::OAuth(oauth)) if !has_new_token => {
                    reply.secrets.iter().for_each(|access| oauth.forget(access));
                    has_new_token = true;
                }
                (403 | 429 | 503, _, Some(wait), _) if wait > LONGEST_WAIT => {
                    let message = format!("the server asks for a wait of {} minutes", wait.as_secs() / 60);
                    return Err(Error::system(message).hint("run it again after that"));
                }
                (403 | 429 | 503, _, Some(wait), _) if waits < MOST_WAITS => {
                    let host = self.base.host_str().unwrap_or_default();
                    tell_pause(began, wait, &format!("{host} asks for a wait of {} s", wait.as_secs()), None);
                    self.gate.close_for(wait.max(self.backoff / 10));
                    (waits, has_new_token) = (waits + 1, false);
                }
                _ => return Ok(reply),
            }
        }
    }

    /// The first wait after a rate limit that names none. A short `backoff` shortens it, except for GitHub's secondary
    /// limit.
    fn unnamed_wait(&self, reply: &mut Reply) -> Option<Duration> {
        match reply.is_secondary_limit() {
            true => Some(UNNAMED_WAIT),
            false => (reply.status == 429).then(|| UNNAMED_WAIT.min(self.backoff.saturating_mul(60))),
        }
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    fn sign_and_send(&self, mut request: Request, stop: &Stop) -> Result<Reply> {
        let mut secrets = std::mem::take(&mut request.secrets);
        if self.is_own(&request.url) {
            secrets.extend(self.auth.sign(&mut request, stop)?);
        } else if request.body.is_some() {
            let message =
                format!("the server sends the request on to {}, where its body must not go", shown(&request.url));
            return Err(Error::data(message).hint("make that the `base_url`"));
        } else {
            request = Request::get(request.url).labelled(&request.label);
            // A link may repeat the parameters of the request.
            let is_secret = |name: &str, value: &str| {
                secrets.iter().any(|secret| secret == value) || matches!(&self.auth, Auth::Param(own, _) if own == name)
            };
            let link = request.url.clone();
            for (name, _) in link.query_pairs().filter(|(name, value)| is_secret(name, value)) {
                set_param(&mut request.url, &name, None);
            }
        }
        request.url.set_fragment(None);
        let mut reply = self.transport.exchange(&request, stop)?;
        reply.secrets = secrets;
        Ok(reply)
    }
}
