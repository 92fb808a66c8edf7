//! Reads from a destination what has happened there: before the server started, and since then in other processes.

use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use alluvion::{DestinationSpec, SyncConfig, panics};
use alluvion_console::run_options;
use alluvion_core::{Access, Class, Destination, Error, Job, JobError, Result, RowAccess, Status};
use alluvion_engine::RunOptions;
use jiff::Timestamp;

use crate::history::{Details, MOST_JOBS, PastJob, read_details, roots_of};
use crate::state::{Entry, ServerState, Shared, name_of};

/// How many of a destination's newest jobs are read to tell whether anything has changed.
const NEWEST_JOBS: usize = 20;
/// The least time between two readings.
const PAUSE: Duration = Duration::from_secs(3);
/// A history that has never been read is tried this often, whether or not anybody looks.
const RETRY_EVERY: Duration = Duration::from_secs(15);

/// How far the reading of a sync's history is.
#[derive(Default)]
pub struct HistoryPoll {
    /// When it was last tried under the present settings. The sync is scheduled only after that.
    tried_at: Option<Instant>,
    is_under_way: bool,
    /// When the last reading that succeeded began.
    read_at: Option<Timestamp>,
    /// Longer than [`PAUSE`] for a warehouse that is billed while it is awake.
    pause: Duration,
    /// For a database file: its modification time at that reading.
    pub file_time: Option<SystemTime>,
    is_database_file: bool,
    /// Why the destination cannot be read.
    pub error: Option<JobError>,
}

impl HistoryPoll {
    pub fn has_tried(&self) -> bool {
        self.tried_at.is_some()
    }

    pub fn has_read(&self) -> bool {
        self.read_at.is_some()
    }

    fn has_paused(&self) -> bool {
        self.tried_at.is_none_or(|at| at.elapsed() >= self.pause.max(PAUSE))
    }

    /// After the first read, the history is read again only while somebody looks at the page, the API or the metrics.
    fn is_due(&self, looked_at: Option<Instant>) -> bool {
        let is_retried = self.tried_at.is_none_or(|at| !self.has_read() && at.elapsed() >= RETRY_EVERY);
        let is_wanted = looked_at.is_some_and(|at| at.elapsed() < PAUSE) && self.has_read() && self.has_paused();
        !self.is_under_way && (is_retried || is_wanted)
    }
}

/// Starts the reads that are due, one for each destination. They write nothing, so shutdown does not wait for them.
pub fn start_due(state: &mut ServerState, shared: &Arc<Shared>) {
    let looked_at = state.looked_at;
    while let Some(first) = state.syncs.values().find(|entry| entry.poll.is_due(looked_at)) {
        let (spec, shared) = (first.config.destination.clone(), Arc::clone(shared));
        // A job that holds the database file reads the history itself when it ends.
        let holds_file = |entry: &mut Entry| entry.running.as_ref().is_some_and(|job| !job.is_streaming);
        if spec.is_exclusive()
            && state.of_destination(&spec).all(|entry| entry.poll.has_read())
            && state.of_destination(&spec).any(holds_file)
        {
            state.of_destination(&spec).for_each(|entry| entry.poll.tried_at = Some(Instant::now()));
            continue;
        }
        state.of_destination(&spec).for_each(|entry| entry.poll.is_under_way = true);
        std::thread::spawn(move || poll(&shared, &spec));
    }
}

fn poll(shared: &Shared, spec: &DestinationSpec) {
    let (configs, time) = (configs_of(shared, spec), spec.modified_at());
    // A file that is open keeps other programs out, so it is left alone until it has changed.
    let is_unchanged = |entry: &mut Entry| {
        let poll = &entry.poll;
        poll.is_database_file && poll.error.is_none() && poll.file_time == time
    };
    let options = RunOptions { first_wait: Duration::from_millis(50), ..run_options(&shared.stop) };
    let result = if shared.state().of_destination(spec).all(is_unchanged) {
        Ok(())
    } else {
        panics::contain(|| spec.with(Access::Preview, &options, |open| read_news(shared, spec, open, None)))
    };
    for config in &configs {
        shared.with_current(config, |entry| {
            (entry.poll.is_under_way, entry.poll.tried_at) = (false, Some(Instant::now()));
            match &result {
                Ok(()) => entry.poll.file_time = time,
                Err(error) => note_failure(entry, error),
            }
        });
    }
}

/// The sync is still scheduled, since its run may find the destination back.
fn note_failure(entry: &mut Entry, error: &Error) {
    // A file that another program holds for a while is not an error once its history has been read.
    if error.class == Class::Stopped || (error.class == Class::Conflict && entry.poll.has_read()) {
        return;
    }
    let error =
        JobError::from(&error.clone().within(format!("cannot read the history in {}", entry.config.destination)));
    if entry.poll.error.is_none() {
        tracing::warn!(sync = entry.config.name, "{}", error.message);
    }
    entry.poll.error = Some(error);
}

