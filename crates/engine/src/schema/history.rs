//! Keeps a history from losing its earlier versions, unless the run allows that.

use alluvion_core::text::word;
use alluvion_core::{Error, Event, EventKind, Result, Role, Table};

use super::preflight::Preconditions;

const FLAG: &str = "--drop-history";

impl Preconditions {
    /// Must run after every check that can set `starts_over`.
    pub fn check_history(&mut self, table: &Table, may_drop: bool) -> Result<()> {
        let (name, catalog, keeps) = (self.state.name(), &mut self.state.catalog, table.mode.keeps_history());
        if !catalog.has_history() || table.is_only_compared {
            return Ok(());
        }
        let is_needed = |role: &Role| !self.cleanup.starts_over && (keeps || *role == Role::Version);
        let mut columns = catalog.system_columns.of_history().into_iter();
        if let Some((_, gone)) = columns.find(|(role, _)| is_needed(role) && catalog.root().column(role).is_none()) {
            return Err(Error::conflict(format!(
                "column {gone} is gone, and without it the table's versions cannot be told apart"
            ))
            .hint("put it back, or remove the table with `alluvion reset --drop`"));
        }
        match (keeps, may_drop) {
            (true, _) if !self.cleanup.starts_over => return Ok(()),
            (true, false) => {
                let hint = format!("undo the change of its key, or add {FLAG}");
                return Err(Error::config("the table would be reloaded, and so lose its history")
                    .hint(hint)
                    .at_key("key"));
            }
            (false, false) => {
                let message = format!("the table has a history, which `mode: {}` would lose", word(table.mode));
                let hint = format!(
                    "keep it with `mode: history` (--mode history), or run once with {FLAG}, which leaves each key's last version"
                );
                return Err(Error::config(message).hint(hint).at_key("mode"));
            }
            (true, true) => {}
            (false, true) => {
                (self.cleanup.history, self.state.digests.are_outdated) = (Some(catalog.clone()), true);
                catalog.tables.iter_mut().for_each(|table| table.columns.retain(|column| !column.role.is_of_history()));
            }
        }
        self.events.push(Event::new(
            EventKind::ValuesCleared,
            name,
            None,
            format!("dropped the earlier versions ({FLAG})"),
        ));
        Ok(())
    }
}
