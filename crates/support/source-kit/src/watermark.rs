//! The bookmarks of a source that cannot be asked for its greatest cursor, which is found among the records as they pass.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use alluvion_core::{Error, Extract, Lookback, Output, Position, Result, Table, locked, text};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::seen::{MOST_LISTED, Seen};
use crate::{CursorValue, TimeFormat, Window, digest, read_position, stored};

/// Without a `lookback`, a record is found if it appears within this time of its cursor.
const LATE_BY: SignedDuration = SignedDuration::from_secs(crate::COMMIT_WAIT_SECONDS);
const DAY: SignedDuration = SignedDuration::from_hours(24);
const LATE_REMEDY: &str =
    "merge by a `key`, use `extract: full`, or raise `lookback`; then run once with --full-refresh";

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Stored {
    /// What the cursor is of, and after the last space its name.
    label: String,
    start: Option<String>,
    /// The bookmark of the table's one list, or of each list that `lists` lacks.
    #[serde(flatten)]
    common: Bookmark,
    /// By a digest of the list's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    lists: BTreeMap<String, Bookmark>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Bookmark {
    high: Option<String>,
    /// Where the next read starts, if records may still appear below `high`. Under append, the digests go down to here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    floor: Option<String>,
    /// The digests of the records that the next read will meet again.
    seen: Vec<u64>,
    /// Those of appended records that `high` does not answer for: a read has lacked them, or their cursor is null or greater. Each
    /// list is kept until the floor passes the cursor that stands with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    apart: Vec<(Option<String>, Vec<u64>)>,
    /// The appended records that lie below the floor, and whose digests are no longer listed. None if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    below: Option<Tally>,
}

/// Tells whether two sets of records are the same, without listing them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    count: usize,
    /// Of their digests.
    sum: u64,
}

impl Tally {
    fn with(self, digest: &u64) -> Self {
        Self { count: self.count.saturating_add(1), sum: self.sum.wrapping_add(*digest) }
    }

    fn without(self, digest: &u64) -> Self {
        Self { count: self.count.saturating_sub(1), sum: self.sum.wrapping_sub(*digest) }
    }
}

impl Bookmark {
    fn digests(&self) -> impl Iterator<Item = (&Option<String>, &Vec<u64>)> {
        [(&self.high, &self.seen)].into_iter().chain(self.apart.iter().map(|(high, digests)| (high, digests)))
    }

    fn listed(&self) -> impl Iterator<Item = &u64> {
        self.digests().flat_map(|(_, digests)| digests)
    }
}

static NO_BOOKMARK: Bookmark = Bookmark { high: None, floor: None, seen: Vec::new(), apart: Vec::new(), below: None };

/// Which cursor a table is read by, and from where.
pub struct CursorSpec<'a> {
    pub table: &'a Table,
    /// A bookmark is good only while these two stay the same.
    pub source: String,
    pub cursor: String,
    /// The least value that is wanted.
    pub start: Option<&'a str>,
    pub lookback: Option<Lookback>,
    pub format: Option<&'a TimeFormat>,
}

impl CursorSpec<'_> {
    fn parse(&self, text: Option<&str>) -> Option<CursorValue> {
        text.map(|text| CursorValue::new(text, self.format))
    }
}

/// One read of a table: of its one list, or of a list for each parent, each of which has a bookmark of its own.
pub struct Bookmarks<'a> {
    spec: CursorSpec<'a>,
    /// The read continues where another tool has stopped.
    resumes: bool,
    earlier: Stored,
    /// Whether the read gives all records from `start` on.
    pub is_whole: bool,
    /// The earlier `start` of an appended table, if the present one lies before it.
    filled_from: Option<CursorValue>,
    /// The new bookmarks of the lists that have been read.
    closed: Mutex<BTreeMap<Option<String>, Bookmark>>,
    /// How many records were not appended, although nothing shows that they have been before.
    doubtful: AtomicUsize,
}

