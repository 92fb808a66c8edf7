//! All that the program prints: results on standard output, errors and progress on standard error.

mod console;
pub mod dbt;
pub mod differences;
pub mod document;
mod grid;
pub mod layout;
pub mod log;
mod progress;
pub mod report;
pub mod summary;
pub mod transcript;

use std::borrow::Cow;

use alluvion_core::Stop;
use alluvion_engine::RunOptions;

pub use self::console::{Console, OutputStyle, describe, log_failure};
pub use self::grid::Grid;
pub use self::progress::{Bar, doing, log_event, log_progress};

/// The options of a run in the `alluvion` program, which can start itself as a connector's helper.
pub fn run_options(stop: &Stop) -> RunOptions {
    RunOptions { stop: stop.clone(), helper_program: std::env::current_exe().ok(), ..Default::default() }
}

/// Text for a YAML file. It is in quotes, unless no reader could take it for anything else.
pub fn yaml_text(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
    let is_keyword = ["null", "true", "false", "yes", "no", "on", "off"].contains(&text.to_lowercase().as_str());
    if is_word && !is_keyword { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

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
