//! fakesnow, which stands in for Snowflake, and a way to watch and change what passes between it and a client.

use std::net::TcpStream;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::process::{Process, installed};
use crate::web::{self, Request, Response};

pub struct Server {
    process: Process,
    /// What clients talk to.
    proxy: web::Server,
    databases: AtomicU32,
}

impl Server {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::start);
        &SHARED
    }

    pub fn start() -> Self {
        let mut process = Process::new();
        let (port, program) = (process.port, installed("fakesnow", "fakesnow").display().to_string());
        let command = [
            "env",
            &format!("TMPDIR={}", process.folder.display()),
            &program,
            "-s",
            "--host",
            "127.0.0.1",
            "-p",
            &port.to_string(),
        ];
        process.start(&command.map(str::to_owned), || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let proxy = web::Server::start(move |request| {
            let (status, body) = pass_on(port, request);
            Response::new(status, String::from_utf8_lossy(&body))
        });
        Self { process, proxy, databases: AtomicU32::new(0) }
    }

    pub fn port(&self) -> u16 {
        self.proxy.port()
    }

    /// The name of a database that nobody has used. A login makes it.
    pub fn database(&self) -> String {
        format!("db{}", self.databases.fetch_add(1, Ordering::Relaxed))
    }

    /// In a session of its own, as another program would.
    pub fn execute(&self, database: &str, sql: &str) {
        let post = |path: &str, token: &str, body: Value| -> Value {
            let request = ureq::post(format!("http://127.0.0.1:{}{path}", self.port()));
            let reply = request.header("Authorization", format!("Snowflake Token=\"{token}\"")).send(body.to_string());
            serde_json::from_reader(reply.unwrap().into_body().into_reader()).unwrap()
        };
        let path = format!("/session/v1/login-request?databaseName={database}&schemaName=public");
        let login = post(&path, "", json!({"data": {"SESSION_PARAMETERS": {}}}));
        let answer =
            post("/queries/v1/query-request", login["data"]["token"].as_str().unwrap(), json!({"sqlText": sql}));
        assert_eq!(answer["success"], true, "{answer}");
    }

    /// A server in front of this one. `answer` gets each request, and a way to pass it on.
    pub fn behind(
        &self,
        answer: impl Fn(&Request, &dyn Fn() -> Value) -> Response + Send + Sync + 'static,
    ) -> web::Server {
        let port = self.process.port;
        web::Server::start(move |request| {
            answer(request, &|| serde_json::from_slice(&pass_on(port, request).1).unwrap())
        })
    }
}

/// fakesnow cannot drop a primary key, so the table is made anew without one.
fn pass_on(port: u16, request: &Request) -> (u16, Vec<u8>) {
    let mut body = request.body.clone();
    if let Ok(mut statement) = serde_json::from_slice::<Value>(&body)
        && let Some(sql) = statement["sqlText"].as_str()
        && let Some(table) = sql.strip_prefix("ALTER TABLE ").and_then(|rest| rest.strip_suffix(" DROP PRIMARY KEY"))
    {
        statement["sqlText"] = format!("CREATE OR REPLACE TABLE {table} COPY GRANTS AS SELECT * FROM {table}").into();
        body = statement.to_string().into_bytes();
    }
    let passed = ureq::post(format!("http://127.0.0.1:{port}{}", request.target))
        .header("Authorization", request.header("authorization"));
    let reply = passed.config().http_status_as_error(false).build().send(&body).unwrap();
    (reply.status().as_u16(), reply.into_body().into_with_config().limit(u64::MAX).read_to_vec().unwrap())
}

pub fn url(port: u16, database: &str) -> String {
    format!("snowflake://loader:unused@acme/{database}?warehouse=small&host=127.0.0.1&port={port}&protocol=http")
}

/// Sends a file as a client does after a PUT.
pub fn upload(presigned_url: &str, content: &[u8]) {
    ureq::put(presigned_url).send(content).unwrap();
}
