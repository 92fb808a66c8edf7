//! The loads of one commit: their files are staged, and then named in a manifest.

pub mod encode;

use std::collections::BTreeMap;

use alluvion_core::{
    Applied, Batches, Column, Commit, Counts, Error, JobEntries, LoadPlan, Loads, Part, Result, Role, SharedCheckpoint,
    Sink, StoredBatches, names,
};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use bytes::Bytes;

use self::encode::Encoder;
use crate::manifest::{Added, Manifest, ManifestTable};
use crate::{Folder, jobs, layout, read};

/// For the unfinished files of all tables together.
const MOST_MEMORY: usize = 48 << 20;
const MOST_OPEN: usize = 64;

struct Staging<'a> {
    folder: &'a mut Folder,
    plans: &'a [LoadPlan],
    id: String,
    /// The staged files, which are removed unless they get to [`Self::publish`].
    added: Vec<Added>,
    /// Of each load that has been applied.
    applied: Vec<ManifestTable>,
}

struct Writing<'w, 'a> {
    staging: &'w mut Staging<'a>,
    plan: &'a LoadPlan,
    open: BTreeMap<usize, Encoder>,
    /// The row count of each table in the catalog.
    rows: Vec<u64>,
    files: Vec<usize>,
    live_rows: u64,
}

pub fn commit(folder: &mut Folder, Commit { plans, checkpoint, loads }: Commit<'_>) -> Result<()> {
    let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
    let mut commit = Staging { folder, plans, id, added: Vec::new(), applied: Vec::new() };
    let mut entries = JobEntries::default();
    for (at, plan) in plans.iter().enumerate() {
        entries.add(commit.write(at, loads).map_err(|error| error.in_table(&plan.name()))?);
    }
    if loads.confirm()? { commit.publish(checkpoint, &entries) } else { Ok(()) }
}

impl Staging<'_> {
    fn stage(&mut self, plan: &LoadPlan, path: String, content: Bytes, rows: u64) -> Result<()> {
        let prefix = layout::staged(&plan.state.name(), plan.state.version);
        let staged = format!("{prefix}.{}-{}.staged", self.id, self.added.len());
        self.added.push(Added { staged: staged.clone(), path, rows });
        self.folder.bucket.stopped_by(&self.folder.stop).write_draft(&staged, content)
    }

    fn write(&mut self, at: usize, loads: &mut dyn Loads) -> Result<JobEntries> {
        let plan = &self.plans[at];
        let (earlier, tables) = (self.folder.manifest.root_table(&plan.state.name()), plan.state.catalog.tables.len());
        if !plan.mode.replaces_all() && earlier.is_some_and(|stored| stored.style != self.folder.style) {
            let message = "the table's files have another `format`, `compression`, `delimiter` or `quote`";
            return Err(Error::config(message).hint("restore the earlier setting, or run once with --full-refresh"));
        }
        let (open, rows, files) = (BTreeMap::new(), vec![0; tables], vec![0; tables]);
        let mut writing = Writing { staging: self, plan, open, rows, files, live_rows: 0 };
        loads.pull(at, &plan.parts, &mut writing)?;
        loads.review(at, writing.apply()?)
    }

    fn publish(&mut self, checkpoint: Option<&SharedCheckpoint>, entries: &JobEntries) -> Result<()> {
        // From here on the files stay, since a commit that seems to fail may have happened.
        let added = std::mem::take(&mut self.added);
        let bucket = &self.folder.bucket;
        let committed = Manifest::commit(bucket, |manifest| {
            for (plan, stored) in self.plans.iter().zip(&self.applied) {
                manifest.take(&plan.state.name(), plan.state.version - 1)?;
                manifest.tables.push(stored.clone());
                if plan.mode.replaces_all() {
                    manifest.removed.extend(self.folder.files_of(&plan.state.catalog)?);
                }
                if plan.clear_rejected {
                    manifest.removed.extend(jobs::rejected_of(bucket, &plan.state.name())?);
                }
            }
            if let Some(checkpoint) = checkpoint {
                manifest.take_checkpoint(&checkpoint.id, checkpoint.version - 1)?;
                manifest.checkpoints.push(checkpoint.clone());
            }
            manifest.added.clone_from(&added);
            manifest.removed.retain(|key| !added.iter().any(|file| file.path == *key));
            Ok(())
        });
        self.folder.manifest = committed?;
        self.plans.first().map_or(Ok(()), |plan| self.folder.add_to_job(&plan.job.id, entries))
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // Any leftovers are removed by the table's next commit.
        let _ = self.added.iter().try_for_each(|added| self.folder.bucket.remove(&added.staged));
    }
}

