//! A table that is read window by window. The read goes in *rounds*, in each of which every list gives its next window: the
//! table's one list, or that of each parent. The engine can commit between two rounds.

mod position;
mod repeats;
mod span;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Mutex;

use alluvion_core::{Class, Extract, Output, Position, Range, Result, Table, locked};
use alluvion_source_kit::{Bounds, CursorValue, digest, stored};
use jiff::Timestamp;

use self::position::{Progress, Stored};
use self::span::{Span, drops_repeats};
use super::walk::{Ending, Take, Walk};
use crate::catalog::template::Values;
use crate::catalog::window::{START_FIELD, Window, is_keyed_by_window, shifted};

pub struct Windows<'w> {
    window: &'w Window,
    /// The table being loaded, which may be a child of the table that has the window.
    table: &'w Table,
    /// Where a list without a bookmark begins, and where all end.
    start: Timestamp,
    end: Timestamp,
    began: Timestamp,
    /// `began`, rounded up. `end` is later if the API's clock may be ahead.
    now: Timestamp,
    /// The end of a backfill, if only the API can tell which records lie past it.
    cut: Option<Timestamp>,
    /// Whether the read gives all records from `start` on.
    pub is_whole: bool,
    /// Whether a window that is read again loses the rows that it no longer has.
    sweeps: bool,
    /// A sweep covers the rows of all parents, so their lists advance together from this start.
    common_start: Option<Timestamp>,
    /// The starts of the first and the last window that wait for a sweep.
    to_sweep: Mutex<Option<(Timestamp, Timestamp)>>,
    /// The stored progress of the lists that this read has not reached yet.
    earlier: Mutex<BTreeMap<String, Progress>>,
    lists: Mutex<BTreeMap<String, List>>,
}

struct List {
    progress: Progress,
    /// The start of its next window in this read.
    next: Timestamp,
    sweeps: bool,
}

/// Whether its rows have no time but that of their window.
fn is_report(table: &Table) -> bool {
    table.cursor == [START_FIELD]
}

impl<'w> Windows<'w> {
    /// From `start` until now.
    pub fn all(window: &'w Window, table: &'w Table) -> Self {
        let began = Timestamp::now();
        let now = window.round_up(shifted(began, 1));
        Self {
            window,
            table,
            start: window.start,
            end: window.end_of_read(shifted(began, 1)),
            began,
            now,
            cut: None,
            is_whole: true,
            sweeps: false,
            common_start: None,
            to_sweep: Mutex::default(),
            earlier: Mutex::default(),
            lists: Mutex::default(),
        }
    }

    pub fn after(mut self, position: Option<&Position>, output: &mut dyn Output) -> Result<Self> {
        let (window, table) = (self.window, self.table);
        let takes_over = table.extract == Extract::Incremental && output.takes_over();
        let resume_from = table.resume_from.as_deref().filter(|_| takes_over);
        if let Some(time) = resume_from.and_then(|text| window.parse(text)) {
            (self.start, self.is_whole) = (window.round_down(time).max(self.start), false);
        }
        if let Some(stored) = Stored::read(position, window.start, table, output)? {
            self.common_start = stored.windows.values().map(|earlier| self.start_of(earlier)).min();
            (self.earlier, self.is_whole) = (stored.windows.into(), false);
        }
        let is_read_again = table.extract == Extract::Incremental && output.earlier_position().is_some();
        self.sweeps = is_read_again && is_report(table) && !drops_repeats(table) && !table.hides(START_FIELD);
        Ok(self)
    }

    pub fn within(mut self, bounds: &Bounds) -> Self {
        // Rows that stand for a whole window would be wrong for a part of it.
        let (window, is_by_window) = (self.window, is_keyed_by_window(self.table));
        let from = bounds.start.time().unwrap_or(self.start);
        self.start = if is_by_window { window.start_for(from) } else { window.round_down(from) };
        if let Some(to) = bounds.end.as_ref().and_then(CursorValue::time) {
            let end = if is_by_window { window.end_for(shifted(to, -1)) } else { window.round_up(to) };
            let needs_cut = end < self.end && window.adds_start && window.may_overlap && !is_by_window;
            self.cut = needs_cut.then_some(end);
            self.end = self.end.min(end);
        }
        Self { is_whole: false, ..self }
    }

