//! Files as a destination: a folder for each table, local or in an object store.
//!
//! A load writes its files to `_alluvion/staging`. Its commit is a `manifest`, written only if absent, which holds all
//! states and says which files come and go. Any writer that finds the commit unfinished moves the files.

mod config;
mod destination;
mod factory;
mod jobs;
mod layout;
mod manifest;
mod read;
mod write;

pub use config::{FolderOptions, Format};
pub use destination::Folder;
pub use factory::DESTINATION;
