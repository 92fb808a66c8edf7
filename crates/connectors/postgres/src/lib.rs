//! The Postgres connector.

pub mod client;
