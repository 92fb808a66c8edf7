//! Alluvion as a library. It reads a project, finds its connectors in the [`registry`], and runs its syncs as jobs.
//!
//! ```
//! use alluvion::{Project, RunOptions, job};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("orders.csv"), "id,total\n1,9.50\n2,20.00\n")?;
//! let project = "syncs: {shop: {source: orders.csv, destination: warehouse.duckdb, key: id}}";
//! let project = Project::parse(&folder.path().join("alluvion.yml"), project.as_bytes())?;
//!
//! let outcome = job::run(&project.syncs[0], &RunOptions::default(), &mut ());
//!
//! assert!(outcome.errors.is_empty());
//! assert_eq!(outcome.report.map(|report| report.job.counts().inserted), Some(2));
//! # Ok::<(), alluvion::Error>(())
//! ```
//!
//! No call exits, prints, or sets a process-wide hook. What a job has to say goes to [`tracing`].

pub mod alerts;
mod config;
pub mod hooks;
pub mod job;
pub mod panics;
mod plan;
mod project;
pub mod registry;

pub use alluvion_core::{Error, Result, Stop};
pub use alluvion_engine::{Report, RunOptions};
pub use config::{DestinationSpec, Input, SourceSpec, selects};
pub use plan::Plan;
pub use project::{
    FILE_NAMES, Project, Schedule, SyncConfig, find_project, load_project, nothing_to_follow, read_env_file, read_sync,
    schema, yaml,
};
