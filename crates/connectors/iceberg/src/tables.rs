//! The tables that a connection has looked at. It sees each as it was then, with its own changes.

use std::collections::HashMap;

use alluvion_core::{Error, Result, STATE_SCHEMA, TableName};
use alluvion_lake::{Catalog, Draft, Lake, RowSet, Scan};

pub const DEFAULT_NAMESPACE: &str = "main";
/// Stands for the schema `_alluvion`, since some catalogs take no name that starts with an underscore.
pub const STATE_NAMESPACE: &str = "alluvion_state";
/// For the tables on which a cluster works.
pub const SCRATCH_NAMESPACE: &str = "alluvion_scratch";
const JOURNAL: &str = "commits";

pub struct Tables {
    pub lake: Lake,
    /// Only a writer completes a commit that is half made.
    writes: bool,
    pub drafts: HashMap<TableName, Draft>,
    /// For some tables: the stored rows to which scans are limited.
    pub sought: HashMap<TableName, RowSet>,
}

/// A destination's table as the catalog names it. Trino and AWS take only small letters.
pub fn in_catalog(name: &TableName) -> TableName {
    let namespace = if name.schema == STATE_SCHEMA { STATE_NAMESPACE } else { &name.schema };
    TableName::new(namespace.to_lowercase(), name.table.to_lowercase())
}

pub fn is_state(name: &TableName) -> bool {
    name.schema == STATE_NAMESPACE
}

impl Tables {
    pub fn new(catalog: Box<dyn Catalog>, writes: bool) -> Self {
        let lake = Lake::new(catalog, TableName::new(STATE_NAMESPACE, JOURNAL));
        Self { lake, writes, drafts: HashMap::new(), sought: HashMap::new() }
    }

    pub fn catalog(&self) -> &dyn Catalog {
        self.lake.catalog.as_ref()
    }

    /// Completes any unfinished commit. Call this before loading a table from the catalog.
    pub fn catch_up(&self) -> Result<()> {
        if self.writes && self.drafts.is_empty() { self.lake.take_turn().map(drop) } else { Ok(()) }
    }

    /// Refuses a destination table in one of Alluvion's own namespaces.
    pub fn check_name(&self, name: &TableName) -> Result<()> {
        let own = in_catalog(name);
        if name.schema != STATE_SCHEMA && [STATE_NAMESPACE, SCRATCH_NAMESPACE].contains(&own.schema.as_str()) {
            return Err(Error::config(format!("the namespace {} is Alluvion's own", own.schema))
                .hint("choose another `schema`"));
        }
        if name.schema != STATE_SCHEMA && own != *name && self.catalog().tables(&name.schema)?.contains(name) {
            return Err(Error::conflict(format!(
                "the catalog has a table {name}, and Alluvion loads only tables named in lower case"
            ))
            .hint(format!("rename it to {own}, or choose another `name`")));
        }
        Ok(())
    }

    /// The table's draft, which may be that of a placeholder.
    pub fn find(&mut self, name: &TableName) -> Result<Option<&mut Draft>> {
        if !self.drafts.contains_key(name) {
            self.catch_up()?;
            let Some(table) = self.catalog().load(name)? else { return Ok(None) };
            self.drafts.insert(name.clone(), Draft::open(table)?);
        }
        Ok(self.drafts.get_mut(name))
    }

    pub fn get(&mut self, name: &TableName) -> Result<&mut Draft> {
        self.find(name)?
            .filter(|draft| draft.exists())
            .ok_or_else(|| Error::system(format!("the catalog has no table {name}")))
    }

    pub fn scan(&mut self, name: &TableName) -> Result<Scan> {
        self.get(name)?;
        let draft = &self.drafts[name];
        Ok(self.sought.get(name).map_or_else(|| draft.scan(), |rows| draft.scan_new_and(rows)))
    }

    /// Forgets all tables, so that they are loaded again, and returns their drafts.
    pub fn forget(&mut self) -> HashMap<TableName, Draft> {
        self.sought.clear();
        std::mem::take(&mut self.drafts)
    }
}
