//! The one path that all data takes: shred, reduce per key, settle the types, finish the rows, and commit them together
//! with the source's position. `docs/architecture.md` walks through it.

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
pub use job::progress::{Phase, Progress};
pub use job::report::Report;
pub use job::shard::Shard;
pub use read::log::{give_up, logs_of};
pub use schema::owner::forget_position;
pub use tasks::inspect::{Claims, check_destination, check_table, destination_names, preview};
pub use tasks::reload::reload;
pub use tasks::restore::restore;
pub use tasks::run::run;
pub use tasks::verify::verify;
pub use value::ids::new_job as new_job_id;
