//! Decides, before anything is read, whether a sync may load a table, and from what state it starts.

use alluvion_core::{
    Catalog, CatalogTable, Class, Column, Destination, Digests, Error, Event, EventKind, Profile, Result, Role,
    Selection, StoredColumn, SystemColumns, Table, TableName, TableState, Tenant, Type,
};

use super::owner;
use crate::shred::{Rules, child_key};
use crate::value::ids;

/// A table's state, corrected for what people have done to it since the last load.
pub struct Preconditions {
    /// Version 0 if nothing is stored yet.
    pub state: TableState,
    pub cleanup: Cleanup,
    pub events: Vec<Event>,
    /// See [`alluvion_core::LoadPlan::keys_are_new`].
    pub keys_are_new: bool,
    /// Why the rows loaded so far may be incomplete. Worded to follow "because".
    pub gap: Option<String>,
    /// Names the filter, such as `where`, if it has changed. The extract may then lack rows that the source has not
    /// deleted.
    pub new_filter: Option<&'static str>,
    /// The table has just been taken over from another source, whose rows it still has.
    pub has_new_origin: bool,
    /// The source has given the table another key, so it is reloaded without `--full-refresh`. This error is returned if that
    /// would lose flagged rows or a column.
    pub new_key: Option<Error>,
    /// The preflight ran for a `--full-refresh`, whose load is still to come.
    pub is_refresh: bool,
}

/// What the job's first load has to take out of the table.
#[derive(Default, Clone)]
pub struct Cleanup {
    /// Remove every row of `share`.
    pub starts_over: bool,
    pub share: Share,
    pub columns: Vec<(usize, String)>,
    pub tables: Vec<usize>,
    pub rejected_content: bool,
    /// See [`alluvion_core::Versioning::ended`].
    pub history: Option<Catalog>,
}

/// Which rows a replace or a reload removes.
#[derive(Default, Clone)]
pub enum Share {
    #[default]
    Own,
    /// The rows that the sync loaded under earlier values of its tenant columns.
    Earlier(Tenant),
    All,
}

pub const REFRESH: &str = "run once with --full-refresh";

/// See [`alluvion_core::SyncState::scope`].
pub fn scope(table: &Table, selection: &Selection) -> String {
    let settings = serde_json::json!([table.condition, selection.include, selection.exclude]);
    let [added, start] =
        ["add_columns", "start_from"].map(|key| table.settings.get(key).map(ToString::to_string).unwrap_or_default());
    short_digest(&format!("{settings}{added}{start}"))
}

/// See [`alluvion_core::SyncState::query`].
pub fn query_digest(table: &Table) -> Option<String> {
    table.source.query.as_deref().map(short_digest)
}

fn short_digest(text: &str) -> String {
    hex::encode(&ids::digest(text)[..8])
}

/// The state of a table that has never been loaded.
pub fn new_state(table: &Table, name: &TableName) -> TableState {
    let catalog = Catalog {
        schema: name.schema.clone(),
        system_columns: table.system_columns,
        selection: table.selection.clone(),
        appended: false,
        last_sequence: 0,
        tables: vec![CatalogTable { name: name.table.clone(), key: table.row_key(), ..CatalogTable::default() }],
    };
    TableState { version: 0, catalog, syncs: Vec::new(), digests: Digests::default() }
}

/// Whether a merge cannot match the stored rows, because they were appended and their ids do not come from their keys.
/// A history cannot use appended rows at all.
pub fn has_unmatchable_ids(table: &Table, catalog: &Catalog) -> bool {
    table.merges_by_key()
        && catalog.appended
        && (table.mode.keeps_history() || catalog.root().column(&Role::Id).is_some())
}

/// The key that the config gives to a table of the catalog.
pub fn configured_key(table: &Table, catalog: &Catalog, at: usize) -> Vec<String> {
    match at {
        0 => table.row_key(),
        _ => child_key(table, &catalog.tables[at].path, &catalog.dotted_path(at, &[])).to_vec(),
    }
}