    pub fn are_read(&self) -> bool {
        locked(&self.lists).values().all(|list| list.next >= self.end)
    }

    /// Gives the next window of the list with these values, if it has one left.
    pub fn read_next(&self, walk: &Walk<'_>, values: &Values, take: Take<'_>) -> Result<Ending> {
        let name = format!("{:x}", digest(values.links().as_bytes()));
        let begun = locked(&self.lists).remove(&name);
        let mut list = begun.map_or_else(|| self.open(&name), Ok)?;
        let ending = if list.next < self.end { self.advance(&mut list, walk, values, take)? } else { Ending::Whole };
        locked(&self.lists).insert(name, list);
        Ok(ending)
    }

    fn advance(&self, list: &mut List, walk: &Walk<'_>, values: &Values, take: Take<'_>) -> Result<Ending> {
        let Self { window, table, now, .. } = *self;
        let (start, end) = (list.next, window.end_for(list.next).min(self.end));
        let span = Span { walk, values, window, table, start, end, cut: self.cut.filter(|cut| *cut == end) };
        let mut has_answered = false;
        let read = span.read(&mut list.progress, &mut |records, time| {
            has_answered = true;
            take(records, time)
        });
        list.next = end;
        let ending = match read {
            // An API that is not ahead of UTC may refuse a future time, so retry up to now.
            Err(error) if end > now && !has_answered && matches!(error.class, Class::System | Class::Data) => {
                list.next = self.end;
                if start >= now {
                    return Ok(Ending::Whole);
                }
                Span { end: now, cut: None, ..span }.read(&mut list.progress, take)?
            }
            read => read?,
        };
        if list.sweeps {
            locked(&self.to_sweep).get_or_insert((start, start)).1 = start;
        }
        Ok(ending)
    }

    fn open(&self, name: &str) -> Result<List> {
        let earlier = locked(&self.earlier).remove(name);
        // A new parent lags behind the others, so sweeping its windows would delete their rows.
        let sweeps = self.sweeps && (earlier.is_some() || self.is_whole);
        let earlier = earlier.unwrap_or(Progress { from: self.start, read_at: None, high: None, seen: Vec::new() });
        let from = self.common_start.filter(|_| sweeps).unwrap_or_else(|| self.start_of(&earlier));
        self.window.check_count(from, self.end)?;
        Ok(List { progress: Progress { from, read_at: Some(self.began), ..earlier }, next: from, sweeps })
    }

    fn start_of(&self, earlier: &Progress) -> Timestamp {
        // `lookback` may have grown. Append ignores that, since it could not tell which of the extra records are new.
        let further = earlier.read_at.filter(|_| self.table.replay_is_safe()).map(|time| self.window.start_after(time));
        further.map_or(earlier.from, |further| further.min(earlier.from)).max(self.start)
    }

    /// The windows of a report that have been read again since the last commit.
    pub fn range_to_sweep(&self) -> Option<Range> {
        let (first, last) = (*locked(&self.to_sweep))?;
        let (start, end) = (self.window.start_text(first), Bound::Included(self.window.start_text(last)));
        Some(Range { fields: vec![START_FIELD.to_owned()], start, end, sweeps: true })
    }

    /// After a change of the request, all windows are swept in one load, so that the mass-delete guard sees them all.
    pub fn may_commit(&self) -> bool {
        !(self.sweeps && self.is_whole)
    }

    pub fn note_commit(&self) {
        *locked(&self.to_sweep) = None;
    }

    /// `has_all` says that every list has been read.
    pub fn position(&self, has_all: bool) -> Position {
        // Under append, keep the progress of vanished parents: one that returns would be read from the start again.
        let forgets = has_all && self.table.replay_is_safe();
        let mut windows = if forgets { BTreeMap::new() } else { locked(&self.earlier).clone() };
        windows.extend(locked(&self.lists).iter().map(|(name, list)| (name.clone(), list.progress.clone())));
        stored(&Stored { start: self.window.start, windows })
    }
}
