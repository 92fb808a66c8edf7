//! A table as its catalog had it at one moment, and the files of its snapshots.

use std::sync::Arc;

use alluvion_core::{Context, Result, TableName};

use crate::Storage;
use crate::spec::{Entry, ManifestFile, Metadata, Snapshot, Status, read_manifest, read_manifest_list};

/// The property of a table that has been created for a load which has not committed, or that is about to be dropped.
pub const PLACEHOLDER: &str = "alluvion.placeholder";

#[derive(Clone)]
pub struct Table {
    /// Its schema is the namespace, with dots between the levels.
    pub name: TableName,
    pub metadata: Arc<Metadata>,
    pub metadata_location: String,
    pub storage: Storage,
    /// Where its catalog is. A copy of the catalog has the same table.
    pub catalog: Arc<str>,
}

/// The manifests of a snapshot, each with its entries.
#[derive(Clone, Default)]
pub struct Contents(pub Vec<(ManifestFile, Vec<Entry>)>);

impl Table {
    pub fn is_placeholder(&self) -> bool {
        // A placeholder that another program has written to is a real table.
        let is_ours = |snapshot: &Snapshot| snapshot.summary.contains_key(crate::names::WRITE_KEY);
        self.metadata.property(PLACEHOLDER).is_some() && self.metadata.snapshot().is_none_or(is_ours)
    }

    /// Whether files may be removed. Not with `gc.enabled=false`, which means they may be shared with another table.
    pub fn may_lose_files(&self) -> bool {
        self.metadata.property("gc.enabled") != Some("false")
    }

    pub fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        read_manifest_list(&self.storage.read(&snapshot.manifest_list)?).within(|| &snapshot.manifest_list)
    }

    pub fn entries(&self, manifest: &ManifestFile) -> Result<Vec<Entry>> {
        read_manifest(&self.storage.read(&manifest.path)?, manifest).within(|| &manifest.path)
    }

    pub fn contents_of(&self, snapshot: Option<&Snapshot>) -> Result<Contents> {
        let manifests = snapshot.map(|snapshot| self.manifests(snapshot)).transpose()?.unwrap_or_default();
        manifests
            .into_iter()
            .map(|manifest| self.entries(&manifest).map(|entries| (manifest, entries)))
            .collect::<Result<_>>()
            .map(Contents)
    }

    pub fn contents(&self) -> Result<Contents> {
        self.contents_of(self.metadata.snapshot())
    }

    /// Whether a file is beneath the table's own folder.
    pub fn holds(&self, url: &str) -> bool {
        url.strip_prefix(self.metadata.location.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
    }
}

impl Contents {
    pub fn live(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|(_, entries)| entries).filter(|entry| entry.status != Status::Deleted)
    }
}
