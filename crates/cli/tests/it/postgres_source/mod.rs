//! Postgres as a source, on real servers, into DuckDB and into Postgres.

mod cursors;
mod ddl;
mod full;
mod gaps;
mod large;
mod log;
mod rights;
mod slots;
mod steps;
mod types;

use std::process::Child;
use std::time::{Duration, Instant};

use alluvion_testing::postgres::{Database, Server};
use serde_json::Value;

use crate::support::{Folder, Run, WAREHOUSE};

/// SQL for a text that is too long, and too random, to stay in its row.
const LONG: &str = "(select string_agg(md5(random()::text), '') from generate_series(1, 3200))";

pub struct Pair {
    pub folder: Folder,
    pub source: Database,
    /// None for DuckDB.
    pub target: Option<Database>,
}

impl Pair {
    pub fn new(setup: &str) -> Self {
        Self::on(Server::shared(), setup)
    }

    pub fn on(server: &Server, setup: &str) -> Self {
        let source = server.database();
        source.sql(setup);
        Self { folder: Folder::new(), source, target: None }
    }

    pub fn into_postgres(self) -> Self {
        Self { target: Some(Server::shared().database()), ..self }
    }

    /// One pair for each kind of destination.
    pub fn both(setup: &str) -> [Self; 2] {
        [Self::new(setup), Self::new(setup).into_postgres()]
    }

    pub fn destination(&self) -> String {
        self.target.as_ref().map_or(WAREHOUSE.to_owned(), Database::url)
    }

    fn arguments(&self, command: &str, flags: &str) -> String {
        format!("{command} '{}' '{}' {flags}", self.source.url(), self.destination())
    }

    pub fn run(&self, command: &str, flags: &str) -> Run {
        self.folder.run(&self.arguments(command, flags))
    }

    #[track_caller]
    pub fn sync(&self, flags: &str) -> Run {
        self.run("sync", flags).exits(0)
    }

    /// Changes the source, and syncs.
    #[track_caller]
    pub fn after(&self, sql: &str, flags: &str) -> Run {
        self.source.sql(sql);
        self.sync(flags)
    }

    /// How many records a sync reads for its first table.
    #[track_caller]
    pub fn read(&self, flags: &str) -> u64 {
        self.sync(&format!("{flags} --json")).json()["jobs"][0]["tables"][0]["read"].as_u64().unwrap()
    }

    pub fn follow(&self, flags: &str) -> Follower {
        Follower(Some(self.folder.command(&self.arguments("sync", &format!("{flags} --follow"))).spawn().unwrap()))
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.try_rows(sql).unwrap_or_else(|run| panic!("{run:?}"))
    }

    fn try_rows(&self, sql: &str) -> Result<Value, Run> {
        let run =
            Run::from(self.folder.command("query --format json").args([&self.destination(), sql]).output().unwrap());
        let values = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Value>();
        if run.code == Some(0) { Ok(run.json().as_array().unwrap().iter().map(values).collect()) } else { Err(run) }
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &Value) {
        wait_until(&format!("{sql} gives {expected}"), || self.try_rows(sql).is_ok_and(|rows| rows == *expected));
    }

    /// Expects the destination's live rows to give what the source's do. The columns must be text or whole numbers.
    #[track_caller]
    pub fn agree(&self, columns: &str, table: &str) {
        let text = format!("select concat_ws('|', {columns}) as line from {table}");
        let mut expected: Vec<String> = self.source.rows(&text).into_iter().flatten().flatten().collect();
        let rows = self.rows(&format!("{text} where not _sync_deleted"));
        let mut found: Vec<&str> = rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect();
        expected.sort();
        found.sort_unstable();
        assert_eq!(found, expected);
    }

    pub fn slot(&self) -> String {
        self.source.value("select slot_name from pg_replication_slots where database = current_database()")
    }
}

/// The limit only keeps a broken build from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(180), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A run with `--follow`, which is killed when it is dropped.
pub struct Follower(Option<Child>);

impl Follower {
    pub fn terminate(mut self) -> Run {
        let child = self.0.take().unwrap();
        assert!(std::process::Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
