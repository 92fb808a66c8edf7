//! Lines on standard error that say what is happening, for people or, as JSON, for a collector.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{printable, time, transcript, word};
use crate::secrets;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}

pub fn use_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// `fields` is an object. As text, only its `sync` and `hint` are shown.
pub fn write(level: Level, message: &str, fields: Value) {
    let (message, now) = (secrets::in_message(message), Timestamp::now());
    let line = if is_json() {
        let mut line = json!({"time": now, "level": level, "message": message});
        for (key, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            line[key] = value.clone();
        }
        format!("{line}\n")
    } else {
        let sync = fields["sync"].as_str().map(|sync| format!("{sync}: ")).unwrap_or_default();
        let hint = fields["hint"].as_str().map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("{} {} {}\n", time(now), word(level), printable(&format!("{sync}{message}{hint}")))
    };
    transcript::copy(&line);
    to_stderr(&line);
}

pub fn to_stderr(text: &str) {
    // If this fails, there is nowhere left to say so.
    let _ = io::stderr().write_all(text.as_bytes());
}
