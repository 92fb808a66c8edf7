//! Decides which sync owns a table. It belongs to one sync and to one origin, unless the config shares it or takes it over.

use alluvion_core::{
    Code, Deletes, Destination, Error, Event, EventKind, Extract, Increments, OwnRows, Result, Role, SyncState, Table,
    TableName, TableState,
};
use jiff::Timestamp;

use super::preflight::{self, Cleanup, Preconditions, REFRESH, Share};
use super::roots;

/// Whether the sync removes rows that it did not write itself.
pub fn is_exclusive(table: &Table) -> bool {
    let sweeps =
        table.mode.matches_by_key() && table.extract != Extract::Incremental && table.deletes != Deletes::Ignore;
    table.mode.replaces_all() || table.matches_whole_rows() || (!table.is_shared && (sweeps || table.reconciles()))
}

/// Sources are compared by their identity where both have one, and else by their address.
pub fn has_same_origin(sync_state: &SyncState, table: &Table) -> bool {
    let (source, has_same_address) = (&table.source, sync_state.origin == table.source.origin);
    if sync_state.identity.is_empty() || source.identity.is_empty() {
        return has_same_address || has_same_log(sync_state, table);
    }
    let is_known =
        |id: &String| source.identity.contains(id) || source.successor_of.iter().any(|start| id.starts_with(start));
    sync_state.identity.iter().any(is_known) && (has_same_address || sync_state.source_table == source.name)
}

/// Whether both read a table of the same name from a log. The server need not be compared, since any other server
/// refuses the log's position.
fn has_same_log(sync_state: &SyncState, table: &Table) -> bool {
    table.extract == Extract::Log
        && table.source.takes_queries()
        && sync_state.source_table == table.source.name
        && reads_log(sync_state)
}

fn reads_log(sync_state: &SyncState) -> bool {
    sync_state.settings.get("extract").is_some_and(|extract| extract == "log")
}

/// Whether the sync state is from another database, API or tap. Files may come from anywhere.
fn is_foreign(sync_state: &SyncState, sync: Option<&str>, table: &Table) -> bool {
    let source = &table.source;
    let has_other_state = source.increments == Increments::ByOwnState && sync_state.sync.as_deref() != sync;
    let is_live =
        source.takes_queries() || has_other_state || !source.identity.is_empty() || !sync_state.identity.is_empty();
    is_live
        && !has_same_origin(sync_state, table)
        && !(sync_state.sync.as_deref() == sync && swaps_table_and_query(sync_state, table))
}

/// Whether an equal identity could hide another source: a database's clone, or another account of an API. That matters
/// when a second sync joins a table.
fn may_be_a_twin(sync_state: &SyncState, table: &Table) -> bool {
    !table.source.identity.is_empty() && (!table.source.takes_queries() || sync_state.origin != table.source.origin)
}

/// Whether the source has changed from a table to a query of the same database, or the other way round.
pub fn swaps_table_and_query(sync_state: &SyncState, table: &Table) -> bool {
    let source = &table.source;
    let [then, now] = [&sync_state.origin, &source.origin].map(|origin| origin.ends_with(" query"));
    let has_same_database = match sync_state.identity.is_empty() {
        true => sync_state.origin.split(' ').next() == source.origin.split(' ').next(),
        false => sync_state.identity.iter().any(|id| source.identity.contains(id)),
    };
    source.takes_queries() && then != now && has_same_database
}

/// A sync's use of a table, before it has loaded anything.
pub fn new_sync_state(sync: Option<&str>, table: &Table) -> SyncState {
    // A project's condition and added columns may hold values from the environment.
    let mut settings = table.settings.clone();
    settings.retain(|key, _| sync.is_none() || !matches!(key.as_str(), "where" | "add_columns" | "start_from"));
    SyncState {
        sync: sync.map(str::to_owned),
        source_table: table.source.name.clone(),
        wanted_name: roots::wanted_name(table),
        is_named_by_files: table.source.is_named_by_files,
        origin: table.source.origin.clone(),
        identity: table.source.identity.clone(),
        is_shared: table.is_shared,
        tenant: table.tenant.clone(),
        adopts: table.adopt,
        mode: table.mode,
        exclusive: is_exclusive(table),
        was_exclusive: false,
        position: None,
        former_position: None,
        column_order: Vec::new(),
        settings,
        scope: preflight::scope(table, &table.selection),
        query: preflight::query_digest(table),
        has_new_filter: false,
        awaits_copy: None,
        unfinished: None,
        job_id: String::new(),
        extracted_at: Timestamp::UNIX_EPOCH,
        loaded_at: Timestamp::UNIX_EPOCH,
    }
}

