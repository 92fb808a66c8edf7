//! All that the program prints: results on standard output, errors and progress on standard error.

mod console;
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
pub use self::progress::{Bar, doing, log_event};

/// The options of a run in the `alluvion` program, which can start itself as a connector's helper.
pub fn run_options(stop: &Stop) -> RunOptions {
    RunOptions { stop: stop.clone(), helper_program: std::env::current_exe().ok(), ..Default::default() }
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
