//! One run of one sync, from its config to its alerts, for whichever command has asked for it.

use alluvion_core::{Destination, Error, Source};
use alluvion_duckdb::Access;
use alluvion_engine::{Progress, Report, RunOptions, SyncSpec};

use crate::config::{DestinationConfig, SyncConfig};
use crate::failure::{Failure, Result};
use crate::output::{Bar, transcript};
use crate::panics;
use crate::plan::Plan;

/// What became of one sync.
#[derive(Default)]
pub struct Outcome {
    /// None if no job could start.
    pub report: Option<Report>,
    pub failures: Vec<Failure>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { report: None, failures: vec![failure] }
    }
}

pub trait JobObserver {
    fn progress(&mut self, progress: &Progress<'_>);

    /// After the job, while the destination is still open.
    fn look(&mut self, _report: &Report, _destination: &mut dyn Destination) {}

    /// All that is left is to send the alerts, which may take a while.
    fn leave(&mut self) {}
}

impl JobObserver for Bar {
    fn progress(&mut self, progress: &Progress<'_>) {
        self.show(progress);
    }
}

/// One of the engine's kinds of job.
pub type Work = fn(
    &SyncSpec,
    &dyn Source,
    &mut dyn Destination,
    &RunOptions,
    &mut dyn FnMut(Progress<'_>),
) -> Result<Report, Error>;

/// With `refreshed` in the options, it runs only those tables.
pub fn run(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Outcome {
    with_alerts(sync, options, options.is_partial(), |options| {
        let outcome = load(sync, options, observer);
        observer.leave();
        outcome
    })
}

fn load(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Result<Outcome> {
    let mut plan = Plan::for_run(sync.name.as_deref(), &sync.input, options)?;
    if options.is_partial() {
        plan.narrow_to(&options.refreshed);
    }
    // A typo must leave no trace. But when the files of a project in use vanish, `status` should say so.
    let is_in_use = sync.name.is_some() && sync.destination.exists();
    if let Some(failures) = plan.all_tables_missing().filter(|_| !is_in_use || plan.tap().is_some()) {
        return Ok(Outcome { report: None, failures });
    }
    // A tap's tables run as one, so none of them can fail by itself.
    let missing = if plan.tap().is_some() { plan.drop_missing() } else { Vec::new() };
    let mut outcome = run_plan(&plan, &sync.destination, options, alluvion_engine::run, observer);
    outcome.failures.extend(missing);
    if plan.tap().is_some_and(|tap| tap.leftovers().config.is_some()) {
        let advice = "the tap has rewritten its config, as taps do to keep a new token; give `config` as a file's path to keep that";
        transcript::show_program_line(&format!("warning: {advice}"));
    }
    Ok(outcome)
}

/// Does a sync's work, and sends the alerts that come of it. The success of a partial run is no recovery.
pub fn with_alerts(
    sync: &SyncConfig,
    options: &RunOptions,
    is_partial: bool,
    work: impl FnOnce(&RunOptions) -> Result<Outcome>,
) -> Outcome {
    let (mut options, alerts) =
        (options.clone(), (!options.dry_run).then(|| sync.attendance.alerts.of_shard(options.shard)));
    if let Some(alerts) = alerts.clone() {
        let (input, stop) = (sync.input.clone(), options.stop.clone());
        options.watchers.add(move |milestone| alerts.note(milestone, &input, &stop));
    }
    let mut outcome = panics::contain(|| work(&options)).unwrap_or_else(Outcome::from);
    outcome.failures.iter_mut().for_each(|failure| panics::explain(&mut failure.error));
    if let Some(alerts) = alerts.filter(|_| !options.stop.is_requested()) {
        alerts.conclude(&outcome, is_partial, &sync.input, &options.stop);
    }
    outcome
}

pub fn run_plan(
    plan: &Plan,
    destination: &DestinationConfig,
    options: &RunOptions,
    work: Work,
    observer: &mut dyn JobObserver,
) -> Outcome {
    let access = if options.dry_run { Access::Preview } else { Access::Write };
    // The job is reported once the destination is closed, and even if closing fails.
    let mut outcome = Outcome::default();
    let result = destination.with(access, options, |destination| {
        let mut report = work(&plan.spec, plan, destination, options, &mut |progress| observer.progress(&progress))?;
        outcome.failures = plan.blame_all(std::mem::take(&mut report.errors), destination);
        observer.look(&report, destination);
        outcome.report = Some(report);
        Ok(())
    });
    outcome.failures.extend(result.err());
    outcome
}