impl Writing<'_, '_> {
    fn encoder(&mut self, table: usize) -> Result<&mut Encoder> {
        Ok(match self.open.entry(table) {
            std::collections::btree_map::Entry::Occupied(open) => open.into_mut(),
            vacant => vacant
                .or_insert(Encoder::new(&self.plan.state.catalog.tables[table].columns, self.staging.folder.style)?),
        })
    }

    fn end_file(&mut self, table: usize) -> Result<()> {
        let Some(encoder) = self.open.remove(&table) else { return Ok(()) };
        let (name, rows) = (self.plan.state.catalog.name_of(table), encoder.rows);
        self.files[table] += 1;
        // Name files by the manifest's number: a table's versions restart after a drop, and a slow writer might still
        // remove a file with a reused name.
        let number = self.staging.folder.manifest.next_number();
        let file = names::part(&layout::escaped(&name.table), number, self.files[table]);
        let path = format!("{}/{file}.{}", layout::folder(&name), self.staging.folder.style.ending());
        self.staging.stage(self.plan, path, encoder.finish()?, rows)
    }

    fn add(&mut self, table: usize, batch: &RecordBatch) -> Result<()> {
        let encoder = self.encoder(table)?;
        encoder.write(batch)?;
        if encoder.is_full()? || self.open.len() > MOST_OPEN {
            self.end_file(table)?;
        }
        if self.open.values().map(Encoder::memory).sum::<usize>() > MOST_MEMORY {
            self.open.values_mut().try_for_each(Encoder::release)?;
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<Applied> {
        let (folder, replaces) = (&self.staging.folder, self.plan.mode.replaces_all());
        let (earlier, style) = (folder.manifest.root_table(&self.plan.state.name()), folder.style);
        let (rows_before, live_before) =
            earlier.map(|stored| (stored.rows.clone(), stored.live_rows)).unwrap_or_default();
        let (mut counts, mut rows) = (Vec::new(), Vec::new());
        for table in 0..self.rows.len() {
            let (before, inserted) = (rows_before.get(table).copied(), self.rows[table]);
            // A table without rows still shows its columns.
            if (replaces || before.is_none())
                && inserted == 0
                && !self.plan.dry_run
                && !self.plan.state.catalog.tables[table].columns.is_empty()
            {
                self.encoder(table)?;
            }
            self.end_file(table)?;
            let deleted = if replaces { before.unwrap_or(0) } else { 0 };
            counts.push(Counts { inserted, deleted, ..Counts::default() });
            rows.push(before.unwrap_or(0) - deleted + inserted);
        }
        let live_rows = if replaces { self.live_rows } else { live_before + self.live_rows };
        self.staging.applied.push(ManifestTable { state: self.plan.state.clone(), style, rows, live_rows });
        Ok(Applied { counts, live_before, lost: live_before.saturating_sub(live_rows), ..Applied::default() })
    }

    fn count_live(&self, batch: &RecordBatch) -> usize {
        let root = self.plan.state.catalog.root();
        let values = |role: Role| batch.column_by_name(&root.column(&role)?.name);
        match (values(Role::Deleted), values(Role::DeletedAt)) {
            (Some(flags), _) => match flags.as_string_opt::<i32>() {
                Some(texts) => texts.iter().filter(|flag| *flag != Some("true")).count(),
                None => flags.as_boolean_opt().map_or(0, |flags| flags.false_count()),
            },
            (_, Some(times)) => times.null_count(),
            _ => batch.num_rows(),
        }
    }
}

impl Sink for Writing<'_, '_> {
    fn write(&mut self, part: Part, table: usize, batches: Batches<'_>) -> Result<()> {
        for batch in batches.stream {
            let batch = batch?;
            if matches!(part, Part::Rows | Part::SoftDeletes) {
                self.rows[table] += batch.num_rows() as u64;
                self.live_rows += if table == 0 { self.count_live(&batch) as u64 } else { 0 };
            }
            match part {
                _ if self.plan.dry_run => {}
                Part::Rows | Part::SoftDeletes => self.add(table, &batch)?,
                Part::Rejected => {
                    let (path, content) = jobs::rejected_file(self.plan, self.staging.added.len(), &batch)?;
                    self.staging.stage(self.plan, path, content, batch.num_rows() as u64)?;
                }
                // These parts describe rows that a replace drops anyway.
                Part::Keys | Part::DeletedKeys | Part::KeptKeys | Part::UnchangedValues | Part::Ranks => {}
                Part::Unchanged | Part::Digests => {}
            }
        }
        Ok(())
    }

    fn stored_rows(&self, columns: &[&Column]) -> Result<StoredBatches> {
        let folder = &self.staging.folder;
        let (style, names) = (folder.style, Vec::from_iter(columns.iter().map(|column| column.name.clone())));
        folder.read_files(&self.plan.state.name(), move |content| read::columns(content, style, names.clone()))
    }
}
