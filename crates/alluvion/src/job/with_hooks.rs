//! A job between its `before` and `after` hooks.

use std::time::Duration;

use alluvion_core::{Access, Job, Status, Stop, TableOutcome};
use alluvion_engine::{RunOptions, new_job_id};
use jiff::Timestamp;

use super::outcome::{record_failure, recorded};
use super::{JobObserver, Outcome, load};
use crate::hooks::{self, AfterCatchUp, JobFacts};
use crate::{Plan, SyncConfig};

const MOST_EARLIER_JOBS: usize = 100;

pub fn run(sync: &SyncConfig, options: &RunOptions, observer: &mut dyn JobObserver) -> Outcome {
    let (name, id) = (sync.name.as_deref().unwrap_or_default(), new_job_id(Timestamp::now()));
    let options = &RunOptions { job_id: Some(id.clone()), ..options.clone() };
    if let Some(outcome) = without_chosen_tables(sync, options) {
        return outcome;
    }
    let job = JobFacts { sync: name, id: &id, status: Status::Running, changed: Vec::new() };
    if let Err(error) = hooks::run(&sync.hooks.before, &job, options) {
        return recorded(sync, options, || Err(error));
    }

    let (earlier, mut watched) = (since_last_success(sync, name, options), options.clone());
    watched.awaits_hooks = !options.follow && !sync.hooks.after.is_empty();
    let caught_up = options.follow.then(|| AfterCatchUp::watch(&sync.hooks.after, name, earlier.clone(), &mut watched));
    let mut outcome = recorded(sync, options, || load(sync, &watched, observer));
    let result = caught_up.and_then(|after| after.result()).or_else(|| {
        let Job { id, status, tables, .. } = outcome.job().filter(|_| !options.stop.is_requested())?;
        let changed = hooks::changed(earlier.iter().chain(tables));
        Some(hooks::run(&sync.hooks.after, &JobFacts { sync: name, id, status: *status, changed }, options))
    });
    match result {
        Some(Err(error)) => {
            outcome.errors.push(error);
            // The failure is stored even if a signal has caused it.
            record_failure(sync, &RunOptions { stop: Stop::default(), ..options.clone() }, &mut outcome);
        }
        Some(Ok(())) => record_end_of_hooks(sync, options, &mut outcome),
        None => {}
    }
    outcome
}

/// If this is not stored, the next job only lists the same tables as changed again.
fn record_end_of_hooks(sync: &SyncConfig, options: &RunOptions, outcome: &mut Outcome) {
    let job = outcome.report.as_mut().map(|report| &mut report.job).filter(|_| !outcome.is_unrecorded);
    let Some(job) = job.filter(|job| job.attempt.awaits_hooks) else { return };
    job.attempt.awaits_hooks = false;
    if let Err(error) = sync.destination.with(Access::Write, options, |open| open.history().save_job(job)) {
        tracing::warn!("cannot record that the `after` hooks have run: {error}");
    }
}

/// For a sync that has none of the tables of `--table`, and so runs no hook. Files may yet be made by `before`.
fn without_chosen_tables(sync: &SyncConfig, options: &RunOptions) -> Option<Outcome> {
    if options.tables.is_empty() || sync.hooks.before.is_empty() || sync.input.is_files().ok()? {
        return None;
    }
    let plan = Plan::new(None, &sync.input, &options.stop).ok()?;
    let table_names = Some(plan.table_names(&options.tables));
    plan.matching(&options.tables).is_empty().then(|| Outcome { table_names, ..Outcome::default() })
}

/// What the jobs since the last success have loaded. A job whose `after` hooks were cut off is no success.
fn since_last_success(sync: &SyncConfig, name: &str, options: &RunOptions) -> Vec<TableOutcome> {
    if sync.hooks.after.is_empty() {
        return Vec::new();
    }
    // The job itself waits for a destination that is away.
    let options = RunOptions { first_wait: Duration::from_millis(50), ..options.clone() };
    let jobs =
        sync.destination.with(Access::Preview, &options, |open| open.history().jobs_of_sync(name, MOST_EARLIER_JOBS));
    let unfinished = jobs
        .unwrap_or_default()
        .into_iter()
        .take_while(|job| job.status != Status::Succeeded || job.attempt.awaits_hooks);
    unfinished.flat_map(|job| job.tables).collect()
}
