//! The Postgres destination: a dialect and a binary-COPY loader for the shared SQL destination.

mod catalog;
mod copy;
mod define;
mod dialect;
mod driver;
mod encode;
mod errors;
mod query;
mod rights;
mod text;
mod views;

use alluvion_core::{Destination, Result, Stop};
use alluvion_postgres_client::Config;
use alluvion_sql::{Driver, SqlDestination};

pub use self::query::query;

/// Connects. Nothing is created until something is written.
pub fn open(config: &Config, stop: &Stop) -> Result<Box<dyn Destination>> {
    Ok(Box::new(SqlDestination::new(driver(config, stop)?, stop.clone())))
}

/// The driver beneath [`open`], for callers that wrap it.
pub fn driver(config: &Config, stop: &Stop) -> Result<Box<dyn Driver>> {
    Ok(Box::new(driver::PgDriver::new(config, stop)?))
}
