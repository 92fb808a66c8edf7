//! InnoDB carries out `ON DELETE CASCADE` and its like beneath the log, which has only the change of the parent.
//!
//! 1. [`keys`] works out which changes of which other tables reach a table. Those are its [watches](Watch).
//! 2. [`notes`] finds the values that such a change takes away or brings. They are stored in the table's position, with the
//!    commit that passes the change.
//! 3. [`refresh`] looks up the rows with those values, in the destination and at the source, and gives the difference as
//!    changes. The next commit clears the notes.
//!
//! A cascade may also pass through a table in between, a *relay*. The log does not say which of the relay's rows went, but the
//! destination still has them, so they are passed on to its children in step 3. Where a step cannot be taken, the table is
//! copied again, or stops if it is appended to.

mod keys;
mod notes;
mod refresh;

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::Table;
use serde::{Deserialize, Serialize};

pub use self::keys::ForeignKeys;
pub use self::notes::note;
pub use self::refresh::refresh;
use super::images::Gap;
use super::point::Point;
use crate::catalog::Name;
use crate::types::Column;

/// The most values or rows that are looked up for a table at once. Beyond that, a copy is hardly slower.
const MOST: usize = 100_000;

/// A kind of change, in another table or the same one, that can cascade into a table. Columns are given by index, which
/// survives a rename. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub table: Name,
    on: Cause,
    /// The indexes of the referenced columns. Empty if the table does not exist.
    pub places: Vec<usize>,
    reach: Reach,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cause {
    Delete,
    /// An update of one of the referenced columns.
    Update,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reach {
    /// The rows that have the referenced values in these columns.
    Columns { places: Vec<usize>, sets_null: bool },
    /// The rows that refer to deleted rows of these relays.
    Relays(BTreeSet<Name>),
    /// The affected rows cannot be determined.
    Unknown,
}

impl Watch {
    /// The watching table's own columns that hold the referenced values.
    pub fn columns(&self) -> &[usize] {
        if let Reach::Columns { places, .. } = &self.reach { places } else { &[] }
    }

    /// Whether the cascade may update rows, rather than only delete them.
    pub fn may_update(&self) -> bool {
        self.on == Cause::Update || matches!(self.reach, Reach::Columns { sets_null: true, .. })
    }

    /// Remaps the watching table's column indexes from `old` to `new`. None if one of the columns is gone.
    pub fn moved(mut self, old: &[Column], new: &[Column]) -> Option<Self> {
        if let Reach::Columns { places, .. } = &mut self.reach {
            *places = moved(places, old, new)?;
        }
        Some(self)
    }
}

/// The cascades that have not yet been applied to a table. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pending {
    pub notes: Vec<Note>,
    /// The relays that may have rows to pass on, each with the [end](super::Copy::end) of its copy. A relay that is
    /// copied again loses those rows.
    relays: Vec<(Name, Point)>,
    /// A relay was refreshed with the source's state at this point, which is ahead of the log. It can no longer pass on
    /// earlier cascades, so until then every row that the log brings for this table is looked up too.
    pub in_doubt_until: Option<Point>,
    /// A cascade has reached the table, and could not be followed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_missed: bool,
}

/// The rows with one of these values in these columns may have changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub columns: Vec<usize>,
    values: BTreeSet<Vec<String>>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn needs_refresh(&self) -> bool {
        !self.notes.is_empty() || !self.relays.is_empty()
    }

    /// Whether to refresh before the log's end, because every commit stores all the notes again.
    pub fn is_large(&self) -> bool {
        self.count() >= MOST / 10
    }

    pub fn awaits(&self, relay: &Name) -> bool {
        self.relays.iter().any(|(name, _)| name == relay)
    }

    /// Remaps the notes' column indexes after the table's columns have changed.
    pub fn move_columns(&mut self, old: &[Column], new: &[Column]) {
        let moved = |note: Note| Some(Note { columns: moved(&note.columns, old, new)?, ..note });
        let notes: Option<Vec<Note>> = std::mem::take(&mut self.notes).into_iter().map(moved).collect();
        self.is_missed |= notes.is_none();
        self.notes = notes.unwrap_or_default();
    }

    fn count(&self) -> usize {
        self.notes.iter().map(|note| note.values.len()).sum()
    }

    fn add(&mut self, columns: &[usize], values: Vec<String>) -> Result<(), Gap> {
        if self.count() >= MOST {
            return Err(too_many());
        }
        match self.notes.iter_mut().find(|note| note.columns == columns) {
            Some(note) => drop(note.values.insert(values)),
            None => self.notes.push(Note { columns: columns.to_vec(), values: BTreeSet::from([values]) }),
        }
        Ok(())
    }
}

/// The values that have been looked up for each set of columns.
type Done = BTreeMap<Vec<usize>, BTreeSet<Vec<String>>>;

fn moved(places: &[usize], old: &[Column], new: &[Column]) -> Option<Vec<usize>> {
    let place = |at: &usize| old.get(*at).and_then(|old| new.iter().position(|column| column.name == old.name));
    places.iter().map(place).collect()
}

/// Whether the destination shows each key's current row. An appended table with `where` does not show that a row has
/// stopped matching.
fn can_refresh(table: &Table) -> bool {
    !table.key.is_empty() && (table.mode.matches_by_key() || table.condition.is_none())
}

fn too_many() -> Gap {
    "a foreign key has cascaded into more of its rows than are worth looking up".to_owned()
}

fn untraceable() -> Gap {
    "a foreign key has cascaded into it, and the rows concerned cannot be looked up in the destination".to_owned()
}

pub fn lost_relay(relay: &Name) -> Gap {
    format!(
        "a foreign key may have cascaded into it through {relay}, and the sync does not hold all the rows that that had before"
    )
}
