//! The source's side of the engine: list tables, and push their records into an [`Output`].

pub mod block;
pub mod factory;
pub mod files;
pub mod log;
pub mod lookup;
pub mod stream_output;
pub mod tagged;

use serde::de::DeserializeOwned;

use crate::{
    Block, Error, FilePass, FileReport, Log, Position, Rejected, Result, SourceTable, Stop, StoredRows, Streams, Table,
};

/// How a read ended.
#[derive(Debug, Clone)]
pub struct Extracted {
    pub position: Option<Position>,
    /// The source confirms that it has given every record that it holds, or under `reconcile` every key. Nothing is swept
    /// or replaced without it.
    pub complete: bool,
}

/// Columns that the source has renamed since a table's position.
#[derive(Debug, Clone)]
pub struct Renamed {
    /// Old and new names. They apply at once, so two columns may swap.
    pub columns: Vec<(String, String)>,
    /// Renames to the name of a dropped column. They are not applied, and a new copy brings their values instead.
    pub unfollowed: Vec<(String, String)>,
    /// The same position, with the new names.
    pub position: Position,
}

pub struct Reopened {
    pub source: Box<dyn Source>,
    pub tables: Vec<Table>,
}

/// An open source. It is read on one thread while the destination is written on another.
pub trait Source: Sync {
    fn discover(&self) -> Result<Vec<SourceTable>>;

    /// Fails if the table is known not to exist. Called before any other work on the table.
    fn find(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Called before a table is read or streamed. From then on, the source must use the new names for all its rows.
    fn renamed_columns(&self, _table: &Table, _position: &Position, _: StoredRows<'_>) -> Result<Option<Renamed>> {
        Ok(None)
    }

    /// Gives the records after `position`, or all of them where there is none. For a table of a log, this is its copy.
    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted>;

    /// How many tables may be read at once, each on a thread of its own.
    fn most_reads_at_once(&self) -> usize {
        1
    }

    /// Called once tables are no longer read in parallel.
    fn close_spare_connections(&self) {}

    /// The rights and settings that a run with these tables lacks, each with its remedy. `has_log` says whether a log
    /// has been prepared for them.
    fn check(&self, _tables: &[&Table], _has_log: bool) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// The same source, reopened, with the tables that its sync has now. None if those cannot change.
    fn reopen(&self) -> Result<Option<Reopened>> {
        Ok(None)
    }

    fn log(&self) -> Option<&dyn Log> {
        None
    }

    /// For a source that sends all its tables in one stream. A job then reads that stream, and [`Self::read`] is used
    /// only to inspect a table.
    fn streams(&self) -> Option<&dyn Streams> {
        None
    }
}

/// The engine's side of a read. A source passes on any error that it gets here, unchanged.
pub trait Output {
    fn block(&mut self, block: Block) -> Result<()>;

    /// A record that the source could not put in a block. Hand over the records before it first, so that the
    /// first fault is the one reported. It is an error unless the table rejects bad records.
    fn bad_record(&mut self, record: Rejected, hint: Option<&str>) -> Result<()>;

    /// Marks a point from which a later read could resume. The engine calls `position` only if it commits now.
    fn checkpoint(&mut self, position: &dyn Fn() -> Position) -> Result<()>;

    /// Like [`Self::checkpoint`], but commits however little has been gathered, and waits for the commit. Returns false
    /// if the engine cannot commit yet. After a commit, the rest of the read is not [complete](Extracted::complete).
    fn commit(&mut self, _position: &dyn Fn() -> Position) -> Result<bool> {
        Ok(false)
    }

    /// How many bytes the engine gathers, at least, before it commits at a checkpoint. None if the extract is one load,
    /// so that the source need not read in a resumable order.
    fn step_bytes(&self) -> Option<u64> {
        None
    }

    /// Whether the table has just been adopted, so that the read may start where another tool has stopped.
    fn takes_over(&self) -> bool {
        false
    }

    /// The most connections for this read, if the user has chosen that.
    fn most_connections(&self) -> Option<usize> {
        None
    }

    /// Set while other tables are read in parallel. A source that expects a larger record need not fetch it, and may
    /// return [`Error::needs_room`].
    fn largest_record(&self) -> Option<usize> {
        None
    }

    /// Whether this is a preview, which needs only the first records.
    fn is_preview(&self) -> bool {
        false
    }

    /// Whether the position of this read will be stored. False if the records are only inspected.
    fn keeps_position(&self) -> bool {
        false
    }

    /// The stored position, even if the read starts from the beginning. A source can keep what it has learnt about its
    /// data there.
    fn earlier_position(&self) -> Option<&Position> {
        None
    }

    /// See [`crate::Capabilities::native_types`].
    fn native_types(&self) -> Option<&'static str> {
        None
    }

    /// Describes the files behind all records that are committed from now on. It replaces any earlier report.
    fn report_files(&mut self, _report: FileReport) {}

    /// Says that this read is complete only within a range. A sweep and a comparison are limited to that range.
    fn report_range(&mut self, _range: crate::Range) {}

    /// Says that the records since the last commit are all that a range has, so that their load sweeps the range.
    fn sweep_range(&mut self, _range: crate::Range) {}

    /// Discards the records so far, so that the source can send them again. Allowed only before any checkpoint or
    /// commit. Returns false if they could not be discarded.
    fn start_over(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn file_pass(&self) -> FilePass {
        FilePass::Usual
    }

    fn warn(&mut self, message: String) {
        self.warn_on(None, message);
    }

    /// See [`crate::Event::topic`].
    fn warn_on(&mut self, topic: Option<String>, message: String);

    /// How much of the source has been read, in any one unit.
    fn progress(&mut self, done: u64, total: Option<u64>);

    /// The progress of a source that is slow to fill a block: how many records it has read.
    fn count_records(&mut self, count: u64) {
        self.progress(count, None);
    }

    /// For a source to consult while it waits, or works without giving blocks.
    fn stop(&self) -> &Stop;
}

/// Parses a stored position. An unreadable one is an error, since silently starting over could load rows twice.
pub fn read_position<T: DeserializeOwned>(position: &Position) -> Result<T> {
    T::deserialize(position).map_err(|error| {
        Error::conflict(format!("the table's stored position cannot be read ({error})"))
            .hint("if a later version of Alluvion wrote it, use that version; else run once with --full-refresh")
    })
}
