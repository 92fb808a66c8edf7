//! The Postgres connector.

pub mod client;
pub mod destination;
mod source;
pub mod types;

pub use source::{PostgresOptions, PostgresSource};
