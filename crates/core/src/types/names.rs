//! From a source's names to names that a destination can hold, each different from all others.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::locked;

/// Stands between the parts of a nested field's or a child table's name.
pub const SEPARATOR: &str = "__";

/// Used for a name that is empty after conversion.
const NAMELESS: &str = "unnamed";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    /// Lower snake case; letters of any script are kept.
    Snake,
    /// Change only the letter case, to the one that the destination uses.
    Fold,
    /// As in the source.
    Preserve,
    /// Like `fold`, but a column name that is too long is abbreviated as PipelineWise does.
    Pipelinewise,
}

impl Naming {
    pub fn apply(self, name: &str) -> String {
        // No database takes a NUL in a name.
        let name = match self {
            Self::Snake => snake_case(name),
            Self::Fold | Self::Pipelinewise => name.to_lowercase().replace('\0', "_"),
            Self::Preserve => name.replace('\0', "_"),
        };
        if name.is_empty() { NAMELESS.to_owned() } else { name }
    }

    pub fn apply_to_path(self, path: &[String]) -> String {
        path.iter().map(|part| self.apply(part)).collect::<Vec<_>>().join(SEPARATOR)
    }

    /// The preferred column name for a field. `longest` is the destination's limit on the length of names.
    pub fn of_column(self, path: &[String], longest: usize) -> String {
        // A scalar element, or an array that lies directly in an array.
        if path.is_empty() {
            return "value".to_owned();
        }
        if self != Self::Pipelinewise {
            return self.apply_to_path(path);
        }
        let mut parts = path.to_vec();
        for at in 0..parts.len() {
            if parts.join(SEPARATOR).chars().count() >= longest {
                parts[at] = abbreviate(&parts[at]);
            }
        }
        self.apply_to_path(&parts)
    }
}

/// Abbreviates as PipelineWise does: converts to camel case, and drops the lower-case ASCII letters. If at most one
/// character is left, it takes the first three instead.
fn abbreviate(name: &str) -> String {
    let (mut short, mut letters) = (String::new(), name.chars());
    short.extend(letters.next().into_iter().flat_map(char::to_uppercase));
    while let Some(letter) = letters.next() {
        match (letter == '_').then(|| letters.next()).flatten() {
            Some(initial) => short.extend(initial.to_uppercase()),
            None if letter.is_ascii_lowercase() => {}
            None => short.push(letter),
        }
    }
    if short.chars().count() > 1 { short } else { name.chars().take(3).collect() }
}

fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.nfc().collect();
    // Without its sign, `+1` would collide with `-1`.
    let mut snake = String::from(match letters.as_slice() {
        ['+', digit, ..] if digit.is_ascii_digit() => "plus",
        ['-', digit, ..] if digit.is_ascii_digit() => "minus",
        _ => "",
    });
    let mut after_gap = false;
    for (at, &letter) in letters.iter().enumerate() {
        if !(letter.is_alphanumeric() || letter == '_' || is_combining_mark(letter)) {
            after_gap = true;
            continue;
        }
        if (after_gap || starts_word(&letters, at)) && letter != '_' && !snake.is_empty() && !snake.ends_with('_') {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
        after_gap = false;
    }
    snake
}

/// Whether a capital starts a word, as in `unitPrice` and `HTTPServer`, but not `userIDs`.
fn starts_word(letters: &[char], at: usize) -> bool {
    let Some(&before) = at.checked_sub(1).and_then(|previous| letters.get(previous)) else { return false };
    let is_lower = |offset: usize| letters.get(at + offset).is_some_and(|letter| letter.is_lowercase());
    let is_plural = letters.get(at + 1) == Some(&'s') && !is_lower(2);
    letters[at].is_uppercase() && (before.is_lowercase() || (before.is_alphanumeric() && is_lower(1) && !is_plural))
}

