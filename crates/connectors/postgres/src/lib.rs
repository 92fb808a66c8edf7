//! Postgres as a source and as a destination.
//!
//! `extract` reads one table with the queries of `read`. `cdc` follows the write-ahead log, and `write` is the destination.

mod catalog;
mod cdc;
mod check;
mod config;
mod extract;
mod read;
mod source;
pub mod types;
pub mod write;

use std::fmt;
use std::path::Path;

use alluvion_core::{
    Access, Destination, DestinationConfig, DestinationFactory, Keys, Location, Node, OpenOptions, OpenSource,
    QueryOutput, Result, ServerSyntax, Settings, SourceConfig, SourceFactory, SourceTable, Stop, Tables, has_scheme,
};
use alluvion_postgres_client::{Config, KEYWORDS};
use alluvion_source_kit::{ReplicaOptions, SqlOptions, StartOptions};
use alluvion_sql::SqlDestination;
use alluvion_ssh::Bastion;

use crate::config::PostgresOptions;
use crate::source::PostgresSource;

const NAMES: &[&str] = &["postgres", "postgresql"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: KEYWORDS, beside_url: &[] };

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys().and(Bastion::keys()).and(ReplicaOptions::keys()).with_table_defaults(["publication"]),
    table_keys: || Keys::of::<SqlOptions>().and(Keys::of::<PostgresOptions>()).and(Keys::of::<StartOptions>()),
    configure: |node, base| {
        let primary = read_server(node, base)?;
        let at = |own: ReplicaOptions| {
            primary.elsewhere(own.host.as_deref(), own.port(), own.user.as_deref(), own.password.as_ref())
        };
        Ok(Box::new(Servers { replica: ReplicaOptions::of_source(node)?.map(at), primary }))
    },
};

pub const DESTINATION: DestinationFactory = DestinationFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys().and(Bastion::keys()),
    configure: |node, base| Ok(Box::new(Server(read_server(node, base)?))),
};

fn read_server(node: &Node, base: &Path) -> Result<Config> {
    let config =
        SYNTAX.read(node, |url, keywords| url.map_or_else(|| Config::from_keywords(&keywords), Config::parse))?;
    Ok(config.through(Bastion::of_server(node, base)?))
}

struct Servers {
    primary: Config,
    replica: Option<Config>,
}

impl SourceConfig for Servers {
    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        StartOptions::apply(SourceTable::assumed(name), settings)
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&PostgresSource::origin(&self.primary, ""))
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(PostgresSource::new(self.primary.clone(), self.replica.clone(), stop.clone())))
    }
}

struct Server(Config);

impl DestinationConfig for Server {
    fn location(&self) -> Location {
        Location::Server(self.to_string())
    }

    fn open(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Destination>> {
        let connect = || write::driver(&self.0, options.retry.stop);
        let driver = if options.access == Access::Write { options.retry.run(connect) } else { connect() }?;
        Ok(Box::new(SqlDestination::new(driver, options.retry.stop.clone())))
    }

    fn query(&self, sql: &str, options: &OpenOptions<'_>, output: &mut dyn QueryOutput) -> Result<()> {
        write::query(&self.0, sql, options.retry.stop, output)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}", self.0.place())
    }
}
