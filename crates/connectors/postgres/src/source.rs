//! Postgres as a source: tables, views and queries by binary COPY, and changes from the write-ahead log.

use std::collections::HashMap;
use std::sync::OnceLock;

use alluvion_core::{
    Error, Extract, Extracted, Listing, Log, OpenSource, Output, Position, Renamed, Result, Settings, Source,
    SourceTable, Stop, StoredRows, Table,
};
use alluvion_postgres_client::{Client, Config};
use alluvion_source_kit::{Pool, SqlOptions, StartOptions, cached};

use crate::catalog::{Database, Relation};
use crate::config::PostgresOptions;
use crate::read::replica::Replica;
use crate::read::scan::Helpers;
use crate::{cdc, check, extract};

pub struct PostgresSource {
    pub(crate) config: Config,
    pub(crate) stop: Stop,
    pool: Pool<Client>,
    pub(crate) replica: Option<Replica>,
    pub(crate) helpers: Helpers,
    /// Read on first use, then cached.
    database: OnceLock<Database>,
    /// Each table's query and options, by its name.
    pub(crate) options: HashMap<String, (Option<String>, PostgresOptions)>,
}

impl PostgresSource {
    /// Does not connect until a connection is needed.
    pub fn new(config: Config, replica: Option<Config>, stop: Stop) -> Self {
        Self {
            config,
            stop,
            pool: Pool::default(),
            replica: replica.map(Replica::new),
            helpers: Helpers::default(),
            database: OnceLock::new(),
            options: HashMap::new(),
        }
    }

    /// See [`SourceTable::origin`].
    pub fn origin(config: &Config, table: &str) -> String {
        format!("postgres://{} {table}", config.place())
    }

    fn describe(&self, relation: &Relation) -> Result<SourceTable> {
        let name = relation.full_name();
        Ok(SourceTable {
            schema: Some(relation.schema.clone()),
            key: relation.key.clone(),
            is_view: matches!(relation.kind, 'v' | 'm'),
            ..self.any_table(&name, &name)?
        })
    }

    /// The description that all tables and queries share. `place` goes into the origin.
    fn any_table(&self, name: &str, place: &str) -> Result<SourceTable> {
        Ok(SourceTable {
            identity: self.database()?.identity.clone(),
            has_log: true,
            has_column_ids: true,
            ..SourceTable::of_database(name, Self::origin(&self.config, place))
        })
    }

    fn resolve(&self, name: &str) -> Result<Option<&Relation>> {
        alluvion_source_kit::resolve(name, &self.database()?.relations, |relation| (&relation.schema, &relation.name))
    }

    fn database(&self) -> Result<&Database> {
        cached(&self.database, || self.with(Database::read))
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        self.pool.with(|| Client::connect(&self.config, &self.stop), |client| work(client).map_err(check::with_remedy))
    }

    /// Runs one table's work on a pooled connection, in parallel with other tables.
    fn in_turn<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let (config, stop) = (self.config.clone(), self.stop.clone());
        let connect = move || Client::connect(&config, &stop);
        self.pool.in_turn(&self.stop, connect, |client| work(client).map_err(check::with_remedy))
    }

    pub(crate) fn options_of(&self, table: &Table) -> Option<&PostgresOptions> {
        self.options.get(&table.source.name).map(|(_, options)| options)
    }

    pub(crate) fn old_slots_of(&self, table: &Table) -> &[String] {
        self.options_of(table).and_then(|options| options.wal2json_slot.as_deref()).unwrap_or_default()
    }

    pub(crate) fn query_of(&self, table: &Table) -> Option<&str> {
        self.options.get(&table.source.name)?.0.as_deref()
    }
}

impl Source for PostgresSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let offered = self.database()?.relations.iter().filter(|relation| relation.is_offered);
        offered.map(|relation| self.describe(relation)).collect()
    }

    fn renamed_columns(&self, table: &Table, position: &Position, _: StoredRows<'_>) -> Result<Option<Renamed>> {
        match table.extract {
            Extract::Log => self.in_turn(|client| cdc::renamed_columns(client, table, position)),
            Extract::Full | Extract::Incremental if self.query_of(table).is_some() => Ok(None),
            Extract::Full | Extract::Incremental => {
                let cluster = self.database()?.cluster;
                self.in_turn(|client| extract::renamed_columns(client, cluster, table, position))
            }
        }
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let cluster = self.database()?.cluster;
        self.in_turn(|client| extract::table(self, client, cluster, table, position, output))
    }

    fn most_reads_at_once(&self) -> usize {
        usize::MAX
    }

    fn close_spare_connections(&self) {
        self.pool.close_spare();
        self.replica.iter().for_each(Replica::close_spare);
    }

    fn check(&self, tables: &[&Table], has_log: bool) -> Result<Vec<Error>> {
        self.with(|client| check::all(self, client, tables, has_log))
    }

    fn log(&self) -> Option<&dyn Log> {
        Some(self)
    }
}

impl OpenSource for PostgresSource {
    fn listing(&self, settings: &Settings) -> Result<Listing> {
        Ok(SqlOptions::listing(settings))
    }

    fn why_no_tables(&self) -> Option<Error> {
        self.with(check::all_hidden).ok().flatten()
    }

    /// The schema may be omitted, and the case may differ, if only one table matches.
    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        let (SqlOptions { query }, options) = (settings.read()?, settings.read::<PostgresOptions>()?);
        let table = match &query {
            Some(text) => Some(SourceTable { query: Some(text.clone()), ..self.any_table(name, "query")? }),
            None => self.resolve(name)?.map(|relation| self.describe(relation)).transpose()?,
        };
        self.options.extend(table.as_ref().map(|table| (table.name.clone(), (query, options))));
        table.map(|table| StartOptions::apply(table, settings)).transpose()
    }
}
