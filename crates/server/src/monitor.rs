//! What no job would notice: data that grows stale, a slot that grows, and alerts that are still to be delivered.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::state::{Entry, Shared};

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_LOG_CHECK: u64 = 15;

pub fn run(shared: &Shared) {
    let mut ticks = 0;
    while shared.stop.sleep(TICK).is_ok() {
        let known = |(name, entry): (&String, &Entry)| {
            entry.poll.has_tried().then(|| (name.clone(), Arc::clone(&entry.config)))
        };
        let syncs: Vec<_> = shared.state().listed().filter_map(known).collect();
        for (name, config) in syncs {
            let alerts = &config.alerts;
            // Only staleness is noticed here. A job reports that the data is fresh again.
            let stale_since = |entry: &mut Entry| {
                entry.is_stale(Timestamp::now()).then(|| entry.fresh_at().unwrap_or(entry.known_since))
            };
            if let Some(fresh_at) = shared.with(&name, stale_since).flatten() {
                alerts.check_freshness(fresh_at);
            }
            if ticks % TICKS_PER_LOG_CHECK == 0 {
                alerts.try_again();
                let log = alerts.check_log(&config.input, &shared.stop);
                shared.with(&name, |entry| entry.log = log);
            }
        }
        ticks += 1;
    }
}
