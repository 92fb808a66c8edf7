//! MySQL and MariaDB as a source: tables, views and queries, and changes from the binary log.
//!
//! The log's decoder gives each value just as the server's binary protocol does. From there on, a copy and the log take one
//! way, through `rows`.

mod catalog;
mod check;
mod config;
mod cursor;
mod definition;
mod geometry;
mod log;
mod read;
mod rows;
mod session;
mod types;

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use alluvion_core::{Error, Extracted, Log, Output, Position, Result, Source, SourceTable, Stop, Table};

use crate::catalog::Relation;
pub use crate::config::{Config, KEYWORDS};
use crate::log::Point;
use crate::session::Session;

pub struct MySqlSource {
    config: Config,
    /// A connection between uses.
    idle: Mutex<Option<Session>>,
    /// As they were when first asked for.
    relations: OnceLock<Vec<Relation>>,
    /// By the name of their table.
    queries: HashMap<String, String>,
    /// For each adopted table, where it meets the log, or why it cannot.
    handovers: Mutex<HashMap<String, Result<Point, String>>>,
}

impl MySqlSource {
    /// It connects only when it is asked for something.
    pub fn new(mut config: Config, stop: Stop) -> Self {
        config.stop = stop;
        let (idle, relations, queries, handovers) = Default::default();
        Self { config, idle, relations, queries, handovers }
    }

    /// Registers a table or a query. None if the source has no such table.
    pub fn table(&mut self, name: &str, query: Option<String>) -> Result<Option<SourceTable>> {
        if let Some(query) = query {
            self.queries.insert(name.to_owned(), query);
            return Ok(Some(SourceTable::of_database(name, self.config.origin("query"))));
        }
        let all = self.relations()?;
        let in_own = self
            .config
            .database
            .as_ref()
            .and_then(|own| all.iter().find(|table| table.schema == *own && table.name == name));
        let found = in_own.map_or_else(
            || alluvion_extract::resolve(name, all, |table| (&table.schema, &table.name)),
            |own| Ok(Some(own)),
        )?;
        let describe = |relation: &Relation| {
            let has_unlogged_deletes = self.with(|session| relation.cascades(session))?;
            Ok(SourceTable { has_unlogged_deletes, ..relation.describe(&self.config) })
        };
        found.map(describe).transpose()
    }

    fn relations(&self) -> Result<&[Relation]> {
        match self.relations.get() {
            Some(known) => Ok(known),
            None => self.with(Relation::all).map(|found| self.relations.get_or_init(|| found).as_slice()),
        }
    }

    /// A connection on which the work failed may be in any state, and is closed.
    fn with<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = idle().take();
        let mut session = kept.map_or_else(|| Session::connect(&self.config), Ok)?;
        let result = session.until_stopped(&self.config, work)?;
        *idle() = Some(session);
        Ok(result)
    }
}

impl Source for MySqlSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let is_offered = |table: &&Relation| {
            self.config.database.as_ref().map_or(!table.is_system(), |own| own.eq_ignore_ascii_case(&table.schema))
        };
        Ok(self.relations()?.iter().filter(is_offered).map(|table| table.describe(&self.config)).collect())
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let handover = self.handovers.lock().unwrap_or_else(PoisonError::into_inner).get(&table.source.name).cloned();
        let query = self.queries.get(&table.source.name).map(String::as_str);
        self.with(|session| read::Read { session, config: &self.config, table, query, handover }.run(position, output))
    }

    fn check(&self, tables: &[&Table], _: bool) -> Result<Vec<Error>> {
        self.with(|session| check::all(session, &self.config, tables))
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}
