//! The Snowflake destination on fakesnow. Where that is more lenient than Snowflake, the statements themselves are checked.

mod history;
mod loads;
mod protocol;

use alluvion_testing::snowflake::{self, Server};
use alluvion_testing::web::{self, Request, Response};
use serde_json::Value;

use crate::support::{Folder, Run};

/// A database behind a server that records the requests.
struct Account {
    folder: Folder,
    front: web::Server,
    database: String,
}

fn sql_of(request: &Request) -> String {
    let is_query = request.path == "/queries/v1/query-request";
    if is_query { request.json()["sqlText"].as_str().unwrap().to_owned() } else { String::new() }
}

impl Account {
    fn new() -> Self {
        Self::behind(|_, pass| Response::ok(pass()))
    }

    fn behind(answer: impl Fn(&Request, &dyn Fn() -> Value) -> Response + Send + Sync + 'static) -> Self {
        Self { folder: Folder::new(), front: Server::shared().behind(answer), database: Server::shared().database() }
    }

    fn url(&self) -> String {
        snowflake::url(self.front.port(), &self.database)
    }

    fn run(&self, command: &str, flags: &str) -> Run {
        self.folder.run(&format!("{command} orders.jsonl '{}' {flags}", self.url()))
    }

    #[track_caller]
    fn load(&self, records: &[Value], flags: &str) -> Run {
        self.folder.write("orders.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
        self.run("sync", flags)
    }

    /// This is not recorded.
    #[track_caller]
    fn rows(&self, sql: &str) -> Value {
        self.folder.rows_in(&snowflake::url(Server::shared().port(), &self.database), sql)
    }

    /// Those since this was last called, none of which is DDL in a transaction.
    #[track_caller]
    fn statements(&self) -> Vec<String> {
        let statements: Vec<String> = self.front.requests().iter().map(sql_of).filter(|sql| !sql.is_empty()).collect();
        let mut is_open = false;
        for sql in &statements {
            let verb = sql.split(' ').next().unwrap();
            assert!(
                !is_open || ["INSERT", "UPDATE", "DELETE", "SELECT", "COMMIT", "ROLLBACK"].contains(&verb),
                "in a transaction: {sql}"
            );
            assert!(!sql.contains(" IS NOT TRUE") && !sql.contains("\" TYPE "), "Snowflake has no such form: {sql}");
            let is_limited = |list: &str| list.split(['(', ')']).next().unwrap().contains(" LIMIT ");
            assert!(!sql.split(" IN (").skip(1).any(is_limited), "Snowflake takes no LIMIT there: {sql}");
            assert!(verb != "COPY" || sql.contains("USE_VECTORIZED_SCANNER = TRUE"), "its default is to change: {sql}");
            is_open = verb == "BEGIN" || (is_open && !["COMMIT", "ROLLBACK"].contains(&verb));
        }
        statements
    }
}
