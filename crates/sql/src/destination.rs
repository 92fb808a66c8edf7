//! The destination that every SQL database shares, and its hold on a connection.

use alluvion_core::{
    Class, Destination, Error, Head, Job, Journal, Limits, Load, LoadPlan, Rejected, Result, Stop, StoredColumn,
    TableName,
};
use arrow_array::RecordBatch;

use crate::load::SqlLoad;
use crate::{Connection, Dialect, Driver, Relation, Row, journal, state};

pub struct SqlDestination {
    session: Session,
    driver: Box<dyn Driver>,
    stop: Stop,
}

#[derive(Default)]
struct Session {
    connection: Option<Box<dyn Connection>>,
    /// Whether the schema `_alluvion` is known to exist, in a format that this release reads.
    has_state: bool,
    /// The job that this process is running.
    own_job: Option<String>,
}

/// A database as the state, the journal and a load use it.
pub struct Database<'a> {
    pub dialect: &'a dyn Dialect,
    driver: &'a dyn Driver,
    session: &'a mut Session,
}

impl SqlDestination {
    pub fn new(driver: Box<dyn Driver>, stop: Stop) -> Self {
        Self { session: Session::default(), driver, stop }
    }

    fn database(&mut self) -> Database<'_> {
        Database { dialect: self.driver.dialect(), driver: self.driver.as_ref(), session: &mut self.session }
    }

    /// Reads from `_alluvion`, which may not exist yet.
    fn read<T: Default>(&mut self, read: impl FnOnce(&mut Database<'_>) -> Result<T>) -> Result<T> {
        let mut database = self.database();
        database.session.has_state = database.session.has_state || state::exists(&mut database)?;
        if database.session.has_state { read(&mut database) } else { Ok(T::default()) }
    }

    fn write(&mut self, write: impl FnOnce(&mut Database<'_>) -> Result<()>) -> Result<()> {
        let mut database = self.database();
        database.ensure_state()?;
        database.in_transaction(write)
    }
}

impl Database<'_> {
    /// A transient fault costs the connection, and with it the transaction; the next call opens another.
    fn with<T>(&mut self, call: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let connection = match &mut self.session.connection {
            Some(connection) => connection,
            none => none.insert(self.driver.connect()?),
        };
        let result = call(connection.as_mut());
        if result.as_ref().is_err_and(|error| error.class == Class::Transient) {
            self.session.connection = None;
        }
        result
    }

    pub fn execute(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        self.with(|connection| connection.execute(sql, parameters))
    }

    pub fn query(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.with(|connection| connection.query(sql, parameters))
    }

    pub fn query_number(&mut self, sql: &str) -> Result<u64> {
        let rows = self.query(sql, &[])?;
        let number = rows.first().and_then(|row| row.first()?.as_ref()?.parse().ok());
        number.ok_or_else(|| Error::system(format!("the destination gave no number for `{sql}`")))
    }

    pub fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        self.with(|connection| connection.columns(table))
    }

    pub fn append(&mut self, relation: &Relation, batch: RecordBatch) -> Result<()> {
        self.with(|connection| connection.append(relation, batch))
    }

    pub fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN", &[]).map(drop)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    /// If the rollback fails, dropping the connection ends the transaction just as well.
    pub fn roll_back(&mut self) {
        if self.session.connection.is_some() && self.execute("ROLLBACK", &[]).is_err() {
            self.session.connection = None;
        }
    }

    fn in_transaction(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.begin().and_then(|()| work(self)).and_then(|()| self.commit()).inspect_err(|_| self.roll_back())
    }

    pub fn ensure_state(&mut self) -> Result<()> {
        if !self.session.has_state && !state::exists(self)? {
            self.in_transaction(state::create)?;
        }
        self.session.has_state = true;
        Ok(())
    }

    /// Whether a job that is marked as running cannot be.
    pub fn is_dead(&self, job_id: &str) -> bool {
        self.dialect.excludes_other_writers() && self.session.own_job.as_deref() != Some(job_id)
    }
}

impl Destination for SqlDestination {
    fn limits(&self) -> Limits {
        self.driver.dialect().limits()
    }

    fn heads(&mut self) -> Result<Vec<Head>> {
        self.read(|database| state::heads(database, None))
    }

    fn head(&mut self, table: &TableName) -> Result<Option<Head>> {
        Ok(self.read(|database| state::heads(database, Some(table)))?.pop())
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        self.database().columns(table)
    }

    fn begin<'a>(&'a mut self, plan: &'a LoadPlan) -> Result<Box<dyn Load + 'a>> {
        let stop = self.stop.clone();
        Ok(Box::new(SqlLoad::begin(self.database(), plan, stop)?))
    }

    fn advance(&mut self, head: &Head) -> Result<()> {
        self.write(|database| state::advance(database, head))
    }

    fn remove(&mut self, head: &Head) -> Result<()> {
        self.write(|database| {
            state::remove(database, head)?;
            (0..head.catalog.tables.len()).rev().try_for_each(|table| {
                let table = database.dialect.relation(&Relation::Stored(head.catalog.name_of(table)));
                database.execute(&format!("DROP TABLE IF EXISTS {table}"), &[]).map(drop)
            })
        })
    }

    fn close(self: Box<Self>) -> Result<()> {
        drop(self.session);
        self.driver.close()
    }
}

impl Journal for SqlDestination {
    fn save_job(&mut self, job: &Job) -> Result<()> {
        self.session.own_job = Some(job.id.clone());
        self.write(|database| journal::save_job(database, job))
    }

    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>> {
        self.read(|database| journal::newest_jobs(database, limit))
    }

    fn job(&mut self, id: &str) -> Result<Option<Job>> {
        self.read(|database| journal::job(database, id))
    }

    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>> {
        self.read(|database| journal::rejected(database, job_id, limit))
    }

    fn last_jobs(&mut self) -> Result<Vec<Job>> {
        self.read(journal::last_jobs)
    }
}