pub fn preflight(
    sync: Option<&str>,
    rules: &Rules<'_>,
    name: &TableName,
    full_refresh: bool,
    destination: &mut dyn Destination,
) -> Result<Preconditions> {
    let table = rules.table;
    let Some(state) = destination.state().table_state(name)? else {
        let mut state = new_state(table, name);
        let events = Vec::from_iter(adopt_new(table, &state.clone(), name, &mut state.catalog.tables[0], destination)?);
        // An adopted table's rows are removed only if the mode requires it.
        let cleanup = Cleanup { starts_over: full_refresh && table.mode.appends(), ..Cleanup::default() };
        let mut preconditions =
            Preconditions { cleanup, events, is_refresh: full_refresh, ..Preconditions::new(state) };
        return preconditions.check_change_list(table, full_refresh).map(|()| preconditions);
    };
    let mut preconditions = Preconditions { is_refresh: full_refresh, ..Preconditions::new(state) };
    preconditions.reconcile(table, destination)?;
    preconditions.check_owner(sync, table, full_refresh)?;
    preconditions.check_change_list(table, full_refresh)?;
    preconditions.check_keys(sync, table, full_refresh)?;
    preconditions.check_scope(sync, table, full_refresh);
    preconditions.check_selection(rules, full_refresh, destination.capabilities().narrows_types)?;
    // The checks so far concern the whole table, so starting over removes the rows of all tenants.
    if preconditions.cleanup.starts_over {
        preconditions.spare_other_tenants(sync, table, "the table's mode or the mask of its key has changed")?;
        preconditions.cleanup.share = Share::All;
    }
    preconditions.check_tenant(sync, table, full_refresh)?;
    preconditions.cleanup.starts_over |= full_refresh && !table.mode.matches_by_key();
    preconditions.state.digests.are_outdated |= full_refresh && table.tenant.is_empty();
    preconditions.reset_other_syncs(sync, table);
    if preconditions.empties_tables(table) {
        // No stored value remains, so types are inferred again if the destination can narrow them.
        let catalog = &mut preconditions.state.catalog;
        let narrows = destination.capabilities().narrows_types && preconditions.new_key.is_none();
        catalog.tables.iter_mut().flat_map(|table| &mut table.columns).for_each(|column| column.has_values &= !narrows);
        catalog.appended = false;
    }
    Ok(preconditions)
}

/// Like `adopt`, for a table that is not in the state. If the table exists because another writer has just created it,
/// the error is `Overtaken`.
pub fn adopt_new(
    table: &Table,
    state: &TableState,
    name: &TableName,
    new: &mut CatalogTable,
    destination: &mut dyn Destination,
) -> Result<Option<Event>> {
    let adopted = adopt(table, name, new, destination);
    let is_refused = adopted.as_ref().is_err_and(|error| error.class == Class::Conflict);
    if is_refused
        && destination.state().table_state(&state.name())?.is_some_and(|stored| stored.version != state.version)
    {
        return Err(Error::overtaken().with_message(format!("another writer has created {name} since this run began")));
    }
    adopted
}

/// Takes over a table that already has the name of a new one, if there is one and the config allows it.
fn adopt(
    table: &Table,
    name: &TableName,
    new: &mut CatalogTable,
    destination: &mut dyn Destination,
) -> Result<Option<Event>> {
    let Some(stored) = destination.tables().columns(name)? else { return Ok(None) };
    if !table.adopt {
        return Err(Error::conflict(format!("{name} exists, and Alluvion did not create it")).hint(
            "load into another table with `name` (--table), or take this one over with `adopt: true` (--adopt)",
        ));
    }
    new.columns = stored.into_iter().map(unclaimed).collect();
    Ok(Some(Event::new(EventKind::TableAdopted, name.clone(), None, "adopted the table")))
}

fn unclaimed(stored: StoredColumn) -> Column {
    let column = Column::new(stored.name, Role::Unclaimed);
    Column { profile: stored.ty.map(Profile::any), has_values: true, native: stored.native, is_adopted: true, ..column }
}

