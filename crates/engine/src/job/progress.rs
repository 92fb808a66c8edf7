//! How far a job is, for a progress bar or a page.

use alluvion_core::{Event, EventKind, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The progress report's `events` say what the job waits for.
    Waiting,
    Reading,
    Writing,
    Comparing,
    Committing,
    Committed,
    /// A lane has finished its table, successfully or not.
    Ended,
}

/// The progress callback. Lanes call it from their own threads, one at a time.
pub type OnProgress<'a> = dyn FnMut(Progress<'_>) + Send + 'a;

#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub table: &'a TableName,
    /// Differs between tables that are loaded in parallel.
    pub lane: usize,
    pub phase: Phase,
    /// Records read, or rows written.
    pub rows: u64,
    /// How far the phase is, in a unit of its own.
    pub done: u64,
    pub total: Option<u64>,
    /// New events, so that a long job can show them before it ends.
    pub events: &'a [Event],
}

impl<'a> Progress<'a> {
    /// Counted in rows, with no known total.
    pub(crate) fn new(table: &'a TableName, phase: Phase, rows: u64) -> Self {
        Self { table, lane: 0, phase, rows, done: rows, total: None, events: &[] }
    }
}

/// Shows a message at once, without recording it in the job.
pub fn announce(progress: &mut dyn FnMut(Progress<'_>), table: &TableName, message: String) {
    let events = &[Event::new(EventKind::Warning, table.clone(), None, message)];
    progress(Progress { events, ..Progress::new(table, Phase::Waiting, 0) });
}
