//! A session with a database: one connection, opened again after a fault, and the locks that go with it.

use std::collections::HashMap;
use std::time::Duration;

use alluvion_core::{Adjustment, Batches, Class, Error, Result, STATE_SCHEMA, Stop, StoredColumn, TableName, Waiting};

use crate::commit::pending_ddl::PendingDdl;
use crate::edit::Sql;
use crate::state::format::{self, FORMAT};
use crate::write_locks::WriteLock;
use crate::{CommitProtocol, Connection, Dialect, Driver, Editing, Kind, Relation, Row, Sought, number_in};

/// A server takes a moment to notice that the holder of a lock has been killed.
const LOCK_TRIES: u32 = 15;
const LOCK_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Session {
    connection: Option<Box<dyn Connection>>,
    /// The format of the schema `_alluvion`, once that is known to exist.
    pub format: Option<u64>,
    /// The job that this process is running.
    own_job: Option<String>,
    own_tables: Vec<TableName>,
    pub write_locks: Vec<WriteLock>,
    /// A cache of the notes of pending DDL, kept until a table's state is read again.
    pub pending_ddl: Option<PendingDdl>,
    /// Each table's columns after this session's last load of it, so that the next load need not query them.
    pub shapes: HashMap<TableName, Vec<Vec<StoredColumn>>>,
}

impl Session {
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }
}

/// A database as the state, the job store and a load use it.
pub struct Database<'a> {
    pub dialect: &'a dyn Dialect,
    pub stop: &'a Stop,
    driver: &'a dyn Driver,
    pub session: &'a mut Session,
}

impl<'a> Database<'a> {
    pub fn new(driver: &'a dyn Driver, session: &'a mut Session, stop: &'a Stop) -> Self {
        Self { dialect: driver.dialect(), stop, driver, session }
    }

    /// Whether `_alluvion` still has format 1. Only a job that writes converts it.
    pub fn has_format_1(&self) -> bool {
        self.session.format == Some(1)
    }

    /// Runs `call` on the connection. A transient error drops the connection and its transaction, and the next call
    /// reconnects.
    pub fn with<T>(&mut self, call: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.session.connection.take().map_or_else(|| self.connect(), Ok)?;
        let result = call(connection.as_mut());
        if !result.as_ref().is_err_and(|error| error.class == Class::Transient) {
            self.session.connection = Some(connection);
        }
        result
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut connection = self.driver.connect()?;
        // The connection that was lost may hold the locks for a while yet.
        let as_transient = |error: Error| match error.class {
            Class::Conflict => error.with_class(Class::Transient),
            _ => error,
        };
        for table in &self.session.own_tables {
            lock_table(connection.as_mut(), table, self.stop).map_err(as_transient)?;
        }
        if let Some(job) = &self.session.own_job {
            connection.try_lock(&job_lock(job))?;
        }
        Ok(connection)
    }

