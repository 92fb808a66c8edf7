//! The one path that all data takes: shred, reduce per key, choose the types, finish the rows, and commit them together
//! with the source's position. `docs/architecture.md` walks through it.
//!
//! Each folder imports only from those below it in this list.
//!
//! - `tasks`: what callers ask for: run, verify, reload, restore, and the checks and previews.
//! - `read`: drives a source, table by table in lanes, or as a stream of many.
//! - `load`: plans a table's load, finishes its rows, and commits them.
//! - `schema`: where a table goes, whether this sync may load it, and which columns it gets.
//! - `buffer`: holds shredded records in bounded memory, and finds the winning version of each key.
//! - `shred`: turns a block of records into columns, with masks and `where` applied.
//! - `job`: a run's options, progress, rounds and report.
//! - `value`: the type, canonical text and Arrow form of single values.

mod buffer;
mod job;
mod load;
mod read;
mod schema;
mod shred;
mod tasks;
mod value;

pub use job::milestone::{Milestone, Watchers};
pub use job::options::{RunOptions, SyncSpec};
pub use job::progress::{OnProgress, Phase, Progress};
pub use job::report::Report;
pub use job::shard::Shard;
pub use read::log::{logs_of, release_log};
pub use schema::owner::{forget_position, lock_names};
pub use tasks::inspect::{Claims, check_destination, check_table, destination_names, preview};
pub use tasks::reload::reload;
pub use tasks::remove_tenant::remove_tenant;
pub use tasks::renamed::{Renamed, find_renamed};
pub use tasks::restore::restore;
pub use tasks::run::run;
pub use tasks::verify::verify;
pub use value::ids::new_job as new_job_id;
