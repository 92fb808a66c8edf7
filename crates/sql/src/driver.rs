//! What the generic destination needs from a database's client.

use alluvion_core::{Result, StoredColumn, TableName};
use arrow_array::RecordBatch;

use crate::{Dialect, Relation};

pub type Row = Vec<Option<String>>;

pub trait Driver {
    fn dialect(&self) -> &dyn Dialect;

    /// Called again after a transient fault has cost the connection.
    fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Leaves the database whole. All connections have been dropped.
    fn close(self: Box<Self>) -> Result<()>;
}

/// Errors are classified here, where the database's codes are known. Parameters are text, written `$1`, `$2`.
pub trait Connection {
    /// Gives the number of rows changed.
    fn execute(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<u64>;

    /// Every column of the query must be text.
    fn query(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>>;

    /// The columns of a table or view; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Loads all rows of the batch into the columns of the same names, within the open transaction.
    fn append(&mut self, relation: &Relation, batch: RecordBatch) -> Result<()>;
}
