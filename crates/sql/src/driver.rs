//! What the generic destination needs from a database's client.

use alluvion_core::{Adjustment, Batches, Error, NativeType, Opener, Result, StoredColumn, TableName};

use crate::{Dialect, Relation};

/// Under [`crate::CommitProtocol::Staged`], a staged field has this key in its metadata if its text is JSON.
pub const JSON_METADATA_KEY: &str = "json";

pub type Row = Vec<Option<String>>;

/// What a table has beside its columns.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    /// The constraint's name, and its columns.
    pub primary_key: Option<(String, Vec<String>)>,
    /// The columns of each plain index over all rows.
    pub indexes: Vec<Vec<String>>,
    /// The roles that have been granted SELECT, with `public` for everybody.
    pub readers: Vec<String>,
}

/// What a statement does, so that no driver has to read SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Begin,
    Commit,
    Rollback,
    /// It reads or changes the rows of users' tables, or of temporary ones.
    Rows,
    /// It reads or changes rows in the schema `_alluvion`.
    State,
    CreateSchema,
    CreateTable,
    CreateTemporary,
    DropTemporary,
    /// It alters or drops a stored table.
    Alter,
    AddKey,
    CreateIndex,
    Grant,
}

pub trait Driver {
    fn dialect(&self) -> &dyn Dialect;

    /// Called again after a transient fault has cost the connection.
    fn connect(&self) -> Result<Box<dyn Connection>>;

    /// See [`alluvion_core::Destination::opener`].
    fn opener(&self) -> Option<Opener<Box<dyn Driver>>> {
        None
    }

    /// Lets go of the database until the next `connect`. Called only if it is exclusive, with all
    /// connections dropped.
    fn release_file_lock(&self) -> Result<()> {
        Ok(())
    }

    /// Leaves the database whole. All connections have been dropped.
    fn close(self: Box<Self>) -> Result<()>;
}

/// Errors are classified here, where the database's codes are known. Parameters are text, written `$1`, `$2`.
///
/// The methods with a body are for servers; an embedded database needs few of them.
pub trait Connection {
    /// Gives the number of rows changed.
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64>;

    /// Every column of the query must be text.
    fn query(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>>;

    /// The columns of a table or view; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Loads all rows into the columns of the same names, within the transaction if one is open. `is_new` says that
    /// this transaction has created the table.
    fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>>;

    fn has_schema(&mut self, schema: &str) -> Result<bool>;

    fn constraints(&mut self, _table: &TableName) -> Result<Constraints> {
        Ok(Constraints::default())
    }

    /// Creates what is missing of these types in the schema, and the schema itself, outside any transaction.
    fn define(&mut self, _schema: &str, _types: &[&NativeType]) -> Result<()> {
        Ok(())
    }

    /// Takes away the views that would keep these columns from changing their type, within the transaction.
    fn set_views_aside(&mut self, _columns: &[(TableName, String)]) -> Result<()> {
        Ok(())
    }

    /// Makes those views again, once the tables have their rows.
    fn restore_views(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes a lock that lasts as long as the connection, unless another connection has it.
    fn try_lock(&mut self, _name: &str) -> Result<bool> {
        Ok(true)
    }

    fn unlock(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// See [`alluvion_core::Destination::check`]. The schemas include `_alluvion`.
    fn check(&mut self, _schemas: &[&str]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }
}
