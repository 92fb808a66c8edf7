//! The destination that every SQL database shares.

use alluvion_core::{
    Capabilities, Catalog, Census, Column, Commit, Destination, Error, Job, JobStore, Lookup, Opener, OwnRows,
    Rejected, Result, STATE_SCHEMA, SharedCheckpoint, StateStore, Stop, StoredColumn, StoredTables, StoredValues,
    TableName, TableState, TableWriter, Tenant, TextRows,
};
use jiff::Timestamp;

use crate::commit::{pending_ddl, rollback};
use crate::database::{Database, Session};
use crate::edit::Target;
use crate::state::{digests, freshness, jobs};
use crate::{Action, CommitProtocol, Driver, Kind, columns, commit, state};

pub struct SqlDestination {
    session: Session,
    driver: Box<dyn Driver>,
    stop: Stop,
}

impl SqlDestination {
    pub fn new(driver: Box<dyn Driver>, stop: Stop) -> Self {
        Self { session: Session::default(), driver, stop }
    }

    fn database(&mut self) -> Database<'_> {
        Database::new(self.driver.as_ref(), &mut self.session, &self.stop)
    }

    /// Reads from `_alluvion`, which may not exist yet.
    fn read<T: Default>(&mut self, read: impl FnOnce(&mut Database<'_>) -> Result<T>) -> Result<T> {
        let mut database = self.database();
        if database.has_state()? { read(&mut database) } else { Ok(T::default()) }
    }

    fn write(&mut self, write: impl FnOnce(&mut Database<'_>) -> Result<()>) -> Result<()> {
        let mut database = self.database();
        database.ensure_state()?;
        database.in_transaction(write)
    }
}

impl Destination for SqlDestination {
    fn capabilities(&self) -> Capabilities {
        self.driver.dialect().capabilities()
    }

    fn check(&mut self, schemas: &[&str]) -> Result<Vec<Error>> {
        self.database().with(|connection| connection.check(&[&[STATE_SCHEMA], schemas].concat()))
    }

    fn tables(&mut self) -> &mut dyn TableWriter {
        self
    }

    fn state(&mut self) -> &mut dyn StateStore {
        self
    }

    fn history(&mut self) -> &mut dyn JobStore {
        self
    }

    fn stored(&mut self) -> Option<&mut dyn StoredTables> {
        Some(self)
    }

    fn opener(&self) -> Option<Opener<Box<dyn Destination>>> {
        let open = self.driver.opener()?;
        Some(Box::new(move |stop| Ok(Box::new(Self::new(open(stop)?, stop.clone())))))
    }

    fn release_file_lock(&mut self) -> Result<()> {
        if !self.driver.dialect().is_exclusive() {
            return Ok(());
        }
        self.session.disconnect();
        self.driver.release_file_lock()
    }

    fn close(self: Box<Self>) -> Result<()> {
        drop(self.session);
        self.driver.close()
    }
}

impl TableWriter for SqlDestination {
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        pending_ddl::committed_columns(&mut self.database(), table)
    }

    fn commit(&mut self, commit: Commit<'_>) -> Result<()> {
        commit::commit(&mut self.database(), commit)
    }

    fn remove(&mut self, state: &TableState) -> Result<()> {
        let drop_tables = |database: &mut Database<'_>| {
            state.catalog.names().rev().try_for_each(|name| {
                let table = Target::stored(database.dialect, &name);
                database.run(Kind::Alter, table.doing(Action::Drop, format!("DROP TABLE IF EXISTS {}", table.name())))
            })
        };
        match self.driver.dialect().commit_protocol() {
            CommitProtocol::Transactional => {
                self.write(|database| state::remove(database, state).and_then(|()| drop_tables(database)))
            }
            // Drop the tables first: after a crash, tables without a state would block the next load.
            CommitProtocol::Staged => {
                state::expect(&mut self.database(), &state.name(), state.version)?;
                drop_tables(&mut self.database())?;
                self.write(|database| state::remove(database, state))
            }
        }
    }
}

impl StateStore for SqlDestination {
    fn table_states(&mut self) -> Result<Vec<TableState>> {
        self.read(|database| state::table_states(database, None))
    }

