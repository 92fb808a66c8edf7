//! Keeps the values of an excluded or masked column from being loaded under another name. A source cannot always report
//! a rename, so its columns are also compared with those of the last load.

use alluvion_core::{Error, Extract, Result, Table, is_within};
use indexmap::IndexSet;

use super::loader::Loader;
use super::misnamed::all_paths;
use crate::RunOptions;
use crate::buffer::pending::Pending;
use crate::schema::preflight::REFRESH;
use crate::shred::{Rules, config_names};

/// Refuses a rename reported by the source, if the config hides the old name but not the new one.
pub fn check_rename(rules: &Rules<'_>, old: &str, new: &str) -> Result<()> {
    let [old, new] = [old, new].map(|name| config_names(rules, &[name]).concat());
    if !rules.table.hides(&old) || !is_unguarded(rules.table, &new) {
        return Ok(());
    }
    Err(Error::config(format!(
        "the source has renamed `{old}` to `{new}`, and the config does not exclude or mask the new name"
    ))
    .hint(format!("exclude or mask `{new}`, or load its values unmasked with {}", no_mask(&new)))
    .at_key(key_that_hides(rules.table, &old)))
}

impl Loader<'_> {
    /// See [`alluvion_core::SyncState::column_order`].
    pub fn column_order(&self, pending: &Pending) -> Vec<String> {
        match pending.tally.column_order.as_slice() {
            _ if self.table.selection.exclude.is_empty() && self.table.masks.is_empty() => Vec::new(),
            [] => {
                let earlier = self.sync_state().map_or(&[][..], |sync_state| &sync_state.column_order);
                let all = || [earlier].into_iter().chain(pending.tally.headers.iter().map(Vec::as_slice));
                let is_hidden = |name: &&String| is_hidden(self.table, &config_names(self.rules, &[name]).concat());
                // Only one header's hidden columns are kept, so that a renamed one does not count twice.
                let fullest = all().max_by_key(|header| header.iter().filter(is_hidden).count()).unwrap_or_default();
                let kept = all().flatten().filter(|name| !is_hidden(name) || fullest.contains(name));
                kept.collect::<IndexSet<_>>().into_iter().cloned().collect()
            }
            names => names.to_vec(),
        }
    }

    /// Refuses a field that an exclusion or a mask was probably meant for. That is the configured name in another
    /// spelling, or the same name inside an object (only at the first load, and if no record has the name itself).
    pub fn refuse_look_alikes(&self, pending: &Pending) -> Result<()> {
        let table = self.table;
        let is_separator = |letter: char| "_- .".contains(letter);
        for name in table.selection.exclude.iter().chain(table.masks.iter().map(|rule| &rule.field)) {
            // `ssn` is like `SSN#`, but `Price $` is not like `Price €`.
            let has_symbol = name.contains(|letter: char| !letter.is_alphanumeric() && !is_separator(letter));
            let is_ignored = |letter: char| if has_symbol { is_separator(letter) } else { !letter.is_alphanumeric() };
            let spelled =
                |path: &str| Vec::from_iter(path.split('.').map(|part| part.to_lowercase().replace(is_ignored, "")));
            let is_unmet = self.unmet_fields.contains(&name) && !pending.tally.fields_met.contains(name);
            let parts = spelled(name);
            let is_alike = |path: &&str| match spelled(path) {
                // In a database, two similar names are distinct columns that its owner knows about.
                own if own == parts => !table.source.takes_queries(),
                own => is_unmet && !self.has_had_first_load && own.ends_with(&parts),
            };
            if let Some(path) = all_paths(pending).filter(is_alike).find(|path| is_unguarded(table, path)) {
                return Err(Error::config(format!("the config hides `{name}`, but not the field `{path}`"))
                    .hint(format!("exclude or mask `{path}` too, or allow it with {}", no_mask(path)))
                    .at_key(key_that_hides(table, name)));
            }
        }
        Ok(())
    }

    fn as_in_config(&self, header: &[String]) -> Vec<String> {
        config_names(self.rules, &Vec::from_iter(header.iter().map(String::as_str)))
    }

    /// Columns of files come and go in any order. So a rename is suspected only if a header lacks a hidden column, and
    /// has a new column that has never appeared together with it.
    fn guard_headers(&self, pending: &Pending) -> Result<()> {
        let table = self.table;
        let headers = Vec::from_iter(pending.tally.headers.iter().map(|header| self.as_in_config(header)));
        let earlier = self.sync_state().map_or(&[][..], |sync_state| &sync_state.column_order);
        let earlier = Vec::from_iter(earlier.iter().flat_map(|name| config_names(self.rules, &[name])));
        let is_hidden = |name: &&String| is_hidden(table, name);
        let count_hidden = |header: &Vec<String>| header.iter().filter(is_hidden).count();
        let most = headers.iter().chain([&earlier]).map(count_hidden).max().unwrap_or(0);
        let hidden: IndexSet<&String> = earlier.iter().chain(headers.iter().flatten()).filter(is_hidden).collect();
        for name in hidden {
            let (with, without): (Vec<_>, Vec<_>) = headers.iter().partition(|header| header.contains(name));
            let is_new = |column: &&String| !earlier.contains(column) && !with.iter().any(|own| own.contains(column));
            for header in without {
                // With as many hidden columns as any header, each missing one may have a hidden successor.
                let in_its_place = in_place_of(name, with.first().copied().unwrap_or(&earlier), header);
                let feared =
                    header.iter().filter(|column| count_hidden(header) < most || Some(*column) == in_its_place);
                if let Some(suspect) = feared.filter(is_new).find(|column| is_unguarded(table, column)) {
                    let message =
                        format!("a header lacks the hidden column `{name}`, so `{suspect}` may have its values");
                    let hint = format!(
                        "exclude or mask the column that has them; if none has, allow that with {}, or take `{name}` out \
                         of the config if no file has it any more",
                        no_mask(suspect)
                    );
                    return Err(Error::config(message).hint(hint).at_key(key_that_hides(table, name)));
                }
            }
        }
        Ok(())
    }

    pub fn guard_hidden_columns(&mut self, pending: &Pending, options: &RunOptions) -> Result<()> {
        if !self.table.source.takes_queries() {
            return self.guard_headers(pending);
        }
        let (table, now) = (self.table, self.column_order(pending));
        let Some(sync_state) = self.sync_state().filter(|sync_state| sync_state.column_order != now) else {
            return Ok(());
        };
        let [then, now] = [&sync_state.column_order, &now].map(|names| self.as_in_config(names));
        for name in then.iter().filter(|name| is_hidden(table, name)) {
            let Some(suspects) = suspects(table, &then, &now, name) else { continue };
            let (change, remedy) = match (now.contains(name), suspects.first()) {
                (false, Some(_)) => ("is gone from the source", format!("take `{name}` out of the config")),
                (false, None) => ("is gone from the source", format!("take `{name}` out of the config, or {REFRESH}")),
                (true, Some(first)) => {
                    ("has a new column next to it", format!("allow that with {}, or {REFRESH}", no_mask(first)))
                }
                (true, None) => ("has moved among the source's columns", REFRESH.to_owned()),
            };
            // This looks like a plain rename. It is refused even in a refresh, whose user may not know about the
            // rename.
            let looks_renamed = !now.contains(name) && !suspects.is_empty();
            let suspects = if suspects.is_empty() {
                "another column".to_owned()
            } else {
                format!("`{}`", suspects.join("` or `"))
            };
            let state = if table.is_masked(name) { "masked" } else { "excluded" };
            let message = format!("the {state} column `{name}` {change}, so {suspects} may have its values");
            if looks_renamed || !options.refreshes(table) {
                let hint = format!("exclude or mask the column that has them; if none has, {remedy}");
                return Err(Error::config(message).hint(hint).at_key(key_that_hides(table, name)));
            }
            self.warn(message);
        }
        Ok(())
    }
}

