//! A sync's `tables`: names, patterns and `false`.

use alluvion_core::{Content, Entries, Error, Node, Result, Settings, placeholders};

use crate::config::TableRule;
use crate::registry::read_settings;

/// A map of tables with their settings, or just their names.
pub fn read_rules(node: &Node) -> Result<Vec<TableRule>> {
    let bare = |name: &Node| Ok((name.text()?.to_owned(), name.with_entries(Entries::new())));
    let entries: Entries = match &node.content {
        Content::List(names) => names.iter().map(bare).collect::<Result<_>>()?,
        Content::Text(_) => [bare(node)?].into(),
        _ => node.entries()?,
    };
    if entries.is_empty() {
        let hint = "list the tables, or leave the key out to sync all that the source offers";
        return Err(node.blame(Error::config("`tables` is empty").hint(hint)));
    }
    entries.into_iter().map(|(name, table)| read_rule(name, table)).collect()
}

fn read_rule(name: String, node: Node) -> Result<TableRule> {
    let settings = match &node.content {
        Content::Text(_) => {
            let is_taken = node
                .read::<bool>()
                .map_err(|error| error.hint("write a map of settings, or `false` to leave it out"))?;
            is_taken.then(|| Settings::new(&node.with_entries(Entries::new()))).transpose()?
        }
        _ => Some(read_settings(&node)?),
    };
    let mut rule = TableRule { name, settings, node };
    if rule.is_pattern() {
        rule.settings = rule.settings.map(Settings::with_lasting_exclusions);
    }
    let own_name = rule.settings.as_ref().and_then(|settings| settings.get("name")).filter(|_| rule.is_pattern());
    if let Some(own) = own_name.filter(|own| !own.text().is_ok_and(placeholders::varies_by_table)) {
        let error = Error::config(format!("all tables that match `{}` would get this one name", rule.name));
        return Err(own.blame(error.hint("put {table} in it")));
    }
    if let Some(error) = glob::Pattern::new(&rule.name).err().filter(|_| rule.is_pattern()) {
        let error = Error::config(format!("`{}` is not a valid pattern: {}", rule.name, error.msg));
        return Err(rule.node.blame(error.hint("use * for any text, and ? for one character")));
    }
    Ok(rule)
}
