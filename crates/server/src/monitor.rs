//! What no job would notice: data that grows stale, a slot that grows, and alerts that are still to be delivered.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::state::{Entry, Recall, Shared};

const TICK: Duration = Duration::from_secs(1);
/// In ticks.
const ROUND: u64 = 15;

pub fn run(shared: &Shared) {
    let mut ticks = 0;
    while shared.stop.sleep(TICK).is_ok() {
        let known = |(name, entry): (&String, &Entry)| {
            (entry.recall == Recall::Done).then(|| (name.clone(), Arc::clone(&entry.config)))
        };
        let syncs: Vec<_> = shared.state().listed().filter_map(known).collect();
        for (name, config) in syncs {
            let alerts = &config.alerts;
            let now = Timestamp::now();
            // It is a job that finds the data fresh again.
            if let Some(Some(fresh_at)) =
                shared.with(&name, |entry| entry.is_stale(now).then(|| entry.fresh_at.unwrap_or(entry.known_since)))
            {
                alerts.check_freshness(fresh_at);
            }
            if ticks % ROUND == 0 {
                alerts.try_again();
                let log = alerts.check_log(&config.input, &shared.stop);
                shared.with(&name, |entry| {
                    entry.log = log;
                    entry.recall = if entry.lacks_past && entry.running.is_none() { Recall::Due } else { entry.recall };
                });
            }
        }
        ticks += 1;
    }
}
