//! The readers of each format. They take the `content` of one file, and fill a `sink`. That of CSV is
//! `alluvion_tabular`.

pub mod arrow;
pub mod content;
pub mod json;
pub mod parquet;
pub mod pickle;
mod rename;
pub mod sink;
pub mod whole;
pub mod workbook;
