//! A table's `window`: how time is cut into requests, and how those spell it.

use alluvion_core::{Extract, Lookback, Result, Table, refuse};
use alluvion_source_kit::fields::Scalar;
use alluvion_source_kit::{COMMIT_WAIT_SECONDS, CursorValue, TimeFormat};
use jiff::Timestamp;

use super::template::{Values, WINDOW_END, WINDOW_LAST, WINDOW_START};
use crate::config::EndpointOptions;

/// Records that have no cursor get their window's start as this field, which then is their cursor.
pub const START_FIELD: &str = "_window_start";

/// Lengths are in milliseconds.
pub const DAY: i64 = 86_400_000;
const HOUR: i64 = 3_600_000;
const UNITS: [i64; 5] = [1, 1000, 60_000, HOUR, DAY];
/// How far a local clock can be from UTC.
const MOST_BEHIND: i64 = 12 * HOUR;
const MOST_AHEAD: i64 = 14 * HOUR;
/// The most windows of one list in one read.
const MOST_WINDOWS: i64 = 10_000;
/// The most empty windows that are read again, in case that their records are late.
const MOST_IDLE_WINDOWS: i64 = 100;

pub struct Window {
    /// The start of the first window.
    pub start: Timestamp,
    length: i64,
    /// The smallest time step that the format can express.
    unit: i64,
    format: TimeFormat,
    /// How long after its time a record may still appear.
    delay: i64,
    lookback: i64,
    /// Records get [`START_FIELD`]. The windows are then fixed, at whole multiples of their length from `start`.
    pub adds_start: bool,
    /// Its requests have `{window.end}`, which the API may or may not include.
    pub may_overlap: bool,
}

pub fn shifted(time: Timestamp, millis: i64) -> Timestamp {
    let limit = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(time.as_millisecond().saturating_add(millis)).unwrap_or(limit)
}

/// Rounds down to a whole number of steps from `origin`.
fn round_down(time: Timestamp, origin: Timestamp, step: i64) -> Timestamp {
    shifted(time, -(time.as_millisecond() - origin.as_millisecond()).rem_euclid(step))
}

pub fn is_keyed_by_window(table: &Table) -> bool {
    table.key.iter().any(|field| field == START_FIELD)
}

fn spell(time: Timestamp, format: &TimeFormat) -> String {
    CursorValue::new(&time.to_string(), None).spelled(Some(format))
}

fn lacks_zone(format: &TimeFormat) -> bool {
    let has_offset = |pattern: &str| ["%z", "%:z", "%s"].iter().any(|part| pattern.contains(part));
    matches!(format, TimeFormat::Pattern(pattern) if !has_offset(pattern))
        && spell(Timestamp::UNIX_EPOCH, format).parse::<Timestamp>().is_err()
}

/// The format in which `start` is written, but with a time of day if the windows need that.
fn format_like(start: &str, length: i64) -> TimeFormat {
    TimeFormat::Pattern(String::from(match start.contains(':') {
        false if length % DAY == 0 => "%F",
        true if start.parse::<Timestamp>().is_err() && start.contains(' ') => "%F %T",
        true if start.parse::<Timestamp>().is_err() => "%FT%T",
        _ => "%FT%TZ",
    }))
}

/// Refuses a config under which a window cannot be swept, so that rows the API has withdrawn would stay.
fn check_sweep(table: &Table) -> Result<()> {
    let harm = "rows that the API has withdrawn would stay";
    if table.hides(START_FIELD) {
        return refuse("window", format!("`{START_FIELD}` is left out, so {harm}"), "load that field too");
    }
    if table.mode.keeps_history() && !is_keyed_by_window(table) {
        let hint = format!("add `{START_FIELD}` to `key`, or name the records' time with `cursor`");
        return refuse("key", format!("the history's key lacks `{START_FIELD}`, so {harm}"), hint);
    }
    Ok(())
}

impl Window {
    /// `sends` says whether the request has a placeholder.
    pub fn new(
        table: &Table,
        options: &EndpointOptions,
        format: Option<&TimeFormat>,
        sends: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        let Some(text) = &options.window else { return Ok(None) };
        let length = match Lookback::try_from(text.clone()) {
            Ok(Lookback::Micros(micros @ 1_000_000..)) => (micros / 1000).cast_signed(),
            _ => {
                return refuse(
                    "window",
                    format!("`{text}` is not a valid length for a window"),
                    "use a time such as 6h, 1d or 30d",
                );
            }
        };
        let Some(written) = &options.start else {
            return refuse(
                "window",
                "`window` needs `start`",
                "say where the first one begins, like `start: 2024-01-01`",
            );
        };
        let Some(start) = CursorValue::new(written, format).time() else {
            return refuse("start", "with `window`, `start` has to be a time", "write it like 2024-01-01");
        };
        let format = format.cloned().unwrap_or_else(|| format_like(written, length));
        let shows =
            |unit: &i64| spell(Timestamp::UNIX_EPOCH, &format) != spell(shifted(Timestamp::UNIX_EPOCH, *unit), &format);
        let Some(unit) = UNITS.into_iter().find(shows).filter(|unit| length % unit == 0) else {
            let hint = "give the format a finer part, or make the window whole days";
            return refuse("window", format!("`cursor_format` cannot spell the ends of windows of {text}"), hint);
        };
        // A window of one day may be asked for by just that day.
        if !sends(WINDOW_START) || !(sends(WINDOW_END) || sends(WINDOW_LAST) || length == unit) {
            let hint = "put {window.start} and {window.end} in `path`, `params`, `headers` or `body`";
            return refuse("window", "the request does not say where its window begins and ends", hint);
        }
        if sends(WINDOW_LAST) && unit != DAY {
            let hint = "use {window.end}, or a `cursor_format` like \"%Y-%m-%d\"";
            return refuse("window", "{window.last} is a day, but the windows are spelled with a time", hint);
        }
        let adds_start = table.cursor.iter().all(|field| field == START_FIELD);
        if sends(WINDOW_LAST) && !adds_start {
            let message = "with {window.last}, an API that leaves the end out would lose each window's last day";
            return refuse("window", message, "use {window.end}; a record that two windows give is loaded once");
        }
        if adds_start && table.extract == Extract::Incremental && !table.mode.appends() {
            check_sweep(table)?;
        }
        let lookback = match table.lookback {
            None | Some(Lookback::Count(0)) => 0,
            Some(Lookback::Micros(micros)) => (micros / 1000).cast_signed(),
            Some(Lookback::Count(_)) => {
                return refuse("lookback", "with `window`, `lookback` is a time", "write it like 3d");
            }
        };
        let wait = COMMIT_WAIT_SECONDS * 1000;
        let delay = match unit {
            // In the API's time zone, a day may end up to a day later than in UTC.
            DAY => lookback.max(wait + DAY),
            _ if lacks_zone(&format) => lookback.max(wait) + MOST_BEHIND,
            _ => lookback.max(wait),
        };
        Ok(Some(Self {
            start: round_down(start, Timestamp::UNIX_EPOCH, unit),
            length,
            unit,
            format,
            delay,
            lookback,
            adds_start,
            may_overlap: sends(WINDOW_END),
        }))
    }