    /// The dialect of the statements on `_alluvion`.
    pub fn state_dialect(&self) -> &'a dyn Dialect {
        self.dialect.of_state().unwrap_or(self.dialect)
    }

    /// Gives the number of rows changed.
    pub fn execute(&mut self, kind: Kind, sql: &Sql, parameters: &[&str]) -> Result<u64> {
        self.send(kind, sql, &nullable(parameters), true)
    }

    pub fn run(&mut self, kind: Kind, sql: impl Into<Sql>) -> Result<()> {
        self.queue(kind, &sql.into(), &[])
    }

    /// See [`Connection::queue`].
    pub fn queue(&mut self, kind: Kind, sql: &Sql, parameters: &[&str]) -> Result<()> {
        self.send(kind, sql, &nullable(parameters), false).map(drop)
    }

    pub fn send(&mut self, kind: Kind, sql: &Sql, parameters: &[Option<&str>], is_counted: bool) -> Result<u64> {
        let Sql { text: sql, edit } = sql;
        self.with(|connection| match edit {
            Some(edit) => connection.edit(Editing { kind, sql, parameters, edit, is_counted }),
            None if is_counted => connection.execute(kind, sql, parameters),
            None => connection.queue(kind, sql, parameters).map(|()| 0),
        })
    }

    /// Runs `work`, whose statements concern only the `sought` rows. A driver may skip all other rows.
    pub fn seeking<T>(&mut self, sought: &[Sought], work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let done = self.with(|connection| connection.seek(sought)).and_then(|()| work(self));
        if self.session.is_connected() {
            self.with(|connection| connection.seek(&[]))?;
        }
        done
    }

    pub fn query(&mut self, kind: Kind, sql: &str, parameters: &[&str]) -> Result<Vec<Row>> {
        self.with(|connection| connection.query(kind, sql, &nullable(parameters)))
    }

    /// The values of a query's only column, without nulls.
    pub fn query_column(&mut self, kind: Kind, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        Ok(self.query(kind, sql, parameters)?.into_iter().flatten().flatten().collect())
    }

    pub fn query_number(&mut self, kind: Kind, sql: &str) -> Result<u64> {
        number_in(&self.query(kind, sql, &[])?, sql)
    }

    pub fn count_rows(&mut self, table: &str) -> Result<u64> {
        self.query_number(Kind::Rows, &format!("SELECT {} FROM {table}", self.dialect.as_text("count(*)")))
    }

    pub fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        self.with(|connection| connection.columns(table))
    }

    pub fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        self.with(|connection| connection.append(relation, is_new, batches))
    }

    /// Runs `work` in a transaction, and commits if it returns true. Returns whether it committed.
    pub fn try_transaction(&mut self, work: impl FnOnce(&mut Self) -> Result<bool>) -> Result<bool> {
        let commits = self
            .run(Kind::Begin, "BEGIN".to_owned())
            .and_then(|()| Ok(work(self)? && self.run(Kind::Commit, "COMMIT".to_owned()).map(|()| true)?));
        // If the rollback fails, dropping the connection ends the transaction just as well.
        if !matches!(commits, Ok(true))
            && self.session.connection.is_some()
            && self.run(Kind::Rollback, "ROLLBACK".to_owned()).is_err()
        {
            self.session.disconnect();
        }
        commits
    }

    pub fn in_transaction(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.try_transaction(|database| work(database).map(|()| true)).map(drop)
    }

    pub fn has_state(&mut self) -> Result<bool> {
        // Another process may create or migrate `_alluvion` at any time, so only the current format is cached.
        if self.session.format != Some(FORMAT) {
            self.session.format = format::stored(self)?;
        }
        Ok(self.session.format.is_some())
    }

    pub fn ensure_state(&mut self) -> Result<()> {
        let make = if self.has_state()? { format::migrate } else { format::create };
        if self.session.format == Some(FORMAT) {
            return Ok(());
        }
        let made = match self.dialect.commit_protocol() {
            CommitProtocol::Transactional => self.in_transaction(make),
            CommitProtocol::Staged => make(self),
        };
        // If two first writers race, the loser finds that the other has already done the work.
        made.or_else(|error| match self.has_state()? {
            true if self.session.format == Some(FORMAT) => Ok(()),
            true => Err(error.within(format!("cannot bring {STATE_SCHEMA} to this release's format"))),
            false => Err(error),
        })?;
        self.session.format = Some(FORMAT);
        Ok(())
    }

    pub fn lock_tables(&mut self, tables: &[TableName]) -> Result<()> {
        let stop = self.stop;
        let released: Vec<_> = self.session.own_tables.extract_if(.., |own| !tables.contains(own)).collect();
        let kept = self.session.own_tables.clone();
        for table in released {
            if self.session.connection.is_some() {
                self.with(|connection| connection.unlock(&table_lock(&table)))?;
            }
        }
        for table in tables.iter().filter(|table| !kept.contains(table)) {
            self.with(|connection| lock_table(connection, table, stop))?;
            self.session.own_tables.push(table.clone());
        }
        Ok(())
    }

    /// A job's lock shows others that it is alive.
    pub fn own_job(&mut self, id: &str) -> Result<()> {
        if self.session.own_job.as_deref() != Some(id) {
            self.with(|connection| connection.try_lock(&job_lock(id)))?;
            self.session.own_job = Some(id.to_owned());
        }
        Ok(())
    }

    /// Whether a job that is marked as running has died, which its free lock shows.
    pub fn is_dead(&mut self, job_id: &str) -> Result<bool> {
        if self.session.own_job.as_deref() == Some(job_id) || !self.dialect.capabilities().has_locks {
            return Ok(false);
        }
        let lock = job_lock(job_id);
        self.with(|connection| Ok(connection.try_lock(&lock)? && connection.unlock(&lock).map(|()| true)?))
    }
}

fn nullable<'p>(parameters: &[&'p str]) -> Vec<Option<&'p str>> {
    parameters.iter().copied().map(Some).collect()
}

fn job_lock(id: &str) -> String {
    format!("job {id}")
}

fn table_lock(table: &TableName) -> String {
    format!("table {table}").to_lowercase()
}

fn lock_table(connection: &mut dyn Connection, table: &TableName, stop: &Stop) -> Result<()> {
    let mut waiting = Waiting::start();
    for _ in 0..LOCK_TRIES {
        waiting.tell(|| format!("another run to release {table}"));
        if connection.try_lock(&table_lock(table))? {
            return Ok(());
        }
        stop.sleep(LOCK_WAIT)?;
    }
    Err(Error::taken(table))
}
