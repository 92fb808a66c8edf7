//! A sync's alerts. The `deduplicator` drops those that the `file` records as sent, and gives the rest to each `handler`.

mod deduplicator;
mod file;
mod handler;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alluvion_core::{ByteSize, Error, LogStatus, Position, Status, Stop, locked};
use alluvion_engine::{Milestone, Report, Shard};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::deduplicator::AlertDeduplicator;
use self::file::AlertFile;
pub use self::handler::{Handler, HandlerKeys};
use crate::config::Input;

/// While a log is followed, a failure that passes within this time raises no alert.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
/// While a log is followed: how often its slot is checked, and undelivered alerts are tried again.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Failure,
    Recovery,
    Drift,
    Guard,
    Stale,
    Slot,
}

/// Serialized as a webhook's body.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    kind: Kind,
    sync: String,
    /// The same in an alert and in its recovery.
    incident: String,
    at: Timestamp,
    title: String,
    message: String,
    hint: Option<String>,
    job_id: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Thresholds {
    pub stale_after: Option<Duration>,
    pub slot_limit: ByteSize,
}

/// The alerts of one sync. Clones share their [`Memory`].
#[derive(Clone, Default)]
pub struct Alerts {
    sync: String,
    handlers: Vec<Handler>,
    thresholds: Thresholds,
    folder: PathBuf,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    alerted: AlertFile,
    /// The last save failed, so the file is out of date.
    is_unsaved: bool,
    job_id: Option<String>,
    failing_since: Option<Instant>,
    /// The tables that are failing in a job that follows a log.
    failed_tables: BTreeSet<String>,
    last_check: Option<Instant>,
}

impl Alerts {
    pub fn new(sync: &str, handlers: Vec<Handler>, thresholds: Thresholds, folder: &Path) -> Self {
        Self { sync: sync.to_owned(), handlers, thresholds, folder: folder.to_owned(), memory: Arc::default() }
    }

