//! A job with a log works in *rounds*. Each round reopens the source, loads the tables that are due, and then streams.
//! A round ends when a table needs a new copy. Under `--follow` it also ends when the source's tables have changed, or
//! a table is due again. So every recovery from an error starts from the source's current state.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvion_core::{Class, Code, Error, Result, Source, SourceTable, Table, TableName, Tenant};

use crate::RunOptions;

/// Under `--follow`: how often the source's tables are listed, and how often one that the log cannot carry is loaded.
const LIST_EVERY: Duration = Duration::from_secs(15);
const LOAD_EVERY: Duration = Duration::from_secs(3600);
/// The wait before a failed table is tried again. It doubles up to [`LOAD_EVERY`].
const FIRST_RETRY: Duration = Duration::from_secs(15);
/// A table whose changes fail more often than this within [`FAILURE_WINDOW`] is not copied again at once.
const MOST_STREAM_FAILURES: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(600);
/// Limits the rounds of a job that does not follow its log.
const MOST_ROUNDS: u32 = 100;

#[derive(Clone, Default)]
pub struct Rounds {
    follows: bool,
    statuses: HashMap<TableName, TableStatus>,
    /// The source's tables as they were at the round's start.
    planned: Vec<SourceShape>,
    /// When the source's tables were last listed. None before the first round.
    listed_at: Option<Instant>,
    count: u32,
    tenants: HashMap<TableName, Tenant>,
    /// The tenant of all planned tables, if they have the same one.
    common_tenant: Tenant,
    /// All tables configured for CDC, including those that have failed or that the log cannot carry.
    pub log_tables: Vec<TableName>,
    /// The log's tables stay locked between rounds, which keeps a second run of the sync out.
    pub locked: Vec<TableName>,
    /// This round should end, and another should follow.
    pub wants_another: bool,
    /// The table whose error ended the round.
    pub culprit: Option<TableName>,
    pub has_streamed: bool,
    pub has_committed: bool,
}

/// What can change about a table even though its config has not.
#[derive(Clone, Default, PartialEq)]
struct SourceShape {
    source: SourceTable,
    log_obstacle: Option<String>,
}

#[derive(Clone, Default)]
struct TableStatus {
    shape: SourceShape,
    /// When the table is next loaded, if it is not streamed.
    due: Option<Instant>,
    failures: u32,
    /// The last failure was because the table stayed locked in the destination.
    was_busy: bool,
    stream_failures: Vec<Instant>,
    needs_copy: bool,
    needs_refresh: bool,
}

impl SourceShape {
    fn of(table: &Table) -> Self {
        Self { source: table.source.clone(), log_obstacle: table.log_obstacle.clone() }
    }
}

impl Rounds {
    pub fn new(options: &RunOptions) -> Self {
        Self { follows: options.follow, ..Self::default() }
    }

    /// Starts a round, and reduces `tables` to those that take part in it.
    pub fn begin(&mut self, planned: &[Table], tables: &mut Vec<(&TableName, &Table)>, options: &RunOptions) {
        (self.planned, self.listed_at) = (planned.iter().map(SourceShape::of).collect(), Some(Instant::now()));
        (self.wants_another, self.count) = (false, self.count.saturating_add(1));
        self.tenants.extend(tables.iter().map(|&(name, table)| (name.clone(), table.tenant.clone())));
        let common = planned.first().filter(|first| planned.iter().all(|table| table.tenant == first.tenant));
        self.common_tenant = common.map(|table| table.tenant.clone()).unwrap_or_default();
        tables.retain(|(name, _)| self.is_first() || self.follows || self.statuses.contains_key(name));
        self.statuses.retain(|name, _| tables.iter().any(|(own, _)| *own == name));
        self.log_tables = tables.iter().filter(|(_, table)| table.wants_log()).map(|&(name, _)| name.clone()).collect();
        tables.retain(|&(name, table)| {
            let shape = SourceShape::of(table);
            let Some(status) = self.statuses.get_mut(name) else {
                let status = TableStatus { shape, needs_refresh: options.refreshes(table), ..TableStatus::default() };
                return self.statuses.insert(name.clone(), status).is_none();
            };
            if status.shape != shape {
                (status.shape, status.due, status.failures) = (shape, None, 0);
                status.stream_failures.clear();
            }
            status.due.take_if(|due| self.follows && *due <= Instant::now());
            table.wants_log() && status.due.is_none()
        });
    }

