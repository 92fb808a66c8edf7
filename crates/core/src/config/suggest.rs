//! Errors for a misspelt name.

use crate::Error;
use crate::text::first_of;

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
        None => error.hint(format!("use one of: {}", first_of(&known, MOST_LISTED))),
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
