//! Tells whether somebody has rolled a table back. A rollback leaves the properties as they are, so one of them notes
//! Alluvion's last load.

use std::sync::Arc;

use alluvion_core::{Result, SystemColumns};
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::spec::{Content, DataFile, Field, Schema, Snapshot, Update};

pub const LAST_LOAD: &str = "alluvion.last-load";

/// Alluvion's last snapshot that was no compaction. It is a stored format.
#[derive(Serialize, Deserialize)]
pub struct LastLoad {
    snapshot: i64,
    sequence: i64,
    /// The id of the column of load times, and the time of a row that the load has left, in milliseconds.
    newest: Option<(i32, i64)>,
}

/// Some writers keep only milliseconds in their statistics.
fn latest_in(file: &DataFile, field: &Field) -> Option<i64> {
    Some(file.bounds(field.id, field.primitive()?)?.1.as_long()?.div_euclid(1000))
}

impl LastLoad {
    /// `written` are its files of which no row is deleted.
    pub fn new<'f>(snapshot: &Snapshot, schema: &Schema, written: impl Iterator<Item = &'f Arc<DataFile>>) -> Self {
        let names = [SystemColumns::Sync, SystemColumns::Celigo, SystemColumns::Sdc].map(SystemColumns::load_time);
        let field = schema.fields.iter().rfind(|field| names.contains(&Some(field.name.as_str())));
        let newest = field.and_then(|field| Some((field.id, written.filter_map(|file| latest_in(file, field)).max()?)));
        Self { snapshot: snapshot.snapshot_id, sequence: snapshot.sequence_number, newest }
    }

    pub fn update(&self) -> Update {
        Update::SetProperties { updates: [(LAST_LOAD.to_owned(), serde_json::json!(self).to_string())].into() }
    }
}

impl Table {
    pub fn is_rolled_back(&self) -> Result<bool> {
        let last = self.metadata.property(LAST_LOAD).and_then(|json| serde_json::from_str(json).ok());
        let Some(LastLoad { snapshot, sequence, newest }) = last else { return Ok(false) };
        if let Some(reached) =
            self.metadata.ancestors(self.metadata.snapshot_id()).find(|own| own.sequence_number <= sequence)
        {
            return Ok(reached.snapshot_id != snapshot);
        }
        // The snapshots that would tell have expired, but the load's rows have outlasted any compaction.
        let schema = self.metadata.schema();
        let Some((field, time)) = newest.and_then(|(id, time)| Some((schema.field(id)?, time))) else {
            return Ok(self.metadata.snapshot().is_none());
        };
        let is_older = |file: &DataFile| latest_in(file, field).is_some_and(|latest| latest < time);
        Ok(self.contents()?.live().all(|entry| entry.file.content != Content::Data || is_older(&entry.file)))
    }
}
