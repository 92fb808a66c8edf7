//! What databases and APIs have in common as sources: how a table is found by its name, what its position holds, which rows a
//! cursor selects, and when a log commits. The engine has the rest: steps, and the order of copy and log.

mod blocks;
mod bookmark;
mod bounds;
mod cursor_value;
mod database;
mod digests;
pub mod embedded;
pub mod fields;
mod follow;
mod ledger;
mod names;
mod pool;
mod position;
mod problems;
mod replica;
mod seen;
mod sequence;
mod start;
mod watermark;
mod window;

pub use blocks::JsonBlocks;
pub use bookmark::LedgerBookmark;
pub use bounds::Bounds;
pub use cursor_value::{CursorValue, TimeFormat};
pub use database::{SqlOptions, cached};
pub use follow::{Break, LogReader, Look, Pace, Step, follow};
pub use ledger::{
    Ledger, NewRows, Part, RowDigests, RowKey, Side, Visit, WindowRows, appends_by_key, cursor_restarted,
};
pub use names::{is_named, places, resolve};
pub use pool::Pool;
pub use position::{Reached, read_position, stored};
pub use problems::{START_ANEW, foreign_log, lacks, not_copied, refuse_all};
pub use replica::{CatchUp, ReplicaOptions, can_replay_log};
pub use seen::digest;
pub use sequence::Sequence;
pub use start::{Partial, StartOptions};
pub use watermark::{Bookmarks, CursorSpec, Watermark};
pub use window::{Activity, COMMIT_WAIT_SECONDS, CursorKind, CursorValues, Window, look_backs};
