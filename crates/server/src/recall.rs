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

/// Of all syncs of a destination.
pub const JOBS_READ: usize = 1000;

/// Reads the history of syncs that share a destination, and schedules them.
pub fn recall(shared: &Shared, configs: &[Arc<SyncConfig>]) {
    let options = RunOptions { first_wait: Duration::from_millis(50), ..run_options(&shared.stop) };
    let read = |destination: &mut dyn Destination| {
        Ok((
            destination.state().table_states()?,
            destination.history().jobs(JOBS_READ)?,
            destination.history().last_jobs()?,
            destination.state().checkpoints()?,
        ))
    };
    let past = panics::contain(|| configs[0].destination.with(Access::Preview, &options, read));
    for config in configs {
        let if_current = |change: &dyn Fn(&mut Entry)| {
            shared.with(name_of(config), |entry| Arc::ptr_eq(&entry.config, config).then(|| change(entry)));
        };
        let (states, jobs, last_jobs, logs) = match &past {
            Ok(past) => past,
            Err(failure) => {
                if_current(&|entry| do_without(entry, failure));
                continue;
            }
        };
        let is_own = |job: &&Job| job.sync == config.name;
        let own_logs = logs.iter().filter(|log| log.sync == config.name && !log.is_state);
        own_logs.filter_map(|log| log.position.as_ref()).for_each(|position| config.alerts.learn_of_log(position));
        // A sync that seldom runs is not among the newest jobs.
        let seldom = last_jobs
            .iter()
            .filter(is_own)
            .max_by_key(|job| job.started_at)
            .filter(|_| !jobs.iter().any(|job| is_own(&job)));
        if_current(&|entry| take_up(entry, states, jobs.iter().filter(is_own).chain(seldom).cloned().collect()));
    }
}

/// It is scheduled all the same, so that its failure is told.
fn do_without(entry: &mut Entry, failure: &Error) {
    if !std::mem::replace(&mut entry.lacks_past, true) {
        let message = format!("cannot read the history in {}: {failure}", entry.config.destination);
        tracing::warn!(sync = entry.config.name, "{message}");
        entry.next_run = next_run(entry, Timestamp::now());
    }
    entry.recall = Recall::Done;
}

/// Those that have ended, the newest first, without the reloads: jobs of fewer tables, ahead of the schedule.
fn whole_jobs<'j>(jobs: &'j [Job], config: &SyncConfig) -> Vec<&'j Job> {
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

fn take_up(entry: &mut Entry, states: &[TableState], jobs: Vec<Job>) {
    let (history, whole) = (&mut entry.history, whole_jobs(&jobs, &entry.config));
    history.roots = roots_of(states, name_of(&entry.config));
    if history.points.is_empty() && !entry.config.schedule.follows {
        jobs.iter().rev().filter_map(Point::of_job).for_each(|point| history.add_point(point, false));
    }
    let succeeded = whole.iter().find(|job| job.status == Status::Succeeded).and_then(|job| job.finished_at);
    entry.fresh_at = entry.fresh_at.or(succeeded).or_else(|| history.roots.iter().map(|root| root.loaded_at).min());
    // A job that was cut off is still owed, and so, after a change of the config, is one that has failed.
    let is_cut_off = |job: &Job| matches!(job.status, Status::Running | Status::Interrupted);
    let is_owed = entry.failures > 0 || (entry.last_start.is_none() && jobs.first().is_some_and(is_cut_off));
    entry.last_start = entry.last_start.max(whole.first().map(|job| job.started_at));
    let has_failed = entry.failures > 0
        || (history.jobs.is_empty() && whole.first().is_some_and(|job| job.status == Status::Failed));
    history.add_stored(jobs.into_iter());
    (entry.failures, entry.recall, entry.lacks_past) = (0, Recall::Done, false);
    entry.next_run = next_run(entry, Timestamp::now()).map(|due| if is_owed { Timestamp::now() } else { due });
    entry.failures = has_failed.into();
}

/// Reads the events and rejected records of a job that this process has not run.
pub fn fetch_details(shared: &Shared, config: &SyncConfig, id: &str) {
    let found = config.destination.with(Access::Read, &run_options(&shared.stop), |destination| {
        Ok(destination
            .history()
            .job(id)?
            .map(|job| read_details(&job, destination).map(|details| (job, details)))
            .transpose()?)
    });
    shared.with(name_of(config), |entry| match found {
        Ok(Some((job, details))) => entry.history.add(PastJob { job, faults: Vec::new(), details }),
        _ => {
            let details = if found.is_ok() { Details::Read(Vec::new()) } else { Details::Unread };
            entry
                .history
                .jobs
                .iter_mut()
                .filter(|past| past.job.id == id)
                .for_each(|past| past.details = details.clone());
        }
    });
}
