//! Holds shredded records until their load is written, in bounded memory, and finds the one version of each key.

pub mod buckets;
pub mod gather;
pub mod pending;
pub mod reduce;
pub mod row_set;
pub mod segment;
pub mod shape;
pub mod spill;
pub mod spool;
pub mod workers;
