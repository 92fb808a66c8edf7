//! A table's position in the log: where the log takes over from its copy, and what the table was like there.

use alluvion_core::{Error, Result, Table};
use serde::{Deserialize, Serialize};

use super::cascade::{ForeignKeys, Pending, Watch};
use super::filter::Filter;
use super::images::Gap;
use super::point::{self, Point};
use super::renames::Renames;
use super::snapshot;
use crate::catalog::{self, Name, Traits};
use crate::client::Session;
use crate::read::cursor::Bookmark;
use crate::types::Column;

/// How far a table has been read: by its cursor, or as the copy that its log starts from.
pub type Reached = alluvion_source_kit::Reached<Bookmark, Copy>;

/// Where the log takes over from a table's copy. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    /// The copy holds every transaction before this. Where a replay is safe, it may hold later ones too.
    pub point: Point,
    /// The columns as they were at `point`, but with their present names.
    pub columns: Vec<Column>,
    /// The copy holds no transaction after this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Point>,
    /// The traits of each column. Empty if they are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traits: Vec<Traits>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<Watch>,
    /// See [`Filter::storage_of`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renames: Option<Renames>,
    #[serde(default, skip_serializing_if = "Pending::is_empty")]
    pub cascades: Pending,
    /// Why the table has to be copied again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated: Option<Gap>,
    /// Like `outdated`, for a history: its changes are still followed until the new copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub altered: Option<Gap>,
}

impl Copy {
    /// Starts the transaction in which the table is read. The catalog is read first, so that any change of it is noticed later.
    pub fn begin(session: &mut Session, table: &Table, columns: &[Column]) -> Result<Self> {
        let name = Name::of(&table.source);
        let traits = catalog::traits(session, &name)?;
        let watches = ForeignKeys::default().watches(session, &name)?.map_err(Error::system)?;
        let storage = Filter::read(session)?.map(|filter| filter.storage_of(&name)).unwrap_or_default();
        let point = snapshot::begin(session, table)?;
        Ok(Self {
            point,
            columns: columns.to_vec(),
            until: Some(point::end(session)?),
            traits,
            watches,
            storage,
            renames: None,
            cascades: Pending::default(),
            outdated: None,
            altered: None,
        })
    }

    /// The point after which the copy holds no transaction.
    pub fn end(&self) -> &Point {
        self.until.as_ref().unwrap_or(&self.point)
    }

    /// Whether all stored column indexes are within `columns`.
    pub fn is_valid(&self) -> bool {
        let noted = self.cascades.notes.iter().flat_map(|note| &note.columns);
        self.watches.iter().flat_map(Watch::columns).chain(noted).all(|at| *at < self.columns.len())
    }
}
