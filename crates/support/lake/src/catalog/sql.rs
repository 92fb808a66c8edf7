//! A catalog in two tables of a SQL database, as Iceberg's JDBC catalog and pyiceberg's SQL catalog keep it.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvion_core::{Context, Error, Result, TableName};
use serde_json::json;

use super::{Catalog, Locks, TableCommit};
use crate::names::FileNames;
use crate::spec::{Metadata, Schema};
use crate::storage::local_path;
use crate::{Storage, Table};

const CREATE: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, \
     property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000), PRIMARY KEY (catalog_name, namespace, property_key))",
    "CREATE TABLE IF NOT EXISTS iceberg_tables (catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, \
     table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), \
     iceberg_type VARCHAR(5), PRIMARY KEY (catalog_name, table_namespace, table_name))",
];
const IS_TABLE: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

/// Parameters are written `$1`, `$2`, and first appear in that order.
pub trait Database {
    /// The values of a query's only column.
    fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>>;

    /// Commits the statements, unless one that has parameters changes no row.
    fn transaction(&self, statements: &[(&str, Vec<&str>)]) -> Result<bool>;

    /// The columns of `iceberg_tables`. Empty if that table does not exist.
    fn columns(&self) -> Result<Vec<String>>;

    fn locks(&self) -> &dyn Locks;
}

pub struct SqlCatalog<D> {
    pub database: D,
    pub name: String,
    pub address: Arc<str>,
    /// The URL beneath which new tables go.
    pub warehouse: Option<String>,
    /// All tables must be inside the warehouse. One that is not shows that this folder is a copy of another.
    pub owns_warehouse: bool,
    pub storage: Storage,
}

impl<D: Database> SqlCatalog<D> {
    /// A query of `iceberg_tables`, which need not exist.
    fn select(&self, column: &str, condition: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let columns = self.database.columns()?;
        let no_view = if columns.iter().any(|own| own == "iceberg_type") {
            " AND COALESCE(iceberg_type, 'TABLE') = 'TABLE'"
        } else {
            ""
        };
        let sql = format!("SELECT DISTINCT {column} FROM iceberg_tables WHERE {condition}{no_view} ORDER BY 1");
        if columns.is_empty() {
            Ok(Vec::new())
        } else {
            self.database.query(&sql, &[&[self.name.as_str()], parameters].concat())
        }
    }

    /// Chooses a new table's folder. One that already has files may belong to a renamed table.
    fn new_location(&self, name: &TableName) -> Result<String> {
        let lacks = || {
            Error::config("a new table needs a `warehouse`")
                .hint("name the folder for the files, such as s3://bucket/lake")
        };
        let plain = |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let warehouse = self.warehouse.as_ref().ok_or_else(lacks)?.trim_end_matches('/');
        let location = format!("{warehouse}/{}/{}", plain(&name.schema), plain(&name.table));
        let is_free = self.storage.list(&location)?.is_empty() && plain(&name.table) == name.table;
        Ok(if is_free { location } else { format!("{location}-{:08x}", uuid::Uuid::new_v4().as_fields().0) })
    }

    fn table(&self, name: &TableName, metadata: Metadata, metadata_location: String) -> Table {
        let (storage, catalog) = (self.storage.clone(), Arc::clone(&self.address));
        Table { name: name.clone(), metadata: Arc::new(metadata), metadata_location, storage, catalog }
    }

    fn store(&self, metadata: &Metadata, names: &FileNames, version: u64) -> Result<String> {
        let (url, json) =
            (names.metadata(version), serde_json::to_vec(metadata).map_err(|error| Error::bug(error.to_string()))?);
        self.storage.write(&url, json).map(|()| url)
    }

    /// Writes the next metadata. Gives its URL, and those of the earlier files that it no longer lists.
    fn store_next(&self, TableCommit { base, updates }: &TableCommit) -> Result<(String, Vec<String>)> {
        let mut next = Metadata::clone(&base.metadata);
        next.metadata_log.push(json!({"timestamp-ms": next.last_updated_ms, "metadata-file": base.metadata_location}));
        next.last_updated_ms = next.last_updated_ms.max(jiff::Timestamp::now().as_millisecond());
        next.apply(updates);
        let most =
            next.property("write.metadata.previous-versions-max").and_then(|most| most.parse().ok()).unwrap_or(100);
        let surplus = next.metadata_log.len().saturating_sub(most);
        let removes = next.property("write.metadata.delete-after-commit.enabled") == Some("true");
        let outdated =
            next.earlier_files().take(surplus).filter(|url| removes && base.holds(url)).map(str::to_owned).collect();
        next.metadata_log.drain(..surplus);
        let version =
            base.metadata_location.rsplit('/').next().and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        Ok((self.store(&next, &FileNames::new(base), version.map_or(0, |version| version + 1))?, outdated))
    }

