//! The Singer protocol, in three roles: [`Tap`] runs a tap as a source, [`TargetInput`] takes a tap's messages as its target,
//! and `write` runs a target as a destination.
//!
//! The first two share `read`, which parses each message, turns a JSON Schema into declared `types`,
//! and keeps records in a `buffer` until a state covers them.

mod catalog;
mod client;
mod config;
mod factory;
mod input;
mod read;
mod state;
mod tap;
mod types;
mod write;

pub use config::{CatalogFlag, SingerOptions, Types, resolve_stream};
pub use factory::{DESTINATION, SOURCE};
pub use input::TargetInput;
pub use read::{Resolve, stream_table};
pub use tap::{Leftovers, Tap};

/// A record in which this field is not null is a delete.
const DELETED_AT: &str = "_sdc_deleted_at";