impl Preconditions {
    /// Whether the next load has to read every row, because the stored ones came from elsewhere or have another key.
    pub fn awaits_whole_read(&self) -> bool {
        self.has_new_origin || self.new_key.is_some()
    }

    /// See [`alluvion_core::LoadPlan::replaced`].
    pub fn replaced(&self, table: &Table) -> Tenant {
        match &self.cleanup.share {
            Share::Own => table.tenant.clone(),
            Share::Earlier(tenant) => tenant.clone(),
            Share::All => Tenant::default(),
        }
    }

    pub(super) fn empties_tables(&self, table: &Table) -> bool {
        self.cleanup.starts_over && self.replaced(table).is_empty()
    }

    pub fn new(state: TableState) -> Self {
        Self {
            state,
            cleanup: Cleanup::default(),
            events: Vec::new(),
            keys_are_new: false,
            gap: None,
            new_filter: None,
            has_new_origin: false,
            new_key: None,
            is_refresh: false,
        }
    }

    /// Brings the catalog in line with tables and columns that people have dropped, added or retyped.
    fn reconcile(&mut self, table: &Table, destination: &mut dyn Destination) -> Result<()> {
        let catalog = &mut self.state.catalog;
        for at in 0..catalog.tables.len() {
            let name = catalog.name_of(at);
            let stored = destination.tables().columns(&name)?.unwrap_or_default();
            let had_system_columns = catalog.tables[at].columns.iter().any(is_system_column);
            let (dropped, is_retyped) =
                reconcile_table(&mut catalog.tables[at], stored).map_err(|error| error.within(&name))?;
            self.state.digests.are_outdated |=
                is_retyped || dropped.iter().any(|column| column.role != Role::Unclaimed);
            let is_loaded = |path: &[String]| table.selection.keeps(&catalog.dotted_path(at, path));
            if let Some(column) =
                dropped.iter().find(|column| column.has_values && column.field().is_some_and(is_loaded))
            {
                self.gap = Some(format!("column {} of {name} has been dropped in the destination", column.name));
            }
            // A table with none of Alluvion's columns is a different table with the same name.
            let columns = &catalog.tables[at].columns;
            let is_ours = columns
                .iter()
                .any(|column| is_system_column(column) || (!had_system_columns && column.field().is_some()));
            if !is_ours {
                self.events.extend(adopt(table, &name, &mut catalog.tables[at], destination)?);
                catalog.tables[at].key_names.clear();
            }
        }
        if catalog.root().columns.iter().all(|column| column.role == Role::Unclaimed) {
            self.state.syncs.clear();
            self.cleanup.starts_over = catalog.root().columns.is_empty();
        }
        if catalog.tables.iter().all(|table| table.columns.is_empty()) {
            catalog.system_columns = table.system_columns;
        }
        // PipelineWise's delete settings switch between these two presets. The old preset's columns then become
        // unclaimed.
        let is_pipelinewise = |columns| matches!(columns, SystemColumns::Sdc | SystemColumns::None);
        if table.adopt
            && catalog.system_columns != table.system_columns
            && is_pipelinewise(catalog.system_columns)
            && is_pipelinewise(table.system_columns)
        {
            let stamps = std::mem::replace(&mut catalog.system_columns, table.system_columns).on_every_table();
            for column in catalog.tables.iter_mut().flat_map(|table| &mut table.columns) {
                if stamps.iter().any(|(role, _)| *role == column.role) {
                    (column.profile, column.role) = (Some(Profile::any(column.ty())), Role::Unclaimed);
                }
            }
        }
        if catalog.system_columns != table.system_columns {
            let (stored, asked) = (catalog.system_columns.name(), table.system_columns.name());
            return Err(Error::config(format!("the table has `system_columns: {stored}`, not `{asked}`"))
                .hint(format!(
                    "use `{stored}` (--system-columns {stored}), or remove the table with `alluvion reset --drop`"
                ))
                .at_key("system_columns"));
        }
        Ok(())
    }

