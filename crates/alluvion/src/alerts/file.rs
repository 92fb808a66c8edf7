//! The alerts that a sync has sent, so that no job repeats them. Kept in a local file, because the destination may be
//! what is down.

use std::collections::BTreeSet;
use std::path::Path;

use alluvion_core::{Context, Error, Position, Result, replace_file};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Alert;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertFile {
    /// The incidents that have been alerted and have not ended.
    pub open: BTreeSet<String>,
    /// Undelivered alerts, each with its handler's id.
    pub outbox: Vec<(String, Alert)>,
    pub first_run: Option<Timestamp>,
    /// When the sync's tables were last all up to date.
    pub fresh_at: Option<Timestamp>,
    /// A position in the source's log, by which its slot is found.
    pub log: Option<Position>,
}

impl AlertFile {
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        std::fs::create_dir_all(path.with_file_name("")).within(|| path.display())?;
        replace_file(path, &serde_json::to_string(self).map_err(|error| Error::bug(error.to_string()))?)
    }
}
