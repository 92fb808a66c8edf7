//! A source as the config names it, and how each kind is opened.

use std::path::{Path, PathBuf};

use alluvion_core::{Error, Increments, Source, SourceTable, Stop};
use alluvion_files::FileSource;
use alluvion_http::HttpSource;
use alluvion_mongodb::MongoSource;
use alluvion_mysql::MySqlSource;
use alluvion_object_store::{StoreOptions, split_url};
use alluvion_postgres::PostgresSource;
use alluvion_postgres_client::Config;
use alluvion_salesforce::{Login, SalesforceSource};
use alluvion_singer::{Tap, TapConfig};

use super::address::{Address, FILE, ORDER_HINT, has_extension};
use super::api::{self, Api};
use super::folder::read_store;
use super::node::{Entries, Node};
use super::server::{MONGODB, MYSQL, POSTGRES};
use super::settings::Settings;
use super::{Tables, schema, singer};
use crate::failure::{Result, suggest};

#[derive(Clone)]
pub struct SourceConfig {
    kind: Kind,
    pub node: Node,
    /// The options in the source's own map: the defaults beneath those of the sync.
    pub options: Settings,
}

#[derive(Clone)]
enum Kind {
    Files(Location),
    Postgres(Box<Config>),
    MySql(Box<alluvion_mysql::Config>),
    Mongo(alluvion_mongodb::Config),
    Singer(TapConfig),
    Http(Box<Api>),
    Salesforce(Box<Login>),
}

#[derive(Clone)]
struct Location {
    text: String,
    base: PathBuf,
    store: Option<Box<StoreOptions>>,
}

pub enum OpenSource {
    Files(Box<FileSource>),
    Postgres(Box<PostgresSource>),
    MySql(Box<MySqlSource>),
    Mongo(Box<MongoSource>),
    Singer(Box<Tap>),
    Http(Box<HttpSource>),
    Salesforce(Box<SalesforceSource>),
}

