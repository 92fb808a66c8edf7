//! Tells whether somebody has rolled a table back. A rollback leaves the properties as they are, so one of them notes
//! Alluvion's last load.

use alluvion_core::{Result, SystemColumns};
use serde::{Deserialize, Serialize};

use crate::spec::{Content, DataFile, Field, Metadata, Snapshot, Update};
use crate::{Draft, Table};

pub const LAST_LOAD: &str = "alluvion.last-load";

/// The snapshot of Alluvion's last load, or a later one that has its rows. Stored as a table property, so its format
/// must stay readable.
#[derive(Serialize, Deserialize)]
pub struct LastLoad {
    snapshot: i64,
    sequence: i64,
    /// The id of the column of load times, and a time in milliseconds that the table has only had since that load.
    newest: Option<(i32, i64)>,
}

/// Some writers keep only milliseconds in their statistics.
fn latest_in(file: &DataFile, field: &Field) -> Option<i64> {
    Some(file.bounds(field.id, field.primitive()?)?.1.as_long()?.div_euclid(1000))
}

impl LastLoad {
    /// For the snapshot that a draft becomes.
    pub fn new(snapshot: &Snapshot, draft: &Draft) -> Self {
        let names = [SystemColumns::Sync, SystemColumns::Celigo, SystemColumns::Sdc].map(SystemColumns::load_time);
        let field = draft.schema().fields.iter().rfind(|field| names.contains(&Some(field.name.as_str())));
        let newest = field.and_then(|field| {
            let earlier = draft.stored.data.iter().filter_map(|entry| latest_in(&entry.file, field)).max();
            let whole = draft.live_files().filter(|(number, _)| !draft.deleted.0.contains_key(number));
            let latest = whole.filter_map(|(_, file)| latest_in(file, field)).max()?;
            (Some(latest) > earlier).then_some((field.id, latest))
        });
        Self { snapshot: snapshot.snapshot_id, sequence: snapshot.sequence_number, newest }
    }

    fn of(table: &Metadata) -> Option<Self> {
        serde_json::from_str(table.property(LAST_LOAD)?).ok()
    }

    /// Notes the current snapshot in place of one that expires. The table must not have been rolled back.
    pub fn outlasting(table: &Metadata, expired: &[&Snapshot]) -> Option<Self> {
        let (last, current) = (Self::of(table)?, table.snapshot()?);
        let cuts_line = expired.iter().any(|own| own.sequence_number >= last.sequence);
        cuts_line.then_some(Self { snapshot: current.snapshot_id, sequence: current.sequence_number, ..last })
    }

    pub fn update(&self) -> Update {
        Update::SetProperties { updates: [(LAST_LOAD.to_owned(), serde_json::json!(self).to_string())].into() }
    }
}

impl Table {
    /// Also true if there is no evidence left either way.
    pub fn is_rolled_back(&self) -> Result<bool> {
        let Some(LastLoad { snapshot, sequence, newest }) = LastLoad::of(&self.metadata) else { return Ok(false) };
        if let Some(reached) =
            self.metadata.ancestors(self.metadata.snapshot_id()).find(|own| own.sequence_number <= sequence)
        {
            return Ok(reached.snapshot_id != snapshot);
        }
        // Another program has expired the snapshots that would tell, but the load's rows have outlasted any compaction.
        let schema = self.metadata.schema();
        let Some((field, time)) = newest.and_then(|(id, time)| Some((schema.field(id)?, time))) else {
            return Ok(true);
        };
        let has_its_rows = |file: &DataFile| file.content == Content::Data && latest_in(file, field) >= Some(time);
        Ok(!self.contents()?.live().any(|entry| has_its_rows(&entry.file)))
    }
}
