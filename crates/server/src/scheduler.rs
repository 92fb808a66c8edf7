//! Which job starts when.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alluvion::{DestinationSpec, SyncConfig};
use alluvion_console::run_options;
use alluvion_core::{Stop, Trigger};
use alluvion_engine::RunOptions;
use jiff::Timestamp;

use crate::reload::ProjectFile;
use crate::state::{Entry, Running, ServerState, Shared};
use crate::timetable::back_off;
use crate::{history_poll, worker};

const TICK: Duration = Duration::from_millis(50);
const POLL_EVERY: Duration = Duration::from_millis(500);
/// Between two jobs on a DuckDB file, so that a program that waits for it gets its turn.
const GAP: Duration = Duration::from_millis(250);
/// A followed log gets a new job this often, so that its history can be pruned like any other.
const LONGEST_FOLLOW: Duration = Duration::from_secs(86_400);

/// It returns once a signal has come and all jobs have ended.
pub fn run(shared: &Arc<Shared>, mut file: ProjectFile, most_jobs: usize) {
    let (mut workers, mut last_poll) = (Vec::<JoinHandle<()>>::new(), Instant::now());
    // The destinations that take one job at a time, each with when it was last seen in use.
    let mut taken: Vec<(Arc<SyncConfig>, Instant)> = Vec::new();
    while shared.stop.sleep(TICK).is_ok() {
        if last_poll.elapsed() >= POLL_EVERY {
            file.poll(shared);
            last_poll = Instant::now();
        }
        workers.retain(|worker| !worker.is_finished());
        let (mut state, now) = (shared.state(), Timestamp::now());
        state.syncs.retain(|_, entry| !entry.is_removed || entry.running.is_some());
        history_poll::start_due(&mut state, shared);
        renew_followers(&mut state, now);
        let scheduled = || state.running().filter(|job| !job.config.schedule.follows && !job.is_ending);
        let is_busy =
            |destination: &DestinationSpec| scheduled().any(|job| job.config.destination.is_same(destination));
        taken.retain_mut(|(config, seen)| {
            *seen = if is_busy(&config.destination) { Instant::now() } else { *seen };
            seen.elapsed() < GAP
        });
        let mut room = most_jobs.saturating_sub(scheduled().count());
        let may_start = |entry: &Entry| entry.running.is_none() && entry.poll.has_tried() && entry.is_due(now);
        let mut due: Vec<&mut Entry> = state.syncs.values_mut().filter(|entry| may_start(entry)).collect();
        due.sort_by_key(|entry| (entry.request.is_none(), entry.due_at()));
        for entry in due {
            let config = Arc::clone(&entry.config);
            if !config.schedule.follows {
                if room == 0 || taken.iter().any(|(other, _)| other.destination.is_same(&config.destination)) {
                    continue;
                }
                room -= 1;
                taken.extend(config.destination.is_exclusive().then(|| (Arc::clone(&config), Instant::now())));
            }
            workers.extend(start(entry, shared, now));
        }
    }
    shared.state().running().for_each(|job| job.stop.request());
    workers.into_iter().for_each(|worker| drop(worker.join()));
}

/// A schedule beside `follow` is for the sync's other tables, which each job loads before it streams.
fn renew_followers(state: &mut ServerState, now: Timestamp) {
    for entry in state.syncs.values_mut() {
        let Some(Running { started_at, is_streaming: true, config, stop, table_faults, log_fault, .. }) =
            &entry.running
        else {
            continue;
        };
        let scheduled = config.schedule.recurrence.as_ref().and_then(|schedule| schedule.after(*started_at));
        let longest = if table_faults.is_empty() { LONGEST_FOLLOW } else { back_off(entry.health.failures) };
        let renew_at = scheduled.unwrap_or(Timestamp::MAX).min(*started_at + longest);
        if !stop.is_requested() && log_fault.is_none() && renew_at <= now {
            entry.restart_follower();
        }
    }
}

fn start(entry: &mut Entry, shared: &Arc<Shared>, now: Timestamp) -> Option<JoinHandle<()>> {
    let (config, stop, shared) = (Arc::clone(&entry.config), Stop::default(), Arc::clone(shared));
    let (schedule, own_config) = (&config.schedule, Arc::clone(&config));
    let round_start =
        schedule.recurrence.as_ref().map_or(Some(now - LONGEST_FOLLOW), |schedule| schedule.round_start(now));
    let options = RunOptions {
        trigger: if entry.request.is_some() { Trigger::Request } else { Trigger::Schedule },
        refreshed: entry.request.clone().unwrap_or_default(),
        // Rows are appended ahead of the schedule only if somebody asked for a run of all tables.
        appended_since: round_start.filter(|_| entry.request != Some(Vec::new())),
        follow: schedule.follows,
        memory: shared.memory,
        parallel: shared.parallel,
        stop: stop.clone(),
        ..run_options(&shared.stop)
    };
    let attempt = options.attempt();
    // The stack is as large as the main thread's, for deeply nested records. If the spawn fails, the next tick tries
    // again.
    let thread = std::thread::Builder::new().name("job".to_owned()).stack_size(8 << 20);
    let worker = thread.spawn(move || worker::work(&shared, &own_config, options)).ok()?;
    (entry.request, entry.is_paused) = (None, false);
    entry.running = Some(Running {
        stop,
        config,
        started_at: now,
        attempt,
        restarts: false,
        job: None,
        progress: None,
        is_streaming: false,
        table_faults: Vec::new(),
        log_fault: None,
        has_caught_up: false,
        is_ending: false,
    });
    entry.review();
    Some(worker)
}
