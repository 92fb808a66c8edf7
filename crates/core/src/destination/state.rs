//! What a destination keeps beside its tables.

use jiff::Timestamp;

use crate::{Job, Rejected, Result, SharedCheckpoint, TableName, TableState};

const MOST_READ: usize = 200;

/// Keeps states and checkpoints. Those that come with rows are stored by [`crate::TableWriter::commit`].
pub trait StateStore {
    /// The states of all root tables.
    fn table_states(&mut self) -> Result<Vec<TableState>>;

    fn table_state(&mut self, table: &TableName) -> Result<Option<TableState>> {
        Ok(self.table_states()?.into_iter().find(|state| state.name() == *table))
    }

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>>;

    /// Stores the next version of a table state, and changes no row.
    fn advance(&mut self, state: &TableState) -> Result<()>;

    /// Records freshness: the tables matched their sources at this time. Only databases store it.
    fn mark_synced(&mut self, _tables: &[TableName], _at: Timestamp) -> Result<()> {
        Ok(())
    }

    /// The freshness of each table, as `mark_synced` stored it.
    fn synced_at(&mut self) -> Result<Vec<(TableName, Timestamp)>> {
        Ok(Vec::new())
    }

    fn remove_checkpoint(&mut self, checkpoint: &SharedCheckpoint) -> Result<()>;

    /// Locks these root tables against other writers, and releases any others. Fails if another writer holds one.
    fn lock(&mut self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }
}

/// The history of jobs, kept in the destination.
pub trait JobStore {
    /// Stores the job with its outcomes and events, replacing any earlier record of it.
    fn save_job(&mut self, job: &Job) -> Result<()>;

    /// The newest jobs first, with their outcomes and without their events.
    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>>;

    /// The newest jobs of one sync, then its older [landmarks](Job::landmarks). Their events include no warnings.
    fn jobs_of_sync(&mut self, sync: &str, limit: usize) -> Result<Vec<Job>>;

    /// The job with this id, with its events.
    fn job(&mut self, id: &str) -> Result<Option<Job>>;

    /// The first records that a job rejected.
    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>>;

    /// For each table, the last job that worked on it, with that table's outcome alone.
    fn last_jobs(&mut self) -> Result<Vec<Job>> {
        self.jobs(MOST_READ).map(Job::last_of_each_table)
    }

    /// For each table, the last job that changed any of its rows.
    fn last_changes(&mut self) -> Result<Vec<Job>> {
        self.jobs(MOST_READ).map(Job::last_change_of_each_table)
    }

    /// Gives the jobs of a sync its new name.
    fn rename_sync(&mut self, former: &str, name: &str) -> Result<()>;

    /// Removes these syncs' jobs that started before a time, with their events and rejected records. Those that are
    /// running stay, and so do the [landmarks](Job::landmarks).
    fn prune(&mut self, syncs: &[&str], before: Timestamp) -> Result<()>;
}
