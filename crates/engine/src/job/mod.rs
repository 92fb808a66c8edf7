//! What a job is given, and what it tells of itself. Every later stage works within a job.

pub mod context;
pub mod memory;
pub mod milestone;
pub mod options;
pub mod progress;
pub mod report;
pub mod rounds;
pub mod shard;
