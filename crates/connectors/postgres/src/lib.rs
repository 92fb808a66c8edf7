//! The Postgres connector.

mod catalog;
mod cdc;
mod check;
mod read;
mod source;
pub mod types;
pub mod write;

pub use source::{PostgresOptions, PostgresSource};
