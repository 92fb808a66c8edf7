//! All that the server knows of its syncs. It is locked only for a moment, and never across input or output.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use alluvion::{DestinationSpec, Project, SyncConfig};
use alluvion_core::{
    Attempt, ByteSize, Counts, Error, Job, JobError, JobScope, LogStatus, Status, Stop, TableOutcome, locked,
};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use crate::health::SyncHealth;
use crate::history::History;
use crate::history_poll::HistoryPoll;

pub struct Shared {
    state: Mutex<ServerState>,
    /// The most memory for each job.
    pub memory: ByteSize,
    pub parallel: Option<NonZeroUsize>,
    pub stop: Stop,
}

#[derive(Default)]
pub struct ServerState {
    pub syncs: IndexMap<String, Entry>,
    pub keep_history: Duration,
    /// Why the current project file could not be applied.
    pub config_fault: Option<Error>,
    /// When the API or the metrics were last asked.
    pub looked_at: Option<Instant>,
}

pub struct Entry {
    pub config: Arc<SyncConfig>,
    /// The sync has left the project file, and is kept until its job has ended.
    pub is_removed: bool,
    pub poll: HistoryPoll,
    pub running: Option<Running>,
    /// A run that somebody has asked for, with the source tables to reload, if it is only for those.
    pub request: Option<Vec<String>>,
    /// The start of the last run that was cancelled. That run is not repeated, unless the server restarts.
    pub cancelled_start: Option<Timestamp>,
    /// A failure before this time is tried again at once, as when the settings have changed.
    pub renewed_at: Option<Timestamp>,
    /// A followed sync that has been cancelled stays so until it is asked to run.
    pub is_paused: bool,
    /// `health` and `next_run` are derived from the other fields. Only [`Self::review`] sets them.
    pub health: SyncHealth,
    next_run: Option<Timestamp>,
    /// A followed log has brought all changes up to this time, while no table was failing.
    pub streamed_until: Option<Timestamp>,
    pub known_since: Timestamp,
    pub log: Option<LogStatus>,
    pub history: History,
    /// Since the server started: by status, and by table.
    pub job_counts: BTreeMap<String, u64>,
    pub row_counts: BTreeMap<String, Counts>,
}

pub struct Running {
    pub stop: Stop,
    pub config: Arc<SyncConfig>,
    pub started_at: Timestamp,
    pub attempt: Attempt,
    /// The job was stopped so that a new one can start at once.
    pub restarts: bool,
    /// The job as far as it has committed.
    pub job: Option<Job>,
    pub progress: Option<Progress>,
    pub is_streaming: bool,
    /// The errors of single tables, while a log is followed.
    pub table_faults: Vec<Error>,
    /// Why the log has been lost, while it is tried again.
    pub log_fault: Option<JobError>,
    /// The log has been read to its end at least once.
    pub has_caught_up: bool,
    /// The job has only its alerts left to send, so it holds no destination and does not count towards `--jobs`.
    pub is_ending: bool,
}

#[derive(Clone, Serialize)]
pub struct Progress {
    pub table: String,
    pub phase: &'static str,
    pub rows: u64,
    /// The phase's progress from 0 to 1, if its end is known.
    pub fraction: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Idle,
    Queued,
    Running,
    Following,
    Retrying,
    Stopping,
    Paused,
    Failed,
}

impl Shared {
    pub fn new(project: Project, memory: ByteSize, parallel: Option<NonZeroUsize>, stop: Stop) -> Self {
        let mut state = ServerState::default();
        state.apply(project);
        Self { state: Mutex::new(state), memory, parallel, stop }
    }

    pub fn state(&self) -> MutexGuard<'_, ServerState> {
        locked(&self.state)
    }

    pub fn with<T>(&self, sync: &str, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.state().syncs.get_mut(sync).map(change)
    }

    /// Does nothing if the sync's settings are no longer these.
    pub fn with_current(&self, config: &Arc<SyncConfig>, change: impl FnOnce(&mut Entry)) {
        self.with(name_of(config), |entry| Arc::ptr_eq(&entry.config, config).then(|| change(entry)));
    }
}

impl ServerState {
    /// A job that is running ends under its old config, unless it follows a log, or its sync is gone.
    pub fn apply(&mut self, project: Project) {
        let mut earlier = std::mem::take(&mut self.syncs);
        for config in project.syncs {
            let name = config.name.clone().unwrap_or_default();
            let mut entry = match earlier.shift_remove(&name) {
                Some(entry) if entry.config.digest == config.digest && !entry.is_removed => entry,
                Some(entry) => entry.reconfigured(config),
                None => Entry::new(config),
            };
            entry.review();
            self.syncs.insert(name, entry);
        }
        for (name, entry) in earlier {
            if let Some(running) = &entry.running {
                running.stop.request_as("stopped, since its sync has left the project");
                self.syncs.insert(name, Entry { is_removed: true, ..entry });
            }
        }
        (self.keep_history, self.config_fault) = (project.keep_history, None);
    }

    pub fn listed(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.syncs.iter().filter(|(_, entry)| !entry.is_removed)
    }

