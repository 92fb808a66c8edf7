//! DuckDB as a destination and as a source, with care for a file that only one process can hold.

mod client;
mod factory;
mod query;
mod read;
mod write;

use std::path::Path;

use alluvion_core::{Access, ByteSize, Destination, Result, Stop};
use alluvion_sql::{Driver, SqlDestination};

use crate::write::driver;

pub use factory::DESTINATION;
pub use query::query;
pub use read::SOURCE;

#[derive(Debug, Clone)]
pub struct Settings {
    pub access: Access,
    /// DuckDB's own limit.
    pub memory: ByteSize,
    pub stop: Stop,
}

/// Opens the file, waiting a while if another process holds it.
pub fn open(path: &Path, settings: &Settings) -> Result<Box<dyn Destination>> {
    Ok(Box::new(SqlDestination::new(driver(path, settings)?, settings.stop.clone())))
}

/// The driver beneath [`open`], for callers that wrap it.
pub fn driver(path: &Path, settings: &Settings) -> Result<Box<dyn Driver>> {
    Ok(Box::new(driver::DuckDriver::new(path, settings)?))
}
