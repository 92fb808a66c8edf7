//! Files in an object store, which has no folders: a key is taken for one unless it is named like a data file.

use alluvion_core::Result;
use alluvion_object_store::{Bucket, Object, join};
use glob::{MatchOptions, Pattern};

use super::{Storage, StoredFile, bad_glob, lakes};
use crate::kind::{self, WILDCARDS};

#[derive(Debug, Clone)]
pub struct RemotePath {
    pub bucket: Bucket,
    pub key: String,
}

impl RemotePath {
    /// A path within this folder, or beside this file or glob.
    pub fn join(&self, path: &str) -> Self {
        let folder = if self.is_folder() { &self.key } else { self.fixed_folder() };
        Self { bucket: self.bucket.clone(), key: join(folder, path.trim_start_matches("./").trim_start_matches('/')) }
    }

    pub fn shown(&self) -> String {
        self.bucket.show(&self.key)
    }

    pub fn is_glob(&self) -> bool {
        self.key.contains(WILDCARDS)
    }

    pub fn is_folder(&self) -> bool {
        !self.is_glob() && (self.key.ends_with('/') || !self.key.rsplit('/').next().unwrap_or_default().contains('.'))
    }

    /// The folder of a file, or that before a glob's first wildcard.
    fn fixed_folder(&self) -> &str {
        let fixed = self.key.split(WILDCARDS).next().unwrap_or_default();
        fixed.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn folder_name(&self) -> Option<String> {
        let folder = if self.is_glob() { self.fixed_folder() } else { &self.key };
        self.bucket.show(folder).trim_end_matches('/').rsplit('/').next().map(str::to_owned)
    }

    pub fn list(&self) -> Result<Vec<StoredFile>> {
        let exact = || match self.key.is_empty() || self.key.ends_with('/') {
            true => Ok(Vec::new()),
            false => Ok(Vec::from_iter(self.bucket.find(&self.key)?.map(|object| file(&self.bucket, object)))),
        };
        // Reading one object needs no right to list.
        if !self.is_folder() && !self.key.contains('*') {
            let found = exact()?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        let folder = if self.is_glob() { self.fixed_folder() } else { self.key.trim_end_matches('/') };
        let pattern = self.is_glob().then(|| Pattern::new(self.key.trim_end_matches('/'))).transpose();
        let pattern = pattern.map_err(|error| bad_glob(&self.shown(), &error))?;
        let mut objects = self.bucket.list(folder)?;
        let lakes = lakes::among(objects.iter().map(|object| self.bucket.show(&object.key)));
        objects.retain(|object| {
            !is_clutter(object, folder) && pattern.as_ref().is_none_or(|pattern| is_matched(pattern, &object.key))
        });
        if objects.is_empty() && self.is_folder() {
            return exact();
        }
        let mut files: Vec<StoredFile> = objects.into_iter().map(|object| file(&self.bucket, object)).collect();
        let listed = self.bucket.show(folder);
        let is_above = |other: &&str| listed.strip_prefix(*other).is_some_and(|rest| rest.len() > 1);
        lakes::assign(&mut files, |other| {
            lakes.get(other).copied().or_else(|| self.lake_at(Some(other).filter(is_above)?))
        });
        Ok(files)
    }

    /// The lake format of a folder above the listed one. Errors are ignored, since there may be no right to list it.
    fn lake_at(&self, folder: &str) -> Option<&'static str> {
        let folder = format!("{folder}/");
        let key = folder.strip_prefix(&self.bucket.show(""))?.trim_matches('/');
        lakes::LOG_FOLDERS.into_iter().find_map(|log_folder| {
            let objects = self.bucket.list(&join(key, log_folder)).ok()?;
            objects.iter().find_map(|object| lakes::format_of(log_folder, object.name()))
        })
    }
}

/// A folder that matches brings all its files.
pub fn is_matched(pattern: &Pattern, key: &str) -> bool {
    let by_parts = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    key.match_indices('/').map(|(end, _)| &key[..end]).chain([key]).any(|start| pattern.matches_with(start, by_parts))
}

/// A store's web console makes a folder as an empty object.
fn is_clutter(object: &Object, within: &str) -> bool {
    (object.size == 0 && !object.name().contains('.'))
        || kind::has_clutter(object.key.get(within.len()..).unwrap_or_default())
}

pub fn file(bucket: &Bucket, object: Object) -> StoredFile {
    let stamp = object.tag.as_ref().map(|tag| format!("{} {}", tag.trim_matches('"'), object.size));
    let (shown, name) = (bucket.show(&object.key), object.name().to_owned());
    let (size, modified) = (Some(object.size), Some(object.modified));
    let storage = Storage::Remote(Box::new((bucket.clone(), object)));
    StoredFile { size, stamp, modified, ..StoredFile::new(shown, name, storage) }
}
