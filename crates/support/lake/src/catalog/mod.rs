//! Catalogs, which know each table's current metadata and swap it.

mod embedded;
mod file_locks;
mod postgres;
mod rest;
mod sql;
mod vended;

use std::collections::BTreeMap;

use alluvion_core::{Result, TableName};

pub use self::embedded::embedded;
pub use self::postgres::in_postgres;
pub use self::rest::{RestCatalog, RestOptions};
use crate::Table;
use crate::spec::{Schema, Update};

/// Updates that hold only for the table as it was.
#[derive(Clone)]
pub struct TableCommit {
    pub base: Table,
    pub updates: Vec<Update>,
}

/// Named locks between a catalog's users. Each ends with its holder.
pub trait Locks {
    fn try_lock(&self, name: &str) -> Result<bool>;

    fn unlock(&self, name: &str) -> Result<()>;
}

pub trait Catalog {
    fn namespaces(&self) -> Result<Vec<String>>;

    fn tables(&self, namespace: &str) -> Result<Vec<TableName>>;

    fn load(&self, name: &TableName) -> Result<Option<Table>>;

    /// Unless it exists.
    fn create_namespace(&self, namespace: &str) -> Result<()>;

    /// Creates an empty table and its namespace, unless they exist. The catalog may choose other field ids.
    fn create(&self, name: &TableName, schema: &Schema, properties: BTreeMap<String, String>) -> Result<Table>;

    /// A REST catalog has none.
    fn locks(&self) -> Option<&dyn Locks>;

    /// Whether one commit may have several tables.
    fn has_transactions(&self) -> bool;

    /// False if one of the tables is no longer as it was. After that, and after an error, it [may have landed](crate::Prepared::has_landed).
    fn commit(&self, commits: &[TableCommit]) -> Result<bool>;

    /// Says whether the table's files have gone with it.
    fn remove(&self, table: &Table) -> Result<bool>;
}
