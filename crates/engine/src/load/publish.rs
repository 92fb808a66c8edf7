//! Commits prepared loads to the destination, with their states and a stream's checkpoint, and retries that.

use alluvion_core::{
    Applied, Capabilities, Commit, Destination, Error, JobEntries, LoadPlan, Loads, Part, Result, SharedCheckpoint,
    Sink,
};

use super::loader::Loader;
use super::prepare::Prepared;
use super::write::write;
use crate::job::context::JobContext;
use crate::job::report::{Fault, LoadReport};
use crate::job::turns::Turn;
use crate::{Milestone, Phase, Progress, RunOptions};

/// One try of a commit.
struct CommitAttempt<'a, 'l, 'p> {
    loads: &'a mut [(&'l Loader<'l>, &'p mut Prepared)],
    options: &'a RunOptions,
    capabilities: Capabilities,
    progress: &'a mut dyn FnMut(Progress<'_>),
    reports: Vec<LoadReport>,
    is_confirmed: bool,
}

/// Commits one table's load, and returns it.
pub fn commit(context: &mut JobContext<'_>, loader: &mut Loader<'_>, load: Prepared) -> Result<Prepared> {
    let mut loads = [(0, load)];
    publish(context, std::slice::from_mut(loader), &mut loads, None).map_err(|(_, error)| error)?;
    let [(_, load)] = loads;
    Ok(load)
}

/// Runs a load in the destination without committing it. The loader is not changed.
pub fn dry_run(context: &mut JobContext<'_>, loader: &Loader<'_>, load: &mut Prepared) -> Result<LoadReport> {
    let reports = send(context, vec![(loader, load)], None, None);
    only_one(reports)
}

/// Retries a load that failed on another connection. If `unconfirmed` is set, the load passed its review there, so it
/// may have committed with only the reply lost.
pub fn commit_again(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    load: &mut Prepared,
    unconfirmed: Option<LoadReport>,
) -> Result<()> {
    let reports = send(context, vec![(loader, load)], None, unconfirmed.map(|report| vec![report]));
    only_one(reports).map(|report| note(context, loader, load, report))
}

fn only_one(reports: Result<Vec<LoadReport>, Fault>) -> Result<LoadReport> {
    reports.map_err(|(_, error)| error)?.pop().ok_or_else(|| Error::bug("the destination has reviewed no load"))
}

