//! The destination's side of the engine. It receives finished rows: typed, flat, one per key, system columns filled.

pub mod capabilities;
pub mod comparison;
pub mod factory;
pub mod history;
pub mod load;
pub mod query;
pub mod state;
pub mod stored;

use crate::{
    Capabilities, Commit, Error, JobStore, Result, StateStore, Stop, StoredBatches, StoredColumn, StoredTables,
    TableName, TableState,
};

/// Opens one more connection to the same place, on any thread. It tries once.
pub type Opener<T> = Box<dyn Fn(&Stop) -> Result<T> + Send + Sync>;

/// An open destination: a writer of tables, and the stores of its state and its jobs.
pub trait Destination {
    fn capabilities(&self) -> Capabilities;

    fn tables(&mut self) -> &mut dyn TableWriter;

    fn state(&mut self) -> &mut dyn StateStore;

    fn history(&mut self) -> &mut dyn JobStore;

    /// None if it cannot alter or search its tables.
    fn stored(&mut self) -> Option<&mut dyn StoredTables> {
        None
    }

    /// The rights and settings that loads into these schemas lack, each with its remedy.
    fn check(&mut self, _schemas: &[&str]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// None if it takes one table at a time. Else other tables may be loaded through what this opens, within the job that
    /// is recorded here.
    fn opener(&self) -> Option<Opener<Box<dyn Destination>>> {
        None
    }

    /// Lets readers into a file that only one process can hold, until the next call.
    fn release_file_lock(&mut self) -> Result<()> {
        Ok(())
    }

    /// Leaves the destination whole and lets go of it.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub trait TableWriter {
    /// The columns of a table or view, whoever made it; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Pulls the loads' rows, in any order that suits it, and commits them with their states and the checkpoint. Each of
    /// those must follow the stored one. An error that one load alone has caused [names its table](Error::in_table).
    fn commit(&mut self, commit: Commit<'_>) -> Result<()>;

    /// Removes a root table, its child tables and its state.
    fn remove(&mut self, state: &TableState) -> Result<()>;

    /// For [`crate::RowAccess::AppendOnly`]: the rows of one of a root's tables, which a database then compares.
    fn rows(&mut self, _root: &TableName, _table: &TableName) -> Result<StoredBatches> {
        Err(Error::bug("the destination cannot read its rows back"))
    }
}