/// Cuts a name to a limit in bytes. The hash of the whole name keeps long names apart.
pub fn shorten(name: &str, max_bytes: usize) -> String {
    if name.len() <= max_bytes {
        return name.to_owned();
    }
    let hash = hex::encode(&Sha256::digest(name)[..4]);
    let kept = name.floor_char_boundary(max_bytes.saturating_sub(hash.len() + 1));
    format!("{}_{hash}", &name[..kept])
}

/// The name of a data file that Alluvion writes, without its ending. Such names sort in the order of their rows.
pub fn part(table: &str, version: u64, number: usize) -> String {
    format!("{table}.v{version:010}-{number:05}")
}

/// The table in a name that [`part`] has made.
pub fn table_of_part(name: &str) -> Option<&str> {
    let (table, suffix) = name.rsplit_once(".v")?;
    let (version, number) = suffix.split_once('-')?;
    let is_number =
        |text: &str, digits: usize| text.len() >= digits && text.bytes().all(|digit| digit.is_ascii_digit());
    (is_number(version, 10) && is_number(number, 5) && !table.is_empty()).then_some(table)
}

/// Whether two names would be one in a destination that ignores letter case.
pub fn same(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

/// The pairs of old and new names apply at once, so two may swap.
pub fn rename_all(names: &mut [String], pairs: &[(String, String)]) {
    for name in names {
        if let Some((_, new)) = pairs.iter().find(|(old, _)| old == name) {
            name.clone_from(new);
        }
    }
}

/// The names in use among a table's columns or a schema's tables.
#[derive(Debug)]
pub struct Namespace {
    taken: Arc<Mutex<HashSet<String>>>,
    max_bytes: usize,
}

impl Namespace {
    pub fn new(max_bytes: usize) -> Self {
        Self { taken: Arc::default(), max_bytes }
    }

    /// A handle to the same set of names, for another thread.
    #[must_use]
    pub fn share(&self) -> Self {
        Self { taken: Arc::clone(&self.taken), max_bytes: self.max_bytes }
    }

    /// Marks a name as in use, and says whether it was free.
    pub fn reserve(&mut self, name: &str) -> bool {
        locked(&self.taken).insert(name.to_lowercase())
    }

    /// Takes the wanted name, or else the first free one of `wanted_2`, `wanted_3` and so on.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = shorten(wanted, self.max_bytes);
        let mut suffix = 1_u64;
        while !self.reserve(&name) {
            suffix += 1;
            name = shorten(&format!("{wanted}_{suffix}"), self.max_bytes);
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snake_case_splits_words_and_keeps_every_script() {
        for (name, snake) in [
            ("unitPrice", "unit_price"),
            ("Unit Price (€)", "unit_price"),
            ("HTTPServer", "http_server"),
            ("userIDs", "user_ids"),
            ("address1Line", "address1_line"),
            ("B2B", "b2b"),
            ("_id", "_id"),
            ("Account__c", "account__c"),
            ("Größe", "größe"),
            ("cafe\u{301}", "café"),
            ("संख्या", "संख्या"),
            ("+1", "plus_1"),
            ("-1", "minus_1"),
            ("???", "unnamed"),
        ] {
            assert_eq!(Naming::Snake.apply(name), snake);
        }
    }

    #[test]
    fn names_that_differ_only_in_case_get_a_suffix() {
        let mut names = Namespace::new(63);
        assert_eq!(["a", "A", "a_2"].map(|name| names.claim(name)), ["a", "A_2", "a_2_2"]);
    }

    #[test]
    fn long_names_stay_distinct_within_a_limit_in_bytes() {
        let mut names = Namespace::new(63);
        let [a, b] = ["a", "b"].map(|last| names.claim(&format!("{}{last}", "é".repeat(35))));
        assert!(a != b && a.len() <= 63 && b.len() <= 63, "{a} {b}");
        assert_eq!(Namespace::new(63).claim(&format!("{}b", "é".repeat(35))), b);
    }
}