    pub fn is_of_dates(&self) -> bool {
        self.unit == DAY
    }

    /// Whether the API may take its times to be local ones.
    pub fn lacks_zone(&self) -> bool {
        lacks_zone(&self.format)
    }

    /// Where a read has to end to get all records up to this time. A report is not asked for a day that may not have begun.
    pub fn end_of_read(&self, now: Timestamp) -> Timestamp {
        let may_be_ahead = self.lacks_zone() && !(self.is_of_dates() && self.adds_start);
        self.round_up(shifted(now, if may_be_ahead { MOST_AHEAD } else { 0 }))
    }

    pub fn check_count(&self, start: Timestamp, end: Timestamp) -> Result<()> {
        let count = (end.as_millisecond() - start.as_millisecond()) / self.length;
        if count <= MOST_WINDOWS {
            return Ok(());
        }
        let message =
            format!("the read from {} has {count} windows, and the limit is {MOST_WINDOWS}", self.spell(start));
        let hint = "make `window` longer (`1m` is a minute; for a month, write `30d`), or set a later `start` and \
                    load the earlier time in parts, with --from and --to";
        refuse("window", message, hint)
    }

    pub fn parse(&self, text: &str) -> Option<Timestamp> {
        CursorValue::new(text, Some(&self.format)).time()
    }

    pub fn spell(&self, time: Timestamp) -> String {
        spell(time, &self.format)
    }

    /// Rounds down to a time that the format can express.
    pub fn round_down(&self, time: Timestamp) -> Timestamp {
        round_down(time, Timestamp::UNIX_EPOCH, self.unit)
    }

    pub fn round_up(&self, time: Timestamp) -> Timestamp {
        let down = self.round_down(time);
        if down == time { down } else { shifted(down, self.unit) }
    }

    /// Where a read has to start to get what is from this time on.
    pub fn start_for(&self, time: Timestamp) -> Timestamp {
        if self.adds_start { round_down(time, self.start, self.length) } else { self.round_down(time) }
    }

    pub fn end_for(&self, start: Timestamp) -> Timestamp {
        shifted(self.start_for(start), self.length)
    }

    /// Where the read after one that began at this time has to start.
    pub fn start_after(&self, read_at: Timestamp) -> Timestamp {
        self.start_for(shifted(read_at, -self.delay))
    }

    /// Like [`Self::start_after`], but limited by the greatest cursor so far: the API may lag behind the clock, and
    /// only a record shows how far it has come. The lag is capped, or an idle API would cost ever more empty windows.
    pub fn bookmark(&self, read_at: Timestamp, high: Option<Timestamp>) -> Timestamp {
        let latest = self.start_after(read_at);
        if self.adds_start {
            return latest;
        }
        let earliest = shifted(latest, -self.length.max(DAY).min(self.length.saturating_mul(MOST_IDLE_WINDOWS)));
        self.round_down(high.map_or(earliest, |high| shifted(high, -self.lookback).clamp(earliest, latest)))
    }

    /// The value of [`START_FIELD`] for the window that has this time.
    pub fn start_text(&self, time: Timestamp) -> String {
        let start = self.start_for(time);
        if self.is_of_dates() { start.strftime("%F").to_string() } else { start.to_string() }
    }

    /// The field that the records of this window get, if any.
    pub fn start_field(&self, start: Timestamp) -> Option<(String, Scalar)> {
        self.adds_start.then(|| (START_FIELD.to_owned(), Scalar { text: self.start_text(start), is_string: true }))
    }

    pub fn value(&self, time: Timestamp) -> Scalar {
        Scalar { text: self.spell(time), is_string: matches!(self.format, TimeFormat::Pattern(_)) }
    }

    /// Adds the window's end to the values. The start is added for each query, since a cap on results moves it.
    pub fn values_until(&self, end: Timestamp, mut values: Values) -> Values {
        let ends = [(WINDOW_END, end), (WINDOW_LAST, shifted(end, -self.unit))];
        values.0.extend(ends.map(|(name, time)| (name.to_owned(), self.value(time))));
        values
    }
}
