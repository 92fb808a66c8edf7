//! What a load of files may delete, and how it removes the earlier rows of a corrected file.

use std::sync::Arc;

use alluvion_core::{Applied, Catalog, Code, Correction, Doubt, Error, Extract, NewestWins, Result, Table, text};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};

use super::finish::{record_batch, times};
use super::loader::Loader;
use super::prepare::Prepared;
use crate::buffer::pending::Pending;
use crate::schema::owner;

impl Loader<'_> {
    /// Refuses an unsafe correction. Returns true if all files were read again, so that any other rows must be deleted.
    pub fn check_correction(&mut self, pending: &Pending) -> Result<bool> {
        match &pending.files.correction {
            Some(Correction::Reload { refusal, .. }) if self.syncs_of_share() > 1 => Err(refusal.clone()),
            Some(_) if pending.tally.unidentified > 0 && self.table.mode.matches_by_key() => Err(Error::data(
                "a file has changed, and the key of a rejected record cannot be read, so its earlier row would be deleted",
            )
            .hint("run without `on_error: reject` to see the record, and fix it")),
            Some(Correction::Reload { .. }) => {
                self.preconditions.cleanup.starts_over |= self.table.mode.appends();
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Files arrive in any order, so a new one may have older records. A reload has all files, so no stored row counts.
    pub fn newest_wins(&self, catalog: &Catalog, pending: &Pending) -> Option<NewestWins> {
        let table = self.table;
        let reloads = matches!(pending.files.correction, Some(Correction::Reload { .. }));
        let adds_files = table.source.is_files() && table.extract == Extract::Incremental && !reloads;
        let cursor = table.cursor.first().filter(|_| adds_files && table.merges_by_key())?;
        let field = pending.shape.tables[0].fields.iter().find(|field| field.config_path == *cursor)?;
        let column = catalog.root().columns.iter().find(|column| column.field() == Some(&field.path[..]))?;
        // A text cursor may not sort in the order of time.
        (column.ty().is_number() || column.ty().is_temporal()).then(|| NewestWins {
            column: column.name.clone(),
            counts_deleted: table.deleted_field.is_some() && !table.mode.keeps_history(),
        })
    }

    /// Refuses a load of files that would delete or overwrite rows unsafely.
    pub fn check_files(&self, load: &Prepared, applied: &Applied) -> Result<()> {
        let (files, deleted) = (&load.pending.files, load.deleted(applied));
        let overwritten = applied.counts.first().map_or(0, |root| root.updated);
        let is_ad_hoc = self.table.source.is_named_by_files && !self.table.adopt;
        let other =
            self.sync_state().filter(|sync_state| is_ad_hoc && sync_state.sync.is_none()).and_then(|sync_state| {
                let is_other = !files.are_known && !owner::has_same_origin(sync_state, self.table);
                is_other.then_some(&sync_state.origin).or(files.other_file.as_ref())
            });
        if let Some(other) = other.filter(|_| deleted + overwritten > 0) {
            return Err(other_files(other, self.table, deleted + overwritten));
        }
        match &files.doubt {
            Some(Doubt::StillWritten(error)) if applied.lost > 0 => return Err(error.clone()),
            Some(Doubt::Unproven(error)) if deleted > 0 => {
                return Err(error.clone().within(format!(
                    "the load would delete {}, so nothing was changed",
                    text::count_of(deleted as usize, "row")
                )));
            }
            _ => {}
        }
        match &files.correction {
            Some(Correction::Reload { records_before, refusal }) if applied.live_before > *records_before => {
                Err(refusal.clone())
            }
            Some(Correction::ByLoadTime { unread: Some(unread), .. })
                if (applied.lost > 0 || unread.always_matters) && applied.live_before != unread.records_before =>
            {
                Err(Error::bug("a key that was removed from one file may be in another").with_code(Code::NeedsReread))
            }
            _ => Ok(()),
        }
    }
}

fn other_files(earlier: &str, table: &Table, rows: u64) -> Error {
    Error::conflict(format!(
        "the table was loaded from {earlier}, and {} would delete or overwrite {rows} of its rows, so nothing was changed",
        table.source.origin
    ))
    .hint("load into another table with --table NAME, or a folder with --schema NAME; if this one is meant, add --adopt")
}

/// The rows of [`alluvion_core::Part::Ranks`].
pub fn ranks(pending: &Pending, catalog: &Catalog) -> Result<Option<RecordBatch>> {
    let Some(Correction::ByLoadTime { withdrawn, ranks, .. }) = &pending.files.correction else { return Ok(None) };
    let column = catalog.root().load_time().ok_or_else(|| Error::bug("the table has no load time"))?;
    let rows = withdrawn.iter().map(|time| (*time, None)).chain(ranks.iter().map(|(time, rank)| (*time, Some(*rank))));
    let (loaded_at, ranks): (Vec<_>, Vec<_>) = rows.unzip();
    let columns = [
        (column.name.as_str(), times(loaded_at.into(), column.ty())?),
        ("rank", Arc::new(Int64Array::from(ranks)) as ArrayRef),
    ];
    record_batch(columns.into_iter().map(Ok)).map(Some)
}
