//! Renames a table's columns when the source has renamed them. The rename is a separate commit, together with a
//! position that has the new names.

use alluvion_core::names::{Namespace, rename_all};
use alluvion_core::{
    Capabilities, Catalog, Class, Drift, Error, Event, EventKind, Position, Renamed, Result, Role, SyncState, Table,
    TableState, is_within,
};

use super::loader::Loader;
use super::{hidden, lookup};
use crate::job::context::JobContext;
use crate::schema::{owner, roots};
use crate::shred::Rules;
use crate::{Milestone, Phase, Progress};

/// Old and new names.
type Pairs = [(String, String)];

/// Applies the source's renames. `states` were read before the table was locked; if they are stale, the fence refuses
/// the commit.
pub fn follow(context: &mut JobContext<'_>, loader: &mut Loader<'_>, states: &[TableState]) -> Result<()> {
    let Some(state) = roots::state_of(states, loader.name) else { return Ok(()) };
    if loader.table.tenant.is_empty() {
        return follow_in(context, loader, state);
    }
    context.lock_for_writing([&*loader])?;
    let current = context.options.retrying(|| context.destination.state().table_state(loader.name));
    let followed = current.and_then(|current| current.iter().try_for_each(|state| follow_in(context, loader, state)));
    context.release_write_locks();
    followed
}

fn follow_in(context: &mut JobContext<'_>, loader: &mut Loader<'_>, state: &TableState) -> Result<()> {
    let (table, source, options) = (loader.table, context.source, context.options);
    let is_own = |sync_state: &SyncState| {
        owner::is_own(sync_state, context.sync, table) && owner::has_same_origin(sync_state, table)
    };
    let Some(own) = state.syncs.iter().position(is_own).filter(|_| source.find(table).is_ok()) else { return Ok(()) };
    let sync_state = &state.syncs[own];
    let Some(position) = sync_state.position.as_ref().or(sync_state.former_position.as_ref()) else { return Ok(()) };
    let found = options.retrying(|| find(context, table, state, position))?;
    let Some(Renamed { columns: fields, unfollowed, position }) = found else { return Ok(()) };
    fields.iter().chain(&unfollowed).try_for_each(|(old, new)| hidden::check_rename(loader.rules, old, new))?;
    if fields.is_empty() {
        return Ok(());
    }
    if !options.refreshes(table) {
        check_config(loader.rules, &fields)?;
    }
    if options.dry_run {
        for (old, new) in &fields {
            loader.warn(format!("a run would rename `{old}` to `{new}`, as the source has"));
        }
        return Ok(());
    }

    let mut next = TableState { version: state.version + 1, ..state.clone() };
    let sync_state = &mut next.syncs[own];
    *(if sync_state.position.is_some() { &mut sync_state.position } else { &mut sync_state.former_position }) =
        Some(position);
    rename_all(&mut sync_state.column_order, &fields);
    let mut renamed = next.clone();
    // Digests depend on column names, which may even have been swapped.
    renamed.digests.are_outdated = true;
    // A column that other syncs load too keeps its name.
    let columns = rename_in(&mut renamed.catalog, &fields, table, &context.destination.capabilities())
        .filter(|_| state.syncs.len() == 1);
    let is_done = match &columns {
        Some(columns) => commit(context, &renamed, columns)?,
        None => false,
    };
    if !is_done {
        let changes: Vec<String> = fields.iter().map(|(old, new)| format!("`{old}` to `{new}`")).collect();
        let reason = format!("the source has renamed {}, and the destination cannot", changes.join(", "));
        if table.mode.appends() && !table.appends_deletes {
            loader.warn(format!("earlier rows keep the old names, because {reason}"));
        } else {
            loader.warn(format!("the table is read in full, because {reason}"));
            next.syncs[own].give_up_position();
        }
        return context.destination.state().advance(&next);
    }
    let event = |(old, new): &(String, String)| {
        Event::new(EventKind::ColumnRenamed, loader.name.clone(), Some(new), format!("renamed column {old} to {new}"))
    };
    let events = &columns.iter().flatten().map(event).collect::<Vec<_>>();
    (context.progress)(Progress { events, ..Progress::new(loader.name, Phase::Committed, 0) });
    let (outcomes, extracted_at) = (&loader.done.outcomes, context.extracted_at);
    options.watchers.tell(Milestone::Committed {
        outcomes,
        events,
        state: &renamed,
        is_first_load: false,
        extracted_at,
    });
    loader.done.events.extend_from_slice(events);
    Ok(())
}

/// False if the destination cannot rename.
fn commit(context: &mut JobContext<'_>, state: &TableState, columns: &Pairs) -> Result<bool> {
    let (name, mut is_repeated) = (state.name(), false);
    context.options.retrying(|| {
        // The reply to the last try may have been lost.
        let has_landed = |stored: TableState| stored.syncs == state.syncs;
        if std::mem::replace(&mut is_repeated, true)
            && context.destination.state().table_state(&name)?.is_some_and(has_landed)
        {
            return Ok(true);
        }
        let renamed = context.destination.stored().map_or(Ok(false), |stored| stored.rename_columns(state, columns));
        renamed.map_err(|error| context.rounds.limit_tries(&name, error))
    })
}

