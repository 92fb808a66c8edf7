//! The thread of a job, which keeps the server's state up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alluvion::SyncConfig;
use alluvion::job::{self, JobObserver, Outcome};
use alluvion_console::{doing, log_event, log_failure, summary};
use alluvion_core::text::word;
use alluvion_core::{Class, Counts, Destination, Error, Job, JobStamp, Result, Status, TableName, TableOutcome};
use alluvion_engine::{Milestone, Phase, Report, RunOptions, new_job_id};
use jiff::Timestamp;
use serde_json::json;

use crate::history::{Details, MOST_EVENTS, PastJob, Point, changed_rows, read_details, roots_of};
use crate::recall::JOBS_READ;
use crate::scheduler::next_run;
use crate::state::{Entry, Progress, Shared, name_of};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

struct ServerObserver<'a> {
    shared: &'a Shared,
    config: &'a SyncConfig,
    details: Details,
    /// The tables under way. The page shows the first.
    lanes: BTreeMap<usize, Progress>,
}

impl JobObserver for ServerObserver<'_> {
    fn progress(&mut self, progress: &alluvion_engine::Progress<'_>) {
        progress.events.iter().for_each(|event| log_event(event, self.config.name.as_deref()));
        let fraction =
            progress.total.filter(|total| *total > 0).map(|total| (progress.done as f64 / total as f64).min(1.0));
        let shown =
            Progress { table: progress.table.to_string(), phase: doing(progress.phase), rows: progress.rows, fraction };
        match progress.phase {
            Phase::Committed | Phase::Ended => self.lanes.remove(&progress.lane),
            _ => self.lanes.insert(progress.lane, shown),
        };
        let shown = self.lanes.values().next().cloned();
        self.shared.with(name_of(self.config), |entry| entry.running.as_mut().map(|running| running.progress = shown));
    }

    fn before_alerts(&mut self) {
        self.shared.with(name_of(self.config), |entry| entry.running.as_mut().map(|running| running.is_ending = true));
    }

    fn after_job(&mut self, report: &Report, destination: &mut dyn Destination) {
        if let Err(error) = self.update_history(&report.job, destination) {
            tracing::warn!(sync = self.config.name, "cannot read or prune the history: {error}");
        }
    }
}

impl ServerObserver<'_> {
    fn update_history(&mut self, job: &Job, destination: &mut dyn Destination) -> Result<()> {
        let (name, keep, now) = (name_of(self.config), self.shared.state().keep_history, Timestamp::now());
        if self.shared.stop.is_requested() {
            return Ok(());
        }
        self.details = read_details(job, destination)?;
        let pruned_at = self.shared.with(name, |entry| entry.history.pruned_at).flatten();
        if pruned_at.is_none_or(|at| at + keep.min(PRUNE_EVERY) <= now) {
            destination.history().prune(&[name], now - keep)?;
            let stored = destination.history().jobs(JOBS_READ)?;
            let others = stored.into_iter().filter(|other| other.sync == job.sync && other.id != job.id);
            self.shared.with(name, |entry| {
                entry.history.add_stored(others);
                entry.history.prune(now - keep);
            });
        }
        Ok(())
    }
}

pub fn work(shared: &Arc<Shared>, config: &SyncConfig, mut options: RunOptions) {
    let (name, is_partial) = (name_of(config).to_owned(), options.is_partial());
    let (watched, watched_name) = (Arc::clone(shared), name.clone());
    options.watchers.add(move |milestone| {
        match milestone {
            Milestone::Started(job) => tracing::info!(sync = watched_name, job_id = job.id, "job {} started", job.id),
            Milestone::Failed(_, error) => log_failure(error, Some(&watched_name)),
            _ => {}
        }
        watched.with(&watched_name, |entry| note(entry, milestone, is_partial));
    });
    let mut observer = ServerObserver { shared, config, details: Details::Unread, lanes: BTreeMap::new() };
    let outcome = job::run(config, &options, &mut observer);
    if let Some(Report { job, .. }) = &outcome.report {
        let (headline, counts_json) =
            (summary::headline(&Job { sync: None, ..job.clone() }, false), json!(job.counts()));
        tracing::info!(sync = name, job_id = job.id, status = word(job.status), %counts_json, "{headline}");
    }
    for error in outcome.errors.iter().filter(|error| error.class != Class::Stopped) {
        log_failure(error, Some(&name));
    }
    shared.with(&name, |entry| end(entry, outcome, observer.details, is_partial));
}

