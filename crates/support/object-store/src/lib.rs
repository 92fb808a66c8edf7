//! S3, Google Cloud Storage, Azure Blob Storage and local folders behind one blocking interface.

mod aws;
mod bucket;
mod durable;
mod endpoint;
mod errors;
mod http;
mod options;
mod reader;
mod signer;

pub use bucket::{Bucket, Object};
pub use durable::DurableFile;
pub use options::{StoreOptions, split_url};
pub use reader::{Blocks, Stream};
pub use signer::Signer;

/// A key beneath another, which may be empty.
pub fn join(folder: &str, name: &str) -> String {
    let folder = folder.trim_matches('/');
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}
