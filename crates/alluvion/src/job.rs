//! One run of one sync, from its config to its alerts, for whichever command has asked for it.

use alluvion_core::{Access, Destination, Error, Result, Source};
use alluvion_engine::{OnProgress, Progress, Report, RunOptions, SyncSpec};

use crate::plan::Plan;
use crate::{DestinationSpec, SyncConfig, panics};

/// What became of one sync.
#[derive(Default)]
pub struct Outcome {
    /// None if no job could start.
    pub report: Option<Report>,
    pub errors: Vec<Error>,
    /// For a run of some tables: the names by which the sync's tables can be chosen. None if the source could not say.
    pub table_names: Option<Vec<String>>,
}

impl Outcome {
    fn of_errors(errors: Vec<Error>) -> Self {
        Self { errors, ..Self::default() }
    }
}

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
        let outcome = load(sync, options, observer);
        observer.before_alerts();
        outcome
    })
}

fn load(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Result<Outcome> {
    let mut plan = Plan::for_run(sync.name.as_deref(), &sync.input, options)?;
    if !options.is_partial() {
        return load_plan(sync, plan, options, observer);
    }
    let (mut options, table_names) = (options.clone(), Some(plan.table_names()));
    options.tables = if options.tables.is_empty() { options.refreshed.clone() } else { plan.matching(&options.tables) };
    if options.tables.is_empty() {
        return Ok(Outcome { table_names, ..Outcome::default() });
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
    // A typo must leave no trace. But when the files of a project in use vanish, `status` should say so.
    let is_in_use = sync.name.is_some() && sync.destination.exists();
    if let Some(errors) = plan.all_tables_missing().filter(|_| !is_in_use || plan.is_one_stream()) {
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
        let mut report = work(&plan.spec, plan, destination, options, &mut |progress| observer.progress(&progress))?;
        outcome.errors = plan.blame_all(std::mem::take(&mut report.errors), destination);
        observer.after_job(&report, destination);
        outcome.report = Some(report);
        Ok(())
    });
    outcome.errors.extend(result.err());
    outcome
}
