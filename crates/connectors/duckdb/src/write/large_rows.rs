//! DuckDB handles 2,048 rows at a time, however large they are. Where that takes more than its share of the memory, it gets part of the
//! margin too, and commits straight into the file: writing the log would hold two more copies of those rows.

use alluvion_core::{ByteSize, Result};
use arrow_array::RecordBatch;
use duckdb::Connection;

use super::bulk::bytes_of;
use super::driver::classify;

const LARGE_ROW: usize = 16 << 10;

/// The batch's size if its rows are large, else 0.
pub fn bytes_in(batch: &RecordBatch) -> u64 {
    Some(bytes_of(batch)).filter(|bytes| *bytes > batch.num_rows() * LARGE_ROW).unwrap_or(0) as u64
}

/// Holds until the file is closed. False if there is that room already.
pub fn raise_limit(connection: &Connection, share: ByteSize) -> Result<bool> {
    // The settings are the whole database's, and the caller's transaction may have failed.
    let connection = connection.try_clone().map_err(classify)?;
    let sql = "SELECT current_setting('auto_checkpoint_skip_wal_threshold') = 0";
    if connection.query_row(sql, [], |row| row.get(0)).map_err(classify)? {
        return Ok(false);
    }
    let limit = share.0 / 3 * 4;
    let sql = format!(
        "SET memory_limit = '{limit}B'; SET checkpoint_threshold = '1B'; SET auto_checkpoint_skip_wal_threshold = 0"
    );
    connection.execute_batch(&sql).map(|()| true).map_err(classify)
}
