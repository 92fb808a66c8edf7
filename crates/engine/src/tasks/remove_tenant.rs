//! Takes one tenant out of a table that has others.

use alluvion_core::{Commit, Destination, LoadPlan, Mode, Result, SyncState, TableState};

use crate::schema::owner::with_current_state;

/// Removes the sync's rows, with their children and earlier versions, and its state.
pub fn remove_tenant(state: &TableState, sync_state: &SyncState, destination: &mut dyn Destination) -> Result<()> {
    with_current_state(destination, state, |destination, state| remove(state, sync_state, destination))
}

fn remove(state: TableState, sync_state: &SyncState, destination: &mut dyn Destination) -> Result<()> {
    let mut next = TableState { version: state.version + 1, ..state };
    next.syncs.retain(|other| other.sync != sync_state.sync);
    next.digests.census = None;
    let (tenant, replaced) = (sync_state.tenant.clone(), sync_state.tenant.clone());
    let plans = [LoadPlan { tenant, replaced, ..LoadPlan::without_rows(next, Mode::Replace) }];
    destination.tables().commit(Commit { plans: &plans, checkpoint: None, loads: &mut () })
}
