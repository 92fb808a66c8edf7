//! The queries that read rows: scans, cursors, snapshots and replicas. Extracts and the log both use them.

pub mod cursor;
pub mod replica;
pub mod scan;
pub mod snapshot;
pub mod survey;
