//! The Postgres connector.

mod catalog;
mod cdc;
mod check;
mod factory;
mod read;
mod source;
pub mod types;
pub mod write;

pub use factory::{DESTINATION, SOURCE};