    /// See [`Tenant::lock_name`]. A tap's tables are unknown when the round begins, so they get the sync's tenant.
    pub fn lock_name(&self, table: &TableName) -> TableName {
        self.tenants.get(table).unwrap_or(&self.common_tenant).lock_name(table)
    }

    pub fn is_first(&self) -> bool {
        self.count == 1
    }

    pub fn goes_on(&self) -> Result<bool> {
        if self.wants_another && !self.follows && self.count >= MOST_ROUNDS {
            let message = "the source's tables keep changing shape, so the log has not been read to its end";
            return Err(Error::conflict(message).hint("run it again"));
        }
        Ok(self.wants_another)
    }

    pub fn is_following(&self) -> bool {
        self.follows && self.has_streamed
    }

    /// Whether this error ends only the round, and fails no table.
    pub fn survives(&self, error: &Error, options: &RunOptions) -> bool {
        self.is_following() && (error.class == Class::Transient || options.stop.is_requested())
    }

    /// Whether the round of a followed log should end.
    pub fn is_over(&mut self, source: &dyn Source) -> bool {
        let is_due =
            |name| self.statuses.get(name).and_then(|status| status.due).is_some_and(|due| due <= Instant::now());
        self.wants_another |= self.log_tables.iter().any(is_due);
        if !self.wants_another && self.listed_at.is_some_and(|at| at.elapsed() >= LIST_EVERY) {
            // If the source is unreachable, ask again later. The stream itself reports a lost connection.
            if let Ok(Some(now)) = source.reopen() {
                self.wants_another = now.tables.iter().map(SourceShape::of).collect::<Vec<_>>() != self.planned;
            }
            self.listed_at = Some(Instant::now());
        }
        self.wants_another
    }

    /// Whether any table of the log has not failed.
    pub fn has_healthy_table(&self) -> bool {
        self.log_tables.iter().filter_map(|name| self.statuses.get(name)).any(|status| status.failures == 0)
    }

    /// The source tables that have not yet had their `--full-refresh`.
    pub fn unrefreshed(&self) -> Vec<String> {
        let waiting = self.statuses.values().filter(|status| status.needs_refresh);
        waiting.map(|status| status.shape.source.name.clone()).collect()
    }

    pub fn needs_refresh(&self, name: &TableName) -> bool {
        self.statuses.get(name).is_some_and(|status| status.needs_refresh)
    }

    pub fn needs_copy(&self, name: &TableName) -> bool {
        self.statuses.get(name).is_some_and(|status| status.needs_copy)
    }

    pub fn copy_again(&mut self, name: &TableName) {
        self.wants_another = true;
        self.statuses.get_mut(name).into_iter().for_each(|status| status.needs_copy = true);
    }

    /// Notes that a table's changes could not be applied. Returns whether a new copy is worth trying.
    pub fn note_stream_failure(&mut self, name: &TableName) -> bool {
        self.wants_another = true;
        self.statuses.get_mut(name).is_some_and(|status| {
            status.stream_failures.retain(|at| at.elapsed() < FAILURE_WINDOW);
            status.stream_failures.push(Instant::now());
            status.stream_failures.len() <= MOST_STREAM_FAILURES
        })
    }

    /// A table that failed last time for being locked gets no retries, since the log's other tables wait meanwhile.
    pub fn limit_tries(&self, name: &TableName, error: Error) -> Error {
        let was_busy = self.statuses.get(name).is_some_and(|status| status.was_busy);
        if was_busy && error.is(Code::TableBusy) { error.into_final() } else { error }
    }

    pub fn note_failure(&mut self, name: &TableName, error: &Error) {
        if let Some(status) = self.statuses.get_mut(name) {
            status.was_busy = error.is(Code::TableBusy);
            let wait = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(status.failures));
            (status.due, status.failures) = (Some(Instant::now() + wait.min(LOAD_EVERY)), status.failures + 1);
        }
    }

    pub fn note_loaded(&mut self, name: &TableName, table: &Table) {
        if let Some(status) = self.statuses.get_mut(name) {
            (status.failures, status.was_busy, status.needs_copy, status.needs_refresh) = (0, false, false, false);
            status.due = table.log_obstacle.as_ref().map(|_| Instant::now() + LOAD_EVERY);
        }
    }
}
