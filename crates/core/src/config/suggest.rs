//! An error together with the place in the project file or on the command line that caused it.

use std::fmt;
use std::sync::Arc;

use alluvion_core::Error;

use crate::secrets;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    pub place: Option<Place>,
}

/// Where a setting was written.
#[derive(Debug, Clone)]
pub enum Place {
    /// The command line, at no flag in particular.
    Arguments,
    /// A flag, by its name without the dashes in front.
    Flag(Arc<str>),
    Line(Arc<Line>),
}

#[derive(Debug)]
pub struct Line {
    pub file: Arc<str>,
    pub number: usize,
    pub text: String,
}

impl Place {
    pub fn blame(&self, error: Error) -> Failure {
        Failure { error, place: Some(self.clone()) }
    }
}

impl Failure {
    /// It still names the line, but does not show it.
    #[must_use]
    pub fn without_line(self) -> Self {
        let Some(Place::Line(line)) = &self.place else { return self };
        let line = Line { file: Arc::clone(&line.file), number: line.number, text: String::new() };
        Place::Line(Arc::new(line)).blame(self.error)
    }

    /// The message and the hint, fit to be shown anywhere.
    pub fn shown(&self) -> (String, Option<String>) {
        (secrets::in_message(&self.to_string()), self.error.hint.as_deref().map(secrets::in_message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, place: None }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Error::from(error).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(Place::Line(line)) => write!(f, "{} line {}: {}", line.file, line.number, self.error),
            Some(Place::Flag(name)) => write!(f, "--{name}: {}", self.error),
            Some(Place::Arguments) | None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

/// The error for a name that is none of the known ones: `what` is "key", "table" and so on.
pub fn unknown(what: &str, name: &str, known: &[impl AsRef<str>]) -> Error {
    suggest(Error::config(format!("unknown {what} `{name}`")), name, known)
}

/// Adds a hint: the known name that is nearest, or else the names to choose from.
pub fn suggest(error: Error, name: &str, known: &[impl AsRef<str>]) -> Error {
    const MOST_LISTED: usize = 50;
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    match nearest(name, &known) {
        Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
        None if known.is_empty() => error,
        None => error.hint(format!("use one of: {}", crate::output::first_of(&known, MOST_LISTED))),
    }
}

fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known.iter().map(|&candidate| {
        let lower = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &lower);
        // `primary_key` is many edits away from `key`, and still means it.
        let is_part = name.split(['_', '-']).any(|word| word == lower) || (name.len() > 2 && lower.contains(&name));
        (edits + if is_part { 0.6 } else { 0.0 }, candidate)
    });
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_near() {
        let known = ["mode", "key", "deletes", "deleted_field", "max_depth"];
        for (name, wanted) in [("mdoe", "mode"), ("KEYS", "key"), ("primary_key", "key"), ("delete", "deletes")] {
            assert_eq!(nearest(name, &known), Some(wanted));
        }
        assert_eq!(nearest("mask", &known), None);
    }
}
