//! Counts, lists and times for people to read.

use jiff::Timestamp;
use serde::Serialize;

/// The first few of some names, and how many more there are.
pub fn first_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A count with its noun: `1 row`, `2 rows`.
pub fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An enum's value, spelled as in config and JSON.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// The time between two moments, in its largest units.
pub fn time_between(start: Timestamp, end: Timestamp) -> String {
    duration(end.duration_since(start).try_into().unwrap_or_default())
}

pub fn duration(length: std::time::Duration) -> String {
    let milliseconds = length.as_millis();
    match milliseconds / 1000 {
        0..10 => format!("{:.2}s", milliseconds as f64 / 1000.0),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// What ISO 8601 puts before a year, which is nothing for the usual ones.
pub fn year_sign(year: i64) -> &'static str {
    match year {
        ..0 => "-",
        0..=9999 => "",
        _ => "+",
    }
}
