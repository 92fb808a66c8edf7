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

/// Opens one more connection to the same destination, on any thread. It does not retry.
pub type Opener<T> = Box<dyn Fn(&Stop) -> Result<T> + Send + Sync>;

/// An open destination: a writer of tables, and the stores of its state and its jobs.
pub trait Destination {
    fn capabilities(&self) -> Capabilities;

    fn tables(&mut self) -> &mut dyn TableWriter;

    fn state(&mut self) -> &mut dyn StateStore;

    fn history(&mut self) -> &mut dyn JobStore;

    /// None if the destination cannot alter or search its tables.
    fn stored(&mut self) -> Option<&mut dyn StoredTables> {
        None
    }

    /// The rights and settings that loads into these schemas lack, each with its remedy.
    fn check(&mut self, _schemas: &[&str]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Opens further connections, through which the same job loads other tables in parallel. None if the destination
    /// takes one table at a time.
    fn opener(&self) -> Option<Opener<Box<dyn Destination>>> {
        None
    }

    /// Lets readers into a file that only one process can hold, until the destination is next used.
    fn release_file_lock(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closes the destination cleanly.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub trait TableWriter {
    /// The columns of a table or view, whoever made it; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Pulls the loads' rows, in any order, and commits them with their states and the checkpoint. Each state and
    /// checkpoint must have the version after the stored one. An error that a single load caused [names its
    /// table](Error::in_table).
    fn commit(&mut self, commit: Commit<'_>) -> Result<()>;

    /// Removes a root table, its child tables and its state.
    fn remove(&mut self, state: &TableState) -> Result<()>;

    /// For [`crate::RowAccess::AppendOnly`]: the rows of one of a root's tables, which a database then compares.
    fn rows(&mut self, _root: &TableName, _table: &TableName) -> Result<StoredBatches> {
        Err(Error::bug("the destination cannot read its rows back"))
    }
}
