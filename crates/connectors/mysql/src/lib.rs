//! MySQL and MariaDB as a source: tables, views and queries, and changes from the binary log.
//!
//! The log's decoder gives each value just as the server's binary protocol does. From there on, a copy and the log
//! share one path, through `types::rows`.

mod catalog;
mod cdc;
mod check;
mod client;
mod config;
mod extract;
mod read;
mod types;

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use alluvion_core::{
    Context, Error, Extract, Extracted, Keys, Listing, Log, OpenSource, Output, Position, Renamed, Result,
    ServerSyntax, Settings, Source, SourceConfig, SourceFactory, SourceTable, Stop, StoredRows, Table, Tables,
    has_scheme, locked,
};
use alluvion_source_kit::{Pool, ReplicaOptions, SqlOptions, StartOptions, cached};
use alluvion_ssh::Bastion;

use crate::catalog::identity::Identity;
use crate::catalog::{Relation, is_same_name};
use crate::cdc::{End, Point};
use crate::client::Session;
use crate::config::{Config, KEYWORDS, SessionOptions};
use crate::extract::renames;

const NAMES: &[&str] = &["mysql", "mariadb"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: KEYWORDS, beside_url: KEYWORDS };

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys().and(Bastion::keys()).and(ReplicaOptions::keys()).and(Keys::of::<SessionOptions>()),
    table_keys: || Keys::of::<SqlOptions>().and(Keys::of::<StartOptions>()),
    configure: |node, base| {
        let mut config = SYNTAX.read(node, Config::read)?;
        config.bastion = Bastion::of_server(node, base)?;
        if node.get("session_sql").is_some() {
            config.session_sql = node.read::<SessionOptions>()?.session_sql.unwrap_or_default();
        }
        ReplicaOptions::of_source(node)?.into_iter().for_each(|replica| config.add_replica(replica));
        Ok(Box::new(config))
    },
};

impl SourceConfig for Config {
    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        StartOptions::apply(SourceTable::assumed(name), settings)
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.origin(""))
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let mut config = self.clone();
        config.stop = stop.clone();
        config.replica.iter_mut().for_each(|replica| replica.stop = stop.clone());
        Ok(Box::new(MySqlSource { config, ..Default::default() }))
    }
}

/// Does not connect until a connection is needed.
#[derive(Default)]
struct MySqlSource {
    config: Config,
    pool: Pool<Session>,
    replica_pool: Pool<Session>,
    /// Read on first use, then cached.
    server: OnceLock<Server>,
    /// The configured queries, by table name.
    queries: HashMap<String, String>,
    /// For each adopted table: the point from which the log continues it, or why it must be copied.
    handovers: Mutex<HashMap<String, Result<Point, String>>>,
    /// The log's end when the job asked for new copies. The job reads no further afterwards, or a session that keeps
    /// logging too little would cause copies for ever.
    reached: Mutex<Option<End>>,
}

struct Server {
    identity: Identity,
    relations: Vec<Relation>,
    ignores_case: bool,
}

impl Server {
    /// The description that all tables and queries share.
    fn table(&self, database: &str, name: &str, origin: String) -> SourceTable {
        let database = if self.ignores_case { database.to_lowercase() } else { database.to_owned() };
        SourceTable {
            identity: self.identity.ids(&database),
            successor_of: self.identity.predecessors(&database),
            has_log: true,
            ..SourceTable::of_database(name, origin)
        }
    }
}

impl MySqlSource {
    fn describe(&self, server: &Server, relation: &Relation) -> SourceTable {
        let name = relation.name.to_string();
        SourceTable {
            schema: Some(relation.name.schema.clone()),
            key: relation.key.clone(),
            is_view: relation.is_view(),
            ..server.table(&relation.name.schema, &name, self.config.origin(&name))
        }
    }

