//! Compacts and cleans up the tables of a commit.

use std::time::Duration;

use alluvion_core::{Class, Result, TableName};
use alluvion_lake::upkeep::{Compaction, Orphans, Retention, clean_up, remove_files};
use alluvion_lake::{Draft, LAST_LOAD, Table};

use super::connection::LakeConnection;
use crate::config::MergeFiles;
use crate::tables::is_state;

const DAY: Duration = Duration::from_secs(86_400);
/// Nobody reads the earlier snapshots of Alluvion's own tables, and no load takes three days to commit.
const OF_STATE: Retention =
    Retention { keep: Duration::from_secs(300), fewest: 20, orphans: Orphans::OlderThan(DAY.saturating_mul(3)) };

impl LakeConnection {
    /// A failure is only a warning, since upkeep is tried again after the table's next load.
    pub(super) fn keep_up(&mut self, changed: &[Draft]) {
        let _span = tracing::info_span!("phase", phase = "compact and clean up").entered();
        let warn = |name: &TableName, done: Result<()>| {
            if let Some(error) = done.err().filter(|error| error.class != Class::Stopped) {
                tracing::warn!("cannot compact or clean up {name}: {}", error.description());
            }
        };
        for draft in changed {
            let name = &draft.table().name;
            self.inspected.remove(name);
            warn(name, if draft.exists() { self.keep_up_with(name, Some(draft)) } else { self.remove(draft) });
        }
        // The snapshots of a table that a load has left as it is expire too.
        for name in std::mem::take(&mut self.inspected) {
            warn(&name, self.keep_up_with(&name, None));
        }
    }

    fn load(&self, name: &TableName) -> Result<Option<Table>> {
        self.tables.borrow().catalog().load(name)
    }

    fn remove(&self, dropped: &Draft) -> Result<()> {
        let is_dropped =
            |now: &Table| now.is_placeholder() && now.metadata.table_uuid == dropped.table().metadata.table_uuid;
        let Some(table) = self.load(&dropped.table().name)?.filter(is_dropped) else { return Ok(()) };
        if self.tables.borrow().catalog().remove(&table)? { Ok(()) } else { remove_files(&table) }
    }

    fn keep_up_with(&mut self, name: &TableName, committed: Option<&Draft>) -> Result<()> {
        self.shared.stop.check()?;
        // Leave alone a table that Alluvion has never loaded, and a rolled-back one, which may be rolled forward again.
        let is_ours = |table: &Table| committed.is_some() || table.metadata.property(LAST_LOAD).is_some();
        let Some(mut table) = self.load(name)?.filter(is_ours) else { return Ok(()) };
        if table.is_rolled_back()? {
            return Ok(());
        }
        let (options, is_state) = (self.shared.config.options.clone(), is_state(&table.name));
        let keeps_no_deletes = options.merge_files == Some(MergeFiles::Rewrite) && !is_state;
        let partitions = committed.map(Draft::changed_partitions).unwrap_or_default();
        let plan = |table: &Table| Compaction::plan(Draft::open(table.clone())?, &partitions, keeps_no_deletes);
        let mut compaction = plan(&table)?;
        if let Some(remote) = self.remote.as_mut().filter(|_| !is_state && !compaction.paths().is_empty()) {
            remote.compact(&table.name, &compaction.paths())?;
            table = self.load(name)?.unwrap_or(table);
            compaction = plan(&table)?.of_deletes();
        }
        if compaction.run(self.tables.borrow().catalog())? {
            table = self.load(name)?.unwrap_or(table);
        }
        let of_table = table.metadata.property("history.expire.max-snapshot-age-ms").and_then(|age| age.parse().ok());
        let keep = options.keep_snapshots.map(|wait| wait.0).or(of_table.map(Duration::from_millis)).unwrap_or(DAY * 7);
        let retention = if is_state { OF_STATE } else { Retention { keep, fewest: 1, orphans: Orphans::Overtaken } };
        let looks_for_orphans = !is_state && committed.is_some() && self.searched.insert(table.name.clone());
        clean_up(self.tables.borrow().catalog(), table, retention, looks_for_orphans)
    }
}
