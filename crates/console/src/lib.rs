//! All that the program prints: results on standard output, errors and progress on standard error.

mod console;
pub mod differences;
pub mod document;
mod grid;
pub mod layout;
pub mod log;
mod progress;
pub mod summary;
pub mod transcript;

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

pub use self::console::{Console, OutputStyle, describe, log_failure};
pub use self::grid::Grid;
pub use self::progress::{Bar, doing, log_event};

/// Text from data, with the characters that could steer a terminal spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Beside the controls: line separators, and the marks that reorder what is shown.
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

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
    let milliseconds = (end.as_millisecond() - start.as_millisecond()).max(0);
    match milliseconds / 1000 {
        0..10 => format!("{:.2}s", milliseconds as f64 / 1000.0),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
