//! The preflight check for stored values that the config now excludes, or masks in another way.

use alluvion_core::mask::{self, Reach};
use alluvion_core::{Error, Event, EventKind, Result, Type};

use super::preflight::{Preconditions, REFRESH};
use crate::shred::{Rules, config_names};

impl Preconditions {
    /// Finds the values that the config no longer lets into the table.
    pub(super) fn check_selection(&mut self, rules: &Rules<'_>, full_refresh: bool, narrows_types: bool) -> Result<()> {
        let (selection, catalog) = (&rules.table.selection, &mut self.state.catalog);
        let earlier = std::mem::replace(&mut catalog.selection, selection.clone());
        self.cleanup.rejected_content = *selection != earlier && !selection.is_everything();
        let header: Vec<&str> =
            catalog.root().columns.iter().filter_map(|column| column.field()?.first()).map(String::as_str).collect();
        let known_as = config_names(rules, &header);
        let config_path = |at: usize, field: &[String]| match (at, field) {
            (0, [name]) => header.iter().position(|other| other == name).map_or(name, |at| &known_as[at]).clone(),
            _ => catalog.dotted_path(at, field),
        };
        let mut dropped = Vec::new();
        for (at, table) in catalog.tables.iter().enumerate() {
            if at > 0 && !selection.keeps(&config_path(at, &[])) && earlier.keeps(&config_path(at, &[])) {
                self.cleanup.tables.push(at);
            }
            for (place, column) in table.columns.iter().enumerate().filter(|(_, column)| column.has_values) {
                let Some(path) = column.field().map(|field| config_path(at, field)) else { continue };
                let may_hold_json = matches!(column.ty(), Type::Json | Type::Text);
                let is_remasked = |field: &&String| match mask::reach(field, &path) {
                    Reach::Apart => false,
                    Reach::Inside => may_hold_json,
                    Reach::Whole => true,
                };
                if !selection.keeps(&path) || (may_hold_json && selection.drops_part_of(&path, &earlier)) {
                    let key = if selection.exclude.is_empty() { "include" } else { "exclude" };
                    dropped.push((at, place, format!("`{path}` is now left out"), key, path));
                } else if let Some(field) = selection.remasked(&earlier).find(is_remasked) {
                    let change = format!("the mask of `{field}` is new, changed or gone");
                    dropped.push((at, place, change, rules.table.key_of_mask(field), path));
                }
            }
        }
        for (at, place, change, key, path) in dropped {
            if !full_refresh && !self.cleanup.starts_over {
                return Err(Error::config(format!("{change}, but the table holds values of it"))
                    .hint(format!("{REFRESH}, which clears them, also from rows flagged as deleted"))
                    .at_key(key));
            }
            // Rows cannot be matched by a key that is masked in another way.
            if catalog.tables[at].key_names.contains(&catalog.tables[at].columns[place].name) {
                self.cleanup.starts_over = true;
                continue;
            }
            let name = catalog.name_of(at);
            let column = &mut catalog.tables[at].columns[place];
            column.has_values = !narrows_types && selection.keeps(&path);
            let message = format!("cleared the earlier values of column {}", column.name);
            self.events.push(Event::new(EventKind::ValuesCleared, name, Some(&column.name), message));
            self.cleanup.columns.push((at, column.name.clone()));
        }
        Ok(())
    }
}
