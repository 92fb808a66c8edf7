//! The preflight check for a table whose key has changed, so that its stored rows can no longer be matched.

use alluvion_core::{CatalogTable, Column, Deletes, Error, Event, EventKind, Naming, Result, Role, SyncState, Table};

use super::preflight::{Preconditions, REFRESH, configured_key, has_unmatchable_ids};

impl Preconditions {
    pub(super) fn check_keys(&mut self, sync: Option<&str>, table: &Table, full_refresh: bool) -> Result<()> {
        let catalog = &mut self.state.catalog;
        let (mut change, mut is_reordered, was_keyless) = (None, false, catalog.root().key.is_empty());
        if has_unmatchable_ids(table, catalog) {
            change = Some(("the table's rows were appended, and cannot be matched by their key".to_owned(), None));
        }
        for at in (0..catalog.tables.len()).rev() {
            let key = configured_key(table, catalog, at);
            let stored = &mut catalog.tables[at];
            let (old, new) = (stored.key.join(","), key.join(","));
            if stored.key != key && is_spelled_otherwise(stored, &key) {
                stored.key = key;
                continue;
            } else if stored.key != key {
                is_reordered = stored.key.len() == key.len() && key.iter().all(|field| stored.key.contains(field));
                let keep =
                    (at == 0 && !old.is_empty()).then(|| format!("keep it with `key: [{old}]` (--key {old}), or "));
                change = Some((format!("the key of {} was [{old}] and is now [{new}]", stored.name), keep));
            } else if stored.key_columns().len() == key.len()
                || stored.columns.iter().all(|column| column.role == Role::Unclaimed)
            {
                continue;
            } else if !stored.columns.is_empty() {
                change = Some((format!("a key column of {} has been dropped or renamed", stored.name), None));
            }
            stored.key = key;
            stored.key_names.clear();
        }
        let Some((change, keep)) = change.filter(|_| !self.cleanup.starts_over && !table.is_only_compared) else {
            return Ok(());
        };
        self.spare_other_tenants(sync, table, &change)?;
        self.cleanup.starts_over = true;
        if !full_refresh {
            let own = match self.state.syncs.as_slice() {
                [only] if table.source.takes_queries() && !self.state.catalog.appended => Some(only),
                _ => None,
            };
            let own = own
                .filter(|sync_state| !sync_state.settings.contains_key("key") && !table.settings.contains_key("key"));
            // Do not suggest keeping a key that the source has dropped, since it may no longer be unique.
            let keep = keep.filter(|_| own.is_none() || is_reordered).unwrap_or_default();
            let also = if self.state.catalog.has_history() { " and --drop-history" } else { "" };
            let hint = format!("{keep}{REFRESH}{also}, which reloads the table, with only what the source has now");
            let refusal =
                Error::config(format!("{change}, and the table may hold rows or values that the source lacks"))
                    .hint(hint)
                    .at_key("key");
            if !own.is_some_and(|sync_state| self.has_only_source_rows(sync_state, table, was_keyless)) {
                return Err(refusal);
            }
            (self.gap, self.new_key) = (Some(change), Some(refusal));
            return Ok(());
        }
        let lost =
            if self.state.catalog.appended { "its earlier rows" } else { "the rows that were flagged as deleted" };
        let message = format!("{change}, so the table is reloaded, without {lost}");
        self.events.push(Event::new(EventKind::Warning, self.state.name(), None, message));
        Ok(())
    }

    /// Whether the table has only rows and columns that the source still has, so that reloading it loses nothing.
    fn has_only_source_rows(&self, sync_state: &SyncState, table: &Table, was_keyless: bool) -> bool {
        let mut columns = self.state.catalog.tables.iter().flat_map(|table| &table.columns);
        let removes_rows = table.deletes == Deletes::Hard || (was_keyless && table.deletes == Deletes::Soft);
        let is_swept = sync_state.exclusive && removes_rows && columns.all(|column| column.role != Role::Unclaimed);
        !table.mode.appends() && (sync_state.mode.replaces_all() || is_swept)
    }
}

/// Whether `key` names the stored key's fields in another spelling, as `order_id` names "Order ID".
fn is_spelled_otherwise(stored: &CatalogTable, key: &[String]) -> bool {
    let is_other_field = |name: &String| {
        let others = stored.columns.iter().filter(|column| !stored.key_names.contains(&column.name));
        others.filter_map(Column::field).any(|path| path.join(".") == *name)
    };
    let is_alike =
        |(old, new): (&String, &String)| Naming::Snake.apply(old) == Naming::Snake.apply(new) && !is_other_field(new);
    stored.key.len() == key.len() && stored.key.iter().zip(key).all(is_alike)
}
