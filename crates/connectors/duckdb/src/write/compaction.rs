//! A checkpoint compacts every table of the file, by merging its small and thinned-out row groups. For large rows that
//! takes far more memory than loading them did, and DuckDB can only be told to leave all tables alone. So a file with
//! such rows has a note, which puts compaction off and counts for how long.

use alluvion_core::{Result, STATE_SCHEMA, TableName};
use alluvion_duckdb_client::{DuckDialect, classify};
use alluvion_sql::Dialect;
use duckdb::Connection;

/// Each time that the file is closed can leave a table with another small row group, and those slow its readers.
const MOST_CLOSES: u64 = 100;

pub struct Note<'a> {
    connection: &'a Connection,
    schema: String,
    table: String,
}

impl<'a> Note<'a> {
    pub fn new(connection: &'a Connection, dialect: &DuckDialect) -> Self {
        let name = TableName { schema: STATE_SCHEMA.to_owned(), table: "compaction".to_owned() };
        Self { connection, schema: dialect.schema(STATE_SCHEMA), table: dialect.table(&name) }
    }

    /// How often the file has been closed without compaction. None if it has no note.
    pub fn read(&self) -> Option<u64> {
        self.connection.query_row(&format!("SELECT put_off FROM {}", self.table), [], |row| row.get(0)).ok()
    }

    /// Counts one more close, and returns whether compaction is due.
    pub fn count(&self) -> Result<bool> {
        let closes = self.read().unwrap_or(0) + 1;
        self.write(closes).map(|()| closes >= MOST_CLOSES)
    }

    pub fn write(&self, closes: u64) -> Result<()> {
        let Self { schema, table, .. } = self;
        let sql = format!(
            "CREATE SCHEMA IF NOT EXISTS {schema}; CREATE OR REPLACE TABLE {table} AS SELECT {closes} AS put_off"
        );
        self.connection.execute_batch(&sql).map_err(classify)
    }

    pub fn remove(&self) -> Result<()> {
        self.connection.execute_batch(&format!("DROP TABLE {}", self.table)).map_err(classify)
    }
}

pub fn allow(connection: &Connection, is_allowed: bool) -> Result<()> {
    let sql = if is_allowed { "RESET max_vacuum_tasks" } else { "SET max_vacuum_tasks = 0" };
    connection.execute_batch(sql).map_err(classify)
}
