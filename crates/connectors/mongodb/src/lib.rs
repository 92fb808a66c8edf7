//! MongoDB as a source: collections and views, and changes from a change stream.

mod catalog;
mod cdc;
mod client;
mod config;
mod extract;
mod position;
mod read;
mod types;

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use alluvion_core::{
    Error, Extract, Extracted, Keys, Log, Nested, OpenSource, Output, Position, Result, ServerSyntax, Settings, Source,
    SourceConfig, SourceFactory, SourceTable, Stop, Table, Tables, has_scheme, locked,
};
use alluvion_source_kit::{cached, resolve};
use alluvion_ssh::Bastion;

use crate::catalog::Collection;
use crate::client::Server;
use crate::config::{Config, MongoOptions};
use crate::position::Time;
use crate::types::Shape;

const NAMES: &[&str] = &["mongodb", "mongodb+srv"];
const LOGIN: &[&str] = &["user", "password"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: LOGIN, beside_url: LOGIN };

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys().and(Bastion::keys()),
    table_keys: Keys::of::<MongoOptions>,
    configure: |node, base| {
        let bastion = Bastion::of_server(node, base)?;
        Ok(Box::new(SYNTAX.read(node, |url, keywords| Config::read(url, keywords, bastion))?))
    },
};

/// A whole document stays JSON by default, and `verify` has to remember the shape.
fn in_shape(mut table: SourceTable, settings: &Settings) -> Result<SourceTable> {
    let is_whole = settings.read::<MongoOptions>()?.mongodb_shape == Some(Shape::Document);
    table.nested = is_whole.then_some(Nested::Json);
    table.settings.extend(settings.get("mongodb_shape").map(|shape| ("mongodb_shape".to_owned(), shape.to_json())));
    Ok(table)
}

impl SourceConfig for Config {
    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        in_shape(SourceTable::assumed(name), settings)
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.origin(""))
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let mut config = self.clone();
        config.stop = stop.clone();
        Ok(Box::new(MongoSource { config, ..Default::default() }))
    }
}

/// Does not connect until a connection is needed.
#[derive(Default)]
struct MongoSource {
    config: Config,
    server: OnceLock<Server>,
    /// Read on first use, then cached.
    collections: OnceLock<Vec<Collection>>,
    /// The addresses by which the deployment knows itself.
    members: OnceLock<Vec<String>>,
    /// Each table's shape, by table name.
    shapes: HashMap<String, Shape>,
    /// For each adopted table: the time from which the log continues it, or why it must be copied.
    handovers: Mutex<HashMap<String, Result<Time, String>>>,
}

impl MongoSource {
    /// MongoDB gives a read-only user no deployment id. So a database is known by its members' own addresses, and by
    /// the collection's uuid, which is the same on all of them and outlasts a move.
    fn describe(&self, collection: &Collection) -> Result<SourceTable> {
        let members = cached(&self.members, || self.server()?.members(&self.config))?;
        let addresses = members.iter().map(|member| format!("mongodb {member} {}", collection.database));
        let uuid = collection.uuid_if_allowed(self.server()?)?.map(|uuid| format!("mongodb {uuid}"));
        Ok(SourceTable { identity: addresses.chain(uuid).collect(), ..collection.describe(&self.config) })
    }

    fn server(&self) -> Result<&Server> {
        cached(&self.server, || Server::connect(&self.config))
    }

    fn collections(&self) -> Result<&Vec<Collection>> {
        cached(&self.collections, || Collection::all(self.server()?, self.config.database()))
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
        let handover = locked(&self.handovers).get(&table.source.name).cloned();
        extract::Read { server: self.server()?, table, shape: self.shape_of(table), handover }.run(position, output)
    }

    /// Each read holds replies of up to 16 MiB, which count against the memory.
    fn most_reads_at_once(&self) -> usize {
        4
    }

    fn check(&self, tables: &[&Table], _: bool) -> Result<Vec<Error>> {
        let by_log: Vec<&Table> = tables.iter().copied().filter(|table| table.extract == Extract::Log).collect();
        if by_log.is_empty() { Ok(Vec::new()) } else { cdc::problems(self.server()?, &by_log) }
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}

impl OpenSource for MongoSource {
    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        let options: MongoOptions = settings.read()?;
        let found = resolve(name, self.collections()?, |collection| (&collection.database, &collection.name))?;
        let found = match (found, name.split_once('.')) {
            (None, Some((database, name))) => Collection::find(self.server()?, database, name)?,
            _ => found.cloned(),
        };
        let table = found.map(|collection| in_shape(self.describe(&collection)?, settings)).transpose()?;
        self.shapes.extend(table.iter().map(|table| (table.name.clone(), options.mongodb_shape.unwrap_or_default())));
        Ok(table)
    }
}