    fn find_table(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        if let SqlOptions { query: Some(query) } = settings.read()? {
            self.queries.insert(name.to_owned(), query.clone());
            let database = self.config.database.as_deref().unwrap_or_default();
            return Ok(Some(SourceTable {
                query: Some(query),
                ..self.server()?.table(database, name, self.config.origin("query"))
            }));
        }
        let server = self.server()?;
        let resolve = |is_meant: &dyn Fn(&Relation) -> bool| {
            let meant: Vec<&Relation> = server.relations.iter().filter(|relation| is_meant(relation)).collect();
            let found =
                alluvion_source_kit::resolve(name, &meant, |relation| (&relation.name.schema, &relation.name.table))?;
            Ok::<_, Error>(found.map(|relation| self.describe(server, relation)))
        };
        let Some(own) = &self.config.database else { return resolve(&|_| true) };
        // A table of another database is found only by its full name.
        let is_named_in_full = |relation: &Relation| {
            name.strip_prefix(&relation.name.schema).is_some_and(|rest| rest.starts_with('.'))
                || is_same_name(name, &relation.name.to_string(), server.ignores_case)
        };
        match resolve(&|relation| is_same_name(own, &relation.name.schema, server.ignores_case))? {
            None => resolve(&is_named_in_full),
            found => Ok(found),
        }
    }

    fn server(&self) -> Result<&Server> {
        let read = |session: &mut Session| {
            let (identity, relations) = (Identity::read(session)?, Relation::all(session)?);
            Ok(Server { identity, relations, ignores_case: session.ignores_case })
        };
        cached(&self.server, || self.with(read))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.pool.with(|| Session::connect(&self.config), work)
    }

    /// Runs one table's work on a pooled connection, in parallel with other tables.
    fn in_turn<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let config = self.config.clone();
        self.pool.in_turn(&self.config.stop, move || Session::connect(&config), work)
    }
}

impl Source for MySqlSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let server = self.server()?;
        let is_offered = |relation: &&Relation| match &self.config.database {
            Some(own) => is_same_name(own, &relation.name.schema, server.ignores_case),
            None => !relation.is_system(),
        };
        Ok(server.relations.iter().filter(is_offered).map(|relation| self.describe(server, relation)).collect())
    }

    fn renamed_columns(&self, table: &Table, position: &Position, stored: StoredRows<'_>) -> Result<Option<Renamed>> {
        match table.extract {
            Extract::Log => self.in_turn(|session| cdc::renamed_columns(session, table, position)),
            Extract::Full | Extract::Incremental if self.queries.contains_key(&table.source.name) => Ok(None),
            Extract::Full | Extract::Incremental => {
                self.in_turn(|session| renames::find(session, table, position, stored))
            }
        }
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let handover = locked(&self.handovers).get(&table.source.name).cloned();
        let query = self.queries.get(&table.source.name).map(String::as_str);
        self.in_turn(|session| {
            let read = extract::Read { session, table, query, handover };
            let extracted = match self.config.replica.clone() {
                Some(replica) if read.suits_replica(position, output)? => {
                    let (place, connect) = (format!("the replica {replica}"), move || Session::connect(&replica));
                    let run = |own: &mut Session| read.run(Some(own), position, output);
                    self.replica_pool.in_turn(&self.config.stop, connect, run).within(|| place)?
                }
                _ => read.run(None, position, output)?,
            };
            // The copy of a table without snapshots may have locked it.
            session.execute("UNLOCK TABLES").map(|()| extracted)
        })
    }

    fn most_reads_at_once(&self) -> usize {
        usize::MAX
    }

    fn close_spare_connections(&self) {
        self.pool.close_spare();
        self.replica_pool.close_spare();
    }

    fn check(&self, tables: &[&Table], _: bool) -> Result<Vec<Error>> {
        self.with(|session| check::all(session, tables))
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}

impl OpenSource for MySqlSource {
    fn listing(&self, settings: &Settings) -> Result<Listing> {
        Ok(SqlOptions::listing(settings))
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        self.find_table(name, settings)?.map(|table| StartOptions::apply(table, settings)).transpose()
    }
}
