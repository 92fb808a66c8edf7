//! The two output streams and the exit code. With `--json`, results gather into one document that is printed last.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use alluvion::panics;
use alluvion_core::text::{first_of, word};
use alluvion_core::{Class, Error, Place, secrets};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::log::to_stderr;
use crate::{log, printable, transcript};

/// Replacements in hints and warnings for PipelineWise's commands, as (Alluvion's wording, theirs).
const PIPELINEWISE_WORDS: [(&str, &str); 3] = [
    ("`deletes: hard` (--deletes hard)", "`hard_delete: true`"),
    ("once with --full-refresh", "`sync_tables` once"),
    ("--allow-mass-delete (`allow_mass_delete: true`)", "--force"),
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OutputStyle {
    #[default]
    Own,
    /// Standard output belongs to the Singer protocol.
    Target,
    /// Lines are those of PipelineWise's log, and any failure exits with 1.
    Pipelinewise,
}

#[derive(Default)]
pub struct Console {
    pub style: OutputStyle,
    /// The fields of the JSON document, if one is wanted.
    document: Option<Map<String, Value>>,
    failures: Vec<Error>,
    /// The errors that have been shown, and are not to be again.
    shown: HashSet<String>,
    has_differences: bool,
    has_written: bool,
    /// Standard output has been closed. The work continues, since its result is in the destination.
    is_closed: bool,
}

impl Console {
    pub fn new(wants_json: bool) -> Self {
        Self { document: wants_json.then(Map::new), ..Self::default() }
    }

    /// A line for people, made safe for their terminal.
    pub fn line(&mut self, text: impl Display) {
        self.lines([text]);
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl Display>) {
        if self.document.is_none() {
            let text: String = lines.into_iter().map(|line| format!("{}\n", printable(&line.to_string()))).collect();
            match self.style {
                OutputStyle::Own => self.write(text.as_bytes()),
                OutputStyle::Target if log::is_json() => text.lines().for_each(|line| tracing::info!("{line}")),
                OutputStyle::Target => to_stderr(&text),
                OutputStyle::Pipelinewise => self.log("INFO", &in_pipelinewise_words(&text)),
            }
        }
    }

    /// Only for [`OutputStyle::Pipelinewise`].
    pub fn warn(&mut self, text: impl Display) {
        self.log("WARNING", &printable(&secrets::in_message(&text.to_string())));
    }

    fn log(&mut self, level: &str, text: &str) {
        let text = transcript::stamped(level, text);
        transcript::copy(&text);
        self.write(text.as_bytes());
    }

    /// An empty line, unless it would be the first.
    pub fn gap(&mut self) {
        if self.has_written {
            self.line("");
        }
    }

    /// Bytes for standard output, as they are.
    pub fn write(&mut self, bytes: &[u8]) {
        if self.is_closed {
            return;
        }
        self.has_written = true;
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            self.is_closed = true;
            if error.kind() != ErrorKind::BrokenPipe {
                self.fail(Error::from(error).within("cannot write to standard output"));
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Sets a field of the JSON document.
    pub fn set(&mut self, field: &str, value: impl Serialize) {
        if let Some(document) = &mut self.document {
            document.insert(field.to_owned(), json!(value));
        }
    }

    /// Adds to a list that is a field of the JSON document.
    pub fn add(&mut self, field: &str, value: impl Serialize) {
        if let Some(Value::Array(list)) = self.document.as_mut().and_then(|document| document.get_mut(field)) {
            list.push(json!(value));
        }
    }

    /// Like [`Self::fail`] for each. What has gone wrong alike in several tables is shown once.
    pub fn fail_together(&mut self, failures: Vec<Error>) {
        let mut alike = IndexMap::<_, Vec<Error>>::new();
        for failure in failures {
            alike.entry((failure.description(), failure.hint.clone())).or_default().push(failure);
        }
        for failures in alike.into_values() {
            let tables: Vec<String> = failures.iter().filter_map(|own| Some(own.table.as_ref()?.to_string())).collect();
            if tables.len() > 1 && !log::is_json() {
                let mut all = failures[0].clone().within(format!("tables {}", first_of(&tables, 5)));
                all.table = None;
                self.show(&all);
                failures.iter().for_each(|failure| _ = self.note_shown(failure));
            }
            failures.into_iter().for_each(|failure| self.fail(failure));
        }
    }

    pub fn has_shown(&self, failure: &Error) -> bool {
        self.shown.contains(&identity(failure))
    }

    /// Marks an error as already shown. Returns false if it was marked before.
    pub fn note_shown(&mut self, failure: &Error) -> bool {
        self.shown.insert(identity(failure))
    }

    /// Shows an error, and counts it towards the exit code.
    pub fn fail(&mut self, mut failure: Error) {
        panics::explain(&mut failure);
        if self.style == OutputStyle::Pipelinewise {
            failure.hint = failure.hint.as_deref().map(in_pipelinewise_words);
        }
        self.show(&failure);
        self.failures.push(failure);
    }

    fn show(&mut self, failure: &Error) {
        if !self.note_shown(failure) {
            return;
        }
        if log::is_json() {
            return log_failure(failure, None);
        }
        let mut text = labelled("error", &failure.to_string());
        if let Some(Place::Line(line)) = &failure.place {
            let shown = secrets::in_config_line(line.text.trim_end());
            text.extend((!shown.is_empty()).then(|| format!("  {} | {}\n", line.number, printable(&shown))));
        }
        text.extend(failure.hint.as_deref().map(|hint| labelled("hint", hint)));
        to_stderr(&text);
        transcript::copy(&transcript::stamped("ERROR", &text));
    }

    /// Notes for the exit code that a source and its destination differ.
    pub fn note_differences(&mut self) {
        self.has_differences = true;
    }

    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Shows the help, the version or the usage error that the arguments came to.
    pub fn answer_usage(&mut self, answer: &clap::Error) {
        let text = answer.render().to_string();
        if answer.use_stderr() {
            // It may quote an argument, and that may be a URL.
            let text = secrets::in_message(&text);
            to_stderr(&text.lines().map(|line| format!("{}\n", printable(line))).collect::<String>());
            let first_paragraph: Vec<&str> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
            let error = Error::config(first_paragraph.join(" ").trim_start_matches("error: "));
            self.failures.push(error.hint("see --help"));
        } else {
            self.document = None;
            self.write(text.as_bytes());
        }
    }

    pub fn finish(mut self) -> ExitCode {
        if let Some(fields) = self.document.take() {
            let mut document =
                Map::from_iter([("ok".to_owned(), json!(self.failures.is_empty() && !self.has_differences))]);
            document.extend(fields);
            document.insert("errors".to_owned(), self.failures.iter().map(describe).collect());
            self.write(format!("{:#}\n", Value::Object(document)).as_bytes());
        }
        match self.failures.as_slice() {
            [] if self.has_differences => ExitCode::from(3),
            [] => ExitCode::SUCCESS,
            _ if self.style == OutputStyle::Pipelinewise => ExitCode::FAILURE,
            failures if failures.iter().all(|failure| failure.class == Class::Config) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

/// Ignores the error's place in the config, which is added only when its job ends.
fn identity(error: &Error) -> String {
    error.clone().without_place().to_string()
}

fn in_pipelinewise_words(text: &str) -> String {
    PIPELINEWISE_WORDS.iter().fold(text.to_owned(), |text, (ours, theirs)| text.replace(ours, theirs))
}

/// Later lines are indented, so that text from data cannot pass for a message of its own.
fn labelled(label: &str, message: &str) -> String {
    let message = secrets::in_message(message);
    let lines: Vec<_> = message.trim_end().split('\n').map(printable).collect();
    format!("{label}: {}\n", lines.join("\n  "))
}

pub fn log_failure(error: &Error, sync: Option<&str>) {
    let (file, line) = file_and_line(error).unzip();
    tracing::error!(class = word(error.class), hint = secrets::shown(error).1, file, line, sync, "{error}");
}

fn file_and_line(error: &Error) -> Option<(&str, usize)> {
    if let Some(Place::Line(line)) = &error.place { Some((&line.file, line.number)) } else { None }
}

/// An entry of `errors` in the JSON output.
pub fn describe(error: &Error) -> Value {
    let (message, hint) = secrets::shown(error);
    let (file, line) = file_and_line(error).unzip();
    json!({"class": error.class, "message": message, "hint": hint, "file": file, "line": line})
}