    fn table_state(&mut self, table: &TableName) -> Result<Option<TableState>> {
        self.session.pending_ddl = None;
        self.session.shapes.remove(table);
        Ok(self.read(|database| state::table_states(database, Some(table)))?.pop())
    }

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>> {
        self.read(state::checkpoints)
    }

    fn advance(&mut self, state: &TableState) -> Result<()> {
        self.write(|database| state::advance(database, state))
    }

    fn mark_synced(&mut self, tables: &[TableName], at: Timestamp) -> Result<()> {
        self.write(|database| freshness::mark(database, tables, at))
    }

    fn synced_at(&mut self) -> Result<Vec<(TableName, Timestamp)>> {
        self.read(freshness::all)
    }

    fn remove_checkpoint(&mut self, checkpoint: &SharedCheckpoint) -> Result<()> {
        self.write(|database| state::remove_checkpoint(database, checkpoint))
    }

    fn lock(&mut self, tables: &[TableName]) -> Result<()> {
        self.database().lock_tables(tables)
    }
}

impl StoredTables for SqlDestination {
    fn rename_columns(&mut self, state: &TableState, names: &[(String, String)]) -> Result<bool> {
        columns::rename(&mut self.database(), state, names)
    }

    fn can_retype(&mut self, catalog: &Catalog, stored: &Column, wanted: &Column) -> Result<bool> {
        columns::can_retype(&mut self.database(), catalog, stored, wanted)
    }

    fn scan_values(&mut self, values: StoredValues<'_>, take: &mut dyn FnMut(&str) -> bool) -> Result<bool> {
        columns::scan(&mut self.database(), values, take)
    }

    fn find_rows(
        &mut self,
        catalog: &Catalog,
        lookup: &Lookup<'_>,
        own: Option<&OwnRows>,
        tenant: &Tenant,
    ) -> Result<Option<TextRows>> {
        columns::find_rows(&mut self.database(), catalog, lookup, own, tenant)
    }

    fn check_rollback(&mut self, state: &TableState) -> Result<()> {
        rollback::check_idle(&mut self.database(), state)
    }

    fn lock_for_writing(&mut self, table: &TableName) -> Result<()> {
        self.database().lock_for_writing(table)
    }

    fn release_write_locks(&mut self) {
        self.database().release_write_locks();
    }

    fn run_script(&mut self, sql: &str) -> Result<()> {
        self.database().with(|connection| connection.run_script(sql))
    }

    fn census(&mut self, catalog: &Catalog) -> Result<Census> {
        digests::census(&mut self.database(), catalog)
    }

    fn digest_blocks(&mut self, table: &TableName, places: &[i64]) -> Result<Vec<(i64, String)>> {
        digests::blocks(&mut self.database(), table, places)
    }
}

impl JobStore for SqlDestination {
    fn save_job(&mut self, job: &Job) -> Result<()> {
        self.database().own_job(&job.id)?;
        self.write(|database| jobs::save_job(database, job))
    }

    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>> {
        self.read(|database| jobs::newest_jobs(database, limit))
    }

    fn jobs_of_sync(&mut self, sync: &str, limit: usize) -> Result<Vec<Job>> {
        self.read(|database| jobs::jobs_of_sync(database, sync, limit))
    }

    fn job(&mut self, id: &str) -> Result<Option<Job>> {
        self.read(|database| jobs::job(database, id))
    }

    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>> {
        self.read(|database| jobs::rejected(database, job_id, limit))
    }

    fn last_jobs(&mut self) -> Result<Vec<Job>> {
        self.read(jobs::last_jobs)
    }

    fn last_changes(&mut self) -> Result<Vec<Job>> {
        self.read(jobs::last_changes)
    }

    fn rename_sync(&mut self, former: &str, name: &str) -> Result<()> {
        self.write(|database| jobs::rename_sync(database, former, name))
    }

    fn prune(&mut self, syncs: &[&str], before: Timestamp) -> Result<()> {
        self.read(|database| database.in_transaction(|database| jobs::prune(database, syncs, before)))
    }
}
