//! The Snowflake destination: a dialect, and a client of the protocol that Snowflake's own drivers speak.

mod client;
mod config;
mod query;
mod write;

use crate::client::keeper::keep;
use alluvion_object_store::StoreOptions;
use std::fmt;
use std::path::Path;

use alluvion_core::{
    Destination, DestinationConfig, DestinationFactory, Helper, Keys, Location, Node, OpenOptions, QueryOutput, Result,
    ServerSyntax, Stop, has_scheme,
};
use alluvion_sql::{Driver, SqlDestination};

use crate::write::driver;

pub use config::{Config, KEYWORDS};
pub use query::query;

const NAMES: &[&str] = &["snowflake"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: KEYWORDS, beside_url: KEYWORDS };

pub const DESTINATION: DestinationFactory = DestinationFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys().and(Keys::of::<StoreOptions>()),
    configure,
};

pub const KEEPER: Helper = Helper { name: "keep-snowflake-session", run: |input| keep(input) };

fn configure(node: &Node, base: &Path) -> Result<Box<dyn DestinationConfig>> {
    let of_url = |url: Option<&str>| url.map(Config::keywords_of).unwrap_or_default();
    let mut config = SYNTAX.read(node, |url, keywords| Config::from_keywords(&[of_url(url), keywords].concat()))?;
    config.start_paths_at(base);
    if node.get("type").is_some() {
        config.store = node.read()?;
    }
    Ok(Box::new(config))
}

impl Config {
    fn with_keeper(&self, options: &OpenOptions<'_>) -> Self {
        let mut config = self.clone();
        config.keeper =
            options.helper_program.map(|program| vec![program.into(), KEEPER.name.into()]).unwrap_or_default();
        config
    }
}

impl DestinationConfig for Config {
    fn location(&self) -> Location {
        Location::Server(self.to_string())
    }

    fn open(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Destination>> {
        Ok(crate::open(&self.with_keeper(options), options.retry.stop))
    }

    fn query(&self, sql: &str, options: &OpenOptions<'_>, output: &mut dyn QueryOutput) -> Result<()> {
        crate::query(&self.with_keeper(options), sql, options.retry.stop, output)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [account, database] = ["account", "database"].map(|key| self.get(key).unwrap_or_default().to_lowercase());
        write!(f, "snowflake://{account}/{database}")
    }
}

/// Logs in on first use.
pub fn open(config: &Config, stop: &Stop) -> Box<dyn Destination> {
    Box::new(SqlDestination::new(driver(config, stop), stop.clone()))
}

/// The driver beneath [`open`], for callers that wrap it.
pub fn driver(config: &Config, stop: &Stop) -> Box<dyn Driver> {
    Box::new(driver::SnowDriver::new(config, stop))
}

/// Twelve digits and capitals that nothing else has.
fn unique() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..12].to_uppercase()
}