fn note(entry: &mut Entry, milestone: Milestone<'_>, is_partial: bool) {
    let Some(running) = &mut entry.running else { return };
    match milestone {
        Milestone::Started(stamp) => {
            // The schedule counts from here, so that the next run comes a whole round after this one's rows.
            running.started_at = Timestamp::now();
            running.job = Some(Job::started(stamp, entry.config.name.clone()));
            entry.last_start = if is_partial { entry.last_start } else { Some(running.started_at) };
        }
        Milestone::Failed(table, error) => {
            entry.failures += u32::from(running.table_faults.is_empty());
            running.table_faults.retain(|fault| !fault.is_in_table(table));
            running.table_faults.push(error.clone());
            entry.faults.clone_from(&running.table_faults);
            if let Some(job) = &mut running.job {
                let counts = job.tables.extract_if(.., |own| own.name == *table).last().map(|own| own.counts);
                job.tables.push(failed(table, counts.unwrap_or_default(), error));
            }
        }
        Milestone::Mended(table) => {
            running.table_faults.retain(|fault| !fault.is_in_table(table));
            entry.faults.clone_from(&running.table_faults);
        }
        Milestone::Committed { outcomes, events, extracted_at, state, .. } => {
            let Some(job) = &mut running.job else { return };
            let is_renewed = |own: &mut TableOutcome| outcomes.iter().any(|outcome| outcome.name == own.name);
            let earlier: Vec<TableOutcome> = job.tables.extract_if(.., is_renewed).collect();
            for outcome in outcomes {
                let before =
                    earlier.iter().find(|own| own.name == outcome.name).map(|own| own.counts).unwrap_or_default();
                *entry.row_counts.entry(outcome.name.to_string()).or_default() += outcome.counts.since(before);
            }
            job.tables.extend_from_slice(outcomes);
            job.events.extend_from_slice(events);
            job.events.drain(..job.events.len().saturating_sub(MOST_EVENTS));
            if running.config.schedule.follows {
                let rows = changed_rows(outcomes).saturating_sub(changed_rows(&earlier));
                entry.history.add_point(Point::new(extracted_at, Timestamp::now(), rows), true);
            }
            for root in roots_of(std::slice::from_ref(state), name_of(&entry.config)) {
                match entry.history.roots.iter_mut().find(|own| own.name == root.name) {
                    Some(own) => *own = root,
                    None => entry.history.roots.push(root),
                }
            }
        }
        Milestone::Streaming(_) => running.is_streaming = true,
        Milestone::Whole(as_of) => {
            (entry.faults, running.progress) = (running.table_faults.clone(), None);
            if entry.faults.is_empty() {
                (entry.fresh_at, entry.failures) = (Some(as_of), 0);
            }
        }
        Milestone::Retrying(error) => entry.faults = [running.table_faults.clone(), vec![error.clone()]].concat(),
    }
}

fn failed(table: &TableName, counts: Counts, error: &Error) -> TableOutcome {
    let (error, hint) = (Some(error.description()), error.hint.clone());
    TableOutcome { name: table.clone(), status: Status::Failed, counts, error, hint }
}

fn end(entry: &mut Entry, Outcome { report, errors: failures, .. }: Outcome, details: Details, is_partial: bool) {
    let (Some(running), now) = (entry.running.take(), Timestamp::now()) else { return };
    let (is_stopped, follows) = (running.stop.is_requested(), running.config.schedule.follows);
    let (mut job, details) = match report {
        Some(report) => (report.job, details),
        None => {
            let stamp = JobStamp { id: new_job_id(running.started_at), started_at: running.started_at };
            let status = if is_stopped { Status::Interrupted } else { Status::Failed };
            let job = Job { status, finished_at: Some(now), ..Job::started(&stamp, entry.config.name.clone()) };
            (job, Details::Read(Vec::new()))
        }
    };
    job.status = if job.status == Status::Succeeded && !failures.is_empty() { Status::Failed } else { job.status };
    *entry.job_counts.entry(word(job.status)).or_default() += 1;
    Point::of_job(&job).filter(|_| !follows).into_iter().for_each(|point| entry.history.add_point(point, false));
    let is_of_table =
        |failure: &&Error| job.tables.iter().any(|table| table.error.is_some() && failure.is_in_table(&table.name));
    let faults = failures.iter().filter(|failure| !is_of_table(failure)).cloned().collect();
    entry.history.add(PastJob { job, faults, details });
    if is_stopped {
        entry.is_paused = follows && !running.restarts;
    } else if !failures.is_empty() {
        (entry.failures, entry.faults) = (entry.failures + 1, failures);
    } else if !is_partial {
        (entry.failures, entry.faults, entry.fresh_at) = (0, Vec::new(), Some(now));
    }
    entry.next_run = next_run(entry, now);
}
