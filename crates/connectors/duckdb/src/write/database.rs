//! The database file of a destination. Raises DuckDB's memory limit as the work needs, and reopens the file after
//! running out.

use std::path::{Path, PathBuf};

use alluvion_core::{Access, ByteSize, Error, Result};
use alluvion_duckdb_client::memory::Limit;
use alluvion_duckdb_client::{DuckDialect, Interrupter, bulk, classify, is_out_of_memory};
use duckdb::Connection;

use super::compaction::{self, Note};
use crate::Settings;
use crate::client::OpenFile;

pub struct Database {
    /// None while the file lock is released.
    file: Option<OpenFile>,
    path: PathBuf,
    pub settings: Settings,
    pub dialect: DuckDialect,
    limit: Limit,
    /// DuckDB has run out of memory, after which it may refuse all work, or keep rows locked that it failed to delete.
    pub is_spoilt: bool,
    /// Memory that only a checkpoint frees, and that replaying the log would need again.
    burden: u64,
}

impl Database {
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let mut database = Self {
            file: None,
            path: path.to_owned(),
            settings: settings.clone(),
            dialect: DuckDialect::default(),
            limit: Limit::new(settings.memory),
            is_spoilt: false,
            burden: 0,
        };
        database.connection().map(drop)?;
        Ok(database)
    }

    /// The file's first connection, which is never in a transaction. Other connections must be dropped once `is_spoilt`
    /// is set.
    pub fn connection(&mut self) -> Result<&Connection> {
        if std::mem::take(&mut self.is_spoilt) {
            self.abandon();
        }
        let file = self.file.take().map_or_else(|| self.open_file(), Ok)?;
        Ok(&self.file.insert(file).connection)
    }

    fn open_file(&mut self) -> Result<OpenFile> {
        let file = loop {
            match OpenFile::with_limit(&self.path, &self.settings, self.limit.get()) {
                Err(error) if is_out_of_memory(&error.message) && self.limit.grow() => {}
                opened => break opened?,
            }
        };
        let connection = &file.connection;
        // A table named like a file must not be looked for on disk.
        connection.execute_batch("SET enable_external_access = false").map_err(classify)?;
        bulk::register(connection)?;
        self.dialect.catalog =
            connection.query_row("SELECT current_database()", [], |row| row.get(0)).map_err(classify)?;
        if self.dialect.has_large_rows() || Note::new(connection, &self.dialect).read().is_some() {
            self.dialect.set_large_rows(true);
            compaction::allow(connection, false)?;
        }
        Ok(file)
    }

    /// Lets go of the file and leaves its log for the next opening.
    fn abandon(&mut self) {
        if let Some(file) = self.file.take() {
            // This fails only where DuckDB has given up on checkpoints anyway.
            drop(file.connection.execute_batch("PRAGMA disable_checkpoint_on_shutdown"));
        }
    }

    fn set(&self, sql: &str) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.connection.execute_batch(sql).map_err(classify))
    }

    /// Makes room for bytes that DuckDB cannot spill.
    pub fn make_room(&mut self, bytes: u64) -> Result<()> {
        if !self.limit.fit(bytes) {
            return Ok(());
        }
        let ByteSize(limit) = self.limit.get();
        self.set(&format!("SET memory_limit = '{limit}B'"))
    }

    pub fn add_burden(&mut self, bytes: u64) {
        self.burden += bytes;
    }

    pub fn put_off_compaction(&mut self) -> Result<()> {
        self.dialect.set_large_rows(true);
        self.file.as_ref().map_or(Ok(()), |file| compaction::allow(&file.connection, false))
    }

    /// A heavy commit goes straight into the file. Writing the log would also hold two more copies of large rows.
    pub fn commit<T>(&mut self, commit: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.burden < self.settings.memory.0 / 4 {
            return commit();
        }
        self.set("SET checkpoint_threshold = '1B'; SET auto_checkpoint_skip_wal_threshold = 0")?;
        let committed = commit()?;
        self.burden = 0;
        // The commit has succeeded, so ignore a failure here.
        drop(self.set("RESET checkpoint_threshold; RESET auto_checkpoint_skip_wal_threshold"));
        Ok(committed)
    }

    /// Whether the error is a lack of memory that another try may overcome.
    pub fn can_recover_from(&mut self, error: &Error) -> bool {
        if !is_out_of_memory(&error.message) {
            return false;
        }
        // A later error may only repeat the first, so do not raise the limit again.
        if std::mem::replace(&mut self.is_spoilt, true) {
            return true;
        }
        self.add_burden(self.limit.get().0);
        let may_be_compaction = error.message.contains("create checkpoint") && !self.dialect.has_large_rows();
        if may_be_compaction {
            self.dialect.set_large_rows(true);
        }
        may_be_compaction || self.limit.grow()
    }

    /// Moves the log into the file, so that the file alone is the whole database, and lets go of it.
    pub fn close(&mut self) -> Result<()> {
        if self.file.is_none() {
            return Ok(());
        }
        let finished = if self.settings.access == Access::Write { self.finish() } else { Ok(()) };
        if finished.is_err() || self.is_spoilt {
            self.abandon();
        }
        self.burden = 0;
        self.dialect.set_large_rows(false);
        let closed = finished.and_then(|()| self.file.take().map_or(Ok(()), OpenFile::close));
        closed.map_err(|error| error.within(format!("cannot finish writing {}", self.path.display())))
    }

    fn finish(&mut self) -> Result<()> {
        let is_due = loop {
            match self.checkpoint() {
                Err(error) if self.can_recover_from(&error) => {}
                result => break result?,
            }
        };
        if is_due && !self.settings.stop.is_requested() {
            // Restore the limit afterwards, so that a followed log continues with only what its loads need.
            let limit = self.limit.clone();
            self.compact_if_possible();
            self.limit = limit;
        }
        Ok(())
    }

    /// Runs a checkpoint, and returns whether compaction is due.
    fn checkpoint(&mut self) -> Result<bool> {
        let dialect = self.dialect.clone();
        let connection = self.connection()?;
        let is_due = dialect.has_large_rows() && Note::new(connection, &dialect).count()?;
        connection.execute_batch("CHECKPOINT").map(|()| is_due).map_err(classify)
    }

    /// All rows are in the file by now, so a failure only puts compaction off again.
    fn compact_if_possible(&mut self) {
        while let Err(error) = self.compact() {
            self.is_spoilt = true;
            if !(is_out_of_memory(&error.message) && self.limit.can_grow_safely() && self.limit.grow()) {
                tracing::warn!("cannot compact {}: {}", self.path.display(), error.message);
                // The note's count is still in the log.
                self.is_spoilt = self.checkpoint().is_err();
                return;
            }
        }
    }

    fn compact(&mut self) -> Result<()> {
        let (dialect, stop) = (self.dialect.clone(), self.settings.stop.clone());
        let connection = self.connection()?;
        let note = Note::new(connection, &dialect);
        // Reset the count first, so that the next job does not retry a compaction that was killed.
        note.write(0)?;
        compaction::allow(connection, true)?;
        // Each thread would hold rows of its own.
        let checkpoint = || connection.execute_batch("SET threads = 1; CHECKPOINT").map_err(classify);
        Interrupter::watch(connection, stop).during(checkpoint)?;
        note.remove().and_then(|()| checkpoint())
    }
}
