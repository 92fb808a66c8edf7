//! Files as a destination, as the config names them: a path that ends in a slash, a store's URL, or a map.

use std::path::{Path, PathBuf};

use alluvion_core::{Error, Stop};
use alluvion_folder::{Folder, FolderOptions};
use alluvion_object_store::{Bucket, StoreOptions, split_url};

use super::address::{Address, FILE};
use super::node::{Content, Node};
use super::schema;
use crate::failure::Result;

#[derive(Clone)]
pub struct FolderConfig {
    /// A store's URL, or a path.
    pub place: PathBuf,
    store: Option<StoreOptions>,
    options: FolderOptions,
}

impl FolderConfig {
    /// None if the node names something else.
    pub fn read(node: &Node, base: &Path) -> Result<Option<Self>> {
        let node = match &node.content {
            Content::Text(text) => {
                let (path, settings) = text.split_once('?').unwrap_or((text, ""));
                if split_url(path).is_none()
                    && !path.starts_with("file://")
                    && (!path.ends_with('/') || path.contains("://"))
                {
                    return Ok(None);
                }
                let settings = settings
                    .split('&')
                    .filter(|pair| !pair.is_empty())
                    .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
                let entry = |(key, value): (&str, &str)| {
                    (key.to_owned(), Node { content: Content::Text(value.to_owned()), ..node.clone() })
                };
                node.with_entries(settings.chain([("type", FILE), ("path", path)]).map(entry).collect())
            }
            _ if node.has_type(FILE) => node.clone(),
            _ => return Ok(None),
        };
        let keys: Vec<&str> = schema::FOLDER.keys().chain(schema::STORE.keys()).map(String::as_str).collect();
        let Address { path, node: of_path, .. } = Address::read(&node, "destination", &[FILE], &keys)?;
        if path.contains(['*', '\0']) {
            return Err(of_path.blame(Error::config(format!("the destination {path} is a glob")).hint("name a folder")));
        }
        if [".parquet", ".csv", ".jsonl", ".json", ".gz"].iter().any(|outcome| path.ends_with(outcome)) {
            let error = Error::config(format!("the destination {path} is named like a file"));
            return Err(of_path.blame(error.hint("name a folder, and choose its files' `format`")));
        }
        let (store, options) = (read_store(&node, &path)?, node.read::<FolderOptions>()?);
        options.check().map_err(|error| node.blame(error))?;
        Ok(Some(Self { place: if store.is_some() { path.into() } else { base.join(path) }, store, options }))
    }

    pub fn is_local(&self) -> bool {
        self.store.is_none()
    }

    pub fn is_beneath(&self, url: &str, endpoint: Option<&str>) -> bool {
        self.store.as_ref().is_some_and(|store| store.endpoint.as_deref() == endpoint) && self.place.starts_with(url)
    }

    pub fn open(&self, writes: bool, stop: &Stop) -> Result<Folder, Error> {
        let bucket = match &self.store {
            Some(store) => Bucket::remote(&self.place.to_string_lossy(), store)?,
            None if self.place.is_file() => {
                return Err(
                    Error::config(format!("the destination {} is a file", self.place.display())).hint("name a folder")
                );
            }
            None => Bucket::local(&self.place)?,
        };
        Folder::open(bucket, self.options.clone(), writes, stop)
    }
}

/// The way to a store among a map's settings. None for a local path, which must have none of them.
pub fn read_store(map: &Node, path: &str) -> Result<Option<StoreOptions>> {
    let mut entries = if let Content::Map(entries) = &map.content { entries.clone() } else { Default::default() };
    entries.retain(|key, _| schema::STORE.contains_key(key));
    match (split_url(path), entries.first()) {
        (Some(_), _) => map.with_entries(entries).read().map(Some),
        (None, Some((key, node))) => {
            Err(node.blame(Error::config(format!("`{key}` is only for an object store")).hint("remove it")))
        }
        (None, None) => Ok(None),
    }
}
