//! DuckDB within this process, for the connectors that store rows in it or only compute with it.

pub mod bulk;
pub mod chunk;
mod dialect;
mod errors;
mod interrupt;
mod intervals;
pub mod memory;
mod query;
pub mod read;
mod spill;

use alluvion_core::{ByteSize, Result};
use alluvion_sql::Row;
use duckdb::{Config, Connection, params_from_iter};

pub use dialect::{DuckDialect, type_named};
pub use errors::{classify, is_out_of_memory};
pub use interrupt::Interrupter;
pub use query::query;
pub use spill::SpillFolder;

/// Results never depend on the host's zone or calendar.
pub const IN_UTC: &str = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'";

/// `share` is DuckDB's part of the memory. A limit above it adds no threads.
pub fn base_config(share: ByteSize, limit: ByteSize, spill: &SpillFolder) -> Result<Config> {
    // Each of DuckDB's threads needs memory of its own, which cannot spill.
    const BYTES_PER_THREAD: u64 = 80 << 20;
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let options = [
        ("memory_limit", format!("{}B", limit.0)),
        ("temp_directory", spill.path().to_string_lossy().into_owned()),
        ("autoinstall_known_extensions", "false".to_owned()),
        ("threads", (share.0 / BYTES_PER_THREAD).clamp(1, cores).to_string()),
    ];
    options.iter().try_fold(Config::default(), |config, (key, value)| config.with(key, value)).map_err(classify)
}

/// The rows of a query whose columns are all text.
pub fn text_rows(connection: &Connection, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
    let mut statement = connection.prepare(sql).map_err(classify)?;
    let cells = |row: &duckdb::Row<'_>| (0..row.as_ref().column_count()).map(|at| row.get(at)).collect();
    statement.query_map(params_from_iter(parameters), cells).and_then(Iterator::collect).map_err(classify)
}
