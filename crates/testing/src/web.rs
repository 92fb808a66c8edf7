//! An HTTP server whose answers a test writes, and which can fail at any one request.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// As it was sent.
    pub target: String,
    pub path: String,
    /// Of the URL, and of a form.
    pub params: HashMap<String, String>,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> usize {
        self.param(name).parse().unwrap_or(0)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut lines = from.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let headers: HashMap<String, String> = lines
            .filter_map(|line| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())))
            .collect();
        let (method, target, mut body) =
            (first.split(' ').next()?.to_owned(), first.split(' ').nth(1)?.to_owned(), Vec::new());
        from.take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
            .read_to_end(&mut body)
            .ok()?;
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let form =
            if headers.get("content-type").is_some_and(|kind| kind.contains("form")) { body.as_slice() } else { b"" };
        let params =
            [query.as_bytes(), form].iter().flat_map(|pairs| url::form_urlencoded::parse(pairs).into_owned()).collect();
        Some(Self { method, path: path.to_owned(), target, params, headers, body })
    }
}

#[derive(Debug, Clone)]
pub struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string().into_bytes() }
    }

    pub fn of_bytes(body: Vec<u8>) -> Self {
        Self { body, ..Self::ok("") }
    }

    pub fn ok(body: impl ToString) -> Self {
        Self::new(200, body)
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    #[must_use]
    pub fn gzipped(self) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.body).unwrap();
        Self { body: encoder.finish().unwrap(), ..self }.with("Content-Encoding", "gzip")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Status(u16),
    /// These three have the status 200.
    LoginPage,
    ErrorObject,
    EmptyBody,
    /// The connection closes before the answer, or near the end of its body.
    Hangup,
    CutOff,
    Silence,
}

pub const FAULTS: [Fault; 9] = [
    Fault::Status(503),
    Fault::Status(401),
    Fault::Status(404),
    Fault::LoginPage,
    Fault::ErrorObject,
    Fault::EmptyBody,
    Fault::Hangup,
    Fault::CutOff,
    Fault::Silence,
];

#[derive(Default)]
struct Record {
    requests: Vec<Request>,
    fault: Option<(usize, Fault)>,
}

/// It lasts as long as the test process.
pub struct Server {
    pub url: String,
    record: Arc<Mutex<Record>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), record: Arc::default() };
        let record = Arc::clone(&server.record);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (answer, record) = (Arc::clone(&answer), Arc::clone(&record));
                std::thread::spawn(move || serve(&stream, &record, answer.as_ref()));
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Those since this was last called.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.record.lock().unwrap().requests)
    }

    /// How many [`Self::requests`] would give.
    pub fn count(&self) -> usize {
        self.record.lock().unwrap().requests.len()
    }

    /// Counted from now on, and from 0.
    pub fn fail_at(&self, request: usize, fault: Fault) {
        *self.record.lock().unwrap() = Record { requests: Vec::new(), fault: Some((request, fault)) };
    }
}

fn serve(mut stream: &TcpStream, record: &Mutex<Record>, answer: &dyn Fn(&Request) -> Response) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let mut request = Request::read(&mut reader)?;
    // As a proxy, it is also the server behind itself.
    if request.method == "CONNECT" {
        record.lock().unwrap().requests.push(request);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        request = Request::read(&mut reader)?;
    }
    let fault = {
        let Record { requests, fault } = &mut *record.lock().unwrap();
        requests.push(request.clone());
        fault.take_if(|(at, _)| *at + 1 == requests.len()).map(|(_, fault)| fault)
    };
    let Response { status, headers, body } = match fault {
        None | Some(Fault::CutOff) => answer(&request),
        Some(Fault::Status(status)) => Response::new(status, "it failed"),
        Some(Fault::LoginPage) => Response::ok("<html><title>Sign in</title></html>"),
        Some(Fault::ErrorObject) => Response::ok(r#"{"error": "try later"}"#),
        Some(Fault::EmptyBody) => Response::ok(""),
        Some(Fault::Hangup) => return None,
        Some(Fault::Silence) => return reader.read(&mut [0]).ok().map(drop),
    };
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head =
        format!("HTTP/1.1 {status} Said\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    let sent = if fault == Some(Fault::CutOff) { body.len() * 9 / 10 } else { body.len() };
    stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).ok()
}

/// One request to a server on loopback; gives the status and the body.
pub fn ask(port: u16, method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let request = ureq::http::Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{target}"));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let mut reply = match method {
        "POST" => agent.run(request.body(body).unwrap()),
        _ => agent.run(request.body(()).unwrap()),
    }
    .unwrap();
    (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
}