/// Under `shared`, one sync has a sync state for each origin that it has read.
pub fn is_own(sync_state: &SyncState, sync: Option<&str>, table: &Table) -> bool {
    sync_state.sync.as_deref() == sync && !is_foreign(sync_state, sync, table)
}

/// Whether the sync state belongs to another tenant, whose rows never overlap with this sync's.
pub fn is_other_tenant(sync_state: &SyncState, sync: Option<&str>, table: &Table) -> bool {
    sync_state.sync.as_deref() != sync && sync_state.tenant.is_apart_from(&table.tenant)
}

pub fn own_state<'s>(state: &'s TableState, sync: Option<&str>, table: &Table) -> Option<&'s SyncState> {
    state.syncs.iter().find(|sync_state| is_own(sync_state, sync, table))
}

/// How to identify this sync's rows in a shared table. None unless rows have a job id, and all the sync's jobs read
/// this source.
pub fn own_rows(state: &TableState, sync: Option<&str>, table: &Table) -> Option<OwnRows> {
    let (own, others): (Vec<&SyncState>, Vec<&SyncState>) =
        state.syncs.iter().partition(|sync_state| sync_state.sync.as_deref() == sync);
    let has_one_origin = own.iter().all(|sync_state| is_own(sync_state, sync, table));
    let name =
        sync.filter(|_| table.is_shared && has_one_origin && state.catalog.root().column(&Role::JobId).is_some())?;
    // A sync of files, or of the same table without its log, relies on this sync's deletes, and so is no rival. Under
    // `where` it is one, since a delete may only mean that a row stopped matching.
    let is_rival = |sync_state: &&SyncState| {
        let is_other_database = !sync_state.identity.is_empty() && !has_same_origin(sync_state, table);
        is_flat_replica(state, table) && (reads_log(sync_state) || is_other_database || table.condition.is_some())
    };
    Some(OwnRows {
        sync: name.to_owned(),
        has_forgotten_jobs: own.iter().any(|sync_state| sync_state.exclusive || sync_state.was_exclusive),
        rivals: others.into_iter().filter(is_rival).filter_map(|sync_state| sync_state.sync.clone()).collect(),
    })
}

/// In a shared table, only a CDC sync of a database table without child tables sweeps, and only the rows known to be
/// its own.
pub fn may_sweep(state: &TableState, sync: Option<&str>, table: &Table) -> bool {
    !table.is_shared || (is_flat_replica(state, table) && own_rows(state, sync, table).is_some())
}

fn is_flat_replica(state: &TableState, table: &Table) -> bool {
    table.wants_log() && table.source.takes_queries() && state.catalog.tables.len() == 1
}

fn owner_of(sync_state: &SyncState) -> String {
    sync_state.sync.as_ref().map_or("`alluvion sync`".to_owned(), |name| format!("the sync `{name}`"))
}

