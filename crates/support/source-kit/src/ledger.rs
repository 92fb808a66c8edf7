//! Tells the new rows of a [window](crate::Window) from those that earlier runs have read, by their digests.
//!
//! Rows *behind* the bookmark are many and seldom new, so they are only read if the source's checksum of them has changed.
//! Rows *ahead* of it are nearly all new; the others have a cursor in the future.

use std::collections::HashMap;

use alluvion_core::{Error, Lookback, Output, Result, Table};
use serde::{Deserialize, Serialize};

use crate::digests::{Digests, List, Room, Sketch, shorten};
use crate::is_named;

/// A merge can read the window again if it cannot tell which rows are new, so it needs less room.
const MERGE_ROOM: Room = Room { runs: 2000, cells: 512 };
const APPEND_ROOM: Room = Room { runs: 10_000, cells: 4096 };
/// For rows of which more may change between two jobs than a sketch can decode.
const VOLATILE_ROOM: Room = Room { runs: 500_000, ..APPEND_ROOM };
const VOLATILE_FROM: usize = APPEND_ROOM.cells / 8;

/// The digests of the window's rows that have been read. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    behind: Entries,
    ahead: Entries,
    /// The source's checksum of the rows behind the bookmark.
    pub checksum: Option<String>,
    /// The window's lookback, and whether it is a duration rather than a count.
    lookback: Option<(u64, bool)>,
    /// How many columns the source's key had.
    key_width: usize,
    /// Set for good once many rows behind the bookmark have changed between two jobs. Selects [`VOLATILE_ROOM`].
    is_restless: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Entries {
    contents: Option<Digests>,
    /// Kept under append, for when contents cannot be compared.
    keys: Option<Digests>,
}

/// Where a row lies in the next window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Behind,
    Ahead,
}

impl Side {
    /// The SQL expression whose value [`Self::from_sql`] decodes, built from a window's conditions.
    pub fn sql(is_inside: &str, is_ahead: &str) -> String {
        format!("CASE WHEN {is_ahead} THEN 2 WHEN {is_inside} THEN 1 ELSE 0 END")
    }

    pub fn from_sql(value: i64) -> Option<Self> {
        match value {
            1 => Some(Self::Behind),
            2 => Some(Self::Ahead),
            _ => None,
        }
    }
}

/// The rows to scan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// In the earlier window, and not beyond its greatest values.
    Behind,
    /// The rows of `Behind` that are in the next window too.
    Kept,
    /// In the next window only, which looks further back.
    Gained,
    /// Beyond the earlier window's greatest values.
    Ahead,
}

impl Part {
    /// The SQL condition, from those of the two windows.
    pub fn sql(self, was_inside: &str, was_ahead: &str, is_inside: &str) -> String {
        match self {
            Self::Behind => format!("{was_inside} AND {was_ahead} IS NOT TRUE"),
            Self::Kept => format!("{was_inside} AND {was_ahead} IS NOT TRUE AND {is_inside}"),
            Self::Gained => format!("{was_inside} IS NOT TRUE AND {is_inside}"),
            Self::Ahead => was_ahead.to_owned(),
        }
    }
}

/// The digests of a row.
#[derive(Debug, Clone, Copy)]
pub struct RowDigests {
    content: u64,
    earlier_content: u64,
    key: u64,
}

impl RowDigests {
    /// `content` is a [hash](crate::digest) of the row's values. `earlier_content` hashes only the columns that the
    /// previous job read.
    pub fn new(content: u64, earlier_content: u64, key: RowKey<'_>) -> Self {
        let key = match key {
            RowKey::Serial(key) => crate::digests::digest_of_serial(key),
            RowKey::Other(key) => shorten(crate::digest(key)),
        };
        Self { content: shorten(content), earlier_content: shorten(earlier_content), key }
    }

    fn earlier(&self, by_key: bool) -> u64 {
        if by_key { self.key } else { self.earlier_content }
    }

    fn has_new_key(&self, earlier_keys: Option<&List>) -> bool {
        earlier_keys.is_some_and(|keys| keys.find(self.key).0.is_empty())
    }
}