impl<'a> Bookmarks<'a> {
    pub fn new(spec: CursorSpec<'a>, position: Option<&Position>, output: &mut dyn Output) -> Result<Self> {
        let (label, appends) = (format!("{} {}", spec.source, spec.cursor), !spec.table.replay_is_safe());
        let is_incremental = spec.table.extract == Extract::Incremental;
        let resume_from = spec.table.resume_from.clone().filter(|_| is_incremental && output.takes_over());
        let resumes = resume_from.is_some();
        let mut earlier = position.filter(|_| is_incremental).map(read_position::<Stored>).transpose()?;
        if let Some(stale) = earlier.take_if(|earlier| earlier.label != label) {
            if appends && stale.label.rsplit_once(' ').is_some_and(|(source, _)| source == spec.source) {
                return Err(Error::config("the cursor has changed, and append would store every record again")
                    .hint("run once with --full-refresh, which loads the table anew")
                    .at_key("cursor"));
            }
            output.warn(Window::STALE.to_owned());
        }
        let earlier_start = earlier.as_ref().and_then(|earlier| spec.parse(earlier.start.as_deref()));
        let filled_from = earlier_start.filter(|own| spec.parse(spec.start).is_none_or(|start| start < *own));
        if filled_from.is_some() {
            output.warn("`start` is earlier than it was, so every record is read again from there".to_owned());
            earlier.take_if(|_| !appends);
        }
        let is_whole = earlier.is_none() && !resumes;
        let common = Bookmark { high: resume_from, ..Bookmark::default() };
        let earlier = earlier.unwrap_or_else(|| Stored { label, common, ..Stored::default() });
        let filled_from = filled_from.filter(|_| appends);
        Ok(Self {
            spec,
            resumes,
            earlier,
            is_whole,
            filled_from,
            closed: Mutex::default(),
            doubtful: AtomicUsize::new(0),
        })
    }

    /// Begins the table's one list, or the one of this name.
    pub fn open(&self, list: Option<&str>) -> Result<Watermark<'_>> {
        let (spec, list) = (&self.spec, list.map(|name| format!("{:x}", digest(name.as_bytes()))));
        // One bookmark for all parents says nothing of a parent that has appeared since, and a merge can do without it.
        let starts_anew = list.is_some() && spec.table.replay_is_safe() && !self.resumes;
        let otherwise = if starts_anew { &NO_BOOKMARK } else { &self.earlier.common };
        let earlier = list.as_ref().and_then(|list| self.earlier.lists.get(list)).unwrap_or(otherwise);
        let (start, high) = (spec.parse(spec.start), spec.parse(earlier.high.as_deref()));
        let floor = spec.parse(earlier.floor.as_deref());
        let reached = match spec.lookback {
            Some(_) => {
                let lowered = high.as_ref().map(|high| high.lowered(spec.lookback)).transpose()?;
                // Append cannot go below its digests, so a greater look-back takes effect as the bookmark moves on.
                lowered.max(floor.filter(|_| !spec.table.replay_is_safe()))
            }
            None => floor.or_else(|| high.clone()),
        };
        let loaded = self.filled_from.clone().zip(reached.clone()).map(|(from, to)| from..to);
        // Until there is a bookmark, every digest is listed.
        let below = if high.is_some() { earlier.below } else { Some(Tally::default()) };
        let below = below.filter(|_| !spec.table.replay_is_safe());
        Ok(Watermark {
            spec,
            list,
            earlier,
            floor: if self.filled_from.is_some() { start.clone() } else { reached.clone().max(start.clone()) },
            start,
            reached,
            loaded,
            high,
            began: None,
            seen: Seen::new(earlier.listed()),
            below,
            left_out: Tally::default(),
            appended: below.map(|below| earlier.listed().fold(below, Tally::with)),
            newest: BinaryHeap::new(),
            recent: Vec::new(),
        })
    }

    /// Ends a list. Unless its read `is_sure` to have had all, its bookmark stays.
    pub fn close(&self, mut watermark: Watermark<'_>, is_sure: bool) -> Result<()> {
        self.doubtful.fetch_add(watermark.count_doubtful()?, Ordering::Relaxed);
        let (list, bookmark) = (watermark.list.take(), watermark.finish(is_sure)?);
        locked(&self.closed).insert(list, bookmark);
        Ok(())
    }

    /// About the lists that have been closed.
    pub fn warning(&self) -> Option<String> {
        let count = Some(self.doubtful.load(Ordering::Relaxed)).filter(|count| *count > 0)?;
        Some(format!(
            "left out {} whose `{}` is below the bookmark; if records can come late, {LATE_REMEDY}",
            text::count_of(count, "record"),
            self.spec.cursor
        ))
    }

    /// `is_sure` says that no list was cut short or left out.
    pub fn finish(self, is_sure: bool) -> Position {
        let mut closed = self.closed.into_inner().unwrap_or_else(PoisonError::into_inner);
        let Stored { label, start, common, mut lists } = self.earlier;
        // A parent that comes back is read from the start, which only a merge can bear.
        if is_sure && self.spec.table.replay_is_safe() {
            lists.clear();
        }
        let common = closed.remove(&None).unwrap_or(if is_sure { Bookmark::default() } else { common });
        lists.extend(closed.into_iter().filter_map(|(list, bookmark)| Some((list?, bookmark))));
        lists.retain(|_, bookmark| *bookmark != common);
        let start = if is_sure || self.filled_from.is_none() { self.spec.start.map(str::to_owned) } else { start };
        stored(&Stored { label, start, common, lists })
    }
}

