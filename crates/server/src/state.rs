//! All that the server knows of its syncs. It is locked only for a moment, and never across input or output.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use alluvion::{Project, SyncConfig};
use alluvion_core::{ByteSize, Counts, Error, Job, LogStatus, Stop, locked};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use crate::history::History;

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
    /// Why the file as it is now is not in use.
    pub config_fault: Option<Error>,
}

pub struct Entry {
    pub config: Arc<SyncConfig>,
    /// It has left the project, and stays until its job has ended.
    pub is_removed: bool,
    pub recall: Recall,
    /// The history could not be read from the destination, so the monitor has it read again.
    pub lacks_history: bool,
    pub running: Option<Running>,
    /// A run that somebody has asked for, with the source tables to reload, if it is only for those.
    pub request: Option<Vec<String>>,
    pub next_run: Option<Timestamp>,
    /// When the last run of all its tables started.
    pub last_start: Option<Timestamp>,
    /// A followed sync that has been cancelled stays so until it is asked to run.
    pub is_paused: bool,
    /// The runs that have failed since the last success, and why the last one did.
    pub failures: u32,
    pub faults: Vec<Error>,
    /// When its data was last whole.
    pub fresh_at: Option<Timestamp>,
    pub known_since: Timestamp,
    pub log: Option<LogStatus>,
    pub history: History,
    /// Since the server started: by status, and by table.
    pub job_counts: BTreeMap<String, u64>,
    pub row_counts: BTreeMap<String, Counts>,
}

/// How far the reading of a sync's history from its destination is. It is scheduled only after that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recall {
    Due,
    UnderWay,
    Done,
}

pub struct Running {
    pub stop: Stop,
    pub config: Arc<SyncConfig>,
    pub started_at: Timestamp,
    /// The job was stopped so that a new one can start at once.
    pub restarts: bool,
    /// The job as far as it has committed.
    pub job: Option<Job>,
    pub progress: Option<Progress>,
    pub is_streaming: bool,
    /// The errors of single tables, while a log is followed.
    pub table_faults: Vec<Error>,
    /// Only its alerts are left to send, so it holds no destination and does not count towards `--jobs`.
    pub is_ending: bool,
}

#[derive(Clone, Serialize)]
pub struct Progress {
    pub table: String,
    pub phase: &'static str,
    pub rows: u64,
    /// Of the phase, from 0 to 1, if its end is known.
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
}

impl ServerState {
    /// A job that is running ends under its old config, unless it follows a log, or its sync is gone.
    pub fn apply(&mut self, project: Project) {
        let mut earlier = std::mem::take(&mut self.syncs);
        for config in project.syncs {
            let name = config.name.clone().unwrap_or_default();
            let entry = match earlier.shift_remove(&name) {
                Some(entry) if entry.config.digest == config.digest && !entry.is_removed => entry,
                Some(entry) => entry.reconfigured(config),
                None => Entry::new(config),
            };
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

    pub fn running(&self) -> impl Iterator<Item = &Running> {
        self.syncs.values().flat_map(|entry| &entry.running)
    }
}

impl Entry {
    fn new(config: SyncConfig) -> Self {
        Self {
            config: Arc::new(config),
            is_removed: false,
            recall: Recall::Due,
            lacks_history: false,
            running: None,
            request: None,
            next_run: None,
            last_start: None,
            is_paused: false,
            failures: 0,
            faults: Vec::new(),
            fresh_at: None,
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
        Self { config: Arc::new(config), is_removed: false, is_paused: false, recall: Recall::Due, ..self }
    }

    pub fn restart_follower(&mut self) {
        if let Some(running) = self.running.as_mut().filter(|running| running.config.schedule.follows) {
            running.restarts = true;
            running.stop.request_as("stopped, to start again");
        }
    }

    pub fn due_at(&self) -> Option<Timestamp> {
        self.next_run.filter(|_| !self.is_paused)
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.request.is_some() || self.due_at().is_some_and(|due| due <= now)
    }

    pub fn is_stale(&self, now: Timestamp) -> bool {
        self.config.schedule.stale_after.is_some_and(|limit| self.fresh_at.unwrap_or(self.known_since) + limit <= now)
    }

    pub fn state(&self, now: Timestamp) -> State {
        match &self.running {
            Some(running) if running.stop.is_requested() => State::Stopping,
            Some(running) if running.is_streaming && !self.faults.is_empty() => State::Retrying,
            Some(running) if running.is_streaming => State::Following,
            Some(_) => State::Running,
            None if self.recall != Recall::Done => State::Starting,
            None if self.is_due(now) => State::Queued,
            None if self.is_paused => State::Paused,
            None if self.failures > 0 => State::Failed,
            None => State::Idle,
        }
    }
}

pub fn name_of(config: &SyncConfig) -> &str {
    config.name.as_deref().unwrap_or_default()
}
