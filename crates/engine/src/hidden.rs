//! Keeps the values of an excluded or masked column from coming in under another name. A source cannot always tell of a rename,
//! so its columns are compared with those of the last load.

use alluvion_core::{Error, Extract, Result, is_within};

use crate::RunOptions;
use crate::loader::Loader;
use crate::pending::Pending;
use crate::shred::config_names;

impl Loader<'_> {
    /// See [`alluvion_core::Feed::source_columns`].
    pub fn source_columns(&self, pending: &Pending) -> Vec<String> {
        match pending.tally.schema.as_slice() {
            _ if self.table.selection.exclude.is_empty() && self.table.masks.is_empty() => Vec::new(),
            [] => self.feed().map(|feed| feed.source_columns.clone()).unwrap_or_default(),
            schema => schema.iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    pub fn refuse_strayed_values(&self, pending: &Pending, options: &RunOptions) -> Result<()> {
        let (table, now) = (self.table, self.source_columns(pending));
        let Some(feed) = self.feed().filter(|_| !options.refreshes(table)) else { return Ok(()) };
        let [then, now] = [&feed.source_columns, &now]
            .map(|names| config_names(self.rules, &names.iter().map(String::as_str).collect::<Vec<_>>()));
        let is_hidden =
            |name: &str| table.is_masked(name) || table.selection.exclude.iter().any(|path| is_within(path, name));
        let (hidden_new, open_new): (Vec<&String>, Vec<&String>) =
            now.iter().filter(|name| !then.contains(name)).partition(|name| is_hidden(name));
        let open_new: Vec<&str> =
            open_new.into_iter().map(String::as_str).filter(|name| table.selection.keeps(name)).collect();
        // A log tells of each move, and a query's order is its writer's.
        let minds_order = table.extract != Extract::Log && table.source.query.is_none();
        let has_strayed = |&(at, name): &(usize, &String)| match now.iter().position(|own| own == name) {
            None => !open_new.is_empty(),
            Some(place) => minds_order && now[..place].last() != then[..at].iter().rfind(|old| now.contains(old)),
        };
        let mut strayed = then.iter().enumerate().filter(|(_, name)| is_hidden(name)).filter(has_strayed);
        // A new column that the config hides already is taken for the same one.
        let Some((_, name)) = strayed.nth(hidden_new.len()) else { return Ok(()) };
        let change =
            if now.contains(name) { "has moved among the source's columns" } else { "is gone from the source" };
        let heirs =
            if open_new.is_empty() { "another column".to_owned() } else { format!("`{}`", open_new.join("` or `")) };
        let (state, key) =
            if table.is_masked(name) { ("masked", table.key_of_mask(name)) } else { ("excluded", "exclude") };
        Err(Error::config(format!("the {state} column `{name}` {change}, so {heirs} may have its values"))
            .hint(format!(
                "exclude or mask the column that has them; if none has, take `{name}` out of the config, or run once with --full-refresh"
            ))
            .at_key(key))
    }
}
