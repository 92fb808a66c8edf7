//! Apache Iceberg tables: their formats, catalogs, scans and commits. It knows no SQL, and nothing of loads.
//!
//! | Word | Meaning |
//! |---|---|
//! | [`Table`] | a table as its [`Catalog`] had it at one moment |
//! | [`Draft`] | that table with changes that have not been committed |
//! | address | a row's number in a draft: that of its file, and its position there. A [`RowSet`] holds them |
//! | [`Lake`] | a catalog in which several tables commit together, if need be through a journal |
//! | [`upkeep`] | compaction, and the removal of old snapshots and of a crashed run's files |

pub mod catalog;
mod commit;
mod draft;
mod last_load;
mod names;
mod parallel;
mod read;
mod row_set;
pub mod spec;
mod storage;
mod table;
pub mod upkeep;
mod write;

pub use catalog::Catalog;
pub use commit::{Lake, Prepared, Shadow, Turn};
pub use draft::Draft;
pub use last_load::LAST_LOAD;
pub use parallel::in_parallel;
pub use read::{FileRows, Piece, Scan, Wanted};
pub use row_set::RowSet;
pub use storage::Storage;
pub use table::{PLACEHOLDER, Table};
pub use write::RowWriter;
