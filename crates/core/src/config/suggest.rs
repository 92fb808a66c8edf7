//! Errors for a misspelt name.

use crate::Error;
use crate::text::first_of;

/// The lowest similarity score at which a name is suggested.
const NEAR: f64 = 0.6;
/// Keys whose scores differ by no more than this are offered together.
const ALIKE: f64 = 0.15;
/// The most keys to suggest.
const FEW: usize = 4;

/// The error for a name that is none of the known ones: `what` is "key", "table" and so on.
pub fn unknown(what: &str, name: &str, known: &[impl AsRef<str>]) -> Error {
    let error = Error::config(format!("unknown {what} `{name}`"));
    if what != "key" {
        return suggest(error, name, known);
    }
    let lower = name.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    if has_any(&["table", "schema", "stream"]) && has_any(&["exclude", "include", "skip", "ignore", "filter", "only"]) {
        return error.hint(r#"choose tables under a sync's `tables`, like {"public.*": {}, "*_bak": false}"#);
    }
    let ranked = ranked(name, known);
    let least = ranked.first().map_or(NEAR, |(best, _)| NEAR.max(best - ALIKE));
    let near: Vec<&str> =
        ranked.iter().take_while(|(score, _)| *score >= least).take(FEW).map(|(_, key)| *key).collect();
    let quoted = |keys: &[&str]| keys.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
    match near.as_slice() {
        [first, others @ ..] if !others.is_empty() => {
            error.hint(format!("did you mean `{first}`? Also near: {}", quoted(others)))
        }
        [] if known.len() > 3 * FEW => {
            let nearest: Vec<&str> = ranked.iter().take(FEW).map(|(_, key)| *key).collect();
            error.hint(format!("the nearest keys are {}; `alluvion config-schema` prints all", quoted(&nearest)))
        }
        _ => suggest(error, name, known),
    }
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

fn nearest<'a>(name: &str, known: &'a [&str]) -> Option<&'a str> {
    ranked(name, known).first().filter(|(score, _)| *score >= NEAR).map(|(_, candidate)| *candidate)
}

/// The known names with their scores, the nearest first.
fn ranked<'a>(name: &str, known: &'a [impl AsRef<str>]) -> Vec<(f64, &'a str)> {
    let name = name.to_lowercase();
    let scored = known.iter().map(AsRef::as_ref).map(|candidate| {
        let lower = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &lower);
        // `primary_key` is many edits away from `key`, and still means it.
        let is_part = name.split(['_', '-']).any(|word| word == lower) || (name.len() > 2 && lower.contains(&name));
        (edits + if is_part { NEAR } else { 0.0 }, candidate)
    });
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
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
