//! Postgres as a source, on real servers, into DuckDB and into Postgres.

mod columns;
mod cursors;
mod ddl;
mod full;
mod gaps;
mod generated;
mod history;
mod isolation;
mod keyless;
mod large;
mod log;
mod rights;
mod slots;
mod steps;
mod types;

use crate::sample::one_of;
use alluvion_testing::postgres::{Database, Server};

use crate::pair::{Origin, wait_until};
use crate::support::Run;

/// SQL for a text that is too long, and too random, to stay in its row.
const LONG: &str = "(select string_agg(md5(random()::text), '') from generate_series(1, 3200))";

pub type Pair = crate::pair::Pair<Database>;

impl Origin for Database {
    fn url(&self) -> String {
        self.url()
    }
}

impl Pair {
    pub fn new(setup: &str) -> Self {
        Self::on(Server::shared(), setup)
    }

    pub fn on(server: &Server, setup: &str) -> Self {
        let source = server.database();
        source.sql(setup);
        Self::of(source)
    }

    /// For a test of each kind of destination.
    pub fn either(setup: &str) -> Vec<Self> {
        let pair = |into_postgres| if into_postgres { Self::new(setup).into_postgres() } else { Self::new(setup) };
        one_of([false, true]).into_iter().map(pair).collect()
    }

    /// Changes the source, and syncs.
    #[track_caller]
    pub fn after(&self, sql: &str, flags: &str) -> Run {
        self.source.sql(sql);
        self.sync(flags)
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

    pub fn published(&self) -> String {
        self.source
            .value("select coalesce(string_agg(tablename, ' ' order by tablename), '') from pg_publication_tables")
    }

    pub fn slot(&self) -> String {
        self.source.value("select slot_name from pg_replication_slots where database = current_database()")
    }
}
