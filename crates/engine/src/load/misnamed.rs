//! Finds the fields that the config names and the records lack. That is a warning, or an error where it could do harm.

use alluvion_core::{Error, Increments, Naming, Result};

use super::loader::Loader;
use crate::buffer::pending::Pending;
use crate::shred::mask;

impl Loader<'_> {
    /// The fields of the config that no record has had.
    fn unmet_fields(&mut self, pending: &Pending) -> Vec<&str> {
        self.unmet_fields.retain(|field| !pending.tally.fields_met.contains(*field));
        // Fields inside an excluded field are never seen, so they do not count as missing.
        let selection = &self.table.selection;
        let is_sought = |field: &&str| field.rsplit_once('.').is_none_or(|(outer, _)| selection.keeps(outer));
        let mut unmet: Vec<&str> = self.unmet_fields.iter().map(|field| field.as_str()).filter(is_sought).collect();
        unmet.sort_unstable();
        unmet
    }

    /// Warns of configured fields that no record has. A misspelt field would otherwise be silently ignored.
    pub fn warn_of_unmet_fields(&mut self, pending: &Pending) {
        let unmet = self.unmet_fields(pending).join("`, `");
        if pending.tally.read > pending.tally.unidentified && !unmet.is_empty() {
            self.warn(format!("the config names fields that no record has: `{unmet}`"));
        }
    }

    /// Refuses a configured field that looks like a misspelling of a real one. A warning would come too late: a typo in
    /// `exclude` or a mask would load a secret, and one in `where` would delete rows.
    pub fn refuse_near_misses(&mut self, pending: &Pending) -> Result<()> {
        let (rules, table) = (self.rules, self.table);
        let masked: Vec<String> =
            table.masks.iter().map(|rule| &rule.field).chain(table.tested_fields()).cloned().collect();
        let uses = [
            ("exclude", table.selection.exclude.as_slice()),
            ("deleted_field", table.deleted_field.as_slice()),
            ("cursor", &table.cursor),
            ("history_ignore", &table.history_ignore),
            ("where", &rules.watched),
            ("mask", &masked),
        ];
        let plain = |path: &str| Naming::Snake.apply(path).replace('_', "");
        for unmet in self.unmet_fields(pending) {
            let Some(&(key, _)) = uses.iter().find(|(_, fields)| fields.iter().any(|named| named == unmet)) else {
                continue;
            };
            let distance = |path: &&str| strsim::damerau_levenshtein(&plain(path), &plain(unmet));
            let is_meant = |path: &&str| match key {
                "mask" => !table.is_masked(path) && distance(path) <= 1,
                _ => *path != unmet && plain(path) == plain(unmet),
            };
            if let Some(meant) = all_paths(pending).filter(is_meant).min_by_key(distance) {
                return Err(Error::config(format!("`{key}` names `{unmet}`, which no record has"))
                    .hint(format!("fields are named as in the source: write `{meant}`"))
                    .at_key(if key == "mask" { table.key_of_mask(unmet) } else { key }));
            }
        }
        self.refuse_look_alikes(pending)
    }

    /// Refuses a mask on a field that the source's header or schema lacks, since the field may have been renamed.
    pub fn refuse_unlisted_masks(&self, pending: &Pending) -> Result<()> {
        let header = &pending.tally.header;
        for rule in self.table.masks.iter().filter(|rule| !rule.is_optional && !header.is_empty()) {
            let mut named = [&rule.field].into_iter().chain(rule.when.iter().map(|when| &when.field));
            if let Some(absent) = named.find(|path| !header.iter().any(|field| mask::starts_with(path, field))) {
                return Err(Error::config(format!("a mask names `{absent}`, which the source does not have"))
                    .hint("correct the name, or remove the mask; nothing has been loaded unmasked")
                    .at_key(self.table.key_of_mask(&rule.field)));
            }
        }
        // If a header repeats a name, the second column gets a numeric suffix, and so would escape the mask.
        let table = self.table;
        let is_twin = |field: &&String| {
            let is_open =
                !table.is_masked(field) && table.selection.keeps(field) && !table.columns.contains_key(*field);
            field.rsplit_once('_').is_some_and(|(first, number)| {
                is_open && number.parse::<u16>().is_ok() && table.is_masked(first) && header.contains(first)
            })
        };
        let declares_fields = matches!(table.source.increments, Increments::ByQuery | Increments::ByOwnState);
        if let Some(twin) = header.iter().filter(|_| !declares_fields).find(is_twin) {
            return Err(Error::config(format!("`{twin}` is named like a masked column, and has no mask"))
                .hint(format!("give it one, or `none` (--mask {twin}=none)")));
        }
        Ok(())
    }
}

/// The dotted path of every field, and of every object and array around one.
pub(super) fn all_paths(pending: &Pending) -> impl Iterator<Item = &str> {
    let tables = pending.shape.tables.iter();
    let fields =
        tables.flat_map(|table| table.fields.iter().map(|field| &field.config_path).chain([&table.config_path]));
    fields.flat_map(|path| path.match_indices('.').map(|(at, _)| at).chain([path.len()]).map(|end| &path[..end]))
}