/// Gives the state once no reading has the file open, so that a job is seen to end only when the file is free. A reading
/// that itself waits for another job is not awaited.
pub fn state_once_free<'s>(shared: &'s Shared, spec: &DestinationSpec) -> MutexGuard<'s, ServerState> {
    let started = Instant::now();
    loop {
        let mut state = shared.state();
        let is_open = spec.is_exclusive() && state.of_destination(spec).any(|entry| entry.poll.is_under_way);
        if !is_open || started.elapsed() >= PAUSE || shared.stop.is_requested() {
            return state;
        }
        drop(state);
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn configs_of(shared: &Shared, spec: &DestinationSpec) -> Vec<Arc<SyncConfig>> {
    shared.state().of_destination(spec).map(|entry| Arc::clone(&entry.config)).collect()
}

/// For the end of a job, which has the destination open anyway. `is_pruned` says that the sync has lost jobs there.
pub fn read_after_job(shared: &Shared, config: &SyncConfig, open: &mut dyn Destination, is_pruned: bool) -> Result<()> {
    let is_due = |entry: &mut Entry| entry.poll.has_paused() || !entry.poll.has_read() || entry.poll.error.is_some();
    if is_pruned || config.destination.is_exclusive() || shared.with(name_of(config), is_due) == Some(true) {
        read_news(shared, &config.destination, open, is_pruned.then(|| name_of(config)))?;
    }
    Ok(())
}

/// Reads the history of each of the destination's syncs that has news there.
fn read_news(shared: &Shared, spec: &DestinationSpec, open: &mut dyn Destination, pruned: Option<&str>) -> Result<()> {
    let (began, capabilities) = (Timestamp::now(), open.capabilities());
    let (configs, newest) = (configs_of(shared, spec), open.history().jobs(NEWEST_JOBS)?);
    let is_outdated = |config: &&Arc<SyncConfig>| {
        pruned == Some(name_of(config)) || shared.with(name_of(config), |entry| has_news(entry, &newest)) == Some(true)
    };
    read_histories(shared, &Vec::from_iter(configs.iter().filter(is_outdated)), open, began)?;
    let is_database = capabilities.rows == RowAccess::Update;
    for config in &configs {
        shared.with_current(config, |Entry { poll, .. }| {
            (poll.read_at, poll.tried_at, poll.error) = (Some(began), Some(Instant::now()), None);
            poll.is_database_file = is_database && spec.is_exclusive();
            poll.pause = if is_database && !capabilities.has_locks { capabilities.idle_pause } else { PAUSE };
        });
    }
    Ok(())
}

fn has_news(entry: &Entry, newest: &[Job]) -> bool {
    let Some(read_at) = entry.poll.read_at else { return true };
    let is_new = |job: &Job| job.sync == entry.config.name && !entry.is_running(&job.id) && entry.history.lacks(job);
    let may_have_ended = |job: &Job| {
        job.status == Status::Running && !entry.is_running(&job.id) && newest.iter().all(|other| other.id != job.id)
    };
    newest.get(NEWEST_JOBS - 1).is_some_and(|oldest| oldest.started_at >= read_at)
        || newest.iter().any(is_new)
        || entry.history.jobs.iter().any(|past| may_have_ended(&past.job))
}

fn read_histories(
    shared: &Shared,
    configs: &[&Arc<SyncConfig>],
    open: &mut dyn Destination,
    began: Timestamp,
) -> Result<()> {
    if configs.is_empty() {
        return Ok(());
    }
    let (states, checkpoints) = (open.state().table_states()?, open.state().checkpoints()?);
    let has_follower = configs.iter().any(|config| config.schedule.follows);
    let synced = if has_follower { open.state().synced_at()? } else { Vec::new() };
    for config in configs {
        let jobs = open.history().jobs_of_sync(name_of(config), MOST_JOBS)?;
        let logs = || checkpoints.iter().filter(|log| log.sync == config.name && !log.is_state);
        logs().flat_map(|log| &log.position).for_each(|position| config.alerts.learn_of_log(position));
        let synced_at = |table| synced.iter().find(|(name, _)| name == table).map(|(_, at)| *at);
        let streamed_until =
            logs().flat_map(|log| log.tables.iter().chain(&log.waiting)).map(synced_at).min().flatten();
        shared.with_current(config, |entry| {
            entry.history.replace(jobs, roots_of(&states, name_of(config)), began);
            entry.review();
            if config.schedule.follows && !entry.health.has_failing_table {
                entry.streamed_until = entry.streamed_until.max(streamed_until);
            }
        });
    }
    Ok(())
}

/// Reads the events and rejected records of a job that this process has not run.
pub fn fetch_details(shared: &Shared, config: &SyncConfig, id: &str) {
    let found = config.destination.with(Access::Read, &run_options(&shared.stop), |destination| {
        let Some(job) = destination.history().job(id)? else { return Ok(None) };
        let details = read_details(&job, destination)?;
        Ok(Some(PastJob { job, details, is_unrecorded: false }))
    });
    shared.with(name_of(config), |entry| match found {
        Ok(Some(past)) => {
            entry.history.add(past);
            entry.review();
        }
        _ => {
            let details = if found.is_ok() { Details::Read(Vec::new()) } else { Details::Unread };
            if let Some(past) = entry.history.jobs.iter_mut().find(|past| past.job.id == id) {
                past.details = details;
            }
        }
    });
}
