//! `mode: history`: what the destination is told beside the records, and what keeps a table from losing its versions.

use alluvion_core::text::word;
use alluvion_core::{
    Catalog, Column, Destination, Error, Event, EventKind, Extract, Result, Role, Table, Type, Versioning, is_within,
};

use super::loader::Loader;
use crate::RunOptions;
use crate::buffer::pending::Pending;
use crate::job::context::JobContext;
use crate::schema::preflight::Preconditions;

const FLAG: &str = "--drop-history";

impl Loader<'_> {
    pub fn versioning(&self, context: &JobContext<'_>, catalog: &Catalog, pending: &Pending) -> Versioning {
        let (table, observed_at) = (self.table, context.extracted_at);
        if !catalog.has_history() {
            return Versioning { observed_at, ..Versioning::default() };
        }
        let is_ignored = |path: &str| table.history_ignore.iter().any(|ignored| is_within(path, ignored));
        // Values that a new mask or exclusion clears have not changed at the source.
        let mut ignored_columns = self.preconditions.cleanup.columns.clone();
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
        Versioning {
            observed_at,
            has_transactions: pending.tally.last_change.is_some() || pending.tally.truncate.is_some(),
            truncate: pending.tally.truncate,
            ignored_columns,
            ignored_tables: (1..catalog.tables.len()).filter(|&at| is_ignored(&catalog.dotted_path(at, &[]))).collect(),
            cursor: time(cursor),
            written_at: time(written_at),
        }
    }

    /// Whether the config has the table enter or leave `mode: history`, and no load has done that yet.
    pub fn switches_history(&self) -> bool {
        self.sync_state().is_some_and(|own| own.mode.keeps_history() != self.table.mode.keeps_history())
    }
}

/// Runs a table's preflight, and refuses what would cost it its earlier versions, unless the run allows that.
pub fn guard(
    table: &Table,
    options: &RunOptions,
    destination: &mut dyn Destination,
    preflight: &mut dyn FnMut(&mut dyn Destination) -> Result<Preconditions>,
) -> Result<Preconditions> {
    let mut found = preflight(destination)?;
    let (state, catalog) = (&found.state, &found.state.catalog);
    if !catalog.has_history() || table.is_only_compared {
        return Ok(found);
    }
    let dropped = Event::new(EventKind::Warning, state.name(), None, format!("dropped the earlier versions ({FLAG})"));
    let has_versions = catalog.root().column(&Role::Version).is_some();
    if !table.mode.keeps_history() && has_versions {
        if !options.drop_history {
            let mode = word(table.mode);
            let hint = format!(
                "keep it with `mode: history` (--mode history), or run once with {FLAG}, which leaves each key's last version"
            );
            return Err(Error::config(format!("the table has a history, which `mode: {mode}` would lose"))
                .hint(hint)
                .at_key("mode"));
        }
        let unchecked = destination.state().table_state(&state.name())?.ok_or_else(Error::overtaken)?;
        let stored = destination.stored().ok_or_else(|| Error::bug("the destination cannot alter its tables"))?;
        stored.drop_history(&unchecked)?;
        found = preflight(destination)?;
        found.events.insert(0, dropped);
    } else if found.cleanup.starts_over {
        if !options.drop_history {
            let hint = format!("undo the change of its key, or add {FLAG}");
            return Err(Error::config("the table would be loaded anew, and so lose its history")
                .hint(hint)
                .at_key("key"));
        }
        found.events.push(dropped);
    } else if let Some((_, name)) =
        catalog.system_columns.of_history().into_iter().find(|(role, _)| catalog.root().column(role).is_none())
    {
        return Err(Error::conflict(format!(
            "column {name} is gone, and without it the table's versions cannot be told apart"
        ))
        .hint("put it back, or remove the table with `alluvion reset --drop`"));
    }
    Ok(found)
}
