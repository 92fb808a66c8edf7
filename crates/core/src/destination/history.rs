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
    /// A difference in these columns and child tables starts no version. Tables are named by their places in the catalog.
    pub ignored_columns: Vec<(usize, String)>,
    pub ignored_tables: Vec<usize>,
    /// A record that begins no version is written into the current one. If not, that stays as it is.
    pub rewrites: bool,
    /// For stored rows that have no version yet: the root's columns that say since when a row has its values, if it is live,
    /// and when it was written.
    pub cursor: Option<String>,
    pub written_at: Option<String>,
    /// Set if the load ends a history: the catalog with its columns. Only each key's last version stays.
    pub ended: Option<Catalog>,
}
