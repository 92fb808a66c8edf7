//! The Singer protocol, in three roles: [`Tap`] runs a tap as a source, [`TargetInput`] takes a tap's messages as its target,
//! and [`Relay`] runs a target as a destination.
//!
//! The first two share the `pump`, which reads `lines`, parses each `message`, turns a JSON `schema` into declared types,
//! and keeps records in a `buffer` until a state covers them.

mod catalog;
mod client;
mod config;
mod input;
mod read;
mod state;
mod tap;
mod types;
mod write;

pub use client::{Program, ProgramConfig, ShowLog, replace_file};
pub use config::{CatalogFlag, SingerOptions, Types};
pub use input::TargetInput;
pub use read::{Resolve, stream_table};
pub use tap::{Leftovers, Tap, TapConfig};
pub use write::Relay;

/// A record in which this field is not null is a delete.
const DELETED_AT: &str = "_sdc_deleted_at";
