//! Statements and Arrow batches into DuckDB, and its errors out.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use alluvion_core::{Adjustment, Batches, Class, Error, Result, StoredColumn, TableName, trace_sql};
use alluvion_duckdb_client::memory::BLOCK;
use alluvion_duckdb_client::{DuckDialect, IN_UTC, Interrupter, bulk, classify, text_rows, type_named};
use alluvion_sql::{Connection, Dialect, Driver, Kind, Relation, Row};
use duckdb::params_from_iter;

use super::database::Database;
use super::large_rows::{LargeRows, ROWS_AT_A_TIME};
use super::locks::Locks;
use crate::Settings;

pub struct DuckDriver {
    database: Rc<RefCell<Database>>,
    locks: Rc<RefCell<Locks>>,
    dialect: DuckDialect,
}

struct DuckConnection {
    connection: duckdb::Connection,
    dialect: DuckDialect,
    interrupter: Interrupter,
    database: Rc<RefCell<Database>>,
    /// The stored tables to which this transaction has added rows.
    tables: u64,
    locks: Rc<RefCell<Locks>>,
}

impl DuckDriver {
    pub fn new(path: &Path, settings: &Settings) -> Result<Self> {
        let database = Database::open(path, settings)?;
        Ok(Self {
            dialect: database.dialect.clone(),
            database: Rc::new(RefCell::new(database)),
            locks: Rc::new(RefCell::new(Locks::new(path))),
        })
    }
}

impl Driver for DuckDriver {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        // A job that has released the file expects readers, so a conflict with one is retried.
        let as_transient = |error: Error| match error.class {
            Class::Conflict => error.with_class(Class::Transient),
            _ => error,
        };
        let mut database = self.database.borrow_mut();
        let connection = database.connection().map_err(as_transient)?.try_clone().map_err(classify)?;
        connection.execute_batch(IN_UTC).map_err(classify)?;
        let interrupter = Interrupter::watch(&connection, database.settings.stop.clone());
        Ok(Box::new(DuckConnection {
            connection,
            dialect: self.dialect.clone(),
            interrupter,
            database: Rc::clone(&self.database),
            tables: 0,
            locks: Rc::clone(&self.locks),
        }))
    }

    fn release_file_lock(&self) -> Result<()> {
        self.locks.borrow_mut().publish()?;
        self.database.borrow_mut().close()
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.database.borrow_mut().close()
    }
}

impl DuckConnection {
    /// Work that has run out of memory is tried again, on a new connection.
    fn with_more_room(&self, error: Error) -> Error {
        if self.database.borrow_mut().can_recover_from(&error) { Error::transient(&error.message) } else { error }
    }

    fn append_rows(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<()> {
        let (mut database, mut large) = (self.database.borrow_mut(), LargeRows::default());
        // A table whose rows are replaced holds a block for their versions.
        let blocks = u64::from(matches!(relation, Relation::Stored(_)) && !is_new);
        self.tables += blocks;
        let versions = self.tables * BLOCK;
        let stream = Box::new(batches.stream.map(|batch| {
            let batch = batch?;
            large.add(&batch);
            database.make_room(versions + large.at_a_time).map(|()| batch)
        }));
        bulk::append(&mut self.connection, &self.dialect, relation, Batches { stream, ..batches })?;
        database.add_burden(blocks * BLOCK + large.bytes);
        let is_too_much = |rows: u64| large.row_size() * rows.min(ROWS_AT_A_TIME) > database.settings.memory.0 / 2;
        let count = || {
            let sql = format!("SELECT count(*) FROM {}", self.dialect.relation(relation));
            self.connection.query_row(&sql, [], |row| row.get(0)).map_err(classify)
        };
        if is_too_much(ROWS_AT_A_TIME) && is_too_much(count()?) { database.put_off_compaction() } else { Ok(()) }
    }
}

impl Connection for DuckConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        trace_sql("DuckDB", '"', sql);
        let execute = || self.connection.execute(sql, params_from_iter(parameters)).map_err(classify);
        if kind == Kind::Begin {
            self.tables = 0;
        }
        let changed = match kind {
            Kind::Commit => self.database.borrow_mut().commit(execute),
            // A rollback that fails costs the connection, and the next one opens the file anew.
            Kind::Rollback if self.database.borrow().is_spoilt => Err(Error::system("DuckDB has run out of memory")),
            Kind::Rollback => execute(),
            _ => self.interrupter.during(execute),
        };
        changed.map(|rows| rows as u64).map_err(|error| self.with_more_room(error))
    }

    fn query(&mut self, _: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        trace_sql("DuckDB", '"', sql);
        text_rows(&self.connection, sql, parameters).map_err(|error| self.with_more_room(error))
    }

    fn run_script(&mut self, sql: &str) -> Result<()> {
        trace_sql("DuckDB", '"', sql);
        self.interrupter.during(|| self.connection.execute_batch(sql).map_err(classify))?;
        self.connection.execute_batch("BEGIN; ROLLBACK").map_err(|_| alluvion_sql::left_open())
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        let relation = self.dialect.table(table);
        let column = |row: Row| StoredColumn {
            name: row.first().cloned().flatten().unwrap_or_default(),
            ty: row.get(1).and_then(|name| type_named(name.as_ref()?)),
            native: None,
        };
        // DESCRIBE would take a missing table called `json` or `csv` for a file.
        match self.query(Kind::Rows, "SELECT name, type FROM pragma_table_info($1)", &[Some(&relation)]) {
            Ok(rows) => Ok(Some(rows.into_iter().map(column).collect())),
            Err(error) if error.message.contains("Catalog Error") && error.message.contains("does not exist") => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        self.append_rows(relation, is_new, batches).map(|()| Vec::new()).map_err(|error| self.with_more_room(error))
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.locks.borrow_mut().take(name))
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.locks.borrow_mut().release(name);
        Ok(())
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        let sql =
            "SELECT schema_name FROM duckdb_schemas() WHERE database_name = $1 AND lower(schema_name) = lower($2)";
        let catalog = self.dialect.catalog.clone();
        Ok(schema == "main" || !self.query(Kind::Rows, sql, &[Some(&catalog), Some(schema)])?.is_empty())
    }
}
