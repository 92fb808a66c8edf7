//! The commits. They are numbered in one sequence, and each is finished before the next is written.

use std::time::{Duration, Instant};

use alluvion_core::{Error, Result, SharedCheckpoint, TableName, TableState};
use alluvion_object_store::{Bucket, Object};
use serde::{Deserialize, Serialize};

use crate::config::Style;
use crate::jobs::to_json;
use crate::layout::{self, MANIFESTS, STAGING};

const FORMAT: u32 = 1;
/// A number must not be free again while a slow writer may still try it, so old manifests stay for a while.
const KEPT: usize = 10;
const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    number: u64,
    pub tables: Vec<ManifestTable>,
    #[serde(rename = "logs")]
    pub checkpoints: Vec<SharedCheckpoint>,
    /// What this commit does: it removes `removed`, and then moves `added` into place.
    pub removed: Vec<String>,
    pub added: Vec<Added>,
}

/// A root table with its child tables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ManifestTable {
    #[serde(rename = "head")]
    pub state: TableState,
    pub style: Style,
    /// The row count of each table in the catalog.
    pub rows: Vec<u64>,
    /// How many of the root table's rows are not soft-deleted.
    pub live_rows: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Added {
    pub staged: String,
    pub path: String,
    pub rows: u64,
}

fn key_of(number: u64) -> String {
    format!("{MANIFESTS}/{number:012}.manifest")
}

fn listed(bucket: &Bucket) -> Result<Vec<Object>> {
    bucket.list(MANIFESTS).map(|all| all.into_iter().filter(|object| object.key.ends_with(".manifest")).collect())
}

fn vanished(bucket: &Bucket, key: &str) -> Error {
    Error::transient(format!("{} has vanished", bucket.show(key)))
}

/// Fences off a writer that has been overtaken. What is not there has the version 0.
fn check_version(stored: Option<i64>, expected: i64) -> Result<()> {
    if stored.unwrap_or(0) == expected { Ok(()) } else { Err(Error::overtaken()) }
}

impl Manifest {
    pub fn latest(bucket: &Bucket) -> Result<Self> {
        Self::last_of(bucket, &listed(bucket)?)
    }

    fn last_of(bucket: &Bucket, all: &[Object]) -> Result<Self> {
        let Some(Object { key, .. }) = all.last() else { return Ok(Self { format: FORMAT, ..Self::default() }) };
        let json = bucket.read(key)?.ok_or_else(|| vanished(bucket, key))?;
        match serde_json::from_slice::<Self>(&json) {
            Ok(manifest) if manifest.format == FORMAT && key_of(manifest.number) == *key => Ok(manifest),
            _ => Err(Error::conflict(format!("{} is damaged, or is from a newer Alluvion", bucket.show(key)))
                .hint("restore it, or upgrade")),
        }
    }

    pub fn next_number(&self) -> u64 {
        self.number + 1
    }

    pub fn root_table(&self, root: &TableName) -> Option<&ManifestTable> {
        self.tables.iter().find(|stored| stored.state.name() == *root)
    }

    /// Takes a root table out, which must have this version.
    pub fn take(&mut self, root: &TableName, version: i64) -> Result<Option<ManifestTable>> {
        let table = self.tables.extract_if(.., |table| table.state.name() == *root).next();
        check_version(table.as_ref().map(|table| table.state.version), version)?;
        Ok(table)
    }

    /// Like [`Self::take`].
    pub fn take_checkpoint(&mut self, id: &str, version: i64) -> Result<()> {
        let checkpoint = self.checkpoints.extract_if(.., |checkpoint| checkpoint.id == id).next();
        check_version(checkpoint.map(|checkpoint| checkpoint.version), version)
    }

    /// Makes a change to the latest manifest, again if another writer is quicker, and gives the new one.
    pub fn commit(bucket: &Bucket, change: impl Fn(&mut Self) -> Result<()>) -> Result<Self> {
        const TRIES: u32 = 100;
        for _ in 0..TRIES {
            let (started, earlier) = (Instant::now(), listed(bucket)?);
            let latest = Self::last_of(bucket, &earlier)?;
            latest.finish(bucket)?;
            let mut next = Self { number: latest.next_number(), removed: Vec::new(), added: Vec::new(), ..latest };
            change(&mut next)?;
            next.check_staged(bucket)?;
            let json = to_json(&next)?;
            if started.elapsed() < KEPT_FOR / 2 && bucket.write_new(&key_of(next.number), &json)? {
                next.finish(bucket)?;
                // Measured by the store's own clock.
                let age =
                    |object: &Object| Some(earlier.last()?.modified.duration_since(object.modified).unsigned_abs());
                let is_old = |object: &&Object| age(object) > Some(KEPT_FOR);
                earlier.iter().rev().skip(KEPT).filter(is_old).try_for_each(|object| bucket.remove(&object.key))?;
                return Ok(next);
            }
        }
        Err(Error::transient(format!("other writers committed first {TRIES} times")))
    }

    /// Checks that all files are still staged. After the commit, a missing one would be assumed to have been moved into
    /// place.
    fn check_staged(&self, bucket: &Bucket) -> Result<()> {
        let staged = if self.added.is_empty() { Vec::new() } else { bucket.list(STAGING)? };
        let lost = self.added.iter().find(|added| staged.iter().all(|object| object.key != added.staged));
        lost.map_or(Ok(()), |added| Err(vanished(bucket, &added.staged)))
    }

    /// Brings the tables' folders in line with this commit, and removes the staged files that can no longer commit. Any
    /// number of writers may do so at once.
    pub fn finish(&self, bucket: &Bucket) -> Result<()> {
        let staged = bucket.list(STAGING)?;
        let waiting: Vec<&Added> =
            self.added.iter().filter(|added| staged.iter().any(|object| object.key == added.staged)).collect();
        if self.added.is_empty() || waiting.len() == self.added.len() {
            self.removed.iter().try_for_each(|key| bucket.remove(key))?;
        }
        waiting.iter().try_for_each(|added| bucket.rename(&added.staged, &added.path).map(drop))?;
        let is_outrun = |key: &str, ManifestTable { state, .. }: &ManifestTable| {
            let (first, next) = (layout::staged(&state.name(), 0), layout::staged(&state.name(), state.version + 1));
            (first.as_str()..next.as_str()).contains(&key)
        };
        let is_dead = |key: &&String| {
            !self.added.iter().any(|added| added.staged == **key)
                && self.tables.iter().any(|stored| is_outrun(key, stored))
        };
        staged.iter().map(|object| &object.key).filter(is_dead).try_for_each(|key| bucket.remove(key))
    }
}
