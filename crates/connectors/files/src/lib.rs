//! The file source: JSON, JSON Lines, CSV, TSV, Parquet and workbooks, from a file, a folder, a zip archive or a glob, local or
//! in an object store, or from standard input.
//!
//! `source` finds a table's files in the `store`, and `extract` where to start. `read` has `recognise` find them in the `position`, and `corrections` decide
//! what becomes of those that have changed. `load` takes each through `content` (decompressed and hashed) and `text` (decoded)
//! to its format's reader, which fills a `sink`. CSV files and workbooks share the `grid`.

mod catalog;
mod client;
mod config;
mod factory;
mod formats;
mod kind;
mod partitions;
mod read;
mod zip;

pub use catalog::FileSource;
pub use config::{ChangedFiles, Compression, DateOrder, FileOptions, Format};
pub use factory::SOURCE;
pub use formats::workbook::Sheets;
