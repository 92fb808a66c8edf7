//! The readers of each format. Each takes one file's content from the `client`, and fills a `sink`. The CSV reader is in
//! `alluvion_tabular`.

pub mod arrow;
pub mod fingerprint;
pub mod json;
pub mod parquet;
pub mod pickle;
mod rename;
pub mod sink;
pub mod workbook;
