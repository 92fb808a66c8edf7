//! A value of an API's cursor, which comes as text and goes back into a request.

use std::cmp::Ordering;

use alluvion_core::{Error, Lookback, Result};
use alluvion_tabular::grid::is_date;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::{CursorKind, look_backs};

/// The format in which an API expects times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TimeFormat {
    /// Units since 1970, each of this many nanoseconds. A numeric cursor value is read in the same units.
    Unix(i128),
    Pattern(String),
}

impl TimeFormat {
    pub fn parse(text: &str) -> Result<Self> {
        match text {
            "unix" => Ok(Self::Unix(1_000_000_000)),
            "unix_ms" => Ok(Self::Unix(1_000_000)),
            _ if text.contains('%') && jiff::fmt::strtime::format(text, Timestamp::UNIX_EPOCH).is_ok() => {
                Ok(Self::Pattern(text.to_owned()))
            }
            _ => Err(Error::config(format!("`{text}` is not a time format"))
                .hint("use unix, unix_ms, or a pattern like \"%Y-%m-%d %H:%M\"")),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    /// Ordered by its text.
    Other,
    /// The whole part, and the fraction to 18 digits.
    Number(i128, i64),
    /// A time without an offset counts as UTC.
    Time(Timestamp),
}

#[derive(Debug, Clone)]
pub struct CursorValue {
    value: Value,
    pub text: String,
}

impl CursorValue {
    pub fn new(text: &str, format: Option<&TimeFormat>) -> Self {
        let counted = |number: Value| match (number, format) {
            (Value::Number(count, _), Some(TimeFormat::Unix(unit))) => count
                .checked_mul(*unit)
                .and_then(|nanos| Timestamp::from_nanosecond(nanos).ok())
                .map_or(number, Value::Time),
            _ => number,
        };
        let by_pattern = || {
            let Some(TimeFormat::Pattern(pattern)) = format else { return None };
            let parts = jiff::fmt::strtime::parse(pattern, text).ok()?;
            parts.to_timestamp().ok().or_else(|| TimeZone::UTC.to_timestamp(parts.to_datetime().ok()?).ok())
        };
        let value = by_pattern().map(Value::Time).or_else(|| number(text).map(counted));
        let value = value.or_else(|| time(text).map(Value::Time)).unwrap_or(Value::Other);
        Self { value, text: text.to_owned() }
    }

    pub fn time(&self) -> Option<Timestamp> {
        if let Value::Time(time) = self.value { Some(time) } else { None }
    }

    pub fn is_comparable_with(&self, other: &Self) -> bool {
        self.kind() == other.kind()
    }

    /// Refuses a date that does not sort as text: `01/02/2026` would come before `12/31/2025`, and its record would be
    /// taken for an old one. The caller adds the hint.
    pub fn check_order(&self) -> Result<()> {
        let text = &self.text;
        if self.value == Value::Other && is_date(text) && !sorts_as_text(text) {
            return Err(Error::data(format!(
                "the cursor has the value `{text}`, which is a time in another form than ISO 8601"
            )));
        }
        Ok(())
    }

    fn kind(&self) -> CursorKind {
        match self.value {
            Value::Time(_) => CursorKind::Time,
            Value::Number(..) => CursorKind::Number,
            Value::Other => CursorKind::Other,
        }
    }

    /// This value minus the lookback, in the same format.
    pub fn lowered(&self, lookback: Option<Lookback>) -> Result<Self> {
        let Some(size) = look_backs(lookback, [self.kind()].into_iter())?[0].filter(|size| *size > 0) else {
            return Ok(self.clone());
        };
        Ok(match self.value {
            Value::Time(time) => {
                let time = time
                    .checked_sub(SignedDuration::from_micros(size.try_into().unwrap_or(i64::MAX)))
                    .unwrap_or(Timestamp::UNIX_EPOCH);
                let pattern = match self.text.as_bytes().get(10) {
                    _ if self.text.parse::<Timestamp>().is_ok() || number(&self.text).is_some() => "%FT%TZ",
                    _ if self.text.contains(|letter: char| letter.is_ascii_lowercase()) => "%a, %d %b %Y %T GMT",
                    None => "%F",
                    Some(b' ') => "%F %T",
                    Some(_) => "%FT%T",
                };
                Self::new(&time.strftime(pattern).to_string(), None)
            }
            Value::Number(whole, _) => Self::new(&whole.saturating_sub(size.into()).to_string(), None),
            Value::Other => self.clone(),
        })
    }

    /// Whether requests send this value without a time of day.
    pub fn is_sent_as_date(&self, format: Option<&TimeFormat>) -> bool {
        let evening = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(23);
        match format {
            Some(TimeFormat::Pattern(pattern)) => {
                Timestamp::UNIX_EPOCH.strftime(pattern).to_string() == evening.strftime(pattern).to_string()
            }
            Some(TimeFormat::Unix(_)) => false,
            None => !self.text.contains(':'),
        }
    }

    /// The text to send in a request. A format with less precision rounds the time down, never up.
    pub fn spelled(&self, format: Option<&TimeFormat>) -> String {
        match (self.time(), format) {
            (Some(time), Some(TimeFormat::Unix(unit))) => time.as_nanosecond().div_euclid(*unit).to_string(),
            (Some(time), Some(TimeFormat::Pattern(pattern))) => time.strftime(pattern).to_string(),
            _ => self.text.clone(),
        }
    }
}

/// Whether a date's parts run from the year down, each padded to its full width.
fn sorts_as_text(date: &str) -> bool {
    let shape = date.replace(|letter: char| letter.is_ascii_digit(), "9").replace(['/', '.'], "-");
    "9999-99-99 99:99:99-999999999".starts_with(&shape)
}

fn number(text: &str) -> Option<Value> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction: i64 =
        format!("{fraction:0<18.18}").parse().ok().filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some(Value::Number(whole.parse().ok()?, if whole.starts_with('-') { -fraction } else { fraction }))
}

fn time(text: &str) -> Option<Timestamp> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.trim_end_matches(" UTC").parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(in_utc).or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
}

impl Ord for CursorValue {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.value, other.value) {
            (Value::Other, Value::Other) => self.text.cmp(&other.text),
            (value, other) => value.cmp(&other),
        }
    }
}

impl PartialOrd for CursorValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for CursorValue {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for CursorValue {}