/// A row's key at the source, or its cursor value if the table has no key.
pub enum RowKey<'k> {
    /// A unique integer key, whose values are often consecutive.
    Serial(i128),
    Other(&'k [u8]),
}

/// Takes a row's side (None outside the next window) and its digests, and returns whether the row is new.
pub type Visit<'v> = &'v mut dyn FnMut(Option<Side>, &dyn Fn() -> RowDigests) -> bool;

/// Access to a source's rows in the earlier window and the next one.
pub trait WindowRows {
    /// Calls `visit` for each row of the part, and loads the rows for which it returns true.
    fn scan(&mut self, part: Part, visit: Visit<'_>) -> Result<()>;

    /// The current checksum of the rows behind the earlier bookmark, if the source can compute one.
    fn checksum(&mut self) -> Result<Option<String>>;
}

/// Finds the rows of one read that the earlier ledger lacks, and builds the ledger for the next read.
pub struct NewRows<'a> {
    table: &'a Table,
    earlier: Ledger,
    next: Ledger,
    /// False if the columns have changed so that no row has its earlier digest.
    pub compares_contents: bool,
    /// Whether all rows of the window may be loaded again if the new ones cannot be identified.
    pub allows_repeats: bool,
    has_guessed: bool,
}

/// Tells which rows of a part are new.
enum Matcher<'e> {
    /// The earlier digests, and how many rows have matched each so far, counted at the index of its first run.
    Earlier(&'e List, Vec<u32>),
    /// The number of new rows with each digest, and the earlier keys. A row with any other key is new too.
    New(HashMap<u64, i16>, Option<&'e List>),
    AllNew,
}

impl Ledger {
    /// Converts the row hashes that state format 1 stored.
    pub fn of_hashes(hashes: &[u64]) -> Self {
        let mut contents = Digests::default();
        hashes.iter().for_each(|hash| contents.add(shorten(*hash), APPEND_ROOM));
        contents.compact(APPEND_ROOM);
        let entries = Entries { keys: hashes.is_empty().then(Digests::default), contents: Some(contents) };
        Self { behind: entries.clone(), ahead: entries, ..Self::default() }
    }

    /// Records the table's lookback as the one that this ledger covers.
    #[must_use]
    pub fn looking_back(self, table: &Table) -> Self {
        let lookback = table.lookback.map(|lookback| match lookback {
            Lookback::Micros(size) => (size, true),
            Lookback::Count(size) => (size, false),
        });
        Self { lookback, ..self }
    }

    /// The lookback with which to read this ledger's window. Append keeps the recorded one, because it could not tell
    /// which rows of a wider window it has already loaded.
    pub fn lookback(&self, table: &Table) -> Option<Lookback> {
        let own =
            self.lookback.map(|(size, is_time)| if is_time { Lookback::Micros(size) } else { Lookback::Count(size) });
        if table.replay_is_safe() { table.lookback } else { own }
    }
}

/// Whether the table is appended to with its key as the cursor, so that an updated row does not count as new.
pub fn appends_by_key(table: &Table) -> bool {
    matches!((table.cursor.as_slice(), table.source.key.as_slice()), ([cursor], [key]) if is_named(key, cursor))
        && !table.replay_is_safe()
}

impl<'a> NewRows<'a> {
    /// `checksum` is that of the rows behind the next bookmark. It must not be taken later than any scan.
    pub fn new(table: &'a Table, mut earlier: Ledger, checksum: Option<String>) -> Self {
        let (appends, key_width) = (!table.replay_is_safe(), table.source.key.len());
        for entries in [&mut earlier.behind, &mut earlier.ahead] {
            entries.keys.take_if(|keys| earlier.key_width != key_width && !keys.is_empty());
        }
        let entries =
            Entries { contents: (!appends_by_key(table)).then(Digests::default), keys: appends.then(Digests::default) };
        let (behind, is_restless) = (entries.clone(), earlier.is_restless);
        let next =
            Ledger { behind, ahead: entries, checksum, lookback: None, key_width, is_restless }.looking_back(table);
        Self { table, earlier, next, compares_contents: true, allows_repeats: !appends, has_guessed: false }
    }

    /// Adds a row to the next ledger. A read of the whole table calls this for every row.
    pub fn note(&mut self, side: Option<Side>, digests: &dyn Fn() -> RowDigests) {
        let Some(side) = side else { return };
        let (room, digests) = (self.room(side), digests());
        let Entries { contents, keys } =
            if side == Side::Behind { &mut self.next.behind } else { &mut self.next.ahead };
        contents.iter_mut().for_each(|contents| contents.add(digests.content, room));
        keys.iter_mut().for_each(|keys| keys.add(digests.key, room));
    }

    /// Loads the new rows. `has_moved` says that the window's floor or the columns have changed. `has_grown` says that
    /// the next window may include rows below the earlier one.
    pub fn load_new(&mut self, rows: &mut dyn WindowRows, has_moved: bool, has_grown: bool) -> Result<()> {
        let Ledger { behind, ahead, checksum, lookback, .. } = std::mem::take(&mut self.earlier);
        let looks_as_far = lookback == self.next.lookback;
        let mut is_unchanged = checksum.is_some() && rows.checksum()? == checksum;
        let kinds = |entries: &Entries| (entries.contents.is_some(), entries.keys.is_some());
        if is_unchanged && !has_moved && looks_as_far && kinds(&behind) == kinds(&self.next.behind) {
            self.next.behind = behind.clone();
        } else if is_unchanged {
            let untouched = self.next.clone();
            self.note_all(rows, Part::Kept)?;
            // A source without snapshots may have gained a row during the scan.
            is_unchanged = rows.checksum()? == checksum;
            if !is_unchanged {
                self.next = untouched;
            }
        }
        if !is_unchanged {
            self.load_new_in(rows, Part::Behind, &behind)?;
        }
        if !self.table.replay_is_safe() && (has_grown || !looks_as_far) {
            self.note_all(rows, Part::Gained)?;
        }
        self.load_new_in(rows, Part::Ahead, &ahead)
    }

    pub fn finish(mut self, output: &mut dyn Output) -> Ledger {
        if self.has_guessed {
            output.warn(
                "thousands of recent rows have changed at once, so this run told new rows by their keys; if one of \
                 those rows had another change that committed late, that version has not been appended"
                    .to_owned(),
            );
        }
        let rooms = [Side::Behind, Side::Ahead].map(|side| self.room(side));
        for (room, entries) in rooms.into_iter().zip([&mut self.next.behind, &mut self.next.ahead]) {
            entries.contents.iter_mut().chain(&mut entries.keys).for_each(|digests| digests.compact(room));
        }
        self.next
    }

    fn room(&self, side: Side) -> Room {
        match self.table.replay_is_safe() {
            false if self.next.is_restless || side == Side::Ahead => VOLATILE_ROOM,
            false => APPEND_ROOM,
            true => MERGE_ROOM,
        }
    }

    fn note_all(&mut self, rows: &mut dyn WindowRows, part: Part) -> Result<()> {
        rows.scan(part, &mut |side, digests| {
            self.note(side, digests);
            false
        })
    }

    fn load_new_in(&mut self, rows: &mut dyn WindowRows, part: Part, earlier: &Entries) -> Result<()> {
        let contents = earlier.contents.as_ref().filter(|_| self.compares_contents).map(|digests| (digests, false));
        let keys = earlier.keys.as_ref().filter(|_| !self.table.replay_is_safe()).map(|digests| (digests, true));
        let choices = if appends_by_key(self.table) { [keys, contents] } else { [contents, keys] };
        let listed_keys = if let Some((Digests::List(list), _)) = keys { Some(list) } else { None };
        let mut has_failed = false;
        for (digests, by_key) in choices.into_iter().flatten() {
            let untouched = self.next.clone();
            let matcher = match digests {
                _ if digests.is_empty() => Some(Matcher::AllNew),
                Digests::List(list) => Some(Matcher::Earlier(list, vec![0; list.runs()])),
                Digests::Sketch(sketch) => {
                    let new = self.survey(rows, part, sketch.clone(), by_key, listed_keys)?;
                    new.map(|new| Matcher::New(new, listed_keys))
                }
            };
            if let Some(matcher) = matcher {
                self.has_guessed |= has_failed && by_key && !self.allows_repeats;
                return self.load(rows, part, matcher, by_key);
            }
            (self.next, has_failed) = (Ledger { is_restless: true, ..untouched }, true);
        }
        if self.allows_repeats { self.load(rows, part, Matcher::AllNew, false) } else { Err(cannot_tell()) }
    }

    /// Finds the digests that are new. Rows with new keys need no room in the sketch, however many they are.
    fn survey(
        &mut self,
        rows: &mut dyn WindowRows,
        part: Part,
        mut sketch: Sketch,
        by_key: bool,
        keys: Option<&List>,
    ) -> Result<Option<HashMap<u64, i16>>> {
        rows.scan(part, &mut |side, digests| {
            let digests = digests();
            if !digests.has_new_key(keys) {
                sketch.add(digests.earlier(by_key), -1);
                // Note the row now: one that first appears during the second scan is not loaded, so must not be noted.
                self.note(side, &|| digests);
            }
            false
        })?;
        let Some(remainder) = sketch.remainder() else { return Ok(None) };
        self.next.is_restless |= remainder.len() >= VOLATILE_FROM;
        let new = remainder.into_iter().filter(|(_, count)| *count < 0);
        Ok(Some(new.map(|(digest, count)| (digest, count.saturating_neg())).collect()))
    }

    fn load(&mut self, rows: &mut dyn WindowRows, part: Part, mut matcher: Matcher<'_>, by_key: bool) -> Result<()> {
        if matches!(&matcher, Matcher::New(new, None) if new.is_empty()) {
            return Ok(());
        }
        let (mut has_ties, mut known) = (false, 0);
        rows.scan(part, &mut |side, digests| {
            if matches!(matcher, Matcher::AllNew) {
                self.note(side, digests);
                return true;
            }
            let digests = digests();
            let has_new_key = matches!(matcher, Matcher::New(_, keys) if digests.has_new_key(keys));
            if has_new_key || matches!(matcher, Matcher::Earlier(..)) {
                self.note(side, &|| digests);
            }
            let (is_new, is_tie) = if has_new_key { (true, false) } else { matcher.meet(digests.earlier(by_key)) };
            (has_ties, known) = (has_ties || is_tie, known + usize::from(!is_new));
            is_new
        })?;
        if let (Part::Behind, Matcher::Earlier(list, _)) = (part, matcher) {
            self.next.is_restless |= list.runs() >= known + VOLATILE_FROM;
        }
        // Identical rows are interchangeable, but rows that merely share a cursor value are not.
        if has_ties && by_key && !self.allows_repeats { Err(cannot_tell()) } else { Ok(()) }
    }
}

impl Matcher<'_> {
    /// Whether the row is new, and whether both new and earlier rows have its digest.
    fn meet(&mut self, digest: u64) -> (bool, bool) {
        match self {
            Self::AllNew => (true, false),
            Self::New(new, _) => match new.get_mut(&digest) {
                None => (false, false),
                Some(0) => (false, true),
                Some(left) => {
                    *left -= 1;
                    (true, false)
                }
            },
            Self::Earlier(list, met) => match list.find(digest) {
                (places, _) if places.is_empty() => (true, false),
                (_, false) => (false, false),
                (places, true) => {
                    met[places.start] = met[places.start].saturating_add(1);
                    let is_new = met[places.start] as usize > places.len();
                    (is_new, is_new)
                }
            },
        }
    }
}

/// The error for a table that was replaced or emptied, so that all its rows lie below the bookmark.
pub fn cursor_restarted() -> Error {
    Error::data("the table's cursor has started again below the bookmark, so append cannot tell which rows it has")
        .hint("load it into another table with `name`, or run once with --full-refresh")
}

fn cannot_tell() -> Error {
    Error::data("the rows near the bookmark have changed so much that append cannot tell which of them it has")
        .hint("name the columns that identify a row with `key` (--key) and merge, or run once with --full-refresh")
}
