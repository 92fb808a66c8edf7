//! A job with a log works in *rounds*. Each opens the source anew, loads the tables that are due, and then streams. It ends
//! when a table needs a new copy, and under `--follow` also when the source's tables have changed or one is due again.
//! So every way back from a fault starts from what the source is like now.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvion_core::{Class, Code, Error, Result, Source, SourceTable, Table, TableName};

use crate::RunOptions;

/// Under `--follow`: how often the source's tables are listed, and how often one that the log cannot carry is loaded.
const LIST_EVERY: Duration = Duration::from_secs(15);
const LOAD_EVERY: Duration = Duration::from_secs(3600);
/// The wait before a failed table is tried again. It doubles up to [`LOAD_EVERY`].
const FIRST_RETRY: Duration = Duration::from_secs(15);
/// A table whose changes fail more often than this within [`CALM`] is not copied again at once.
const MOST_SETBACKS: usize = 3;
const CALM: Duration = Duration::from_secs(600);
/// For a job that does not follow.
const MOST_ROUNDS: u32 = 100;

pub struct Rounds {
    follows: bool,
    turns: HashMap<TableName, Turn>,
    /// The source's tables as they were at the round's start.
    planned: Vec<Outline>,
    listed_at: Instant,
    count: u32,
    /// All tables that want the log, also those that are out of it.
    pub log_tables: Vec<TableName>,
    /// The log's tables stay locked between rounds, which keeps a second run of the sync out.
    pub locked: Vec<TableName>,
    /// The round is to end, and another is to come.
    pub wants_another: bool,
    /// The table that has caused the fault which ended the round.
    pub culprit: Option<TableName>,
    pub has_streamed: bool,
    pub has_committed: bool,
}

/// What of a table can change while its config does not.
#[derive(PartialEq)]
struct Outline {
    source: SourceTable,
    log_obstacle: Option<String>,
}

struct Turn {
    outline: Outline,
    /// When it is next loaded, if it is not streamed.
    due: Option<Instant>,
    failures: u32,
    /// Its last failure was that it stayed locked in the destination.
    was_busy: bool,
    setbacks: Vec<Instant>,
    needs_copy: bool,
    needs_refresh: bool,
}

impl Outline {
    fn of(table: &Table) -> Self {
        Self { source: table.source.clone(), log_obstacle: table.log_obstacle.clone() }
    }
}

impl Rounds {
    pub fn new(options: &RunOptions) -> Self {
        Self {
            follows: options.follow,
            turns: HashMap::new(),
            planned: Vec::new(),
            listed_at: Instant::now(),
            count: 0,
            log_tables: Vec::new(),
            locked: Vec::new(),
            wants_another: false,
            culprit: None,
            has_streamed: false,
            has_committed: false,
        }
    }

    /// Starts a round, and keeps the tables that have a part in it.
    pub fn begin(
        &mut self,
        planned: &[Table],
        tables: &mut Vec<(&TableName, &Table)>,
        is_first: bool,
        options: &RunOptions,
    ) {
        (self.planned, self.listed_at) = (planned.iter().map(Outline::of).collect(), Instant::now());
        (self.wants_another, self.count) = (false, self.count.saturating_add(1));
        tables.retain(|(name, _)| is_first || self.follows || self.turns.contains_key(name));
        self.turns.retain(|name, _| tables.iter().any(|(own, _)| *own == name));
        self.log_tables = tables.iter().filter(|(_, table)| table.wants_log()).map(|&(name, _)| name.clone()).collect();
        tables.retain(|&(name, table)| {
            let outline = Outline::of(table);
            let Some(turn) = self.turns.get_mut(name) else {
                let needs_refresh = options.refreshes(table);
                let turn = Turn {
                    outline,
                    due: None,
                    failures: 0,
                    was_busy: false,
                    setbacks: Vec::new(),
                    needs_copy: false,
                    needs_refresh,
                };
                return self.turns.insert(name.clone(), turn).is_none();
            };
            if turn.outline != outline {
                (turn.outline, turn.due, turn.failures) = (outline, None, 0);
                turn.setbacks.clear();
            }
            turn.due.take_if(|due| self.follows && *due <= Instant::now());
            table.wants_log() && turn.due.is_none()
        });
    }

