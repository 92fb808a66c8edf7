//! The file source: JSON, JSON Lines, CSV, TSV, Parquet and workbooks, from a file, a folder, a zip archive or a glob, local or
//! in an object store, or from standard input.
//!
//! `catalog` finds a table's files through the `client`. `read` compares them with the stored position, and decides what
//! becomes of those that have changed. `formats` has a reader for each format, which gives a file's records to a `Sink`.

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
