//! Many tables in one stream, from a log or a tap: what such a source offers, and the output that it writes to.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Block, Logged, Lookup, Position, Rejected, Result, Stop, Table, TextRows};

/// A table's number within one stream. They count from 0, in the order in which the tables were given or opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub usize);

/// What the destination has of a table that a stream has just begun.
pub struct Opened {
    pub id: TableId,
    /// The table's stored position, as last [set](StreamOutput::move_table).
    pub position: Option<Position>,
    pub has_rows: bool,
    /// The table has stored rows, which stay unless they are swept.
    pub keeps_rows: bool,
    /// Other syncs load the table too.
    pub is_shared: bool,
    pub is_refreshed: bool,
    /// The table's records must be one load, so only [`CommitOf::End`] commits them.
    pub waits_for_end: bool,
}

/// Which tables a commit includes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitOf {
    /// All tables but those that [wait for the end](Opened::waits_for_end).
    Step,
    Table(TableId),
    /// All tables, since the source has ended successfully.
    End,
}

/// The engine's side of a stream. A source passes on any error that it gets here, unchanged.
pub trait StreamOutput {
    /// Begins a table that was not known beforehand.
    fn open(&mut self, table: Table) -> Result<Opened>;

    /// A table's records or changes, in the order of the stream.
    fn block(&mut self, table: TableId, block: Block) -> Result<()>;

    /// See [`crate::Output::bad_record`].
    fn bad_record(&mut self, table: TableId, record: Rejected) -> Result<()>;

    /// Deletes all of a table's rows, those of the blocks so far included.
    fn truncate(&mut self, table: TableId, logged: Logged) -> Result<()>;

    /// The table's next commit has all its records, so the stored rows that it lacks are deleted.
    fn sweep(&mut self, table: TableId);

    /// Stores another position for the table with its next commit.
    fn move_table(&mut self, table: TableId, position: Position);

    /// Says that the source has read everything up to `as_of`. `has_changes` says that some of that is not yet
    /// committed.
    fn reach_end(&mut self, as_of: Timestamp, has_changes: bool) -> Result<()>;

    /// Whether it is time to commit, by the size and the age of what has been given.
    fn is_commit_due(&mut self) -> bool;

    /// See [`crate::Capabilities::idle_pause`].
    fn idle_pause(&self) -> Duration;

    /// Commits the records so far, with the stream's position after them. The source may discard its log up to there
    /// only if this returns true. After an error from here, nothing more is committed.
    fn commit(&mut self, position: Option<Position>, of: CommitOf) -> Result<bool>;

    /// Has the engine reopen the source once the stream has ended, and look for renamed columns and changed keys.
    fn replan(&mut self);

    /// Whether a followed stream should end, so that the next round can start. Asked when the source checks its
    /// catalog.
    fn is_round_over(&mut self) -> bool;

    /// See [`crate::StoredRows`].
    fn stored_rows(&mut self, table: TableId, lookup: &Lookup<'_>) -> Result<Option<TextRows>>;

    fn warn(&mut self, table: TableId, message: String);

    /// A warning that concerns no particular table.
    fn warn_of_sync(&mut self, message: String);

    /// See [`crate::Capabilities::native_types`].
    fn native_types(&self) -> Option<&'static str>;

    fn stop(&self) -> &Stop;
}

pub trait Streams {
    /// Whether the state is kept in the destination. If not, the program that feeds the source keeps it, and the end of
    /// the input does not prove that it is complete.
    fn is_resumable(&self) -> bool;

    /// Sends all records and states. After an error, only what was already committed is kept.
    fn read_all(&self, read: &StreamRead<'_>, output: &mut dyn StreamOutput) -> Result<()>;
}

pub struct StreamRead<'a> {
    /// The tables that are known beforehand.
    pub tables: &'a [Table],
    /// The state that was last committed.
    pub state: Option<&'a str>,
    /// The source tables that are to be read from their start, whatever the state says.
    pub anew: &'a [String],
    /// All tables are to be read from their start, also those that are not known yet.
    pub is_all_anew: bool,
}
