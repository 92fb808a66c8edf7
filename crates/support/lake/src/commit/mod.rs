//! Turns drafts into snapshots, and commits those of several tables together.

mod journal;
mod prepare;
mod shadow;
mod snapshot;

use std::collections::BTreeMap;

use alluvion_core::{Result, TableName, Type};

use self::journal::Journal;
pub use self::prepare::Prepared;
pub use self::shadow::Shadow;
use crate::catalog::TableCommit;
use crate::spec::Schema;
use crate::{Catalog, PLACEHOLDER, Table};

pub struct Lake {
    pub catalog: Box<dyn Catalog>,
    /// For a catalog without transactions.
    journal: Option<Journal>,
}

/// Proof that no commit was unfinished when it was taken. A commit fails if another has happened since.
pub struct Turn(Option<Table>);

/// Each commit leaves a file of metadata, and no reader needs the earlier ones.
fn usual_properties() -> BTreeMap<String, String> {
    let pairs = [
        ("write.metadata.delete-after-commit.enabled", "true"),
        ("write.metadata.previous-versions-max", "10"),
        ("write.parquet.compression-codec", "zstd"),
    ];
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl Lake {
    /// `journal` names the table that keeps commits together, if the catalog cannot.
    pub fn new(catalog: Box<dyn Catalog>, journal: TableName) -> Self {
        Self { journal: (!catalog.has_transactions()).then(|| Journal::new(journal)), catalog }
    }

    pub fn has_transactions(&self) -> bool {
        self.journal.is_none()
    }

    /// The table of this name, or else a new [placeholder](PLACEHOLDER). Its files can be written only once the catalog has
    /// said where, and with which key.
    pub fn reserve(&self, name: &TableName, columns: &[(String, Type)]) -> Result<Table> {
        let mut properties = usual_properties();
        properties.insert(PLACEHOLDER.to_owned(), "true".to_owned());
        self.catalog.create(name, &Schema::of(columns), properties)
    }

    /// Completes any unfinished commit, whether its writer has crashed or is still running.
    pub fn take_turn(&self) -> Result<Turn> {
        self.journal.as_ref().map_or(Ok(None), |journal| journal.finish(self.catalog.as_ref())).map(Turn)
    }

    /// The tables must have been loaded after the turn was taken. If they cannot change at once, they do in this order.
    /// False if another writer was quicker, or if it [has landed](Prepared::has_landed) already.
    pub fn commit<'p>(&self, Turn(turn): Turn, prepared: impl Iterator<Item = &'p Prepared>) -> Result<bool> {
        let commits: Vec<TableCommit> = prepared.map(|own| own.commit.clone()).collect();
        match &self.journal {
            Some(journal) => journal.commit(self.catalog.as_ref(), turn, &commits),
            None => self.catalog.commit(&commits),
        }
    }
}
