//! A table that is read window by window. The read goes in *rounds*, in each of which every list gives its next window: the
//! table's one list, or that of each parent. The engine can commit between two rounds.

mod position;
mod repeats;
mod span;

use std::collections::BTreeMap;
use std::sync::Mutex;

use alluvion_core::{Extract, Output, Position, Result, Table, locked};
use alluvion_source_kit::{CursorValue, digest, stored};
use jiff::Timestamp;

use self::position::{Progress, Stored};
use self::span::Span;
use super::bounds::Bounds;
use super::walk::{Ending, Take, Walk};
use crate::catalog::template::Values;
use crate::catalog::window::{START_FIELD, Window, shifted};

pub struct Windows<'w> {
    window: &'w Window,
    /// The one that is loaded, which may be a child of that with the window.
    table: &'w Table,
    /// Where a list without a bookmark begins, and where all end.
    start: Timestamp,
    end: Timestamp,
    began: Timestamp,
    /// The end of a backfill, if only the API can tell which records lie past it.
    cut: Option<Timestamp>,
    /// Whether the read gives all records from `start` on.
    pub is_whole: bool,
    /// The lists that this read has not come to.
    earlier: Mutex<BTreeMap<String, Progress>>,
    lists: Mutex<BTreeMap<String, List>>,
}

struct List {
    progress: Progress,
    /// The start of its next window in this read.
    next: Timestamp,
}

impl<'w> Windows<'w> {
    /// From `start` until now.
    pub fn all(window: &'w Window, table: &'w Table) -> Self {
        let began = Timestamp::now();
        let (start, end, (earlier, lists)) = (window.start, window.round_up(shifted(began, 1)), Default::default());
        Self { window, table, start, end, began, cut: None, is_whole: true, earlier, lists }
    }

    pub fn after(mut self, position: Option<&Position>, output: &mut dyn Output) -> Result<Self> {
        let (window, table) = (self.window, self.table);
        let takes_over = table.extract == Extract::Incremental && output.takes_over();
        let resume_from = table.resume_from.as_deref().filter(|_| takes_over);
        if let Some(time) = resume_from.and_then(|text| window.parse(text)) {
            (self.start, self.is_whole) = (window.round_down(time).max(self.start), false);
        }
        if let Some(stored) = Stored::read(position, window.start, table, output)? {
            (self.earlier, self.is_whole) = (stored.windows.into(), false);
        }
        Ok(self)
    }

    pub fn within(mut self, bounds: &Bounds) -> Self {
        let (window, end) = (self.window, bounds.end.as_ref().and_then(CursorValue::time));
        // Rows that stand for a whole window would be wrong for a part of it.
        let is_by_window = self.table.key.iter().any(|field| field == START_FIELD);
        let start = bounds.start.time().unwrap_or(self.start);
        self.start = if is_by_window { window.start_for(start) } else { window.round_down(start) };
        let end = end.map(|end| window.round_up(end));
        let end = end.map(|end| if is_by_window { window.end_for(shifted(end, -1)) } else { end });
        self.cut = end.filter(|end| *end < self.end && window.adds_start && window.may_overlap && !is_by_window);
        Self { end: end.map_or(self.end, |end| end.min(self.end)), is_whole: false, ..self }
    }

    pub fn are_read(&self) -> bool {
        locked(&self.lists).values().all(|list| list.next >= self.end)
    }

    /// Gives the next window of the list with these values, if it has one left.
    pub fn read_next(&self, walk: &Walk<'_>, values: &Values, take: Take<'_>) -> Result<Ending> {
        let name = format!("{:x}", digest(values.links().as_bytes()));
        let begun = locked(&self.lists).remove(&name);
        let mut list = begun.unwrap_or_else(|| self.open(&name));
        let mut ending = Ending::Whole;
        if list.next < self.end {
            let (start, end) = (list.next, self.window.end_for(list.next).min(self.end));
            let cut = self.cut.filter(|cut| *cut == end);
            let span = Span { walk, values, window: self.window, table: self.table, start, end, cut };
            ending = span.read(&mut list.progress, take)?;
            list.next = end;
        }
        locked(&self.lists).insert(name, list);
        Ok(ending)
    }

    fn open(&self, name: &str) -> List {
        let earlier = locked(&self.earlier).remove(name);
        let Progress { from, read_at, seen } =
            earlier.unwrap_or(Progress { from: self.start, read_at: None, seen: Vec::new() });
        // `lookback` may have grown. Of the records that this reaches, append could not tell the new ones.
        let further = read_at.filter(|_| self.table.replay_is_safe()).map(|time| self.window.start_after(time));
        let from = further.map_or(from, |further| further.min(from)).max(self.start);
        List { progress: Progress { from, read_at: Some(self.began), seen }, next: from }
    }

    /// `has_all` says that every list has been read.
    pub fn position(&self, has_all: bool) -> Position {
        // A parent that comes back is read from the start, which only a merge can bear.
        let forgets = has_all && self.table.replay_is_safe();
        let mut windows = if forgets { BTreeMap::new() } else { locked(&self.earlier).clone() };
        windows.extend(locked(&self.lists).iter().map(|(name, list)| (name.clone(), list.progress.clone())));
        stored(&Stored { start: self.window.start, windows })
    }
}
