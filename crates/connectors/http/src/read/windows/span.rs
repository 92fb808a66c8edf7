//! The read of one window of one list.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use alluvion_core::{Class, Error, Mode, Result, Table};
use alluvion_source_kit::{CursorValue, digest};
use jiff::Timestamp;

use super::position::{Progress, Seen};
use super::repeats::{Counts, Repeats};
use super::{is_keyed_by_window, is_report};
use crate::catalog::template::Values;
use crate::catalog::window::{DAY, START_FIELD, Window, shifted};
use crate::read::lengths::Lengths;
use crate::read::walk::{Ending, Take, Walk};
use crate::record::Record;

/// The most digests that are kept of one window.
const MOST_SEEN: usize = 500_000;

pub struct Span<'s> {
    pub walk: &'s Walk<'s>,
    pub values: &'s Values,
    pub window: &'s Window,
    pub table: &'s Table,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The records at this edge are left out.
    pub cut: Option<Timestamp>,
}

impl Span<'_> {
    pub fn read(&self, progress: &mut Progress, take: Take<'_>) -> Result<Ending> {
        let Self { window, start, end, .. } = *self;
        let mut past_cut = self.cut.map(|cut| self.at_edge(cut)).transpose()?;
        let (mut repeats, mut edges) = (Repeats::new(&progress.seen, start, end), BTreeMap::new());
        let (added, mut digests) = (Vec::from_iter(window.start_field(start)), Vec::new());
        let (lengths, mut missing_days) = (Lengths::default(), vec![date(start), date(shifted(end, -1))]);
        let next_from = |progress: &Progress| {
            progress.read_at.map_or(end, |time| window.bookmark(time, progress.high).min(end)).max(progress.from)
        };
        let ending = self.request(start, end, &lengths, &mut |records, time| {
            // The server's clock may be behind.
            progress.read_at = progress.read_at.min(Some(time));
            // A time in the future says nothing of how far the API has come.
            let times = records.iter().filter_map(|record| self.time_of(record));
            progress.high = progress.high.max(times.filter(|time| Some(*time) <= progress.read_at).max());
            let (from, mut kept) = (next_from(progress), Vec::new());
            for record in records {
                missing_days.retain(|day| !record.json.contains(day));
                if past_cut.as_mut().is_some_and(|past| past.take(digest(record.identity().as_bytes()))) {
                    continue;
                }
                if drops_repeats(self.table) {
                    let digest = digest(record.identity().as_bytes());
                    self.remember(digest, &record, from, &mut digests)?;
                    if repeats.has(digest, |edge| self.is_shared(&record, digest, edge, &mut edges))? {
                        continue;
                    }
                }
                kept.push(record.with_fields(&added));
            }
            take(kept, time)
        })?;
        // A report by day has 30 records in 30 days. With the first and the last day among them, it has not been cut off.
        let days = (end.as_millisecond() - start.as_millisecond()) / DAY;
        match lengths.longest() {
            Some(length) if length.cast_signed() == days && missing_days.is_empty() => {
                self.walk.lengths.note_whole(self.walk.endpoint, length);
            }
            Some(length) => self.walk.lengths.note(self.walk.endpoint, length),
            None => {}
        }
        if ending == Ending::Whole {
            if is_report(self.table) && self.table.key.is_empty() && repeats.misses_any() {
                let message = format!(
                    "a row of the window from {} has changed or gone, and without a key the stored one cannot be taken back",
                    window.spell(start)
                );
                let hint = format!("set a `key` like [{START_FIELD}, campaign], and run once with --full-refresh");
                return Err(Error::config(message).hint(hint).at_key("window"));
            }
            let from = next_from(progress);
            // Drop the digests that the next read cannot meet, and those that this window's own replace.
            progress.seen.retain(|seen| seen.end > from && !(start < seen.end && seen.end <= end));
            progress.from = from;
        }
        progress.seen.extend((!digests.is_empty()).then_some(Seen { start, end, digests }));
        Ok(ending)
    }

    fn request(&self, start: Timestamp, end: Timestamp, lengths: &Lengths, take: Take<'_>) -> Result<Ending> {
        let (values, floor) =
            (self.window.values_until(end, self.values.clone()), CursorValue::new(&start.to_string(), None));
        let in_window = |error: Error| error.within(format!("in the window from {}", self.window.spell(start)));
        // An error of the engine has to reach it unchanged.
        let mut is_from_take = false;
        let ending = Walk { lengths, ..*self.walk }
            .run(&values, Some(floor), &mut |records, time| take(records, time).inspect_err(|_| is_from_take = true));
        ending.map_err(|error| if is_from_take { error } else { in_window(error) })
    }

    fn time_of(&self, record: &Record) -> Option<Timestamp> {
        self.walk.endpoint.cursor_of(record)?.time()
    }

    /// Keeps the digest of a record that a request from this time on may give again.
    fn remember(&self, digest: u64, record: &Record, from: Timestamp, digests: &mut Vec<u64>) -> Result<()> {
        let least = shifted(from, if self.window.lacks_zone() { -DAY } else { 0 });
        match self.time_of(record).is_none_or(|time| time >= least) {
            true if digests.len() < MOST_SEEN => digests.push(digest),
            true if !self.table.mode.matches_by_key() => {
                let message =
                    format!("over {MOST_SEEN} records of one window may come again, and would be stored twice");
                return Err(Error::config(message)
                    .hint("give the table a `key` and merge, or shorten `window`")
                    .at_key("window"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a record is the one that the window across this edge has given. A report may rightly have equal rows in both.
    fn is_shared(
        &self,
        record: &Record,
        digest: u64,
        edge: Timestamp,
        edges: &mut BTreeMap<Timestamp, Counts>,
    ) -> Result<bool> {
        let (window, key) = (self.window, &self.walk.endpoint.table.key);
        if !window.adds_start || (!key.is_empty() && key.iter().all(|field| field != START_FIELD)) {
            return Ok(true);
        }
        let names_edge = record.json.contains(&if window.is_of_dates() { date(edge) } else { window.spell(edge) });
        if !window.may_overlap || names_edge {
            return Ok(window.may_overlap);
        }
        Ok(match edges.entry(edge) {
            Entry::Occupied(known) => known.into_mut().take(digest),
            Entry::Vacant(unknown) => unknown.insert(self.at_edge(edge)?).take(digest),
        })
    }

    /// The records of a window that ends where it starts. An API that leaves the end out has none, or refuses.
    fn at_edge(&self, edge: Timestamp) -> Result<Counts> {
        let mut counts = Counts::default();
        let read = self.request(edge, edge, &Lengths::default(), &mut |records, _| {
            records.iter().for_each(|record| counts.add(digest(record.identity().as_bytes())));
            Ok(())
        });
        match read {
            Err(error) if !matches!(error.class, Class::System | Class::Data) => Err(error),
            _ => Ok(counts),
        }
    }
}

/// Whether repeated records must be dropped. They are harmless in a merge, and in a history keyed by window.
pub fn drops_repeats(table: &Table) -> bool {
    table.mode != Mode::Merge && !(table.mode.keeps_history() && is_keyed_by_window(table))
}

fn date(time: Timestamp) -> String {
    time.strftime("%F").to_string()
}