    fn check_owned(&self, name: &TableName, url: &str) -> Result<()> {
        let own = self.warehouse.as_deref().and_then(local_path).filter(|_| self.owns_warehouse);
        match own {
            Some(own) if !local_path(url).is_some_and(|path| std::path::Path::new(path).starts_with(own)) => {
                let folder = url.rsplit_once("/metadata/").map_or(url, |(folder, _)| folder);
                Err(Error::conflict(format!("the catalog in {own} has the files of {name} in {folder}"))
                    .hint("Iceberg stores whole paths, so a lake cannot be moved or copied; put it back, or load a new folder"))
            }
            _ => Ok(()),
        }
    }
}

impl<D: Database> Catalog for SqlCatalog<D> {
    fn namespaces(&self) -> Result<Vec<String>> {
        self.select("table_namespace", "catalog_name = $1", &[])
    }

    fn tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let names = self.select("table_name", "catalog_name = $1 AND table_namespace = $2", &[namespace])?;
        Ok(names.into_iter().map(|name| TableName::new(namespace, name)).collect())
    }

    fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(url) = self.select("metadata_location", IS_TABLE, &[&name.schema, &name.table])?.pop() else {
            return Ok(None);
        };
        self.check_owned(name, &url)?;
        let metadata = Metadata::parse(&self.storage.read(&url)?).within(|| &url)?;
        Ok(Some(self.table(name, metadata, url)))
    }

    fn create_namespace(&self, name: &str) -> Result<()> {
        if self.database.columns()?.is_empty() {
            // Ignore the error if another writer has just created the tables.
            let created = self.database.transaction(&CREATE.map(|sql| (sql, Vec::new())));
            created.map(drop).or_else(|error| if self.database.columns()?.is_empty() { Err(error) } else { Ok(()) })?;
        }
        let namespace = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) \
                         VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
        self.database.transaction(&[(namespace, vec![&self.name, name])]).map(drop)
    }

    fn create(&self, name: &TableName, schema: &Schema, properties: BTreeMap<String, String>) -> Result<Table> {
        self.create_namespace(&name.schema)?;
        let new = self.table(name, Metadata::new(self.new_location(name)?, schema.clone(), properties), String::new());
        let url = self.store(&new.metadata, &FileNames::new(&new), 0)?;
        let table = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) \
                     VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        if !self.database.transaction(&[(table, vec![&self.name, &name.schema, &name.table, &url])])? {
            self.storage.remove([url.as_str()])?;
        }
        self.load(name)?.ok_or_else(|| Error::conflict(format!("the catalog has a view called {name}")))
    }

    fn locks(&self) -> Option<&dyn Locks> {
        Some(self.database.locks())
    }

    fn has_transactions(&self) -> bool {
        true
    }

    fn commit(&self, commits: &[TableCommit]) -> Result<bool> {
        const SWAP: &str = "UPDATE iceberg_tables SET metadata_location = $1, previous_metadata_location = $2 \
             WHERE catalog_name = $3 AND table_namespace = $4 AND table_name = $5 AND metadata_location = $2";
        let stored: Vec<_> = commits.iter().map(|commit| self.store_next(commit)).collect::<Result<_>>()?;
        let swaps = commits.iter().zip(&stored).map(|(TableCommit { base, .. }, (url, _))| {
            (
                SWAP,
                [url, &base.metadata_location, &self.name, &base.name.schema, &base.name.table]
                    .map(String::as_str)
                    .to_vec(),
            )
        });
        let mut swaps: Vec<_> = swaps.collect();
        // A fixed order keeps two writers from deadlocking.
        swaps.sort_by_key(|(_, parameters)| (parameters[3], parameters[4]));
        let is_committed = self.database.transaction(&swaps)?;
        let unused = stored
            .iter()
            .flat_map(|(url, outdated)| if is_committed { outdated.as_slice() } else { std::slice::from_ref(url) });
        // Any leftovers are removed when snapshots expire.
        drop(self.storage.remove(unused.map(String::as_str)));
        Ok(is_committed)
    }

    fn remove(&self, Table { name, .. }: &Table) -> Result<bool> {
        let sql = format!("DELETE FROM iceberg_tables WHERE {IS_TABLE}");
        self.database.transaction(&[(&sql, vec![&self.name, &name.schema, &name.table])]).map(|_| false)
    }
}
