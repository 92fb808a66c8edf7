//! What `write` asks of the engine that runs its statements: DuckDB in `local`, or a cluster in `trino`.

use alluvion_core::{Batches, Result, TableName};
use alluvion_lake::Draft;
use alluvion_sql::{Editing, Row, Sought};

/// Runs the planner's statements on the drafts, and on temporary tables of its own.
pub trait Engine {
    /// Runs a statement that changes no stored table. Gives the number of rows changed.
    fn execute(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<u64>;

    fn query(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>>;

    fn append(&mut self, temporary: &str, batches: Batches<'_>) -> Result<()>;

    /// Runs an insert, an update or a delete on a stored table.
    fn change_rows(&mut self, name: &TableName, editing: Editing<'_>) -> Result<u64>;

    /// Replaces a table's draft with the empty `reshaped` one, and fills that by selecting `columns` from the old
    /// draft.
    fn refill(&mut self, name: &TableName, columns: &str, reshaped: Draft) -> Result<()>;

    fn seek(&mut self, sought: &[Sought]) -> Result<()>;

    /// Drops its temporary tables.
    fn end_transaction(&mut self) -> Result<()>;
}
