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

/// Updates that apply only if the table is still as in `base`.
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

    /// Does nothing if the namespace exists.
    fn create_namespace(&self, namespace: &str) -> Result<()>;

    /// Creates an empty table and its namespace, unless they exist. The catalog may choose other field ids.
    fn create(&self, name: &TableName, schema: &Schema, properties: BTreeMap<String, String>) -> Result<Table>;

    /// None for a REST catalog, which has no locks.
    fn locks(&self) -> Option<&dyn Locks>;

    /// Whether one commit may have several tables.
    fn has_transactions(&self) -> bool;

    /// False if one of the tables has changed since it was loaded. Even then, and after an error, the commit [may have
    /// landed](crate::Prepared::has_landed).
    fn commit(&self, commits: &[TableCommit]) -> Result<bool>;

    /// Drops the table, and returns whether the catalog removed its files too.
    fn remove(&self, table: &Table) -> Result<bool>;
}
