//! Moves the tables, the log and the jobs of a sync to its new name.
//!
//! A sync counts as renamed if it loads, from the same source, all tables of a sync that the project no longer has. If
//! it would load only some of them, the other sync probably belongs to another project.

use alluvion_core::{Commit, Destination, Result, SharedCheckpoint, SyncState, Table, TableName, TableState};

use crate::SyncSpec;
use crate::schema::{owner, preflight, roots};

pub struct Renamed {
    pub former_name: String,
    /// Each table's state, with the name of its lock.
    tables: Vec<(TableState, TableName)>,
    checkpoints: Vec<SharedCheckpoint>,
}

/// `project` has the names of all syncs of the project.
pub fn find_renamed(sync: &SyncSpec, project: &[String], destination: &mut dyn Destination) -> Result<Option<Renamed>> {
    let states = destination.state().table_states()?;
    let stored = states.iter().flat_map(|state| &state.syncs).filter_map(|sync_state| sync_state.sync.as_ref());
    for former in stored.filter(|name| !project.contains(name)).collect::<indexmap::IndexSet<_>>() {
        let as_former = SyncSpec { name: Some(former.clone()), tables: sync.tables.clone() };
        let names = roots::assign(&as_former, &states, &destination.capabilities()).0;
        let taken = sync.tables.iter().zip(&names).filter_map(|(table, name)| {
            let state =
                roots::state_of(&states, name).filter(|state| state.sync_state(sync.name.as_deref()).is_none())?;
            let own = owner::own_state(state, Some(former), table)?;
            loads_alike(own, table).then(|| (state.clone(), own.tenant.lock_name(name)))
        });
        let tables: Vec<_> = taken.collect();
        if tables.is_empty() {
            continue;
        }
        let mut checkpoints = destination.state().checkpoints()?;
        let has_own = checkpoints.iter().any(|checkpoint| checkpoint.sync == sync.name);
        checkpoints.retain(|checkpoint| checkpoint.sync.as_ref() == Some(former));
        let last_job = destination.history().jobs_of_sync(former, 1)?.into_iter().next();
        let is_left_behind = |state: &TableState| {
            let name = state.name();
            let is_in_use = checkpoints.iter().any(|checkpoint| checkpoint.owns(&name))
                || last_job.iter().flat_map(|job| &job.tables).any(|outcome| outcome.name == name);
            is_in_use && state.sync_state(Some(former)).is_some() && tables.iter().all(|(own, _)| own.name() != name)
        };
        // A sync has only one log. If both names have one, nothing would read the other.
        if !states.iter().any(is_left_behind) && (!has_own || checkpoints.is_empty()) {
            return Ok(Some(Renamed { former_name: former.clone(), tables, checkpoints }));
        }
    }
    Ok(None)
}

/// Whether the former sync loaded the same rows in the same way. The tenant's values may differ, since under `for_each`
/// a new value also renames the sync.
fn loads_alike(sync_state: &SyncState, table: &Table) -> bool {
    let mut as_then = table.clone();
    for (field, value) in sync_state.tenant.values() {
        let added = as_then.settings.get_mut("add_columns").and_then(|added| added.get_mut(field));
        added.filter(|_| sync_state.tenant != table.tenant).into_iter().for_each(|own| *own = value.as_str().into());
    }
    owner::has_same_origin(sync_state, table)
        && sync_state.mode.keeps_history() == table.mode.keeps_history()
        && sync_state.scope == preflight::scope(&as_then, &table.selection)
}

impl Renamed {
    /// The table states are renamed last, so that the next job still detects a rename that a crash interrupted.
    pub fn store(&self, name: &str, destination: &mut dyn Destination) -> Result<()> {
        destination.state().lock(&Vec::from_iter(self.tables.iter().map(|(_, lock)| lock.clone())))?;
        destination.history().rename_sync(&self.former_name, name)?;
        for stored in &self.checkpoints {
            let next = SharedCheckpoint { version: stored.version + 1, sync: Some(name.to_owned()), ..stored.clone() };
            destination.tables().commit(Commit { plans: &[], checkpoint: Some(&next), loads: &mut () })?;
        }
        for (state, _) in &self.tables {
            owner::with_current_state(destination, state, |destination, mut state| {
                let former = state.syncs.iter_mut().filter(|own| own.sync.as_ref() == Some(&self.former_name));
                former.for_each(|own| own.sync = Some(name.to_owned()));
                destination.state().advance(&TableState { version: state.version + 1, ..state })
            })?;
        }
        destination.state().lock(&[])
    }
}
