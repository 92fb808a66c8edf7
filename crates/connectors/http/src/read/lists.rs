//! The lists of a table: its one list, or one for each of its parent's records.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use alluvion_core::{Class, Error, Extract, Result, Stop, Table};
use alluvion_source_kit::{Bookmarks, Bounds, CursorValue, digest};
use crossbeam_channel::{RecvTimeoutError, bounded};
use jiff::Timestamp;

use super::csv::Findings;
use super::lengths::Lengths;
use super::walk::{Ending, Take, Walk};
use super::windows::Windows;
use crate::HttpSource;
use crate::catalog::Endpoint;
use crate::catalog::template::Values;
use crate::record::{Content, Record};

pub enum Progress<'r> {
    ByCursor(Bookmarks<'r>),
    ByWindow(Windows<'r>),
}

pub struct Lists<'r> {
    pub source: &'r HttpSource,
    pub table: &'r Table,
    /// The table whose cursor counts: the one that is read, or its parent.
    pub cursor_owner: &'r Endpoint,
    pub progress: Progress<'r>,
    pub bounds: Option<Bounds>,
    pub lengths: Lengths,
    pub findings: Mutex<Findings>,
    pub is_preview: bool,
    /// The parents of a `cursor_owner` with windows, cached because each round needs them.
    pub parents: OnceLock<Vec<Values>>,
    /// Whether `cursor_owner` has a cursor and has given any record, and whether any had a value for it.
    pub has_records: AtomicBool,
    pub has_cursors: AtomicBool,
}

