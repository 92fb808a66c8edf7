//! The filters that choose documents: by a cursor, or by the range of a backfill.

pub mod bounds;
pub mod cursor;
pub mod range;
