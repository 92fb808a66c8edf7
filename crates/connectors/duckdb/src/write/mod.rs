//! DuckDB as a destination: a dialect and a bulk loader under the shared planner.

pub mod bulk;
pub mod compaction;
pub mod database;
pub mod dialect;
pub mod driver;
pub mod intervals;
pub mod large_rows;
pub mod locks;
pub mod memory;