impl Lists<'_> {
    /// If `cursor_owner` has windows, this is one round of those.
    pub fn all(&self, endpoint: &Endpoint, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        match &endpoint.options.parent {
            Some(parent) => self.children(endpoint, self.source.endpoint(parent)?, stop, take),
            None => self.list(endpoint, &Values::default(), stop, take),
        }
    }

    /// The records of one list: for a child, that of the parent with these values.
    fn list(&self, endpoint: &Endpoint, values: &Values, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        // Findings about a parent's responses are discarded, since the parent's own read reports them.
        let (of_parent, links) = (Mutex::default(), values.link_fields());
        let findings = if endpoint.table.source.name == self.table.source.name { &self.findings } else { &of_parent };
        let Self { source, lengths, is_preview, .. } = self;
        let walk = Walk { client: &source.client, endpoint, lengths, findings, stop, is_preview: *is_preview };
        let link = |records: Vec<Record>| records.into_iter().map(|record| record.with_fields(&links)).collect();
        if !std::ptr::eq(endpoint, self.cursor_owner) {
            return whole_list(&walk, values, &mut |records, time| take(link(records), time));
        }
        let has_own_cursor = endpoint.window.as_ref().is_none_or(|window| !window.adds_start);
        let mut take_in_bounds = |mut records: Vec<Record>, time| {
            if let Some(bounds) = self.bounds.as_ref().filter(|_| has_own_cursor) {
                let inside = |record: Record| match endpoint.cursor_of(&record) {
                    Some(cursor) => check_order(&cursor)
                        .and_then(|()| bounds.contain(&cursor))
                        .map(|is_in| is_in.then_some(record))
                        .transpose(),
                    // Keep a bad record, since it may be in the range.
                    None => matches!(record.content, Content::Bad(_)).then_some(Ok(record)),
                };
                records = records.into_iter().filter_map(inside).collect::<Result<_>>()?;
            }
            take(link(records), time)
        };
        match (&self.progress, &self.bounds) {
            (Progress::ByWindow(windows), _) => windows.read_next(&walk, values, &mut take_in_bounds),
            (_, Some(bounds)) => walk.run(values, Some(bounds.start.clone()), &mut take_in_bounds),
            _ if endpoint.table.cursor.is_empty() => whole_list(&walk, values, &mut take_in_bounds),
            (Progress::ByCursor(bookmarks), None) => self.new_records(&walk, values, bookmarks, take),
        }
    }

    fn new_records(
        &self,
        walk: &Walk<'_>,
        values: &Values,
        bookmarks: &Bookmarks<'_>,
        take: Take<'_>,
    ) -> Result<Ending> {
        let (endpoint, links, is_incremental) =
            (walk.endpoint, values.link_fields(), self.table.extract == Extract::Incremental);
        // Whether records below the floor are left out. Otherwise the API has chosen them, and may know better.
        let is_exact = !self.table.replay_is_safe() || !endpoint.sends_cursor();
        // If false, these are parent records, and the cursor only saves requests for their children.
        let is_own = endpoint.table.source.name == self.table.source.name;
        // The whole list has come anyway, and a merge can take any of it again.
        let takes_all = is_own && self.table.replay_is_safe() && !endpoint.sends_cursor();
        let mut watermark = bookmarks.open(endpoint.options.parent.is_some().then(|| values.links()).as_deref())?;
        let ending = walk.run(values, watermark.floor.clone(), &mut |records, time| {
            watermark.note_time(time);
            let mut kept = Vec::new();
            for record in records.into_iter().map(|record| record.with_fields(&links)) {
                let cursor = endpoint.cursor_of(&record);
                self.has_records.store(true, Ordering::Relaxed);
                self.has_cursors.fetch_or(cursor.is_some(), Ordering::Relaxed);
                cursor.iter().filter(|_| is_incremental || watermark.floor.is_some()).try_for_each(check_order)?;
                let is_wanted = match cursor {
                    _ if is_exact && watermark.is_before_start(cursor.as_ref()) => false,
                    _ if !is_incremental => true,
                    _ if takes_all => cursor.iter().try_for_each(|cursor| watermark.note(cursor)).map(|()| true)?,
                    _ if is_exact && watermark.is_below_floor(cursor.as_ref()) => {
                        if is_own {
                            watermark.leave_out(record.identity().as_bytes());
                        }
                        false
                    }
                    cursor => watermark.is_new(cursor, record.identity().as_bytes())?,
                };
                kept.extend(is_wanted.then_some(record));
            }
            take(kept, time)
        })?;
        bookmarks.close(watermark, ending == Ending::Whole).map(|()| ending)
    }

    /// Offers the values of each of the parent's records, once.
    fn parents(
        &self,
        child: &Endpoint,
        parent: &Endpoint,
        stop: &Stop,
        offer: &mut dyn FnMut(Values) -> Result<()>,
    ) -> Result<Ending> {
        let has_rounds = std::ptr::eq(child, self.cursor_owner) && child.window.is_some();
        if let Some(known) = self.parents.get().filter(|_| has_rounds) {
            return known.iter().cloned().try_for_each(offer).map(|()| Ending::Whole);
        }
        let (mut requested, mut known) = (HashSet::new(), Vec::new());
        let ending = self.all(parent, stop, &mut |records, _| {
            records.iter().try_for_each(|record| {
                let values = child.values_of_parent(&record.json)?;
                let values = values.filter(|values| requested.insert(digest(values.links().as_bytes())));
                known.extend(values.iter().filter(|_| has_rounds).cloned());
                values.map_or(Ok(()), &mut *offer)
            })
        })?;
        if has_rounds {
            self.parents.get_or_init(|| known);
        }
        Ok(ending)
    }

    /// One thread lists the parents, several request their children, and this one passes the children to `take`.
    fn children(&self, child: &Endpoint, parent: &Endpoint, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        enum Message {
            Records(Vec<Record>, Timestamp),
            End(Result<Ending>),
        }
        let (halt, halted) = (&Stop::default(), || Error::new(Class::Stopped, "the read has ended"));
        let ((offer, offered), (tell, news)) = (bounded::<Values>(256), bounded(1));
        let span = &tracing::Span::current();
        std::thread::scope(|scope| {
            for (offered, tell) in std::iter::repeat_n((offered, tell.clone()), child.options.concurrency.unwrap_or(4))
            {
                scope.spawn(move || {
                    let _span = span.enter();
                    offered.iter().try_for_each(|values| {
                        let mut pass_on =
                            |records, time| tell.send(Message::Records(records, time)).map_err(|_| halted());
                        tell.send(Message::End(self.list(child, &values, halt, &mut pass_on))).ok()
                    })
                });
            }
            scope.spawn(move || {
                let _span = span.enter();
                let ended = self.parents(child, parent, halt, &mut |values| offer.send(values).map_err(|_| halted()));
                drop(tell.send(Message::End(ended)));
            });
            let (mut ending, news) = (Ending::Whole, news);
            let mut gather = || loop {
                stop.check()?;
                match news.recv_timeout(Duration::from_millis(50)) {
                    Ok(Message::Records(records, time)) => take(records, time)?,
                    Ok(Message::End(ended)) => ending = ending.max(ended?),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(ending),
                }
            };
            gather().inspect_err(|_| halt.request())
        })
    }
}

fn check_order(cursor: &CursorValue) -> Result<()> {
    cursor.check_order().map_err(|error| error.hint("set `cursor_format` to its pattern, such as \"%m/%d/%Y\""))
}

/// All of a list's records from `start` on, ignoring any bookmark.
fn whole_list(walk: &Walk<'_>, values: &Values, take: Take<'_>) -> Result<Ending> {
    let endpoint = walk.endpoint;
    let Some(window) = &endpoint.window else {
        return walk.run(values, endpoint.start().map(|start| CursorValue::new(start, endpoint.format.as_ref())), take);
    };
    let windows = Windows::all(window, &endpoint.table);
    loop {
        let ending = windows.read_next(walk, values, take)?;
        if ending != Ending::Whole || windows.are_read() {
            return Ok(ending);
        }
    }
}