    pub fn goes_on(&self) -> Result<bool> {
        if self.wants_another && !self.follows && self.count >= MOST_ROUNDS {
            return Err(Error::conflict(
                "the source's tables keep changing shape, so the log has not been read to its end",
            )
            .hint("run it again"));
        }
        Ok(self.wants_another)
    }

    pub fn is_following(&self) -> bool {
        self.follows && self.has_streamed
    }

    /// Whether this error ends only the round, and fails no table.
    pub fn outlasts(&self, error: &Error, options: &RunOptions) -> bool {
        self.is_following() && (error.class == Class::Transient || options.stop.is_requested())
    }

    /// Whether a round that follows should end.
    pub fn is_over(&mut self, source: &dyn Source) -> bool {
        let is_due = |name| self.turns.get(name).and_then(|turn| turn.due).is_some_and(|due| due <= Instant::now());
        self.wants_another |= self.log_tables.iter().any(is_due);
        if !self.wants_another && self.listed_at.elapsed() >= LIST_EVERY {
            // A source that cannot be asked now is asked again later. The stream tells whether it is away.
            if let Ok(Some(now)) = source.reopen() {
                self.wants_another = now.tables.iter().map(Outline::of).collect::<Vec<_>>() != self.planned;
            }
            self.listed_at = Instant::now();
        }
        self.wants_another
    }

    /// Whether any table of the log has not failed.
    pub fn has_sound_table(&self) -> bool {
        self.log_tables.iter().filter_map(|name| self.turns.get(name)).any(|turn| turn.failures == 0)
    }

    /// The source tables that have not yet had their `--full-refresh`.
    pub fn unrefreshed(&self) -> Vec<String> {
        self.turns.values().filter(|turn| turn.needs_refresh).map(|turn| turn.outline.source.name.clone()).collect()
    }

    pub fn needs_refresh(&self, name: &TableName) -> bool {
        self.turns.get(name).is_some_and(|turn| turn.needs_refresh)
    }

    pub fn needs_copy(&self, name: &TableName) -> bool {
        self.turns.get(name).is_some_and(|turn| turn.needs_copy)
    }

    pub fn copy_again(&mut self, name: &TableName) {
        self.wants_another = true;
        self.turns.get_mut(name).into_iter().for_each(|turn| turn.needs_copy = true);
    }

    /// Notes that a table's changes could not be applied, and says whether a new copy is worth a try.
    pub fn note_setback(&mut self, name: &TableName) -> bool {
        self.wants_another = true;
        self.turns.get_mut(name).is_some_and(|turn| {
            turn.setbacks.retain(|at| at.elapsed() < CALM);
            turn.setbacks.push(Instant::now());
            turn.setbacks.len() <= MOST_SETBACKS
        })
    }

    /// A table that has failed for being locked gets only one try, since the rest of its log waits meanwhile.
    pub fn limit_tries(&self, name: &TableName, error: Error) -> Error {
        let was_busy = self.turns.get(name).is_some_and(|turn| turn.was_busy);
        if was_busy && error.is(Code::TableBusy) { error.into_final() } else { error }
    }

    pub fn note_failure(&mut self, name: &TableName, error: &Error) {
        if let Some(turn) = self.turns.get_mut(name) {
            turn.was_busy = error.is(Code::TableBusy);
            let wait = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(turn.failures));
            (turn.due, turn.failures) = (Some(Instant::now() + wait.min(LOAD_EVERY)), turn.failures + 1);
        }
    }

    pub fn note_loaded(&mut self, name: &TableName, table: &Table) {
        if let Some(turn) = self.turns.get_mut(name) {
            (turn.failures, turn.was_busy, turn.needs_copy, turn.needs_refresh) = (0, false, false, false);
            turn.due = table.log_obstacle.as_ref().map(|_| Instant::now() + LOAD_EVERY);
        }
    }
}
