//! The Postgres destination: a dialect and a binary-COPY loader for the shared SQL destination.

mod catalog;
mod copy;
mod define;
mod dialect;
mod driver;
mod encode;
mod errors;
mod query;
mod queue;
mod rights;
mod text;
mod views;

use alluvion_core::{Result, Stop};
use alluvion_postgres_client::Config;
use alluvion_sql::Driver;

pub use self::query::query;

/// Connects. Nothing is created until something is written.
pub fn driver(config: &Config, stop: &Stop) -> Result<Box<dyn Driver>> {
    Ok(Box::new(driver::PgDriver::new(config, stop)?))
}
