//! The two drivers of a source: one `table` at a time, or many tables from one `stream`.

pub mod log;
pub mod reader;
pub mod resume;
pub mod stream;
pub mod table;
pub mod versions;
