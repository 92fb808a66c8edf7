//! The names of the tables on which the cluster works, and their removal.

use std::cell::RefCell;
use std::rc::Rc;

use alluvion_core::{Result, TableName};
use alluvion_lake::Catalog;
use jiff::Timestamp;

use crate::tables::SCRATCH_NAMESPACE;

/// There is no way to tell whether a scratch table's writer is alive, but no transaction lasts this long.
const ABANDONED_AFTER_SECONDS: i64 = 2 * 86_400;

/// The dialect gives the names out, and the engine makes the shadows that have been named.
#[derive(Clone, Default)]
pub struct Scratch(Rc<RefCell<Names>>);

struct Names {
    /// The start of the names, made of the time and a random part.
    prefix: String,
    is_in_transaction: bool,
    shadowed: Vec<TableName>,
}

impl Default for Names {
    fn default() -> Self {
        let prefix = format!("t{}_{:08x}_", Timestamp::now().as_second(), uuid::Uuid::new_v4().as_fields().0);
        Self { prefix, is_in_transaction: false, shadowed: Vec::new() }
    }
}

impl Scratch {
    pub fn begin(&self) {
        self.0.borrow_mut().is_in_transaction = true;
    }

    /// Switches to a new prefix, so that no name is reused, and returns the old one.
    pub fn renew(&self) -> String {
        self.0.take().prefix
    }

    pub fn temporary(&self, name: &str) -> TableName {
        TableName::new(SCRATCH_NAMESPACE, format!("{}{}", self.0.borrow().prefix, name.trim_start_matches("alluvion_")))
    }

    /// For a table as a statement names it.
    pub fn is_temporary(&self, spelled: &str) -> bool {
        spelled.contains(&self.0.borrow().prefix)
            && !self.shadows().iter().any(|(_, shadow)| spelled.contains(&shadow.table))
    }

    /// The table that stands for a real one: its shadow, or outside a transaction itself.
    pub fn stand_in(&self, real: TableName) -> TableName {
        let mut names = self.0.borrow_mut();
        if !names.is_in_transaction {
            return real;
        }
        let at = names.shadowed.iter().position(|own| *own == real).unwrap_or(names.shadowed.len());
        if at == names.shadowed.len() {
            names.shadowed.push(real);
        }
        drop(names);
        self.temporary(&format!("{at}_shadow"))
    }

    /// Each real table with its shadow.
    pub fn shadows(&self) -> Vec<(TableName, TableName)> {
        let real = self.0.borrow().shadowed.clone();
        real.into_iter().map(|real| (real.clone(), self.stand_in(real))).collect()
    }
}

/// Removes the tables with this prefix, and those that a crashed job has left.
pub fn remove(catalog: &dyn Catalog, prefix: &str) -> Result<()> {
    let began = |name: &str| name.strip_prefix('t')?.split_once('_')?.0.parse::<i64>().ok();
    let is_abandoned =
        |name: &str| began(name).is_some_and(|began| Timestamp::now().as_second() - began > ABANDONED_AFTER_SECONDS);
    for name in catalog
        .tables(SCRATCH_NAMESPACE)?
        .iter()
        .filter(|name| name.table.starts_with(prefix) || is_abandoned(&name.table))
    {
        let Some(table) = catalog.load(name)? else { continue };
        let folder = &table.metadata.location;
        // A shadow names the real table's files, so only what is in its own folder goes.
        let is_own = folder.contains(&name.table) || folder.contains(&table.metadata.table_uuid);
        let files = if is_own { table.storage.list(folder)? } else { Vec::new() };
        catalog.remove(&table)?;
        drop(table.storage.remove(files.iter().map(|file| file.key.as_str())));
    }
    Ok(())
}
