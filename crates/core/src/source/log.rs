//! A source's change log. The engine has it [prepared](Log::prepare), copies each table with [`crate::Source::read`],
//! and then [streams](Log::stream) the changes that the copies do not hold.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Block, Lookup, Position, Result, Stop, Table, TextRows};

/// An error of `prepare` or `stream` that is [of one table](crate::Error::of_table) takes only that table out of the log.
/// Both are then called again for the other tables, or for none.
pub trait Log {
    /// For each table, why the log cannot carry it, with the remedy; to follow "because". Such a table is loaded in full.
    fn obstacles(&self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }

    /// Makes the source keep the tables' changes from now on, and gives the position to stream from. It fails if
    /// changes after the stored position are lost, unless it may start anew. It can be repeated after a crash.
    fn prepare(&self, setup: &LogSetup<'_>, tell: &mut dyn FnMut(Notice)) -> Result<Position>;

    /// Gives the changes up to the log's present end, or without end if it follows. It returns early with the tables
    /// that have changed in a way that the log does not show.
    fn stream(&self, read: &LogRead<'_>, output: &mut dyn LogOutput) -> Result<Vec<Outdated>>;

    fn status(&self, position: &Position) -> Result<LogStatus>;

    /// Whether the source keeps its log for as long as this sync has not read it.
    fn is_kept_for_us(&self) -> bool {
        false
    }

    /// Takes away what `prepare` has made, and says what that was.
    fn remove(&self, _id: &str, _position: Option<&Position>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

pub enum Notice {
    Warning(String),
    /// Why nothing may happen for a long time. It is shown at once, and not kept.
    Waiting(String),
}

pub struct LogSetup<'a> {
    /// Lower-case letters and digits, for naming what the source has to make.
    pub id: &'a str,
    pub tables: &'a [&'a Table],
    pub position: Option<&'a Position>,
    /// Every table will be copied again, so changes may be missing.
    pub may_start_anew: bool,
    /// The tables that have just been adopted, and go on from their `resume_from`.
    pub taken_over: &'a [&'a Table],
}

pub struct LogRead<'a> {
    /// Each with the position that its copy gave. [`LogOutput`] knows a table by its place here.
    pub tables: &'a [(&'a Table, Position)],
    pub position: &'a Position,
    pub follow: bool,
}

/// A table that has to be copied again.
#[derive(Debug)]
pub struct Outdated {
    pub table: usize,
    /// To follow "because".
    pub reason: String,
    /// The table's position if it goes on without a new copy, as it must under append. None if it has got or lost rows
    /// that the log does not have.
    pub position: Option<Position>,
}

/// The engine's side of a stream. A source passes on any error that it gets here, unchanged.
pub trait LogOutput {
    /// A table's changes, in the order of the log.
    fn block(&mut self, table: usize, block: Block) -> Result<()>;

    /// Deletes all of a table's rows, those of the blocks so far included.
    fn truncate(&mut self, table: usize) -> Result<()>;

    /// Stores another position for the table with the next commit.
    fn move_table(&mut self, table: usize, position: Position);

    /// The source has read all that its log held at this time. `has_changes` says that some of it is not committed.
    fn reach_end(&mut self, as_of: Timestamp, has_changes: bool);

    /// Asked between the source's transactions, while it has changes that are not committed.
    fn is_commit_due(&mut self) -> bool;

    /// See [`crate::Capabilities::idle_pause`].
    fn idle_pause(&self) -> Duration;

    /// Commits all that has been given, which must end with a transaction of the source. Only if this gives true may
    /// the source be told to forget what lies before the position.
    fn commit(&mut self, position: Position) -> Result<bool>;

    /// Has the engine open the source anew once the stream has ended, and look for renamed columns and changed keys.
    fn replan(&mut self);

    /// Whether a stream that follows should end at its next look at the catalog.
    fn is_round_over(&mut self) -> bool;

    /// See [`crate::StoredRows`].
    fn stored_rows(&mut self, table: usize, lookup: &Lookup<'_>) -> Result<Option<TextRows>>;

    fn warn(&mut self, table: usize, message: String);

    /// See [`crate::Capabilities::native_types`].
    fn native_types(&self) -> Option<&'static str>;

    fn stop(&self) -> &Stop;
}

#[derive(Debug, Clone)]
pub struct LogStatus {
    /// What kind of thing the name is: a slot, or a position.
    pub kind: &'static str,
    pub name: String,
    /// Whether a run is streaming it now. This and the next two are unknown for some sources.
    pub is_active: Option<bool>,
    /// How much log the source has written beyond the position, for all its tables.
    pub lag_bytes: Option<u64>,
    /// How much log the source keeps for this sync's sake.
    pub retained_bytes: Option<u64>,
    /// The destination holds every change up to this time.
    pub as_of: Option<Timestamp>,
}