    /// Gives each shard its own incidents, since one shard's success is not another's recovery.
    pub fn of_shard(&self, shard: Option<Shard>) -> Self {
        let sync = shard.map_or(self.sync.clone(), |shard| format!("{} (shard {})", self.sync, shard.tag()));
        Self { sync, ..self.clone() }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("alerts-{}.json", hex::encode(&Sha256::digest(&self.sync)[..8])))
    }

    fn change(&self, change: impl FnOnce(&mut AlertDeduplicator<'_>)) {
        let mut memory = locked(&self.memory);
        let is_kept = !self.handlers.is_empty();
        if let Some(stored) = AlertFile::read(&self.path()).filter(|_| is_kept && !memory.is_unsaved) {
            memory.alerted = stored;
        }
        let before = memory.alerted.clone();
        let mut deduplicator = AlertDeduplicator { alerts: self, memory: &mut memory, should_deliver: false };
        change(&mut deduplicator);
        if deduplicator.should_deliver {
            deduplicator.deliver();
        }
        if is_kept
            && memory.alerted != before
            && let Err(error) = memory.alerted.write(&self.path())
            && !std::mem::replace(&mut memory.is_unsaved, true)
        {
            let hint = "name a folder that can be written in ALLUVION_STATE_DIR";
            tracing::warn!(sync = self.sync, hint, "alerts may be repeated: {error}");
        }
    }

    pub fn note(&self, milestone: Milestone<'_>, input: &Input, stop: &Stop) {
        match milestone {
            Milestone::Started(job) => {
                let mut memory = locked(&self.memory);
                (memory.job_id, memory.failing_since, memory.last_check) = (Some(job.id.clone()), None, None);
                memory.failed_tables.clear();
            }
            Milestone::Committed { events, is_first_load: false, .. } if !events.is_empty() => {
                self.change(|deduplicator| deduplicator.drift(events))
            }
            Milestone::Committed { .. } => {}
            Milestone::Failed(table, error) => self.change(|deduplicator| {
                deduplicator.memory.failed_tables.insert(table.to_string());
                deduplicator.fail(&[table.to_string()], std::slice::from_ref(error));
            }),
            Milestone::Recovered(table) => self.change(|deduplicator| {
                deduplicator.memory.failed_tables.remove(&table.to_string());
                deduplicator.memory.last_check = None;
                deduplicator.forget(&[table.to_string()]);
            }),
            Milestone::UpToDate(_) if !locked(&self.memory).failed_tables.is_empty() => {
                if locked(&self.memory).is_check_due() {
                    self.try_again();
                }
            }
            Milestone::Streaming(position) => self.learn_of_log(position),
            // This milestone comes every second, so do the work only when it may change something.
            Milestone::UpToDate(as_of) => {
                let has_failed = locked(&self.memory).failing_since.take().is_some();
                let is_stale = locked(&self.memory).alerted.open.contains("stale:");
                if locked(&self.memory).is_check_due() || has_failed || is_stale {
                    self.change(|deduplicator| deduplicator.succeed(as_of));
                }
            }
            Milestone::Retrying(error) => {
                let lasts =
                    locked(&self.memory).failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE_PERIOD;
                if lasts && locked(&self.memory).is_check_due() {
                    self.note_end(None, std::slice::from_ref(error), false, input, stop);
                }
            }
        }
    }

    /// Call this at the end of a run, even if it failed before a job started.
    pub fn note_end(&self, report: Option<&Report>, errors: &[Error], is_partial: bool, input: &Input, stop: &Stop) {
        self.change(|deduplicator| {
            deduplicator.should_deliver = true;
            deduplicator.memory.job_id = report.map(|report| report.job.id.clone());
            let first_run = *deduplicator.memory.alerted.first_run.get_or_insert_with(Timestamp::now);
            let fresh_at = deduplicator.memory.alerted.fresh_at.unwrap_or(first_run);
            if !errors.is_empty() {
                let tables = |status: Status| -> Vec<String> {
                    let outcomes = report.iter().flat_map(|report| &report.job.tables);
                    outcomes.filter(|table| table.status == status).map(|table| table.name.to_string()).collect()
                };
                deduplicator.fail(&tables(Status::Failed), errors);
                deduplicator.forget(&tables(Status::Succeeded));
                deduplicator.freshness(fresh_at);
            } else if !is_partial {
                deduplicator.succeed(Timestamp::now());
            }
        });
        if self.handlers.iter().any(|handler| handler.takes(Kind::Slot)) {
            self.check_log(input, stop);
        }
    }

    /// For a sync that is not running, or may be stuck. `fresh_at` is when its tables were last all up to date.
    pub fn check_freshness(&self, fresh_at: Timestamp) {
        self.change(|deduplicator| {
            deduplicator.freshness(deduplicator.memory.alerted.fresh_at.unwrap_or(fresh_at).max(fresh_at))
        });
    }

    pub fn try_again(&self) {
        self.change(|deduplicator| deduplicator.should_deliver = true);
    }

    pub fn learn_of_log(&self, position: &Position) {
        self.change(|deduplicator| deduplicator.memory.alerted.log = Some(position.clone()));
    }

    /// Asks the source how much of its log it keeps. Errors are ignored, since an unreachable source raises its own
    /// alert.
    pub fn check_log(&self, input: &Input, stop: &Stop) -> Option<LogStatus> {
        let position = locked(&self.memory).alerted.log.clone().filter(|_| input.has_log())?;
        let status = input.open(stop).ok()?.log()?.status(&position).ok()?;
        if let Some(bytes) = status.retained_bytes {
            self.change(|deduplicator| deduplicator.slot(&status.name, ByteSize(bytes)));
        }
        Some(status)
    }
}

impl Memory {
    /// True once in each [`CHECK_INTERVAL`].
    fn is_check_due(&mut self) -> bool {
        let is_due = self.last_check.is_none_or(|last| last.elapsed() >= CHECK_INTERVAL);
        if is_due {
            self.last_check = Some(Instant::now());
        }
        is_due
    }
}