/// The read of one list.
pub struct Watermark<'b> {
    spec: &'b CursorSpec<'b>,
    list: Option<String>,
    earlier: &'b Bookmark,
    /// Where this read starts; none for all.
    pub floor: Option<CursorValue>,
    start: Option<CursorValue>,
    /// Below this, the earlier reads have had all.
    reached: Option<CursorValue>,
    /// What a backfill meets, but must not append again.
    loaded: Option<Range<CursorValue>>,
    high: Option<CursorValue>,
    began: Option<Timestamp>,
    seen: Seen,
    /// See [`Bookmark::below`].
    below: Option<Tally>,
    /// The records below the floor that this read has met, but for those that `seen` knows.
    left_out: Tally,
    /// All records that have ever been appended, if that is known.
    appended: Option<Tally>,
    /// The records with the greatest cursors, and those with none.
    newest: BinaryHeap<Reverse<(bool, Option<CursorValue>, u64)>>,
    /// Under append, the records so recent that others may still appear among them. They are not in `newest`.
    recent: Vec<(Timestamp, u64)>,
}

impl Watermark<'_> {
    /// Notes the source's time, of which the first counts. A later cursor does not move the bookmark, since a record that
    /// was read earlier may have changed before it.
    pub fn note_time(&mut self, time: Timestamp) {
        self.began.get_or_insert(time);
    }

    pub fn is_below_floor(&self, cursor: Option<&CursorValue>) -> bool {
        is_below(cursor, self.floor.as_ref())
    }

    pub fn is_before_start(&self, cursor: Option<&CursorValue>) -> bool {
        is_below(cursor, self.start.as_ref())
    }

    /// Moves the bookmark. That is all that a reader needs whose records may come twice.
    pub fn note(&mut self, cursor: &CursorValue) -> Result<()> {
        self.check(cursor)?;
        let is_past = cursor.time().zip(self.began).is_none_or(|(time, began)| time <= began);
        if is_past && self.high.as_ref().is_none_or(|high| cursor > high) {
            self.high = Some(cursor.clone());
        }
        Ok(())
    }

    pub fn is_new(&mut self, cursor: Option<CursorValue>, content: &[u8]) -> Result<bool> {
        if let Some(cursor) = &cursor {
            self.note(cursor)?;
            if self.loaded.as_ref().is_some_and(|loaded| loaded.contains(cursor)) {
                return Ok(false);
            }
        }
        let digest = digest(content);
        let appended = cursor.as_ref().filter(|_| !self.spec.table.replay_is_safe());
        match appended.and_then(|cursor| cursor.time().zip(self.late_from(cursor))) {
            Some((time, late_from)) if time >= late_from => self.recent.push((time, digest)),
            _ => self.newest.push(Reverse((cursor.is_none(), cursor, digest))),
        }
        if self.newest.len() > MOST_LISTED + 1 {
            self.newest.pop();
        }
        let is_new = !self.seen.was_read(digest);
        self.appended = self.appended.map(|all| if is_new { all.with(&digest) } else { all });
        Ok(is_new)
    }

    /// Notes a record that is not appended, since it lies below the floor.
    pub fn leave_out(&mut self, content: &[u8]) {
        let digest = digest(content);
        if !self.seen.was_read(digest) {
            self.left_out = self.left_out.with(&digest);
        }
    }

    /// How many of the records that were left out may never have been appended. It fails if one surely has not.
    fn count_doubtful(&self) -> Result<usize> {
        match self.below.zip(self.floor.as_ref()) {
            Some((below, _)) if below == self.left_out => Ok(0),
            Some((below, floor)) if below.count < self.left_out.count => Err(Error::data(format!(
                "a record whose `{}` is less than {} is new, and append cannot tell it from the loaded ones",
                self.spec.cursor, floor.text
            ))
            .hint(LATE_REMEDY)),
            // The source lists only some of its old records, or some have changed.
            Some(_) => Ok(self.left_out.count),
            None => Ok(0),
        }
    }

    fn check(&self, cursor: &CursorValue) -> Result<()> {
        if self.spec.format.is_some() && cursor.time().is_none() {
            return Err(Error::data(format!("the cursor has the value `{}`, which is not a time", cursor.text))
                .hint("check `cursor_format`"));
        }
        match self.high.as_ref().or(self.floor.as_ref()).filter(|other| !other.is_comparable_with(cursor)) {
            Some(other) => Err(Error::data(format!(
                "the cursor has the value `{}`, which cannot be compared with `{}`",
                cursor.text, other.text
            ))
            .hint("if an API counts the time since 1970, set `cursor_format` to unix or unix_ms")),
            None => Ok(()),
        }
    }

    /// The least time that a record can have which appears after this read, for cursors that are spelled like this one.
    fn late_from(&self, cursor: &CursorValue) -> Option<Timestamp> {
        // An API that takes a date may leave out that whole day.
        let margin = if cursor.is_sent_as_date(self.spec.format) { LATE_BY + DAY } else { LATE_BY };
        self.began.filter(|_| self.spec.lookback.is_none())?.checked_sub(margin).ok()
    }

    fn next_floor(&self, high: &CursorValue) -> Result<CursorValue> {
        let Some((time, late_from)) = high.time().zip(self.late_from(high)) else {
            let floor = high.lowered(self.spec.lookback)?;
            return Ok(if self.spec.table.replay_is_safe() { floor } else { self.not_below_reached(floor) });
        };
        let behind = time.duration_since(late_from).as_micros().try_into().unwrap_or(0);
        Ok(self.not_below_reached(high.lowered(Some(Lookback::Micros(behind)))?))
    }

    /// The records below the last floor have not been listed.
    fn not_below_reached(&self, floor: CursorValue) -> CursorValue {
        self.reached.clone().filter(|reached| *reached > floor).unwrap_or(floor)
    }

    /// The earlier digests that this read has not met, unless the floor has passed them.
    fn absent(&mut self) -> Vec<(Option<String>, Vec<u64>)> {
        let mut absent = Vec::new();
        for (high, digests) in self.earlier.digests().filter(|_| !self.spec.table.replay_is_safe()) {
            let unmet = Vec::from_iter(digests.iter().copied().filter(|digest| self.seen.was_read(*digest)));
            if !unmet.is_empty() && !self.is_below_floor(self.spec.parse(high.as_deref()).as_ref()) {
                absent.push((high.clone(), unmet));
            }
        }
        absent
    }

    fn finish(mut self, is_sure: bool) -> Result<Bookmark> {
        let (mut high, mut floor) = (self.earlier.high.clone(), self.earlier.floor.clone());
        let appends = !self.spec.table.replay_is_safe();
        if is_sure {
            self.floor = self.high.as_ref().map(|high| self.next_floor(high)).transpose()?;
            let is_kept = appends || (self.spec.lookback.is_none() && self.floor != self.high);
            floor = self.floor.as_ref().filter(|_| is_kept).map(|floor| floor.text.clone());
            high = self.high.take().map(|high| high.text);
        } else if appends {
            floor = self.reached.take().map(|reached| reached.text);
        }
        let (table, top, mut apart) = (self.spec.table, self.spec.parse(high.as_deref()), Vec::new());
        // Null cursors come first and then the greatest, so those that are kept apart are the first in `seen`.
        for Reverse((_, cursor, digest)) in std::mem::take(&mut self.newest).into_sorted_vec() {
            if !self.is_below_floor(cursor.as_ref()) {
                self.seen.list(digest);
                if !table.replay_is_safe() && (cursor.is_none() || cursor > top) {
                    apart.push((cursor.map(|cursor| cursor.text), vec![digest]));
                }
            }
        }
        let (absent, least) = (self.absent(), self.floor.as_ref().and_then(CursorValue::time));
        let mut seen = self.seen.finish(table)?.split_off(apart.len());
        for (time, digest) in self.recent.into_iter().filter(|(time, _)| Some(*time) >= least) {
            if Some(time) > top.as_ref().and_then(CursorValue::time) {
                apart.push((Some(time.to_string()), vec![digest]));
            } else {
                seen.push(digest);
            }
        }
        apart.extend(absent);
        let bookmark = Bookmark { high, floor, seen, apart, below: None };
        let appended = self.appended.filter(|_| bookmark.high.is_some());
        Ok(Bookmark { below: appended.map(|all| bookmark.listed().fold(all, Tally::without)), ..bookmark })
    }
}

fn is_below(cursor: Option<&CursorValue>, limit: Option<&CursorValue>) -> bool {
    cursor.zip(limit).is_some_and(|(cursor, limit)| cursor.is_comparable_with(limit) && cursor < limit)
}
