//! How `--memory` is shared out.

use alluvion_core::ByteSize;

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Blocks that are being shredded.
    pub in_flight: usize,
    /// Segments that wait in memory rather than on disk.
    pub spool: usize,
    pub keys: usize,
    /// An embedded destination's own limit.
    pub destination: ByteSize,
}

/// The program itself, its libraries, and the buffers of readers.
const FIXED: ByteSize = ByteSize::mib(64);

/// The memory of a lane's threads and queues. `LEAST_OF_LANE` adds the smallest useful budget to that.
const FIXED_OF_LANE: ByteSize = ByteSize::mib(36);
const LEAST_OF_LANE: ByteSize = ByteSize::mib(56);
/// A table with a larger record is not loaded in parallel with others, since each lane holds many records at once.
pub const LARGEST_SHARED_RECORD: usize = 2 << 20;

pub fn most_lanes(memory: ByteSize) -> usize {
    (memory.as_usize().saturating_sub(FIXED.as_usize()) / LEAST_OF_LANE.as_usize()).max(1)
}

/// Each connection that reads a table holds a few blocks.
pub fn most_connections(memory: ByteSize) -> usize {
    (memory.as_usize() / ByteSize::mib(16).as_usize()).max(1)
}

/// The memory from which each of several lanes makes its [`Budget`]. Lanes write to a server, so they use only a fifth
/// of a budget. A lane's part is therefore tripled, which still leaves a margin of two fifths.
pub fn of_lane(memory: ByteSize, lanes: usize) -> ByteSize {
    let part = (memory.0.saturating_sub(FIXED.0) / lanes.max(1) as u64).saturating_sub(FIXED_OF_LANE.0);
    memory.min(ByteSize(FIXED.0.saturating_add(part.saturating_mul(3))))
}

impl Budget {
    /// The shares leave a margin, because allocators hold on to freed memory and DuckDB does not count all of its own.
    pub fn new(memory: ByteSize) -> Self {
        let percent = |share: usize| memory.as_usize().saturating_sub(FIXED.as_usize()) / 100 * share;
        Self { in_flight: percent(10), spool: percent(6), keys: percent(4), destination: ByteSize(percent(50) as u64) }
    }

    /// The share of each of several tables that are gathered at once.
    #[must_use]
    pub fn among(self, tables: usize) -> Self {
        Self { spool: self.spool / tables.max(1), keys: self.keys / tables.max(1), ..self }
    }
}
