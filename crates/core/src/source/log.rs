//! A source's change log. The engine has it [prepared](Log::prepare), copies each table with [`crate::Source::read`],
//! and then [streams](Log::stream) the changes that the copies do not hold.

use jiff::Timestamp;

use crate::{Position, Result, StreamOutput, Table, TableId};

/// A source's change log.
///
/// An error of `prepare` or `stream` that is [of one table](crate::Error::of_source_table) takes only that table out of the log.
/// Both are then called again for the other tables, or for none.
pub trait Log {
    /// For each table, why the log cannot carry it, with the remedy; to follow "because". Such a table is loaded in full.
    fn obstacles(&self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }

    /// Makes the source keep the tables' changes from now on, and returns the position to stream from. Fails if changes
    /// after the stored position are lost, unless `may_start_anew` is set. It is safe to repeat after a crash.
    fn prepare(&self, setup: &LogSetup<'_>, warn: &mut dyn FnMut(String)) -> Result<Position>;

    /// Sends the changes up to the log's present end, or without end under `follow`. Returns early with any tables that
    /// have changed in a way that the log does not show.
    fn stream(&self, read: &LogRead<'_>, output: &mut dyn StreamOutput) -> Result<Vec<Outdated>>;

    fn status(&self, position: &Position) -> Result<LogStatus>;

    /// Whether the source retains its log until this sync has read it, as a replication slot does.
    fn is_kept_for_us(&self) -> bool {
        false
    }

    /// Removes what `prepare` created in the source, and returns a description of each thing removed.
    fn remove(&self, _id: &str, _position: Option<&Position>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The warning for a history that has missed some of its log's changes.
pub const MISSED_VERSIONS: &str =
    "versions since the last run may be missing; a new copy has only the current version of each row";

/// What a log says of a change, beside its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Logged {
    /// In microseconds since 1970.
    pub committed_at: i64,
    /// The change's number in the stream, among those of all tables. It counts from 1, and may have gaps.
    pub number: i64,
    /// The number of its transaction's first change.
    pub transaction: i64,
    /// No row had this key before the change.
    pub is_insert: bool,
}

pub struct LogSetup<'a> {
    /// Lower-case letters and digits, for naming what the source creates, such as a replication slot.
    pub id: &'a str,
    pub tables: &'a [&'a Table],
    pub position: Option<&'a Position>,
    /// Every table will be copied again, so changes may be missing.
    pub may_start_anew: bool,
    /// The tables that have just been adopted, and continue from their `resume_from`.
    pub taken_over: &'a [&'a Table],
}

pub struct LogRead<'a> {
    /// Each table with the position of its copy. A table's index here is its [`TableId`].
    pub tables: &'a [(&'a Table, Position)],
    pub position: &'a Position,
    pub follow: bool,
    /// If set, the position of a new copy of the only table. Only the changes that this copy already holds are sent.
    pub until: Option<&'a Position>,
}

/// A table that has to be copied again.
#[derive(Debug)]
pub struct Outdated {
    pub table: TableId,
    /// Worded to follow "because" in a message.
    pub reason: String,
    /// The table's position if it continues without a new copy, as it must under append. None if it has gained or lost
    /// rows that the log does not show.
    pub position: Option<Position>,
}

#[derive(Debug, Clone)]
pub struct LogStatus {
    /// What `name` is: a slot, or a position.
    pub kind: &'static str,
    pub name: String,
    /// Whether a job is streaming the log now. Some sources do not know this, or the next two fields.
    pub is_active: Option<bool>,
    /// How much log the source has written beyond the position, for all its tables.
    pub lag_bytes: Option<u64>,
    /// How much log the source keeps for this sync's sake.
    pub retained_bytes: Option<u64>,
    /// The destination holds every change up to this time.
    pub as_of: Option<Timestamp>,
}
