//! The file source through its public API, into an output that records what it is given.
#![cfg(test)]

mod csv;
mod cut_off;
mod incremental;
mod json;
mod locations;
mod parquet;
mod readings;
mod recorder;
mod spellings;
mod text;
mod xlsx;
