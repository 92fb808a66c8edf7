//! When a sync is next due.

use std::time::Duration;

use alluvion_core::Class;
use jiff::Timestamp;

use crate::state::Entry;

const FIRST_BACK_OFF: Duration = Duration::from_secs(5);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(900);

pub fn back_off(failures: u32) -> Duration {
    LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << failures.saturating_sub(1).min(16)))
}

/// Missed runs become one catch-up run.
pub fn next_run(entry: &Entry) -> Option<Timestamp> {
    let (schedule, health) = (&entry.config.schedule, &entry.health);
    if let Some(running) = entry.running.as_ref().filter(|running| running.is_of_all_tables()) {
        return schedule.recurrence.as_ref()?.after(running.started_at);
    }
    let last_start = health.last_run.map(|run| run.started_at).max(entry.cancelled_start);
    let scheduled = match (&schedule.recurrence, last_start) {
        _ if schedule.follows => entry.known_since,
        (Some(recurrence), Some(start)) => recurrence.after(start)?,
        (Some(recurrence), None) => recurrence.first(entry.renewed_at.unwrap_or(entry.known_since))?,
        (None, _) => return None,
    };
    let is_still_wanted = |start: Timestamp| Some(start) > entry.cancelled_start;
    if let Some(start) = health.interrupted_start.filter(|start| is_still_wanted(*start)) {
        return Some(start);
    }
    let last_run = health.last_run.filter(|run| health.failures > 0 && is_still_wanted(run.started_at));
    let Some((run, failed_at)) = last_run.and_then(|run| Some((run, run.failed_at?))) else { return Some(scheduled) };
    if entry.renewed_at >= Some(run.started_at) {
        return entry.renewed_at;
    }
    // A restart may have brought other settings or variables. A run that has loaded rows is too costly to repeat early.
    let may_pass = failed_at < entry.known_since
        || (!run.has_changed_rows && health.errors.iter().all(|error| error.class == Class::Transient));
    let backed_off = failed_at.checked_add(back_off(health.failures)).ok()?;
    Some(if may_pass { backed_off } else { backed_off.max(scheduled) })
}
