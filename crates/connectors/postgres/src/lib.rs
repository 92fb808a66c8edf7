//! The Postgres connector.

pub mod client;
pub mod types;
