//! Reads a table's rows as Arrow batches.

mod conform;
mod deletes;
mod group;
mod name_mapping;
mod parquet;
mod scan;
mod search;
mod stored;

pub use self::conform::conform;
pub use self::deletes::position_fields;
pub use self::parquet::{FileRows, bounds_of};
pub use self::scan::{Piece, Scan, Task};
pub use self::search::Wanted;
pub use self::stored::Stored;