/// The new columns that could be `name` after a rename, judged by position, since a rename does not move a column.
/// Returns an empty list if only an existing column could be, and none if no rename is suspected.
fn suspects<'n>(table: &Table, then: &[String], now: &'n [String], name: &String) -> Option<Vec<&'n str>> {
    let is_new = |column: &&String| !then.contains(column);
    let unguarded = |columns: &mut dyn Iterator<Item = &'n String>| -> Vec<&'n str> {
        columns.filter(|column| is_new(column) && is_unguarded(table, column)).map(String::as_str).collect()
    };
    let (before, after) = neighbours(then, now, name);
    let in_its_place = in_place_of(name, then, now);
    if in_its_place.filter(is_new).is_some_and(|column| table.hides(column)) {
        return None;
    }
    let Some(place) = now.iter().position(|column| column == name) else {
        // The column may also have taken the name of a dropped one.
        let suspects = unguarded(&mut now.iter());
        return (!suspects.is_empty() || !table.source.has_column_ids).then_some(suspects);
    };
    // Column ids and logs reveal renames themselves, and the order of a query's columns is arbitrary.
    if table.source.has_column_ids || table.extract == Extract::Log || table.source.query.is_some() {
        return None;
    }
    let (before_now, after_now) = neighbours(now, then, name);
    let has_moved = before_now != before && after_now != after;
    let ahead = if has_moved || before_now == before { in_its_place } else { now[..place].last() };
    // Added columns always go to the end, so a new column after the last one is not suspicious.
    let suspects = unguarded(&mut ahead.into_iter().chain(now.get(place + 1).filter(|_| after.is_some())));
    (has_moved || !suspects.is_empty()).then_some(suspects)
}

/// The column that now follows the one that came before `name`.
fn in_place_of<'n>(name: &String, then: &[String], now: &'n [String]) -> Option<&'n String> {
    let (before, _) = neighbours(then, now, name);
    now.get(now.iter().position(|column| Some(column) == before).map_or(0, |at| at + 1))
}

/// The nearest columns before and after `name` that `others` has too.
fn neighbours<'c>(columns: &'c [String], others: &[String], name: &String) -> (Option<&'c String>, Option<&'c String>) {
    let mut sides =
        columns.split(|column| column == name).map(|side| side.iter().filter(|column| others.contains(column)));
    (sides.next().and_then(Iterator::last), sides.next().and_then(|mut after| after.next()))
}

/// Whether the field would be loaded unmasked, without the config allowing that by `mask: none`.
fn is_unguarded(table: &Table, name: &str) -> bool {
    !table.hides(name) && table.columns.get(name).is_none_or(|column| column.mask.is_none())
}

fn is_hidden(table: &Table, name: &str) -> bool {
    table.is_masked(name) || is_excluded(table, name)
}

fn is_excluded(table: &Table, name: &str) -> bool {
    table.selection.exclude.iter().any(|path| is_within(path, name))
}

fn no_mask(name: &str) -> String {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_.-".contains(letter));
    if is_plain { format!("`mask: none` (--mask {name}=none)") } else { "`mask: none` on that field".to_owned() }
}

fn key_that_hides(table: &Table, name: &str) -> &'static str {
    match table.is_masked(name) {
        true => table.key_of_mask(name),
        false if is_excluded(table, name) => "exclude",
        false => "include",
    }
}
