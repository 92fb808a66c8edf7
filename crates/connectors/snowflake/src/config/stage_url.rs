//! The URL of an external stage, as Snowflake spells it, and the store that it means.

use std::path::Path;

use alluvion_core::{Error, Result};
use alluvion_object_store::{Bucket, StoreOptions, split_url};

/// The S3 variants hold a bucket and a folder in it, and Azure's `path` is a container and a folder.
pub enum StageUrl<'u> {
    /// One that the object stores take as it is.
    Plain(&'u str),
    S3Gov(&'u str),
    S3China(&'u str),
    S3Compatible(&'u str),
    Azure {
        host: &'u str,
        path: &'u str,
    },
    Folder(&'u str),
}

impl<'u> StageUrl<'u> {
    pub fn parse(url: &'u str) -> Result<Self> {
        let Some((scheme, path)) = url.split_once("://") else { return Ok(Self::Folder(url)) };
        let (host, beneath) = path.split_once('/').unwrap_or((path, ""));
        Ok(match scheme.to_lowercase().as_str() {
            "file" => Self::Folder(path),
            "s3gov" => Self::S3Gov(path),
            "s3china" => Self::S3China(path),
            "s3compat" => Self::S3Compatible(path),
            // A container's name has no dots.
            "azure" if host.contains('.') => Self::Azure { host, path: beneath },
            _ if split_url(url).is_some() => Self::Plain(url),
            _ => {
                return Err(Error::config(format!("`stage_url` has the unknown scheme `{scheme}`"))
                    .hint("use the stage's own URL: s3://, s3gov://, s3china://, s3compat://, gcs:// or azure://"));
            }
        })
    }

    /// The config's settings for the store take precedence.
    pub fn open(&self, mut store: StoreOptions) -> Result<Bucket> {
        let url = match *self {
            Self::Folder(path) => return Bucket::local(Path::new(path)),
            Self::Plain(url) => url.to_owned(),
            Self::S3Gov(path) => {
                store.region.get_or_insert_with(|| region_among("us-gov-", "us-gov-west-1"));
                format!("s3://{path}")
            }
            Self::S3China(path) => {
                let region = store.region.get_or_insert_with(|| region_among("cn-", "cn-north-1"));
                store.endpoint.get_or_insert(format!("https://s3.{region}.amazonaws.com.cn"));
                format!("s3://{path}")
            }
            // Without an endpoint, the files would go to the bucket of that name at AWS.
            Self::S3Compatible(_) if !store.has_s3_endpoint() => {
                return Err(Error::config("an s3compat:// stage needs the store's `endpoint`").hint(
                    "add the stage's ENDPOINT to the destination's map, like `endpoint: https://store.example`",
                ));
            }
            Self::S3Compatible(path) => format!("s3://{path}"),
            Self::Azure { host, path } => {
                let account = host.split('.').next().unwrap_or_default();
                store.store_options.get_or_insert_default().insert("account_name".to_owned(), account.to_owned());
                store.endpoint.get_or_insert(format!("https://{host}"));
                format!("az://{path}")
            }
        };
        Bucket::remote(&url, &store)
    }
}

/// The environment's region if it begins with `start`, or else `usual`.
fn region_among(start: &str, usual: &str) -> String {
    std::env::var("AWS_REGION").ok().filter(|region| region.starts_with(start)).unwrap_or_else(|| usual.to_owned())
}
