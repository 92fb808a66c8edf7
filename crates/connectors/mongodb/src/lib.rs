//! MongoDB as a source: collections and views, and changes from a change stream.

mod catalog;
mod cdc;
mod client;
mod config;
mod read;
mod types;

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use alluvion_core::{Error, Extract, Extracted, Log, Output, Position, Result, Source, SourceTable, Table};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::Collection;
use crate::cdc::Time;
use crate::client::Server;
pub use config::Config;
pub use types::Shape;

/// The doc comments are the descriptions that editors show.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct MongoOptions {
    /// `fields` makes columns and child tables of a document; `document` keeps it whole beside its `_id`. Default: `fields`.
    pub mongodb_shape: Option<Shape>,
}

pub struct MongoSource {
    config: Config,
    server: OnceLock<Server>,
    /// As they were when first asked for.
    collections: OnceLock<Vec<Collection>>,
    /// The addresses by which the deployment knows itself.
    members: OnceLock<Vec<String>>,
    /// By the name of their table.
    shapes: HashMap<String, Shape>,
    /// For each adopted table, where it meets the log, or why it cannot.
    handovers: Mutex<HashMap<String, Result<Time, String>>>,
}

impl MongoSource {
    /// It connects only when it is asked for something.
    pub fn new(config: Config) -> Self {
        let (server, collections, members, shapes, handovers) = Default::default();
        Self { config, server, collections, members, shapes, handovers }
    }

    /// Registers a table. None if the source has no such collection.
    pub fn table(&mut self, name: &str, options: MongoOptions) -> Result<Option<SourceTable>> {
        let own = self.collections()?;
        let found =
            match alluvion_source_kit::resolve(name, own, |collection| (&collection.database, &collection.name))? {
                Some(found) => Some(found.clone()),
                None => name
                    .split_once('.')
                    .map_or(Ok(None), |(database, name)| Collection::find(self.server()?, database, name))?,
            };
        let table = found.map(|collection| self.describe(&collection)).transpose()?;
        self.shapes.extend(table.iter().map(|table| (table.name.clone(), options.mongodb_shape.unwrap_or_default())));
        Ok(table)
    }

    /// MongoDB tells a reader no id of a deployment. So a database is known by its members' own addresses, and by the
    /// collection's uuid, which is the same on all of them and outlasts a move.
    fn describe(&self, collection: &Collection) -> Result<SourceTable> {
        let members = match self.members.get() {
            Some(known) => known,
            None => self.server()?.members(&self.config).map(|found| self.members.get_or_init(|| found))?,
        };
        let addresses = members.iter().map(|member| format!("mongodb {member} {}", collection.database));
        let uuid = collection.uuid_if_allowed(self.server()?)?.map(|uuid| format!("mongodb {uuid}"));
        Ok(SourceTable { identity: addresses.chain(uuid).collect(), ..collection.describe(&self.config) })
    }

    fn server(&self) -> Result<&Server> {
        match self.server.get() {
            Some(server) => Ok(server),
            None => Server::connect(&self.config).map(|server| self.server.get_or_init(|| server)),
        }
    }

    fn collections(&self) -> Result<&[Collection]> {
        match self.collections.get() {
            Some(known) => Ok(known),
            None => Collection::all(self.server()?, self.config.database())
                .map(|found| self.collections.get_or_init(|| found).as_slice()),
        }
    }

    fn shape_of(&self, table: &Table) -> Shape {
        self.shapes.get(&table.source.name).copied().unwrap_or_default()
    }
}

impl Source for MongoSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        self.collections()?.iter().map(|collection| self.describe(collection)).collect()
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let handover = self.handovers.lock().unwrap_or_else(PoisonError::into_inner).get(&table.source.name).cloned();
        read::Read { server: self.server()?, table, shape: self.shape_of(table), handover }.run(position, output)
    }

    fn check(&self, tables: &[&Table], _: bool) -> Result<Vec<Error>> {
        let by_log: Vec<&Table> = tables.iter().copied().filter(|table| table.extract == Extract::Log).collect();
        if by_log.is_empty() { Ok(Vec::new()) } else { cdc::problems(self.server()?, &by_log) }
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}
