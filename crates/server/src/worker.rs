//! The thread of a job, which keeps the server's state up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alluvion::SyncConfig;
use alluvion::job::{self, JobObserver, Outcome};
use alluvion_console::{doing, log_event, log_failure, summary};
use alluvion_core::text::word;
use alluvion_core::{
    Attempt, Class, Counts, Destination, Error, Job, JobError, Result, Status, TableName, TableOutcome,
};
use alluvion_engine::{Milestone, Phase, Report, RunOptions};
use jiff::Timestamp;
use serde_json::json;

use crate::history::{Details, MOST_EVENTS, PastJob, Point, changed_rows, read_details, roots_of};
use crate::history_poll;
use crate::state::{Entry, Progress, Shared, name_of};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

struct ServerObserver<'a> {
    shared: &'a Shared,
    config: &'a SyncConfig,
    details: Details,
    has_read_news: bool,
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
        self.record_earlier_failures(destination)?;
        let pruned_at = self.shared.with(name, |entry| entry.history.pruned_at).flatten();
        let is_pruned = pruned_at.is_none_or(|at| at + keep.min(PRUNE_EVERY) <= now);
        if is_pruned {
            destination.history().prune(&[name], now - keep)?;
            self.shared.with(name, |entry| entry.history.pruned_at = Some(now));
        }
        history_poll::read_after_job(self.shared, self.config, destination, is_pruned)?;
        self.has_read_news = true;
        Ok(())
    }

    /// Stores the jobs that could not start while the destination was away.
    fn record_earlier_failures(&self, destination: &mut dyn Destination) -> Result<()> {
        let is_due = |past: &PastJob| past.is_unrecorded && past.job.tables.is_empty();
        let due = |entry: &mut Entry| Vec::from_iter(entry.history.jobs.iter().filter(|past| is_due(past)).cloned());
        for past in self.shared.with(name_of(self.config), due).unwrap_or_default() {
            destination.history().save_job(&past.job)?;
            self.shared.with(name_of(self.config), |entry| entry.history.add(PastJob { is_unrecorded: false, ..past }));
        }
        Ok(())
    }
}

pub fn work(shared: &Arc<Shared>, config: &SyncConfig, mut options: RunOptions) {
    let name = name_of(config).to_owned();
    let (watched, watched_name) = (Arc::clone(shared), name.clone());
    options.watchers.add(move |milestone| {
        match milestone {
            Milestone::Started(job) => tracing::info!(sync = watched_name, job_id = job.id, "job {} started", job.id),
            Milestone::Failed(_, error) => log_failure(error, Some(&watched_name)),
            _ => {}
        }
        watched.with(&watched_name, |entry| note(entry, milestone));
    });
    let mut observer =
        ServerObserver { shared, config, details: Details::Unread, has_read_news: false, lanes: BTreeMap::new() };
    let outcome = job::run(config, &options, &mut observer);
    let file_time = config.destination.modified_at().filter(|_| observer.has_read_news);
    if let Some(job) = outcome.job() {
        let (headline, counts_json) =
            (summary::headline(&Job { sync: None, ..job.clone() }, false), json!(job.counts()));
        tracing::info!(sync = name, job_id = job.id, status = word(job.status), %counts_json, "{headline}");
    }
    for error in outcome.errors.iter().filter(|error| error.class != Class::Stopped) {
        log_failure(error, Some(&name));
    }
    let mut state = history_poll::state_once_free(shared, &config.destination);
    // Record the file's new time, so that the job's own writes do not trigger a read of the history.
    for entry in state.of_destination(&config.destination).filter(|_| file_time.is_some()) {
        entry.poll.file_time = file_time;
    }
    state.syncs.get_mut(&name).into_iter().for_each(|entry| end(entry, &outcome, observer.details.clone()));
}

fn note(entry: &mut Entry, milestone: Milestone<'_>) {
    let Some(running) = &mut entry.running else { return };
    match milestone {
        Milestone::Started(stamp) => {
            let resumed_at = (stamp.started_at < running.started_at).then_some(running.started_at);
            let attempt = Attempt { resumed_at, ..running.attempt };
            running.job = Some(Job { attempt, ..Job::started(stamp, entry.config.name.clone()) });
        }
        Milestone::Failed(table, error) => {
            running.table_faults.retain(|fault| !fault.is_in_table(table));
            running.table_faults.push(error.clone());
            if let Some(job) = &mut running.job {
                let counts = job.tables.extract_if(.., |own| own.name == *table).last().map(|own| own.counts);
                job.tables.push(failed(table, counts.unwrap_or_default(), error));
            }
            entry.review();
        }
        Milestone::Recovered(table) => {
            running.table_faults.retain(|fault| !fault.is_in_table(table));
            entry.review();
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
                entry.history.add_stream_point(Point::new(extracted_at, Timestamp::now(), rows));
            }
            for root in roots_of(std::slice::from_ref(state), name_of(&entry.config)) {
                entry.history.add_root(root);
            }
        }
        Milestone::Streaming(_) => running.is_streaming = true,
        Milestone::UpToDate(as_of) => {
            (running.log_fault, running.progress) = (None, None);
            entry.streamed_until = if running.table_faults.is_empty() { Some(as_of) } else { entry.streamed_until };
            if !std::mem::replace(&mut running.has_caught_up, true) {
                entry.review();
            }
        }
        Milestone::Retrying(error) => running.log_fault = Some(JobError::from(error)),
    }
}

fn failed(table: &TableName, counts: Counts, error: &Error) -> TableOutcome {
    let (error, hint) = (Some(error.description()), error.hint.clone());
    TableOutcome { name: table.clone(), status: Status::Failed, counts, error, hint }
}

fn end(entry: &mut Entry, outcome: &Outcome, details: Details) {
    let Some(running) = entry.running.take() else { return };
    if let Some(job) = outcome.job() {
        *entry.job_counts.entry(word(job.status)).or_default() += 1;
        let details = if outcome.report.is_some() { details } else { Details::Read(Vec::new()) };
        // A sync that has been given another destination meanwhile starts without a past.
        if running.config.destination.is_same(&entry.config.destination) {
            entry.history.add(PastJob { job: job.clone(), details, is_unrecorded: outcome.is_unrecorded });
        }
    }
    if running.restarts {
        entry.renewed_at = Some(Timestamp::now());
    } else if running.stop.is_requested() && running.is_of_all_tables() {
        entry.is_paused = running.config.schedule.follows;
        entry.cancelled_start = Some(outcome.job().map_or(running.started_at, Job::attempted_at));
    }
    entry.review();
}
