//! One run of one sync, from its config to its alerts, for whichever command has asked for it.

mod outcome;
mod with_hooks;

use alluvion_core::{Access, Destination, Error, Result, Source};
use alluvion_engine::{OnProgress, Progress, Report, RunOptions, SyncSpec};

pub use self::outcome::Outcome;
use self::outcome::{is_in_use, recorded};
use crate::plan::Plan;
use crate::{DestinationSpec, SyncConfig, panics};

pub trait JobObserver: Send {
    fn progress(&mut self, progress: &Progress<'_>);

    /// The destination is still open.
    fn after_job(&mut self, _report: &Report, _destination: &mut dyn Destination) {}

    /// The destination is closed. Sending the alerts may take a while.
    fn before_alerts(&mut self) {}
}

/// For a caller that shows no progress.
impl JobObserver for () {
    fn progress(&mut self, _: &Progress<'_>) {}
}

/// One of the engine's kinds of job.
pub type Work = fn(&SyncSpec, &dyn Source, &mut dyn Destination, &RunOptions, &mut OnProgress<'_>) -> Result<Report>;

/// With `tables` in the options, which may be globs, or with `refreshed`, it runs only those. If the sync has none of them, no job starts.
pub fn run(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Outcome {
    with_alerts(sync, options, options.is_partial(), |options| {
        let outcome = match sync.hooks.is_empty() || options.dry_run {
            true => recorded(sync, options, || load(sync, options, observer)),
            false => with_hooks::run(sync, options, observer),
        };
        observer.before_alerts();
        Ok(outcome)
    })
}

fn load(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Result<Outcome> {
    let mut plan = Plan::for_run(sync.name.as_deref(), &sync.input, options)?;
    if let Some(name) = options.refreshed.iter().find(|name| !plan.matching(std::slice::from_ref(name)).contains(name))
    {
        let message = format!("the table `{name}` cannot be reloaded, since the source or the sync no longer has it");
        return Err(Error::config(message).hint("bring it back, or run the sync without it"));
    }
    if !options.is_partial() {
        return load_plan(sync, plan, options, observer);
    }
    let (mut options, table_names) = (options.clone(), Some(plan.table_names(&options.tables)));
    options.tables = if options.tables.is_empty() { options.refreshed.clone() } else { plan.matching(&options.tables) };
    if options.tables.is_empty() {
        return Ok(Outcome { table_names, ..Outcome::default() });
    }
    if plan.is_one_stream() && options.backfill.is_some() {
        return Err(Error::config("a tap cannot be asked for a range of rows").hint("use --full-refresh"));
    }
    if std::mem::take(&mut options.full_refresh) {
        options.refreshed.clone_from(&options.tables);
    }
    if plan.is_one_stream() {
        plan.narrow_to(&options.tables);
    }
    options.backfill.iter().for_each(|range| plan.read_only(range));
    load_plan(sync, plan, &options, observer).map(|outcome| Outcome { table_names, ..outcome })
}

fn load_plan(
    sync: &SyncConfig,
    mut plan: Plan,
    options: &RunOptions,
    observer: &mut dyn JobObserver,
) -> Result<Outcome> {
    if let Some(errors) = plan.all_tables_missing().filter(|_| !is_in_use(sync, options) || plan.is_one_stream()) {
        return Ok(Outcome::of_errors(errors));
    }
    // The tables of one stream run as one, so none of them can fail by itself.
    let missing = if plan.is_one_stream() { plan.drop_missing() } else { Vec::new() };
    let work: Work = if options.backfill.is_some() { alluvion_engine::reload } else { alluvion_engine::run };
    let mut outcome = run_plan(&plan, &sync.destination, options, work, observer);
    outcome.errors.extend(missing);
    plan.warning_after_run().into_iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(outcome)
}

/// Does a sync's work, and sends the alerts that come of it. The success of a partial run is no recovery.
pub fn with_alerts(
    sync: &SyncConfig,
    options: &RunOptions,
    is_partial: bool,
    work: impl FnOnce(&RunOptions) -> Result<Outcome>,
) -> Outcome {
    let _span = tracing::info_span!("job", sync = sync.name).entered();
    let (mut options, alerts) = (options.clone(), (!options.dry_run).then(|| sync.alerts.of_shard(options.shard)));
    options.parallel = options.parallel.or(sync.parallel);
    if let Some(alerts) = alerts.clone() {
        let (input, stop) = (sync.input.clone(), options.stop.clone());
        options.watchers.add(move |milestone| alerts.note(milestone, &input, &stop));
    }
    let outcome = panics::contain(|| work(&options));
    let mut outcome = outcome.unwrap_or_else(|error| Outcome::of_errors(vec![error]));
    outcome.errors.iter_mut().for_each(panics::explain);
    if let Some(alerts) = alerts.filter(|_| !options.stop.is_requested()) {
        alerts.note_end(outcome.report.as_ref(), &outcome.errors, is_partial, &sync.input, &options.stop);
    }
    outcome
}

pub fn run_plan(
    plan: &Plan,
    destination: &DestinationSpec,
    options: &RunOptions,
    work: Work,
    observer: &mut dyn JobObserver,
) -> Outcome {
    let access = if options.dry_run { Access::Preview } else { Access::Write };
    // The job is reported once the destination is closed, and even if closing fails.
    let mut outcome = Outcome::default();
    let result = destination.with(access, options, |destination| {
        let spec = options.retrying(|| plan.spec_in(destination, !options.dry_run));
        match spec
            .and_then(|spec| work(&spec, plan, destination, options, &mut |progress| observer.progress(&progress)))
        {
            Ok(mut report) => {
                report.job.sync.clone_from(&plan.spec.name);
                outcome.errors = plan.blame_all(std::mem::take(&mut report.errors), destination);
                outcome.report = Some(report);
            }
            Err(error) => outcome.errors.push(error),
        }
        // The errors now have their places in the project file.
        if let Some(job) = outcome.note_errors(plan.spec.name.as_deref(), options) {
            outcome.is_unrecorded = job.sync.is_some() && destination.history().save_job(job).is_err();
        }
        outcome.report.iter().for_each(|report| observer.after_job(report, destination));
        Ok(())
    });
    outcome.is_unrecorded |= result.is_err();
    outcome.errors.extend(result.err());
    outcome
}
