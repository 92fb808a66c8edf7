//! The file `t.jsonl`, and DuckDB or Postgres.

use alluvion_testing::postgres::{Database, Server};
use serde_json::Value;

use crate::support::{Folder, Run, WAREHOUSE};

pub struct Site {
    pub folder: Folder,
    pub postgres: Option<Database>,
}

/// Inserted, updated, deleted and unchanged rows.
pub type Counts = [u64; 4];

pub fn counts(run: &Run, table: usize) -> Counts {
    let table = &run.json()["jobs"][0]["tables"][table];
    ["inserted", "updated", "deleted", "unchanged"].map(|count| table[count].as_u64().unwrap())
}

impl Site {
    pub fn duckdb() -> Self {
        Self { folder: Folder::new(), postgres: None }
    }

    pub fn both() -> [Self; 2] {
        [Self::duckdb(), Self { folder: Folder::new(), postgres: Some(Server::shared().database()) }]
    }

    pub fn address(&self) -> String {
        self.postgres.as_ref().map_or(WAREHOUSE.to_owned(), Database::url)
    }

    #[track_caller]
    pub fn run(&self, command: &str, flags: &str) -> Run {
        self.folder.ok(&format!("{command} t.jsonl '{}' --json {flags}", self.address()))
    }

    #[track_caller]
    pub fn sync(&self, records: &[Value], flags: &str) -> Counts {
        self.write(records);
        counts(&self.run("sync", flags), 0)
    }

    pub fn write(&self, records: &[Value]) {
        self.folder.write("t.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    }

    /// A sync that is expected to stop.
    pub fn try_sync(&self, flags: &str) -> Run {
        self.folder.run(&format!("sync t.jsonl '{}' {flags}", self.address()))
    }

    pub fn execute(&self, sql: &str) {
        self.postgres.as_ref().map_or_else(|| self.folder.execute(sql), |database| database.sql(sql));
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.folder.rows_in(&self.address(), sql)
    }
}