impl SourceConfig {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let of_kind = |kind: Kind, options: Entries| {
            Ok(Self { kind, node: node.clone(), options: Settings::read(&node.with_entries(options))? })
        };
        if let Some((config, options)) = POSTGRES.read(node, &["publication"])? {
            return of_kind(Kind::Postgres(Box::new(config)), options);
        }
        if let Some((config, options)) = MYSQL.read(node, &[])? {
            return of_kind(Kind::MySql(Box::new(config)), options);
        }
        if let Some((config, options)) = MONGODB.read(node, &[])? {
            return of_kind(Kind::Mongo(config), options);
        }
        if node.has_type(singer::TYPE) {
            return singer::read_tap(node, base).and_then(|(config, options)| of_kind(Kind::Singer(config), options));
        }
        if node.has_type(api::HTTP) {
            return Api::read(node, base).and_then(|(api, options)| of_kind(Kind::Http(Box::new(api)), options));
        }
        if node.has_type(api::SALESFORCE) {
            return api::read_org(node, base)
                .and_then(|(login, options)| of_kind(Kind::Salesforce(Box::new(login)), options));
        }
        let keys: Vec<&str> =
            schema::FILE.keys().chain(schema::STORE.keys()).map(String::as_str).filter(|&key| key != "path").collect();
        let mut address = Address::read(
            node,
            "source",
            &[FILE, "postgres", "mysql", "mongodb", singer::TYPE, api::HTTP, api::SALESFORCE],
            &keys,
        )?;
        if has_extension(Path::new(&address.path), &["duckdb", "ddb"]) {
            let error = Error::config(format!("the source {} is a DuckDB database", address.path));
            return Err(address.node.blame(error.hint(ORDER_HINT)));
        }
        let store = read_store(node, &address.path)?.map(Box::new);
        address.options.retain(|key, _| !schema::STORE.contains_key(key));
        let options = Settings::read(&node.with_entries(address.options))?;
        Ok(Self {
            kind: Kind::Files(Location { text: address.path, base: base.to_owned(), store }),
            node: address.node,
            options,
        })
    }

    pub fn from_argument(text: &str) -> Result<Self> {
        Self::read(&Node::argument(text), Path::new(""))
    }

    /// The file or folder that it reads, if it reads one.
    pub fn path(&self) -> Option<PathBuf> {
        match &self.kind {
            Kind::Files(Location { text, base, store: None }) => Some(base.join(text)),
            _ => None,
        }
    }

    /// Its place in an object store, and that store's endpoint.
    pub fn in_store(&self) -> Option<(&str, Option<&str>)> {
        let Kind::Files(Location { text, store: Some(store), .. }) = &self.kind else { return None };
        Some((text, store.endpoint.as_deref()))
    }

    /// Whether it is a server that can be asked for its tables at little cost, and may be away for a moment.
    pub fn is_served(&self) -> bool {
        matches!(self.kind, Kind::Postgres(_) | Kind::MySql(_) | Kind::Mongo(_))
    }

    /// Whether a look at the records would use them up.
    pub fn is_read_once(&self) -> bool {
        matches!(&self.kind, Kind::Files(location) if location.text == "-")
    }

    /// Whether a table with this origin may have come from here. Files can move, so any may.
    pub fn may_have_fed(&self, origin: &str) -> bool {
        match &self.kind {
            Kind::Files(location) => {
                split_url(&location.text).map_or(!origin.contains("://"), |(bucket, _)| origin.starts_with(bucket))
            }
            Kind::MySql(config) => origin.starts_with(&config.origin("")),
            Kind::Mongo(config) => origin.starts_with(&config.origin("")),
            Kind::Http(api) => origin.starts_with(&api.base.origin().ascii_serialization()),
            Kind::Salesforce(login) => origin.starts_with(&login.origin("")),
            Kind::Singer(config) => origin.starts_with(config.program.name()),
            Kind::Postgres(config) => origin.starts_with(&PostgresSource::origin(config, "")),
        }
    }

    /// Checks the options that belong to one kind of source.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let kinds = [
            (matches!(self.kind, Kind::Files(_)), &schema::FILE, "files"),
            (matches!(self.kind, Kind::Postgres(_)), &schema::POSTGRES, "a Postgres source"),
            (matches!(self.kind, Kind::Postgres(_) | Kind::MySql(_)), &schema::SQL, "a Postgres or MySQL source"),
            (matches!(self.kind, Kind::Mongo(_)), &schema::MONGODB, "a MongoDB source"),
            (matches!(self.kind, Kind::Singer(_)), &schema::SINGER, "a Singer source"),
            (matches!(self.kind, Kind::Http(_)), &schema::HTTP, "an HTTP source"),
            (matches!(self.kind, Kind::Salesforce(_)), &schema::SALESFORCE, "a Salesforce source"),
        ];
        let is_foreign = |key: &&String| !kinds.iter().any(|(is_own, keys, _)| *is_own && keys.contains_key(*key));
        for (_, keys, kind) in kinds {
            if let Some((key, node)) = keys.keys().filter(is_foreign).find_map(|key| Some((key, settings.get(key)?))) {
                return Err(node.blame(Error::config(format!("`{key}` is only for {kind}")).hint("remove it")));
            }
        }
        settings.file_options().map(drop)
    }

    /// An API has just the tables that the config gives it.
    pub fn check_tables(&self, tables: &Tables) -> Result<()> {
        match (&self.kind, tables) {
            (Kind::Http(api), Tables::Listed(tables)) => {
                api.add_tables(&mut api.open().map_err(|error| self.node.blame(error))?, tables)
            }
            (Kind::Http(_), _) => Err(self.node.blame(
                Error::config("the sync has no `tables`").hint("add one like `tables: {orders: {path: /orders}}`"),
            )),
            _ => Ok(()),
        }
    }

    /// Stands for a table that has not been looked at, or is not there. A database's may have a key and a log.
    pub fn unseen_table(&self, name: &str) -> SourceTable {
        match self.kind {
            Kind::Files(_) => {
                SourceTable { name: name.to_owned(), increments: Increments::ByFile, ..Default::default() }
            }
            Kind::Http(_) => {
                SourceTable { name: name.to_owned(), increments: Increments::ByCursor, ..Default::default() }
            }
            Kind::Salesforce(_) => SourceTable {
                key: vec!["Id".to_owned()],
                cursor: Some("its cursor".to_owned()),
                ..SourceTable::of_database(name, String::new())
            },
            Kind::Singer(_) => SourceTable {
                key: vec!["its primary key".to_owned()],
                ..alluvion_singer::stream_table(name, String::new())
            },
            Kind::Postgres(_) | Kind::MySql(_) | Kind::Mongo(_) => SourceTable {
                schema: name.split_once('.').map(|(schema, _)| schema.to_owned()),
                key: vec!["its primary key".to_owned()],
                has_log: true,
                ..SourceTable::of_database(name, String::new())
            },
        }
    }

    pub fn open(&self, defaults: &Settings, tables: &Tables, stop: &Stop) -> Result<OpenSource> {
        Ok(match &self.kind {
            Kind::Http(api) => {
                let mut source = api.open()?;
                api.add_tables(&mut source, if let Tables::Listed(tables) = tables { tables } else { &[] })?;
                OpenSource::Http(Box::new(source))
            }
            Kind::Salesforce(login) => {
                OpenSource::Salesforce(Box::new(SalesforceSource::new(login.as_ref().clone(), stop.clone())))
            }
            Kind::Files(Location { text, base, store }) => {
                let source = FileSource::in_store(
                    text,
                    base,
                    defaults.file_options()?,
                    &store.as_deref().cloned().unwrap_or_default(),
                    stop,
                );
                OpenSource::Files(Box::new(source.map_err(|error| self.node.blame(error))?))
            }
            Kind::Singer(config) => {
                OpenSource::Singer(Box::new(Tap::new(config.clone(), defaults.max_record_size()?, stop.clone())))
            }
            Kind::MySql(config) => OpenSource::MySql(Box::new(MySqlSource::new(config.as_ref().clone(), stop.clone()))),
            Kind::Mongo(config) => OpenSource::Mongo(Box::new(MongoSource::new(config.clone()))),
            Kind::Postgres(config) => {
                OpenSource::Postgres(Box::new(PostgresSource::new(Config::clone(config), stop.clone())))
            }
        })
    }
}

