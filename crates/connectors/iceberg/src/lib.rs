//! Apache Iceberg as a destination and as a source.
//!
//! To the planner, a lake is a SQL database with transactions. An *engine* works out which rows its statements change:
//! DuckDB in this process, or a Trino cluster. The changes gather in a draft of each table, and COMMIT commits the drafts together.

mod config;
mod engine;
mod local;
mod read;
mod tables;
mod trino;
mod write;

use std::fmt;
use std::path::Path;

use alluvion_core::{
    Destination, DestinationConfig, DestinationFactory, Keys, Location, Node, OpenOptions, QueryOutput, Result,
    has_scheme, path_with_options,
};
use alluvion_sql::{Driver, SqlDestination};

use crate::config::{LakeConfig, WriteOptions};
use crate::trino::Cluster;
use crate::write::LakeDriver;
pub use read::SOURCE;

const NAME: &str = "iceberg";

pub const DESTINATION: DestinationFactory = DestinationFactory {
    names: &[NAME],
    claims: |text| has_scheme(text, &[NAME]),
    keys,
    configure: |node, base| Ok(Box::new(Config::read(node, base)?)),
};

#[derive(Clone)]
pub struct Config {
    lake: LakeConfig,
    options: WriteOptions,
    cluster: Option<Cluster>,
}

fn keys() -> Keys {
    LakeConfig::keys().and(Keys::of::<WriteOptions>())
}

impl Config {
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let node = &path_with_options(node, NAME, keys)?;
        let (lake, options) = (LakeConfig::read(node, base, "destination")?, node.read::<WriteOptions>()?);
        let cluster = options.engine.as_ref().map(|url| Cluster::new(url.expose(), &lake));
        let cluster = cluster.transpose().map_err(|error| node.get("engine").unwrap_or(node).blame(error))?;
        Ok(Self { lake, options, cluster })
    }

    /// The driver beneath the destination, for callers that wrap it.
    pub fn driver(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Driver>> {
        Ok(Box::new(LakeDriver::new(self, options)?))
    }
}

impl DestinationConfig for Config {
    fn location(&self) -> Location {
        self.lake.location()
    }

    fn runs_scripts(&self) -> bool {
        self.cluster.is_some()
    }

    fn open(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Destination>> {
        Ok(Box::new(SqlDestination::new(self.driver(options)?, options.retry.stop.clone())))
    }

    fn query(&self, sql: &str, options: &OpenOptions<'_>, output: &mut dyn QueryOutput) -> Result<()> {
        match &self.cluster {
            Some(cluster) => trino::query(cluster, sql, options.retry.stop, output),
            None => read::query(&self.lake, sql, options, output),
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lake.fmt(f)
    }
}
