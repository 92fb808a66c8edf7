//! What a destination needs to turn a load's records into versions.
//!
//! The engine does not know a key's stored version. So in the rows that it hands over, the three columns of history say
//! something else: `Version` orders a key's records, as [`RecordsPerKey`] describes; `ValidFrom` is the time of the
//! change; and `ValidTo` is that time too for a delete, and else null. A key has at most one record for each number.

use jiff::Timestamp;

use crate::{Catalog, Logged};

/// How many records a load may have for one key, and what their `Version` holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RecordsPerKey {
    /// It has the number 1.
    #[default]
    One,
    /// One for each transaction of a change log, with that transaction's number.
    Transactions,
    /// One for each time that its cursor has had. The last has the number [`Self::LAST`], and the others have lesser ones.
    Dated,
}

impl RecordsPerKey {
    pub const LAST: i64 = i64::MAX;
}

#[derive(Debug, Clone, Default)]
pub struct Versioning {
    /// The time of a change for which the source gives none.
    pub observed_at: Timestamp,
    pub records: RecordsPerKey,
    /// The log's last truncate, which deletes each key that has no record of that transaction.
    pub truncate: Option<Logged>,
    /// A difference in these columns and child tables starts no version. Tables are given by their index in the
    /// catalog.
    pub ignored_columns: Vec<(usize, String)>,
    pub ignored_tables: Vec<usize>,
    /// Whether a record that starts no new version overwrites the current one.
    pub rewrites: bool,
    /// For giving existing rows their first version: the root's column that says since when a live row has had its
    /// values. `written_at` is the column that says when a row was written.
    pub cursor: Option<String>,
    pub written_at: Option<String>,
    /// Set if the table leaves `mode: history`: the catalog that still has the history columns. Only each key's last
    /// version is kept.
    pub ended: Option<Catalog>,
}