impl Preconditions {
    pub(crate) fn check_owner(&mut self, sync: Option<&str>, table: &Table, full_refresh: bool) -> Result<()> {
        let takes_all = is_exclusive(table) || (full_refresh && !(table.is_shared && table.mode.matches_by_key()));
        let has_loaded = own_state(&self.state, sync, table).is_some();
        let may_meet = |other: &&SyncState| !is_own(other, sync, table) && !is_other_tenant(other, sync, table);
        for other in self.state.syncs.clone().iter().filter(may_meet) {
            let is_same_sync = other.sync.as_deref() == sync;
            let joins = !(has_loaded || is_same_sync || table.adopt);
            let is_foreign = is_foreign(other, sync, table) || (joins && may_be_a_twin(other, table));
            let excludes = other.exclusive || takes_all;
            if !excludes && (!is_foreign || table.is_shared || (other.is_shared && has_loaded)) {
                continue;
            }
            // `adopt` stays in a config, so two syncs could keep taking the table from each other, and sweep each
            // other's rows.
            let is_rival = is_foreign && !is_same_sync && (excludes || other.adopts || has_loaded);
            // Appended rows cannot be matched with those that the table has.
            let would_mix = is_foreign && table.mode.appends() && table.extract != Extract::Full;
            let needs_refresh = (is_rival || would_mix) && !table.is_only_compared;
            let is_replaced_server =
                is_same_sync && (other.origin == table.source.origin || has_same_log(other, table));
            let may_take = match full_refresh {
                true => table.adopt || is_replaced_server,
                false => table.adopt && !needs_refresh,
            };
            if !may_take {
                return Err(refusal(other, table, is_foreign, is_same_sync, needs_refresh));
            }
            let from = if is_same_sync { other.origin.clone() } else { owner_of(other) };
            let message = format!("took over from {from}");
            self.events.push(Event::new(EventKind::TableAdopted, self.state.name(), None, message));
            self.state.syncs.retain(|sync_state| sync_state != other);
            self.has_new_origin |= is_foreign;
        }
        Ok(())
    }

    /// Refuses a change that would empty a table with other tenants, which may be unable to load their rows again.
    pub(crate) fn spare_other_tenants(&self, sync: Option<&str>, table: &Table, change: &str) -> Result<()> {
        let other = self.state.syncs.iter().find(|other| is_other_tenant(other, sync, table));
        let Some(other) = other.filter(|_| !table.is_only_compared) else { return Ok(()) };
        let hint = format!(
            "give all tenants the same `key` and `mode`; to have them all start over, run `alluvion reset --table {} --drop`",
            self.state.name()
        );
        Err(Error::config(format!("{change}, but the table also has the rows of {}", owner_of(other)))
            .hint(hint)
            .at_key("key"))
    }

    /// Refuses new values of the tenant columns without a refresh, since the rows with the old values would never be
    /// swept.
    pub(crate) fn check_tenant(&mut self, sync: Option<&str>, table: &Table, full_refresh: bool) -> Result<()> {
        let Some(own) = own_state(&self.state, sync, table) else { return Ok(()) };
        let has_same_values = own.tenant.is_empty() && own.scope == preflight::scope(table, &table.selection);
        let is_new = own.tenant != table.tenant && !table.tenant.is_empty() && !has_same_values;
        if !is_new || self.cleanup.starts_over || table.is_only_compared {
            return Ok(());
        }
        if !full_refresh && !table.mode.replaces_all() {
            let earlier = if own.tenant.is_empty() { "no tenant".to_owned() } else { own.tenant.to_string() };
            return Err(Error::config(format!(
                "the sync's rows have {earlier}, and it now gives them {}",
                table.tenant
            ))
            .hint(format!("undo that, or {REFRESH}, which replaces those rows"))
            .at_key("tenant_columns"));
        }
        (self.cleanup.share, self.cleanup.starts_over) = (Share::Earlier(own.tenant.clone()), true);
        Ok(())
    }

    /// A cleanup removes the rows and values of all syncs, so the other syncs have to load theirs again.
    pub(crate) fn reset_other_syncs(&mut self, sync: Option<&str>, table: &Table) {
        let (name, Cleanup { columns, tables, .. }) = (self.state.name(), &self.cleanup);
        let starts_over = self.empties_tables(table);
        if !starts_over && columns.is_empty() && tables.is_empty() {
            return;
        }
        for other in self.state.syncs.iter_mut().filter(|sync_state| !is_own(sync_state, sync, table)) {
            let message = if starts_over || !other.mode.appends() {
                other.give_up_position();
                format!(
                    "the refresh leaves the rows of {} incomplete until that runs again; it needs the same key, masks and exclusions",
                    owner_of(other)
                )
            } else {
                format!("the refresh clears the values from the rows of {} too", owner_of(other))
            };
            self.events.push(Event::new(EventKind::Warning, name.clone(), None, message));
        }
    }
}

