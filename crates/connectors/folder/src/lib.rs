//! Files as a destination: a folder for each table, local or in an object store.
//!
//! A load writes its files to `_alluvion/staging`. Its commit is a `manifest`, written only if absent, which holds all
//! heads and says which files come and go. Whoever next finds that unfinished moves them.

mod decode;
mod destination;
mod encode;
mod journal;
mod layout;
mod manifest;
mod options;
mod transaction;

pub use destination::Folder;
pub use options::{FolderOptions, Format};
