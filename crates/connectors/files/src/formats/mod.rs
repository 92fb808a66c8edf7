//! The readers of each format. They take the `content` of one file, and fill a `sink`.

pub mod content;
pub mod csv;
pub mod grid;
pub mod json;
pub mod names;
pub mod notes;
pub mod parquet;
pub mod sink;
pub mod text;
pub mod whole;
pub mod workbook;