impl OpenSource {
    pub fn get(&self) -> &dyn Source {
        match self {
            Self::Files(source) => source.as_ref(),
            Self::Postgres(source) => source.as_ref(),
            Self::MySql(source) => source.as_ref(),
            Self::Mongo(source) => source.as_ref(),
            Self::Http(source) => source.as_ref(),
            Self::Salesforce(source) => source.as_ref(),
            Self::Singer(source) => source.as_ref(),
        }
    }

    /// Whether these settings make one table of it, whose name is the user's to choose.
    pub fn is_single_table(&self, settings: &Settings) -> bool {
        match self {
            Self::Files(source) => source.is_single_table(),
            Self::Postgres(_) | Self::MySql(_) => settings.get("query").is_some(),
            Self::Mongo(_) | Self::Singer(_) | Self::Http(_) | Self::Salesforce(_) => false,
        }
    }

    /// Registers a table. The inner error is why the source does not have it.
    pub fn find(&mut self, name: &str, settings: &Settings) -> Result<Result<SourceTable, Error>> {
        let found = match self {
            Self::Files(source) => return Ok(source.table(name, settings.file_options()?)),
            Self::Postgres(source) => source.table(name, settings.query()?, settings.postgres_options()?),
            Self::MySql(source) => source.table(name, settings.query()?),
            Self::Mongo(source) => source.table(name, settings.mongo_options()?),
            Self::Http(source) => Ok(source.discover()?.into_iter().find(|table| table.name == name)),
            Self::Salesforce(source) => {
                // Each table would only fail to log in again.
                source.org()?;
                source.table(name, settings.salesforce_options()?)
            }
            Self::Singer(source) => source.has_catalog().map(|_| source.table(name))?,
        };
        if let Some(found) = found.transpose() {
            return Ok(found);
        }
        let offered: Vec<String> = self.get().discover()?.into_iter().map(|table| table.name).collect();
        Ok(Err(suggest(Error::config(format!("the source has no table `{name}`")), name, &offered)))
    }
}
