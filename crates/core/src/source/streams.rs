//! A source that gives all its tables in one stream of messages, with one state for them all, as a Singer tap does. A
//! table is known only once its part of the stream begins.

use crate::{Block, Rejected, Result, Stop, Table};

pub trait Streams {
    /// Whether the state is kept in the destination. If not, whoever feeds the source keeps it, and the end of the
    /// messages does not show that they are complete.
    fn is_resumable(&self) -> bool;

    /// Gives all records and states. On an error, only what it has committed is kept.
    fn read_all(&self, read: &StreamRead<'_>, output: &mut dyn StreamOutput) -> Result<()>;
}

pub struct StreamRead<'a> {
    /// The tables that are known beforehand.
    pub tables: &'a [Table],
    /// As last committed.
    pub state: Option<&'a str>,
    /// The source tables that are to be read from their start, whatever the state says.
    pub anew: &'a [String],
    /// So are all others.
    pub is_all_anew: bool,
}

/// The engine's side of such a read. A source passes on any error that it gets here, unchanged.
pub trait StreamOutput {
    /// Begins a table, and gives the number by which it is known here.
    fn open(&mut self, table: Table) -> Result<usize>;

    fn block(&mut self, table: usize, block: Block) -> Result<()>;

    /// See [`crate::Output::bad_record`].
    fn bad_record(&mut self, table: usize, record: Rejected) -> Result<()>;

    /// The table's next records belong to this version of it.
    fn version(&mut self, table: usize, version: i64) -> Result<()>;

    /// The table's rows of earlier versions are obsolete. `has_bookmark` says that the source was given one for it.
    fn activate(&mut self, table: usize, version: i64, has_bookmark: bool) -> Result<()>;

    /// Whether it is time to commit, by the size and age of what has been given.
    fn is_commit_due(&self) -> bool;

    /// Commits all that has been given, with the state after it, and says whether it did. While a table is being read
    /// whole, only the last commit does, and after an error from here, none.
    fn commit(&mut self, state: Option<&str>, is_last: bool) -> Result<bool>;

    fn warn(&mut self, table: usize, message: String);

    /// See [`crate::Capabilities::native_types`].
    fn native_types(&self) -> Option<&'static str>;

    fn stop(&self) -> &Stop;
}
