//! `verify`: a full extract that the destination compares with its rows. A repair then writes only the differences.

use alluvion_core::{
    Compare, Deletes, Destination, Drift, Error, LoadPlan, Mode, Part, Position, Result, RowAccess, Source, SyncState,
    Table,
};

use super::run::{Task, run_task};
use crate::job::context::JobContext;
use crate::load::finish::has_versions;
use crate::load::loader::Loader;
use crate::load::prepare::{LoadEnd, Prepared};
use crate::load::publish::{commit, dry_run};
use crate::load::unchanged::Writes;
use crate::read::table::gather_all;
use crate::{OnProgress, Report, RunOptions, SyncSpec};

/// Compares each table with its source, and lists up to `limit` differences. Unless the options ask for a dry run, it
/// fixes them in one job.
pub fn verify(
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    limit: usize,
    progress: &mut OnProgress<'_>,
) -> Result<Report> {
    if destination.capabilities().rows == RowAccess::Forward {
        return Err(Error::config("the destination cannot be read back, so there is nothing to compare with"));
    }
    let mut sync = sync.clone();
    if options.dry_run {
        sync.tables.iter_mut().for_each(lift_protections);
    }
    let task = Task::Each(&|context, loader| verify_table(context, loader, limit));
    run_task(task, &sync, source, destination, options, progress)
}

/// A comparison writes nothing, so it need not stop at `drift: fail` or at somebody else's table.
fn lift_protections(table: &mut Table) {
    (table.adopt, table.is_only_compared) = (true, true);
    let of_fields = table.columns.values_mut().filter_map(|options| options.drift.as_mut());
    for drift in of_fields.chain([&mut table.drift]).filter(|drift| **drift == Drift::Fail) {
        *drift = Drift::Evolve;
    }
}

fn verify_table(context: &mut JobContext<'_>, loader: &mut Loader<'_>, limit: usize) -> Result<()> {
    let repairs = !context.options.dry_run;
    context.options.retrying(|| {
        loader.preflight(context, false)?;
        if loader.syncs_of_share() > 1 {
            loader.warn("several syncs load the table, and the rows of the others count as extra".to_owned());
        }
        if repairs {
            check_repairable(loader)?;
        }
        let (pending, copy) = gather_all(context, loader, None)?;
        // Rows without a key are fixed by a new copy.
        let sweep = loader.table.matches_whole_rows();
        let end = LoadEnd { sweep, writes: Writes::Repaired, ..LoadEnd::default() };
        let mut load = loader.prepare(context, pending, end)?;
        keep_sync_state(&mut load.plan, loader.sync_state(), copy);
        let is_keyed = has_versions(loader.table.mode, &load.plan.state.catalog);
        if repairs && is_keyed && !loader.preconditions.cleanup.starts_over {
            return repair_by_key(context, loader, load, limit);
        }

        let (plan, mode) = (load.plan.clone(), load.mode);
        make_comparison(&mut load, Compare { limit, deletes_extra: false });
        load.plan.dry_run = true;
        let mut record = dry_run(context, loader, &mut load)?;
        if let Some(mut comparison) = record.comparison.take_if(|comparison| repairs && comparison.total() > 0) {
            (load.plan, load.mode) = (plan, mode);
            commit(context, loader, load)?;
            comparison.repaired = comparison.total();
            loader.done.comparison = Some(comparison);
        } else {
            // A comparison makes no schema changes, so drop their events.
            record.events.retain(|event| event.kind.is_warning());
            loader.note_commit(loader.preconditions.state.clone(), record);
        }
        Ok(())
    })
}

fn check_repairable(loader: &Loader<'_>) -> Result<()> {
    let syncs = &loader.preconditions.state.syncs;
    let is_appended = loader.table.mode.appends() || syncs.iter().any(|sync| sync.mode.appends());
    let (reason, hint) = if is_appended {
        ("its rows are appended, and append never alters earlier rows", "reload it with --full-refresh")
    } else if loader.table.is_shared || loader.has_other_syncs() {
        (
            "another sync loads it too, and that sync's rows would be deleted",
            "`alluvion reset` makes each sync reload the table",
        )
    } else if loader.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_some()) {
        ("its first load is not finished", "run the sync, which continues where it stopped")
    } else {
        return Ok(());
    };
    Err(Error::conflict(format!("the table cannot be repaired: {reason}")).hint(hint))
}

/// Keeps the sync's stored settings, since a repair or a reload is not a run of the sync. The position is kept too,
/// unless there is a new one in `copy`.
pub(crate) fn keep_sync_state(plan: &mut LoadPlan, stored: Option<&SyncState>, copy: Option<Position>) {
    if let Some((new, stored)) = plan.state.syncs.last_mut().zip(stored) {
        let SyncState { job_id, extracted_at, loaded_at, .. } = new.clone();
        let has_position = stored.position.is_some() || stored.awaits_copy.is_some();
        let awaits_copy = stored.awaits_copy.clone().filter(|_| copy.is_none());
        let position = copy.filter(|_| has_position).or_else(|| stored.position.clone());
        *new = SyncState { job_id, extracted_at, loaded_at, position, awaits_copy, ..stored.clone() };
    }
}

fn make_comparison(load: &mut Prepared, compare: Compare) {
    let plan = &mut load.plan;
    if has_versions(load.mode, &plan.state.catalog) {
        load.mode = Mode::Merge;
        load.reduced.outdate_deleted();
        let is_protected = load.pending.tally.parts.contains(&Part::KeptKeys);
        plan.parts.extend((is_protected && !plan.parts.contains(&Part::KeptKeys)).then_some(Part::KeptKeys));
    }
    if plan.state.catalog.matches_whole_rows(load.mode) {
        (load.mode, plan.sweep) = (Mode::Replace, false);
    }
    plan.parts.extend((!plan.parts.contains(&Part::Rows)).then_some(Part::Rows));
    plan.sweep_within.clone_from(&load.pending.range);
    (plan.mode, plan.compare) = (load.mode, Some(compare));
}

fn repair_by_key(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    mut load: Prepared,
    limit: usize,
) -> Result<()> {
    // A replace keeps no earlier row, whatever `deletes` says.
    if load.mode.replaces_all() {
        load.plan.deletes = Deletes::Hard;
    }
    let reason_to_stay = match load.pending.tally.unidentified {
        _ if load.plan.deletes == Deletes::Ignore => Some("`deletes` is `ignore`".to_owned()),
        0 => None,
        count => Some(format!("the key of {count} of the rejected records could not be read")),
    };
    make_comparison(&mut load, Compare { limit, deletes_extra: reason_to_stay.is_none() });
    commit(context, loader, load)?;
    let comparison = loader.done.comparison.as_mut().ok_or_else(|| Error::bug("the destination compared nothing"))?;
    let staying = if reason_to_stay.is_some() { comparison.extra } else { 0 };
    comparison.repaired = comparison.total() - staying;
    if let Some(reason) = reason_to_stay.filter(|_| staying > 0) {
        loader.warn(format!("the extra rows stay ({staying}), because {reason}"));
    }
    Ok(())
}
