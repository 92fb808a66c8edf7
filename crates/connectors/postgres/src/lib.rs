//! The Postgres connector.

pub mod client;
mod source;
pub mod types;

pub use source::{PostgresOptions, PostgresSource};