/// Commits the loads and the checkpoint together. Each load comes with the index of its loader.
pub fn publish(
    context: &mut JobContext<'_>,
    loaders: &mut [Loader<'_>],
    loads: &mut [(usize, Prepared)],
    checkpoint: Option<&SharedCheckpoint>,
) -> Result<(), Fault> {
    let pairs = loads.iter_mut().map(|(loader, load)| (&loaders[*loader], load)).collect();
    let reports =
        send(context, pairs, checkpoint, None).map_err(|(load, error)| (load.map(|at| loads[at].0), error))?;
    for ((loader, prepared), report) in loads.iter().zip(reports) {
        note(context, &mut loaders[*loader], prepared, report);
    }
    Ok(())
}

/// Reports a committed load to the progress display, the watchers and its loader.
pub fn note(context: &mut JobContext<'_>, loader: &mut Loader<'_>, prepared: &Prepared, report: LoadReport) {
    let LoadReport { outcomes, events, .. } = &report;
    let (table, rows) = (loader.name, outcomes.first().map_or(0, |outcome| outcome.counts.read));
    (context.progress)(Progress { events, ..Progress::new(table, Phase::Committed, rows) });
    let (state, is_first_load, extracted_at) = (&prepared.plan.state, !loader.has_had_first_load, context.extracted_at);
    context.options.watchers.tell(Milestone::Committed { outcomes, events, state, is_first_load, extracted_at });
    loader.note_commit(state.clone(), report);
}

fn send<'l>(
    context: &mut JobContext<'_>,
    mut loads: Vec<(&'l Loader<'l>, &mut Prepared)>,
    checkpoint: Option<&SharedCheckpoint>,
    mut confirmed: Option<Vec<LoadReport>>,
) -> Result<Vec<LoadReport>, Fault> {
    let _span = tracing::info_span!("phase", phase = "write and commit").entered();
    let JobContext { options, destination, progress, rounds, turns, .. } = context;
    let plans: Vec<LoadPlan> = loads.iter().map(|(_, load)| load.plan.clone()).collect();
    let catalogs = loads.iter().map(|(loader, load)| (&loader.preconditions.state.catalog, &load.plan.state.catalog));
    let turn = turns.filter(|_| !options.dry_run).map(|turns| turns.take(catalogs, &options.stop));
    let turn = turn.transpose().map_err(|error| (None, error))?;
    let mut culprit = None;
    let sent = options.retrying(|| {
        if confirmed.is_some() && has_landed(*destination, &plans, checkpoint)? {
            return Ok(confirmed.take().unwrap_or_default());
        }
        let (capabilities, reports) = (destination.capabilities(), Vec::new());
        let mut attempt = CommitAttempt {
            loads: &mut loads,
            options,
            capabilities,
            progress: &mut **progress,
            reports,
            is_confirmed: false,
        };
        let result = destination.tables().commit(Commit { plans: &plans, checkpoint, loads: &mut attempt });
        let Err(mut error) = result else { return Ok(attempt.reports) };
        confirmed = attempt.is_confirmed.then_some(attempt.reports).or(confirmed.take());
        culprit = error.table.take().and_then(|table| plans.iter().position(|plan| plan.name() == table));
        let Some(plan) = plans.get(culprit.unwrap_or(0)) else { return Err(error) };
        Err(rounds.limit_tries(&plan.name(), error))
    });
    turn.filter(|_| sent.is_ok() && !plans.iter().any(|plan| plan.dry_run)).into_iter().for_each(Turn::note_commit);
    context.release_write_locks();
    let retried = |error| loads.iter().fold(error, |error, (loader, _)| loader.retried_if_overtaken(error));
    sent.map_err(|error| (culprit, retried(error)))
}

/// The reply to a commit can be lost. The stored state then says whether the loads have landed.
fn has_landed(
    destination: &mut dyn Destination,
    plans: &[LoadPlan],
    checkpoint: Option<&SharedCheckpoint>,
) -> Result<bool> {
    Ok(match (checkpoint, plans.first()) {
        (Some(checkpoint), _) => destination.state().checkpoints()?.contains(checkpoint),
        (None, Some(plan)) => destination
            .state()
            .table_state(&plan.name())?
            .is_some_and(|own| plan.sync_state().is_some_and(|new| own.syncs.contains(new))),
        (None, None) => true,
    })
}

impl Loads for CommitAttempt<'_, '_, '_> {
    fn pull(&mut self, load: usize, parts: &[Part], sink: &mut dyn Sink) -> Result<()> {
        let (loader, prepared) = &mut self.loads[load];
        let LoadPlan { rows, compare, dry_run, .. } = &prepared.plan;
        let (total, next) =
            (rows.iter().sum(), if compare.is_some() && *dry_run { Phase::Comparing } else { Phase::Committing });
        let mut report = |phase, rows| {
            (self.progress)(Progress { total: Some(total), ..Progress::new(loader.name, phase, rows) });
            self.options.stop.check()
        };
        write(prepared, parts.to_vec(), &self.capabilities, sink, &self.options.stop, &mut |rows| {
            report(Phase::Writing, rows)
        })?;
        if parts.contains(&Part::Keys) { Ok(()) } else { report(next, total) }
    }

    fn review(&mut self, load: usize, applied: Applied) -> Result<JobEntries> {
        let (loader, prepared) = &self.loads[load];
        Ok(self.reports.push_mut(loader.review(prepared, applied, self.options)?).entries())
    }

    fn confirm(&mut self) -> Result<bool> {
        self.options.stop.check()?;
        self.is_confirmed = !self.options.dry_run && self.loads.iter().all(|(_, load)| !load.plan.dry_run);
        Ok(self.is_confirmed)
    }
}