    pub fn of_destination(&mut self, spec: &DestinationSpec) -> impl Iterator<Item = &mut Entry> {
        self.syncs.values_mut().filter(move |entry| entry.config.destination.is_same(spec))
    }

    pub fn running(&self) -> impl Iterator<Item = &Running> {
        self.syncs.values().flat_map(|entry| &entry.running)
    }
}

impl Entry {
    fn new(config: SyncConfig) -> Self {
        Self {
            config: Arc::new(config),
            is_removed: false,
            poll: HistoryPoll::default(),
            running: None,
            request: None,
            next_run: None,
            cancelled_start: None,
            renewed_at: None,
            is_paused: false,
            health: SyncHealth::default(),
            streamed_until: None,
            known_since: Timestamp::now(),
            log: None,
            history: History::default(),
            job_counts: BTreeMap::new(),
            row_counts: BTreeMap::new(),
        }
    }

    fn reconfigured(mut self, config: SyncConfig) -> Self {
        self.restart_follower();
        if !self.config.destination.is_same(&config.destination) {
            let Self { running, request, job_counts, row_counts, .. } = self;
            return Self { running, request, job_counts, row_counts, ..Self::new(config) };
        }
        let (config, poll, renewed_at) = (Arc::new(config), HistoryPoll::default(), Some(Timestamp::now()));
        Self { config, is_removed: false, is_paused: false, poll, renewed_at, ..self }
    }

    pub fn restart_follower(&mut self) {
        if let Some(running) = self.running.as_mut().filter(|running| running.config.schedule.follows) {
            running.restarts = true;
            running.stop.request_as("stopped, to start again");
        }
    }

    /// Derives its health and its next run again. This must follow each change of its jobs or its settings.
    pub fn review(&mut self) {
        let following = self.running.as_ref().and_then(Running::verdict_so_far);
        // A job that continues an earlier attempt is judged by that until it has a verdict of its own.
        let is_superseded =
            |job: &Job| self.is_running(&job.id) && (following.is_some() || job.status == Status::Running);
        let past = self.history.jobs.iter().map(|past| &past.job).filter(|job| !is_superseded(job));
        self.health = SyncHealth::of(past.chain(&following), self.config.schedule.follows, self.known_since);
        self.next_run = crate::timetable::next_run(self);
    }

    pub fn errors(&self) -> impl Iterator<Item = &JobError> {
        let log_fault = self.running.iter().flat_map(|running| &running.log_fault);
        self.health.errors.iter().chain(log_fault).chain(&self.poll.error)
    }

    /// When its tables were last all up to date.
    pub fn fresh_at(&self) -> Option<Timestamp> {
        self.health.fresh_at.max(self.streamed_until)
    }

    pub fn running_job(&self) -> Option<&Job> {
        self.running.as_ref()?.job.as_ref()
    }

    /// Whether this server is running that job.
    pub fn is_running(&self, job_id: &str) -> bool {
        self.running_job().is_some_and(|job| job.id == job_id)
    }

    /// The running job, and then the past ones, newest first.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let past = self.history.jobs.iter().map(|past| &past.job);
        self.running_job().into_iter().chain(past.filter(|job| !self.is_running(&job.id)))
    }

    pub fn due_at(&self) -> Option<Timestamp> {
        self.next_run.filter(|_| !self.is_paused && self.poll.has_tried())
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.request.is_some() || self.due_at().is_some_and(|due| due <= now)
    }

    pub fn is_stale(&self, now: Timestamp) -> bool {
        self.config.schedule.stale_after.is_some_and(|limit| self.fresh_at().unwrap_or(self.known_since) + limit <= now)
    }

    pub fn state(&self, now: Timestamp) -> State {
        match &self.running {
            Some(running) if running.stop.is_requested() => State::Stopping,
            Some(running) if running.is_streaming && self.errors().next().is_some() => State::Retrying,
            Some(running) if running.is_streaming => State::Following,
            Some(_) => State::Running,
            None if !self.poll.has_tried() => State::Starting,
            None if self.is_due(now) => State::Queued,
            None if self.is_paused => State::Paused,
            None if self.errors().next().is_some() => State::Failed,
            None => State::Idle,
        }
    }
}

impl Running {
    pub fn is_of_all_tables(&self) -> bool {
        self.attempt.scope == Some(JobScope::AllTables)
    }

    /// A job that follows a log never ends, so this is the record it would have if it ended now. None until it has
    /// caught up or a table has failed.
    fn verdict_so_far(&self) -> Option<Job> {
        let mut job = self.job.clone().filter(|_| self.has_caught_up || !self.table_faults.is_empty())?;
        let is_mended = |table: &TableOutcome| !self.table_faults.iter().any(|fault| fault.is_in_table(&table.name));
        job.tables.retain(|table| table.status == Status::Succeeded || !is_mended(table));
        job.finished_at = Some(Timestamp::now());
        job.end_with(&self.table_faults);
        Some(job)
    }
}

pub fn name_of(config: &SyncConfig) -> &str {
    config.name.as_deref().unwrap_or_default()
}
