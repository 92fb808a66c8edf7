//! What databases and APIs have in common as sources: how a table is found by its name, what its position holds, which rows a
//! cursor selects, and when a log commits. The engine has the rest: steps, and the order of copy and log.

mod blocks;
mod mark;
mod names;
mod pace;
mod position;
mod problems;
mod seen;
mod watermark;
mod window;

pub use blocks::JsonBlocks;
pub use mark::{Mark, TimeFormat};
pub use names::{is_named, places, resolve};
pub use pace::Pace;
pub use position::{Reached, read_position, stored};
pub use problems::{START_ANEW, foreign_log, lacks, not_copied, refuse};
pub use seen::{Seen, SeenBookmark, digest};
pub use watermark::{Bookmarks, Terms, Watermark};
pub use window::{CursorKind, Window, look_backs};
