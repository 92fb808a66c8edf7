//! A job's options, progress and report. Every later stage works within a job.

pub mod context;
pub mod memory;
pub mod milestone;
pub mod options;
pub mod progress;
pub mod report;
pub mod rounds;
pub mod shard;
pub mod turns;
