//! The file source: JSON, JSON Lines, CSV, TSV, Parquet and xlsx, from a file, a folder, a glob or standard input.

mod kind;
mod options;
mod read;
mod source;
mod store;

pub use options::{Compression, DateOrder, FileOptions, Format};
pub use source::FileSource;
