//! The threads that read from a destination what has happened there, and bring the server's state up to date.

use std::sync::Arc;
use std::time::Duration;

use alluvion::{SyncConfig, panics};
use alluvion_console::run_options;
use alluvion_core::{Access, Destination, Error, Job, Status, TableState};
use alluvion_engine::RunOptions;
use jiff::Timestamp;

use crate::history::{Details, PastJob, Point, read_details, roots_of};
use crate::scheduler::next_run;
use crate::state::{Entry, Recall, Shared, name_of};

/// The most jobs to read from a destination, for all its syncs together.
pub const JOBS_READ: usize = 1000;

/// Reads the history of syncs that share a destination, and schedules them.
pub fn recall(shared: &Shared, configs: &[Arc<SyncConfig>]) {
    let options = RunOptions { first_wait: Duration::from_millis(50), ..run_options(&shared.stop) };
    let read = |destination: &mut dyn Destination| {
        let states = destination.state().table_states()?;
        let (jobs, last_jobs) = (destination.history().jobs(JOBS_READ)?, destination.history().last_jobs()?);
        Ok((states, jobs, last_jobs, destination.state().checkpoints()?))
    };
    let past = panics::contain(|| configs[0].destination.with(Access::Preview, &options, read));
    for config in configs {
        let if_current = |change: &dyn Fn(&mut Entry)| {
            shared.with(name_of(config), |entry| Arc::ptr_eq(&entry.config, config).then(|| change(entry)));
        };
        let (states, jobs, last_jobs, logs) = match &past {
            Ok(past) => past,
            Err(failure) => {
                if_current(&|entry| schedule_without_history(entry, failure));
                continue;
            }
        };
        let is_own = |job: &&Job| job.sync == config.name;
        let own_logs = logs.iter().filter(|log| log.sync == config.name && !log.is_state);
        own_logs.filter_map(|log| log.position.as_ref()).for_each(|position| config.alerts.learn_of_log(position));
        let mut own_jobs: Vec<Job> = jobs.iter().filter(is_own).cloned().collect();
        // A sync that seldom runs is not among the newest jobs.
        if own_jobs.is_empty() {
            own_jobs.extend(last_jobs.iter().filter(is_own).max_by_key(|job| job.started_at).cloned());
        }
        if_current(&|entry| apply_history(entry, states, &own_jobs));
    }
}

/// A sync whose history cannot be read is still scheduled, so that its run reports the failure.
fn schedule_without_history(entry: &mut Entry, failure: &Error) {
    if !std::mem::replace(&mut entry.lacks_history, true) {
        let message = format!("cannot read the history in {}: {failure}", entry.config.destination);
        tracing::warn!(sync = entry.config.name, "{message}");
        entry.next_run = next_run(entry, Timestamp::now());
    }
    entry.recall = Recall::Done;
}

/// The jobs that have ended, the newest first. Reloads are left out: they have fewer tables, and come ahead of the schedule.
fn full_runs<'j>(jobs: &'j [Job], config: &SyncConfig) -> Vec<&'j Job> {
    let mut whole: Vec<&Job> = Vec::new();
    for job in jobs.iter().rev().filter(|job| matches!(job.status, Status::Succeeded | Status::Failed)) {
        let is_part_of = |last: &&Job| {
            let due = config.schedule.recurrence.as_ref().and_then(|schedule| schedule.after(last.started_at));
            last.status == Status::Succeeded
                && job.tables.len() < last.tables.len()
                && due.is_none_or(|due| job.started_at < due)
        };
        if config.schedule.follows || !whole.last().is_some_and(is_part_of) {
            whole.push(job);
        }
    }
    whole.into_iter().rev().collect()
}

fn apply_history(entry: &mut Entry, states: &[TableState], jobs: &[Job]) {
    let (history, whole) = (&mut entry.history, full_runs(jobs, &entry.config));
    history.roots = roots_of(states, name_of(&entry.config));
    if history.points.is_empty() && !entry.config.schedule.follows {
        jobs.iter().rev().filter_map(Point::of_job).for_each(|point| history.add_point(point, false));
    }
    let succeeded = whole.iter().find(|job| job.status == Status::Succeeded).and_then(|job| job.finished_at);
    entry.fresh_at = entry.fresh_at.or(succeeded).or_else(|| history.roots.iter().map(|root| root.loaded_at).min());
    // An interrupted job is run again at once. After a change of the config, a failed job is too.
    let is_cut_off = |job: &Job| matches!(job.status, Status::Running | Status::Interrupted);
    let is_owed = entry.failures > 0 || (entry.last_start.is_none() && jobs.first().is_some_and(is_cut_off));
    entry.last_start = entry.last_start.max(whole.first().map(|job| job.started_at));
    let has_failed = entry.failures > 0
        || (history.jobs.is_empty() && whole.first().is_some_and(|job| job.status == Status::Failed));
    history.add_stored(jobs.iter().cloned());
    (entry.failures, entry.recall, entry.lacks_history) = (0, Recall::Done, false);
    entry.next_run = next_run(entry, Timestamp::now()).map(|due| if is_owed { Timestamp::now() } else { due });
    entry.failures = has_failed.into();
}

/// Reads the events and rejected records of a job that this process has not run.
pub fn fetch_details(shared: &Shared, config: &SyncConfig, id: &str) {
    let found = config.destination.with(Access::Read, &run_options(&shared.stop), |destination| {
        let Some(job) = destination.history().job(id)? else { return Ok(None) };
        let details = read_details(&job, destination)?;
        Ok(Some(PastJob { job, faults: Vec::new(), details }))
    });
    shared.with(name_of(config), |entry| match found {
        Ok(Some(past)) => entry.history.add(past),
        _ => {
            let details = if found.is_ok() { Details::Read(Vec::new()) } else { Details::Unread };
            if let Some(past) = entry.history.jobs.iter_mut().find(|past| past.job.id == id) {
                past.details = details;
            }
        }
    });
}
