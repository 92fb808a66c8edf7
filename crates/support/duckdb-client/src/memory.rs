//! DuckDB's memory limit. It fills the limit with its cache, and fails when what it cannot spill passes it. So the
//! limit starts at DuckDB's share, and rises only as far as the work needs.

use alluvion_core::ByteSize;
use duckdb::{Config, Connection};

/// DuckDB takes its memory in blocks of this size, whatever those of the file are.
pub const BLOCK: u64 = 256 << 10;

#[derive(Clone)]
pub struct Limit {
    share: u64,
    bytes: u64,
    /// What DuckDB would take if left to itself, from the machine's memory or the container's.
    most: Option<u64>,
}

impl Limit {
    pub fn new(share: ByteSize) -> Self {
        Self { share: share.0, bytes: share.0, most: None }
    }

    pub fn get(&self) -> ByteSize {
        ByteSize(self.bytes)
    }

    /// Makes room for bytes that cannot spill. Returns whether the limit has risen.
    pub fn fit(&mut self, held: u64) -> bool {
        self.raise_to(held + held / 32 + self.share / 8)
    }

    /// Raises the limit after work has run out of memory. The first step stays within the margin of `--memory`.
    pub fn grow(&mut self) -> bool {
        self.raise_to(if self.bytes < self.share / 4 * 5 { self.share / 2 * 3 } else { self.bytes * 2 })
    }

    /// Whether another step would leave as much again for the memory that DuckDB does not count.
    pub fn can_grow_safely(&mut self) -> bool {
        self.bytes * 4 <= self.most()
    }

    fn raise_to(&mut self, wanted: u64) -> bool {
        let bytes = if wanted > self.bytes { wanted.min(self.most()) } else { 0 };
        if bytes <= self.bytes {
            return false;
        }
        let with_margin = self.share / 3 * 5;
        if self.bytes <= with_margin && bytes > with_margin {
            tracing::warn!("DuckDB cannot do this work within --memory, and takes more");
        }
        self.bytes = bytes;
        true
    }

    fn most(&mut self) -> u64 {
        let ask = || {
            let sql = "SELECT parse_formatted_bytes(current_setting('memory_limit'))";
            Connection::open_in_memory_with_flags(Config::default().threads(1)?)?.query_row(sql, [], |row| row.get(0))
        };
        *self.most.get_or_insert_with(|| ask().unwrap_or(u64::MAX))
    }
}
