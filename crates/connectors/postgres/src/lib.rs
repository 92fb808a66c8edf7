//! The Postgres connector.

pub mod client;
pub mod destination;
mod format;
mod source;
pub mod types;

pub use source::{PostgresOptions, PostgresSource};