/// Whether the source renamed a column during the read. The records would then have the new name, and escape an
/// exclusion or a mask of the old one.
pub fn is_pending(context: &mut JobContext<'_>, loader: &Loader<'_>) -> Result<bool> {
    let sync_state = loader.sync_state().filter(|sync_state| owner::has_same_origin(sync_state, loader.table));
    let Some(position) = sync_state.and_then(|sync_state| sync_state.position.as_ref()) else { return Ok(false) };
    let Some(renamed) = find(context, loader.table, &loader.preconditions.state, position)? else {
        return Ok(false);
    };
    renamed.unfollowed.iter().try_for_each(|(old, new)| hidden::check_rename(loader.rules, old, new))?;
    Ok(!renamed.columns.is_empty())
}

fn find(
    context: &mut JobContext<'_>,
    table: &Table,
    state: &TableState,
    position: &Position,
) -> Result<Option<Renamed>> {
    let source = context.source;
    match source.renamed_columns(table, position, &mut |sought| lookup::stored_rows(context, table, state, sought)) {
        // The read or the stream will hit the same error, and handle it.
        Err(error) if !matches!(error.class, Class::Transient | Class::Stopped) => Ok(None),
        found => found,
    }
}

/// Refuses a rename while the config still has the old name, which would leave rows or values out.
fn check_config(rules: &Rules<'_>, fields: &Pairs) -> Result<()> {
    let table = rules.table;
    let typed: Vec<String> = table.columns.keys().cloned().collect();
    let settings: [(&str, &[String]); 6] = [
        ("include", table.selection.include.as_deref().unwrap_or_default()),
        ("columns", &typed),
        ("key", &table.key),
        ("cursor", &table.cursor),
        ("history_ignore", &table.history_ignore),
        ("where", &rules.watched),
    ];
    for (old, new) in fields {
        let names = |paths: &[String], field: &str| paths.iter().any(|path| is_within(path, field));
        if let Some((key, _)) = settings.iter().find(|(_, paths)| names(paths, old) && !names(paths, new)) {
            return Err(Error::config(format!(
                "the source has renamed `{old}` to `{new}`, and the config has the old name"
            ))
            .hint(format!("write `{new}` there, or run once with --full-refresh to continue with the config as it is"))
            .at_key(key));
        }
        if table.drift_of(new) == Drift::Fail {
            return Err(Error::data(format!("the source has renamed `{old}` to `{new}`, and `drift` is `fail`"))
                .hint("run once with `drift: evolve`"));
        }
    }
    Ok(())
}

/// Applies the renames to the catalog, and returns the old and new names of the root's columns. None if a new name
/// belongs to an array that has a child table.
fn rename_in(
    catalog: &mut Catalog,
    fields: &Pairs,
    table: &Table,
    capabilities: &Capabilities,
) -> Option<Vec<(String, String)>> {
    let new_name = |field: &String| fields.iter().find(|(old, _)| old == field).map(|(_, new)| new.clone());
    // The source has lost this field, and given its name to another.
    let is_displaced = |field: &String| new_name(field).is_none() && fields.iter().any(|(_, new)| new == field);
    for child in catalog.tables.iter_mut().filter(|child| child.parent == Some(0)) {
        let Some(field) = child.path.first_mut() else { continue };
        if is_displaced(field) {
            return None;
        }
        *field = new_name(field).unwrap_or_else(|| field.clone());
    }

    let root = catalog.tables.first_mut()?;
    let mut names = Namespace::new(capabilities.max_name_bytes);
    let (mut moved, mut displaced) = (Vec::new(), Vec::new());
    for (at, column) in root.columns.iter().enumerate() {
        match column.field().and_then(<[_]>::split_first) {
            Some((field, _)) if is_displaced(field) => displaced.push((at, Role::Unclaimed, column.name.clone())),
            Some((field, inner)) if let Some(new) = new_name(field) => {
                let path = [&[new], inner].concat();
                let wanted = table.naming.of_column(&path, capabilities.max_name_bytes);
                moved.push((at, Role::Field(path), wanted));
            }
            _ => _ = names.reserve(&column.name),
        }
    }
    capabilities.reserved_columns.iter().for_each(|name| _ = names.reserve(name));
    let mut columns = Vec::new();
    for (at, role, wanted) in moved.into_iter().chain(displaced) {
        let (column, name) = (&mut root.columns[at], names.claim(&wanted));
        column.role = role;
        if name != column.name {
            columns.push((std::mem::replace(&mut column.name, name.clone()), name));
        }
    }
    rename_all(&mut root.key, fields);
    rename_all(&mut root.key_names, &columns);
    Some(columns)
}
