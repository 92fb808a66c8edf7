//! The file source: JSON, JSON Lines, CSV, TSV, Parquet and workbooks, from a file, a folder, a zip archive or a glob, local or
//! in an object store, or from standard input.
//!
//! `source` finds a table's files in the `store`, and `extract` where to start. `read` has `recognise` find them in the `position`, and `corrections` decide
//! what becomes of those that have changed. `load` takes each through `content` (decompressed and hashed) and `text` (decoded)
//! to its format's reader, which fills a `sink`. CSV files and workbooks share the `grid`.

mod absent;
mod changes;
mod content;
mod corrections;
mod csv;
mod extract;
mod grid;
mod json;
mod kind;
mod load;
mod names;
mod notes;
mod options;
mod parquet;
mod partitions;
mod position;
mod read;
mod recognise;
mod sheet_tables;
mod sink;
mod source;
mod stamp;
mod store;
mod text;
mod whole;
mod workbook;
mod zip;

pub use options::{ChangedFiles, Compression, DateOrder, FileOptions, Format};
pub use source::FileSource;
pub use workbook::Sheets;
