//! The Snowflake destination: a dialect, and a client of the protocol that Snowflake's own drivers speak.

mod client;
mod config;
mod factory;
mod query;
mod write;

use alluvion_core::{Destination, Stop};
use alluvion_sql::{Driver, SqlDestination};

use crate::write::driver;

pub use config::{Config, KEYWORDS};
pub use factory::{DESTINATION, KEEPER};
pub use query::query;

/// It logs in when it is first used.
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
