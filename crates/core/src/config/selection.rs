//! Which of a record's values may reach the destination.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The fields that `include` and `exclude` let through, by dotted path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub include: Option<Vec<String>>,
    pub exclude: Vec<String>,
    /// See [`crate::config::mask::fingerprints`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masks: BTreeMap<String, String>,
}

/// Whether a dotted path is `outer` or lies inside it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.include.is_none() && self.exclude.is_empty() && self.masks.is_empty()
    }

    /// The fields whose masks are new, changed or gone.
    pub fn remasked<'s>(&'s self, earlier: &'s Self) -> impl Iterator<Item = &'s String> {
        self.masks
            .keys()
            .chain(earlier.masks.keys())
            .filter(|field| self.masks.get(*field) != earlier.masks.get(*field))
    }

    /// Whether the field, or something inside it, is loaded.
    pub fn keeps(&self, path: &str) -> bool {
        let leads_to_included = |included: &String| is_within(path, included) || is_within(included, path);
        !self.exclude.iter().any(|excluded| is_within(path, excluded))
            && self.include.as_ref().is_none_or(|include| include.iter().any(leads_to_included))
    }

    /// Whether the field is loaded with all that is inside it.
    pub fn keeps_whole(&self, path: &str) -> bool {
        !self.exclude.iter().any(|excluded| is_within(path, excluded) || is_within(excluded, path))
            && self.include.as_ref().is_none_or(|include| include.iter().any(|included| is_within(path, included)))
    }

    /// Whether this selection leaves out a part of the field that the earlier one loaded.
    pub fn drops_part_of(&self, path: &str, earlier: &Self) -> bool {
        let newly_excluded = |excluded: &String| is_within(excluded, path) && earlier.keeps(excluded);
        let no_longer_included = self.include.as_ref().is_some_and(|include| {
            let is_covered = |part: &str| include.iter().any(|included| is_within(part, included));
            let mut parts = earlier.include.iter().flatten().filter(|part| is_within(part, path)).peekable();
            if parts.peek().is_some() { !parts.all(|part| is_covered(part)) } else { !is_covered(path) }
        });
        !self.keeps(path) || no_longer_included || self.exclude.iter().any(newly_excluded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(include: Option<&[&str]>, exclude: &[&str]) -> Selection {
        let owned = |paths: &[&str]| paths.iter().map(|path| (*path).to_owned()).collect();
        Selection { include: include.map(owned), exclude: owned(exclude), ..Selection::default() }
    }

    #[test]
    fn selects_by_whole_path_parts() {
        let chosen = selection(Some(&["user", "a.b"]), &["user.secret"]);
        assert!(chosen.keeps("user.name") && chosen.keeps("a") && chosen.keeps("user.secrets"));
        assert!(!chosen.keeps("username") && !chosen.keeps("a.c") && !chosen.keeps("user.secret.hash"));
        assert!(chosen.keeps_whole("a.b") && !chosen.keeps_whole("a") && !chosen.keeps_whole("user"));
    }

    #[test]
    fn sees_a_new_exclusion_inside_a_field() {
        let (all, without) = (Selection::default(), selection(None, &["a.b"]));
        assert!(without.drops_part_of("a", &all));
        assert!(!without.drops_part_of("a", &without) && !all.drops_part_of("a", &without));
        let only = selection(Some(&["a.b"]), &[]);
        assert!(only.drops_part_of("a", &all) && !only.drops_part_of("a", &only));
    }
}
