//! Decides when an incident of a sync begins and ends, so that each is alerted once.

use alluvion_core::text::{time, time_between, word};
use alluvion_core::{ByteSize, Code, Error, Event, EventKind, secrets};
use jiff::{SignedDuration, Timestamp};

use super::{Alert, Alerts, Kind, Memory};

const LONGEST_MESSAGE: usize = 2500;
/// An alert that cannot be delivered within this time is dropped.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

pub struct AlertDeduplicator<'d> {
    pub alerts: &'d Alerts,
    pub memory: &'d mut Memory,
    pub should_deliver: bool,
}

/// A tripped guard counts as a failure incident, so the same recovery ends it.
fn incident(kind: Kind) -> String {
    word(if kind == Kind::Guard { Kind::Failure } else { kind })
}

impl AlertDeduplicator<'_> {
    /// Queues an alert. `of` is the kind of incident: a recovery goes only to the handlers that take that kind.
    fn post(&mut self, kind: Kind, of: Kind, title: &str, message: &str, hint: Option<String>) {
        let sync = self.alerts.sync.clone();
        let alert = Alert {
            kind,
            incident: format!("alluvion/{sync}/{}", incident(of)),
            at: Timestamp::now(),
            title: format!("{sync} {title}"),
            message: message.chars().take(LONGEST_MESSAGE).collect(),
            hint,
            job_id: self.memory.job_id.clone(),
            sync,
        };
        let takers = self.alerts.handlers.iter().filter(|handler| match (kind, of) {
            (Kind::Guard, _) => handler.takes(Kind::Guard) || handler.takes(Kind::Failure),
            (Kind::Recovery, Kind::Failure) => handler.takes(kind),
            _ => handler.takes(kind) && handler.takes(of),
        });
        self.memory.alerted.outbox.extend(takers.map(|handler| (handler.id.clone(), alert.clone())));
        self.should_deliver = true;
    }

    /// Records an incident. False if it was open already.
    fn open(&mut self, kind: Kind, subject: &str) -> bool {
        self.memory.alerted.open.insert(format!("{}:{subject}", incident(kind)))
    }

    fn close(&mut self, kind: Kind, title: &str, message: &str) {
        let (open, start) = (&mut self.memory.alerted.open, format!("{}:", incident(kind)));
        if open.extract_if(.., |key| key.starts_with(&start)).count() > 0 {
            self.post(Kind::Recovery, kind, title, message, None);
        }
    }

    /// Alerts when a sync starts to fail, when a further table of it does, and when a guard trips.
    pub fn fail(&mut self, tables: &[String], failures: &[Error]) {
        let (guarded, others): (Vec<&Error>, _) = failures.iter().partition(|failure| failure.is(Code::MassDelete));
        let was_failing =
            self.memory.alerted.open.iter().any(|key| key.starts_with("failure:table") || key == "failure:sync");
        for (kind, title, failures) in
            [(Kind::Guard, "was stopped by the mass-delete guard", guarded), (Kind::Failure, "has failed", others)]
        {
            let is_among = |table: &&String| {
                failures.iter().any(|failure| failure.table.as_ref().is_some_and(|own| own.to_string() == **table))
            };
            let label = if kind == Kind::Guard { "guard" } else { "table" };
            let new_tables =
                tables.iter().filter(is_among).filter(|table| self.open(kind, &format!("{label} {table}"))).count();
            let is_first = kind == Kind::Failure && !failures.is_empty() && !was_failing && self.open(kind, "sync");
            if new_tables > 0 || is_first {
                let (messages, hints): (Vec<_>, Vec<_>) =
                    failures.iter().map(|failure| secrets::shown(failure)).unzip();
                self.post(kind, kind, title, &messages.join("\n"), hints.into_iter().flatten().next());
            }
        }
    }

    /// Closes the incidents of tables that load again while others still fail, so that their next failure is alerted.
    pub fn forget(&mut self, tables: &[String]) {
        for key in tables.iter().flat_map(|table| ["table", "guard"].map(|label| format!("failure:{label} {table}"))) {
            self.memory.alerted.open.remove(&key);
        }
    }

    pub fn succeed(&mut self, as_of: Timestamp) {
        (self.memory.alerted.fresh_at, self.should_deliver) = (Some(as_of), true);
        self.close(Kind::Failure, "has recovered", "all its tables are loaded again");
        self.freshness(as_of);
    }

    pub fn freshness(&mut self, fresh_at: Timestamp) {
        let (now, limit) = (Timestamp::now(), self.alerts.thresholds.stale_after);
        let message = format!("its data is from {}, {} ago", time(fresh_at), time_between(fresh_at, now));
        if limit.is_none_or(|limit| fresh_at + limit > now) {
            self.close(Kind::Stale, "is fresh again", &message);
        } else if self.open(Kind::Stale, "") {
            self.post(Kind::Stale, Kind::Stale, "is stale", &message, None);
        }
    }

    /// The incident ends only at half the limit, so that a slot near the limit does not alert again and again.
    pub fn slot(&mut self, name: &str, retained: ByteSize) {
        let limit = self.alerts.thresholds.slot_limit;
        let message = format!("the source keeps {} of its log for {name}", retained.rounded());
        if retained.0 <= limit.0 / 2 {
            self.close(Kind::Slot, "has caught up with its slot", &message);
        } else if retained > limit && self.open(Kind::Slot, "") {
            let hint =
                "let the sync catch up before the source's disk is full, or drop the slot with `alluvion reset --all`";
            self.post(Kind::Slot, Kind::Slot, "has a growing slot", &message, Some(hint.to_owned()));
        }
    }

    /// Alerts on schema changes. Every job reports an ignored field again, so those are alerted only once.
    pub fn drift(&mut self, events: &[Event]) {
        use EventKind::{ColumnAdded, ColumnRenamed, FieldIgnored, TableCreated, TypeChanged};
        let changes = events.iter().filter(|event| {
            matches!(event.kind, TableCreated | ColumnAdded | ColumnRenamed | TypeChanged | FieldIgnored)
        });
        let lines = changes.map(|event| (event.kind, format!("{}: {}", event.table, event.message)));
        let news: Vec<String> = lines
            .filter(|(kind, line)| *kind != FieldIgnored || self.open(Kind::Drift, line))
            .map(|(_, line)| line)
            .collect();
        if !news.is_empty() {
            self.post(Kind::Drift, Kind::Drift, "has a change of schema", &news.join("\n"), None);
        }
    }

    /// Sends the queued alerts. Those that a handler refuses stay queued, in order. Never fails a job.
    pub fn deliver(&mut self) {
        let mut refusing: Vec<String> = Vec::new();
        self.memory.alerted.outbox.retain(|(id, alert)| {
            let handler = self.alerts.handlers.iter().find(|handler| handler.id == *id);
            let Some(handler) = handler.filter(|_| alert.at + KEPT_FOR > Timestamp::now()) else { return false };
            if refusing.contains(id) {
                return true;
            }
            let Err(error) = handler.send(alert) else { return false };
            tracing::warn!(sync = alert.sync, "{error}; it will be tried again");
            refusing.push(id.clone());
            true
        });
    }
}
