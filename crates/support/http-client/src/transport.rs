//! One exchange with a server. It runs on a thread of its own, so that a signal need not wait for a silent server.

use std::io::Read;
use std::time::{Duration, Instant};

use alluvion_core::{ByteSize, Error, Result, Stop, Waiting};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use ureq::config::Config;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use url::{Host, Url};

use crate::{HttpOptions, Reply, Request};

const CHUNK: usize = 64 << 10;

#[derive(Clone)]
pub struct Transport {
    agent: Agent,
    max_size: ByteSize,
}

impl Transport {
    pub fn new(http_options: &HttpOptions, origin: &Url) -> Result<Self> {
        let is_local = match origin.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            other => other == Some(Host::Domain("localhost")),
        };
        let not_a_url = |_| Error::config("`proxy` is not a URL").hint("write it like http://proxy:3128");
        let proxy = http_options.proxy.as_deref().map(Proxy::new).transpose().map_err(not_a_url)?;
        let timeout = Some(http_options.timeout.map_or(Duration::from_secs(120), |wait| wait.0));
        let config = Config::builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("alluvion/", env!("CARGO_PKG_VERSION")))
            .proxy(proxy.or_else(|| Proxy::try_from_env().filter(|_| !is_local)))
            .tls_config(TlsConfig::builder().root_certs(authorities(http_options.ca_file.as_deref())?).build())
            .max_idle_connections_per_host(10)
            .timeout_resolve(timeout)
            .timeout_connect(timeout.min(Some(Duration::from_secs(20))))
            .timeout_per_write(timeout)
            .timeout_per_read(timeout);
        Ok(Self {
            agent: config.build().new_agent(),
            max_size: http_options.max_response_size.unwrap_or(ByteSize::mib(1024)),
        })
    }

    pub fn exchange(&self, request: &Request, stop: &Stop) -> Result<Reply> {
        let start = ureq::http::Request::builder().method(request.method).uri(request.url.as_str());
        let head = request.headers.iter().fold(start, |head, (name, value)| head.header(name, value)).body(());
        let head = head.map_err(|error| {
            Error::config(format!("the request cannot be made: {error}"))
                .hint("a header or a token may have a line break in it")
        })?;
        let (agent, body, max_size) = (self.agent.clone(), request.body.clone(), self.max_size);
        let ((send_head, heads), (send_chunk, chunks)) = (bounded(1), bounded(4));
        std::thread::Builder::new().name("request".to_owned()).spawn(move || {
            let response = match body {
                Some(body) => agent.run(head.map(|()| body)),
                None => agent.run(head),
            };
            let (head, body) = match response {
                Ok(response) => response.into_parts(),
                Err(error) => return drop(send_head.send(Err(classify(error)))),
            };
            let (mut body, mut size, mut is_wanted) = (body.into_reader(), 0, send_head.send(Ok(head)).is_ok());
            while is_wanted {
                let mut chunk = Vec::with_capacity(CHUNK);
                let read = (&mut body)
                    .take(CHUNK as u64)
                    .read_to_end(&mut chunk)
                    .map_err(|error| Error::transient(format!("the response broke off: {error}")));
                size += chunk.len() as u64;
                let too_large = || {
                    Error::data(format!("the response is larger than {max_size}"))
                        .hint("ask for smaller pages, or raise `max_response_size`")
                };
                let chunk = read.and_then(|_| if size > max_size.0 { Err(too_large()) } else { Ok(chunk) });
                is_wanted = chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty()) & send_chunk.send(chunk).is_ok();
            }
        })?;
        let began = Instant::now();
        let head = receive(&heads, stop, &request.url)?;
        tracing::debug!(request = request.for_log(), "{} in {:.0?}", head.status.as_u16(), began.elapsed());
        Ok(Reply::new(head, request.url.clone(), chunks, stop.clone()))
    }
}

pub fn receive<T>(from: &Receiver<Result<T>>, stop: &Stop, url: &Url) -> Result<T> {
    let mut waiting = Waiting::start();
    loop {
        waiting.tell(|| format!("an answer from {}", url.host_str().unwrap_or_default()));
        match from.recv_timeout(Duration::from_millis(50)) {
            Ok(received) => return received,
            Err(RecvTimeoutError::Timeout) => stop.check()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::transient("the response broke off")),
        }
    }
}

/// The system's certificate authorities, plus those in `file`.
fn authorities(file: Option<&str>) -> Result<RootCerts> {
    let of_system = rustls_native_certs::load_native_certs().certs;
    let mut all: Vec<Certificate<'static>> =
        of_system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    if let Some(file) = file {
        let pem = std::fs::read(file).map_err(|error| Error::config(format!("cannot read {file}: {error}")))?;
        all.extend(
            ureq::tls::parse_pem(&pem)
                .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None }),
        );
        if all.len() == of_system.len() {
            return Err(Error::config(format!("{file} has no certificate in PEM")));
        }
    }
    Ok(if all.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&all) })
}

fn classify(error: ureq::Error) -> Error {
    match error {
        _ if error.to_string().contains("certificate") => {
            Error::system(format!("TLS: {error}")).hint("name the server's authority with `ca_file`")
        }
        ureq::Error::Timeout(_) => {
            Error::transient("the server did not answer in time").hint("ask for smaller pages, or raise `timeout`")
        }
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => Error::data("the URL cannot be requested"),
        _ => Error::transient(error.to_string()),
    }
}
