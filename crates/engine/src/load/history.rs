//! Builds the `Versioning` that tells the destination how to turn a history's records into versions.

use alluvion_core::{Catalog, Column, Extract, RecordsPerKey, Role, Type, Unchanged, Versioning, is_within};

use super::loader::Loader;
use crate::buffer::pending::Pending;
use crate::job::context::JobContext;

impl Loader<'_> {
    pub fn versioning(&self, context: &JobContext<'_>, catalog: &Catalog, pending: &Pending) -> Versioning {
        let (table, observed_at) = (self.table, context.extracted_at);
        if !catalog.has_history() {
            return Versioning {
                observed_at,
                ended: self.preconditions.cleanup.history.clone(),
                ..Versioning::default()
            };
        }
        let is_ignored = |path: &str| table.history_ignore.iter().any(|ignored| is_within(path, ignored));
        // Values that a new mask or exclusion clears have not changed at the source.
        let mut ignored_columns = self.cleared_columns();
        let mut cursor = None;
        for (at, own) in catalog.tables.iter().enumerate() {
            for (column, field) in own.columns.iter().filter_map(|column| Some((column, column.field()?))) {
                let known = pending.shape.tables[0].fields.iter().find(|known| at == 0 && known.path == field);
                let path = known.map_or_else(|| catalog.dotted_path(at, field), |known| known.config_path.clone());
                ignored_columns.extend(is_ignored(&path).then(|| (at, column.name.clone())));
                cursor = cursor.or((at == 0 && table.cursor.first() == Some(&path)).then_some(column));
            }
        }
        // A job that follows a log may have begun long before it wrote a row.
        let root = catalog.root();
        let extracted_at = root.column(&Role::ExtractedAt).or(root.column(&Role::ReadAt));
        let written_at = if table.extract == Extract::Log { root.load_time() } else { extracted_at };
        let time = |column: Option<&Column>| {
            let is_time = |column: &&Column| matches!(column.ty(), Type::Date | Type::Timestamp | Type::TimestampTz);
            column.filter(is_time).map(|column| column.name.clone())
        };
        let ignored_tables: Vec<usize> =
            (1..catalog.tables.len()).filter(|&at| is_ignored(&catalog.dotted_path(at, &[]))).collect();
        // These cases overwrite a version that counts as unchanged. A column widened to text compares equal in any
        // spelling, and a shared row belongs to the sync that wrote it last.
        let has_spellings =
            catalog.tables.iter().flat_map(|own| &own.columns).any(|column| column.widened_from.is_some());
        let ignores = !ignored_columns.is_empty() || !ignored_tables.is_empty();
        let is_from_log = pending.tally.last_change.is_some() || pending.tally.truncate.is_some();
        Versioning {
            observed_at,
            rewrites: ignores || has_spellings || table.is_shared || table.unchanged == Unchanged::Rewrite,
            records: if is_from_log { RecordsPerKey::Transactions } else { RecordsPerKey::One },
            truncate: pending.tally.truncate,
            ignored_columns,
            ignored_tables,
            cursor: time(cursor),
            written_at: time(written_at),
            ended: None,
        }
    }

    /// The columns that are cleared, and wait for the values of a new copy.
    pub fn cleared_columns(&self) -> Vec<(usize, String)> {
        let earlier = self.sync_state().and_then(|own| own.awaits_copy.clone());
        [earlier.unwrap_or_default(), self.preconditions.cleanup.columns.clone()].concat()
    }

    /// Whether the config has the table enter or leave `mode: history`, and no load has done that yet.
    pub fn switches_history(&self) -> bool {
        self.sync_state().is_some_and(|own| own.mode.keeps_history() != self.table.mode.keeps_history())
    }
}