fn refusal(other: &SyncState, table: &Table, is_foreign: bool, is_same_sync: bool, needs_refresh: bool) -> Error {
    let (earlier, now) = (&other.origin, &table.source.origin);
    let refresh = if needs_refresh { format!(", and {REFRESH}") } else { String::new() };
    let take_over = format!("take it over with `adopt: true` (--adopt){refresh}");
    let elsewhere = "load into another table with `schema` or `name`, give every sync of the table `tenant_columns` or `shared: true`";
    let (message, hint) = match (is_same_sync, is_foreign) {
        _ if table.is_shared && other.is_shared && !is_exclusive(table) && !other.exclusive => (
            format!("--full-refresh would remove the rows of {} too", owner_of(other)),
            "to have all syncs of the table start over, remove it with `alluvion reset --drop`".to_owned(),
        ),
        (false, _) if !table.tenant.is_empty() && other.tenant == table.tenant => (
            format!("the rows with {} belong to {}", table.tenant, owner_of(other)),
            format!("give each sync values of its own in `add_columns`, or {take_over}"),
        ),
        (true, _) if earlier == now => (
            format!("{now} is another database or account than the one that the table was loaded from"),
            format!("if it replaces the earlier one, {REFRESH}; else correct the address"),
        ),
        (true, _) => (
            format!("the table was loaded from {earlier}, and {now} is another source"),
            match has_same_log(other, table) {
                true => format!(
                    "if it replaces the earlier one, {REFRESH}; else correct the address, or choose another `schema`"
                ),
                false => format!("correct the address, {elsewhere}, or {take_over}"),
            },
        ),
        (false, true) => (
            format!("the table belongs to {}, which loads it from another source, {earlier}", owner_of(other)),
            format!("{elsewhere}, or {take_over}"),
        ),
        (false, false) => (format!("the table belongs to {}", owner_of(other)), format!("{elsewhere}, or {take_over}")),
    };
    Error::conflict(message).hint(hint).at_key("adopt").with_code(Code::OtherOwner)
}

/// Makes the next run of a sync, or of every sync, read the table's source from its start.
pub fn forget_position(destination: &mut dyn Destination, state: &TableState, sync: Option<&str>) -> Result<()> {
    with_current_state(destination, state, |destination, mut state| {
        for own in state.syncs.iter_mut().filter(|sync_state| sync.is_none() || sync_state.sync.as_deref() == sync) {
            own.give_up_position();
        }
        destination.state().advance(&TableState { version: state.version + 1, ..state })
    })
}

/// The names of the locks that these syncs' jobs take on a table.
pub fn lock_names<'s>(table: &TableName, syncs: impl IntoIterator<Item = &'s SyncState>) -> Vec<TableName> {
    let of_tenants = syncs.into_iter().filter(|own| !own.tenant.is_empty()).map(|own| own.tenant.lock_name(table));
    [table.clone()].into_iter().chain(of_tenants).collect()
}

/// Runs `work` on the latest table state. If the table has tenants, this takes the write lock and reads the state
/// again.
pub fn with_current_state<T>(
    destination: &mut dyn Destination,
    state: &TableState,
    work: impl FnOnce(&mut dyn Destination, TableState) -> Result<T>,
) -> Result<T> {
    if state.syncs.iter().all(|sync_state| sync_state.tenant.is_empty()) {
        return work(destination, state.clone());
    }
    destination.stored().map_or(Ok(()), |stored| stored.lock_for_writing(&state.name()))?;
    let current = destination.state().table_state(&state.name());
    let result = current.and_then(|current| work(destination, current.ok_or_else(Error::overtaken)?));
    destination.stored().into_iter().for_each(|stored| stored.release_write_locks());
    result
}