    /// Notes a change to the settings that select rows and fields. Must run before `check_selection` updates the
    /// catalog.
    fn check_scope(&mut self, sync: Option<&str>, table: &Table, full_refresh: bool) {
        let Some(sync_state) = owner::own_state(&self.state, sync, table) else { return };
        let query = if table.source.takes_queries() { "the query" } else { "the request" };
        if sync_state.scope != scope(table, &table.selection) {
            self.gap = Some("`where`, `include`, `exclude`, `start_from` or `add_columns` has changed".to_owned());
            let has_new_condition =
                table.condition.is_some() && sync_state.scope != scope(table, &self.state.catalog.selection);
            self.new_filter = has_new_condition.then_some("`where`");
        }
        if (sync_state.query.is_some() && sync_state.query != query_digest(table))
            || owner::swaps_table_and_query(sync_state, table)
        {
            (self.gap, self.new_filter) = (Some(format!("{query} has changed")), Some(query));
        }
        // Reconciling lists the keys of all rows, whatever the filter, so a new filter does not affect its sweep.
        if sync_state.has_new_filter && (full_refresh || !table.reconciles()) {
            let condition = table.condition.is_some().then_some("`where`");
            self.new_filter = self.new_filter.or(condition).or(table.source.query.is_some().then_some(query));
        }
        // Nobody relies on the rows of a first load that has not ended.
        self.new_filter.take_if(|_| sync_state.unfinished.is_some());
    }

    /// Refuses to mix an appended change log with a copy of the source's current rows.
    fn check_change_list(&mut self, table: &Table, full_refresh: bool) -> Result<()> {
        if let Some(obstacle) = table.log_obstacle.as_ref().filter(|_| table.mode.appends()) {
            return Err(Error::config(format!("the table's changes cannot be appended, because {obstacle}"))
                .hint("fix that, or let the table be loaded in full with `extract: full`")
                .at_key("mode"));
        }
        let replaces_rows = table.matches_whole_rows() || (table.log_obstacle.is_some() && table.mode.replaces_all());
        if !replaces_rows || !self.state.catalog.appended || self.cleanup.starts_over || table.is_only_compared {
            return Ok(());
        }
        self.cleanup.starts_over = full_refresh;
        let reason = table.log_obstacle.as_deref().unwrap_or("it has no key");
        let error = Error::config(format!(
            "the table holds a list of changes, which would be replaced by the source's present rows, because {reason}"
        ));
        let hint = format!("keep the list with `mode: append` (--mode append), or {REFRESH}, which drops it");
        if full_refresh { Ok(()) } else { Err(error.hint(hint).at_key("mode")) }
    }
}

fn is_system_column(column: &Column) -> bool {
    column.role.system_type().is_some()
}

/// Matches a catalog table to its stored columns. Returns the dropped columns, and whether any column has another type.
fn reconcile_table(table: &mut CatalogTable, stored: Vec<StoredColumn>) -> Result<(Vec<Column>, bool)> {
    let mut is_retyped = false;
    let mut known: std::collections::HashMap<String, Column> =
        table.columns.drain(..).map(|column| (column.name.to_lowercase(), column)).collect();
    for stored in stored {
        let column = match known.remove(&stored.name.to_lowercase()).filter(|column| column.role != Role::Unclaimed) {
            None => unclaimed(stored),
            Some(column) if stored.has_type_of(&column) => column,
            Some(column) if column.field().is_some() && stored.ty.is_some() => {
                is_retyped = true;
                Column { profile: stored.ty.map(Profile::any), has_values: true, native: stored.native, ..column }
            }
            Some(column) => return Err(unusable_type(&column.name, column.ty())),
        };
        table.columns.push(column);
    }
    Ok((known.into_values().collect(), is_retyped))
}

pub fn unusable_type(column: &str, wanted: Type) -> Error {
    Error::conflict(format!("column {column} has a type that Alluvion cannot write there"))
        .hint(format!("change its type to {wanted}, or rename it"))
}
