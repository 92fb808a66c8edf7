//! Statements and Arrow batches into DuckDB, and its errors out.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use alluvion_core::{Adjustment, Batches, ByteSize, Class, Error, Result, StoredColumn, TableName, trace_sql};
use alluvion_sql::{Connection, Dialect, Driver, Kind, Relation, Row};
use duckdb::params_from_iter;

use super::dialect::{DuckDialect, type_named};
use super::locks::Locks;
use super::{bulk, large_rows};
use crate::Settings;
use crate::client::OpenFile;
use crate::client::interrupt::Interrupter;

pub struct DuckDriver {
    /// None while the file lock is released.
    file: RefCell<Option<OpenFile>>,
    path: PathBuf,
    settings: Settings,
    locks: Rc<RefCell<Locks>>,
    dialect: DuckDialect,
}

struct DuckConnection {
    connection: duckdb::Connection,
    dialect: DuckDialect,
    interrupter: Interrupter,
    memory: ByteSize,
    locks: Rc<RefCell<Locks>>,
}

impl DuckDriver {
    pub fn new(path: &Path, settings: &Settings) -> Result<Self> {
        let file = open(path, settings)?;
        let catalog = file.connection.query_row("SELECT current_database()", [], |row| row.get(0)).map_err(classify)?;
        Ok(Self {
            file: RefCell::new(Some(file)),
            path: path.to_owned(),
            settings: settings.clone(),
            locks: Rc::new(RefCell::new(Locks::new(path))),
            dialect: DuckDialect { catalog },
        })
    }
}

fn open(path: &Path, settings: &Settings) -> Result<OpenFile> {
    let file = OpenFile::open(path, settings)?;
    // A table named like a file must not be looked for on disk.
    file.connection.execute_batch("SET enable_external_access = false").map_err(classify)?;
    bulk::register(&file.connection)?;
    Ok(file)
}

impl Driver for DuckDriver {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        // A run that has let go of the file has invited readers, and so waits for them.
        let as_transient = |error: Error| match error.class {
            Class::Conflict => error.with_class(Class::Transient),
            _ => error,
        };
        let file = self.file.take().map_or_else(|| open(&self.path, &self.settings).map_err(as_transient), Ok)?;
        let connection = self.file.borrow_mut().insert(file).connection.try_clone().map_err(classify)?;
        connection.execute_batch(IN_UTC).map_err(classify)?;
        let interrupter = Interrupter::watch(&connection, self.settings.stop.clone());
        Ok(Box::new(DuckConnection {
            connection,
            dialect: self.dialect.clone(),
            interrupter,
            memory: self.settings.memory,
            locks: Rc::clone(&self.locks),
        }))
    }

    fn release_file_lock(&self) -> Result<()> {
        self.locks.borrow_mut().publish()?;
        self.file.take().map_or(Ok(()), OpenFile::close)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.file.take().map_or(Ok(()), OpenFile::close)
    }
}

/// Results never depend on the host's zone or calendar.
pub const IN_UTC: &str = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'";

impl DuckConnection {
    /// A load that has run out of memory is tried once more.
    fn with_more_room(&self, error: Error) -> Error {
        if is_out_of_memory(&error.message) && large_rows::raise_limit(&self.connection, self.memory).unwrap_or(false) {
            return error.with_class(Class::Transient);
        }
        error
    }
}

impl Connection for DuckConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        trace_sql("DuckDB", '"', sql);
        let execute = || self.connection.execute(sql, params_from_iter(parameters));
        let changed =
            if matches!(kind, Kind::Commit | Kind::Rollback) { execute() } else { self.interrupter.during(execute) };
        changed.map(|rows| rows as u64).map_err(|error| self.with_more_room(classify(error)))
    }

    fn query(&mut self, _: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        trace_sql("DuckDB", '"', sql);
        let mut statement = self.connection.prepare(sql).map_err(classify)?;
        let cells = |row: &duckdb::Row<'_>| (0..row.as_ref().column_count()).map(|at| row.get(at)).collect();
        let rows = statement.query_map(params_from_iter(parameters), cells).and_then(Iterator::collect);
        rows.map_err(|error| self.with_more_room(classify(error)))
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

    fn append(&mut self, relation: &Relation, _: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        let (Batches { unordered_rows, stream }, mut large) = (batches, 0);
        let stream = Box::new(stream.inspect(|batch| large += batch.as_ref().map_or(0, large_rows::bytes_in)));
        bulk::append(&mut self.connection, &self.dialect, relation, Batches { unordered_rows, stream })
            .map_err(|error| self.with_more_room(error))?;
        if large > self.memory.0 / 4 {
            large_rows::raise_limit(&self.connection, self.memory)?;
        }
        Ok(Vec::new())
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

fn is_out_of_memory(message: &str) -> bool {
    ["Out of Memory", "failed to pin block", "could not allocate block"].iter().any(|words| message.contains(words))
}

pub fn classify(error: duckdb::Error) -> Error {
    let text = error.to_string();
    // What follows an empty line is advice for DuckDB's own shell, or the statement again.
    let message = format!("DuckDB: {}", text.split("\n\n").next().unwrap_or(&text).trim());
    let mentions = |words: &str| message.contains(words);
    if is_out_of_memory(&message) {
        Error::system(message).hint("raise --memory; wide tables and very large values need more")
    } else if mentions("Conflict on") || mentions("write-write conflict") {
        Error::conflict(message).hint("another writer is loading this table; run again when it has finished")
    } else if mentions("Dependency Error") || mentions("an index depends on it") || mentions("constraint specified") {
        Error::conflict(message)
            .hint("DuckDB cannot alter a table that has an index or a key; drop that, run again, and add it back")
    } else if mentions("No space left") {
        Error::system(message).hint("free some space, there or in TMPDIR, and run again")
    } else {
        Error::system(message)
    }
}
