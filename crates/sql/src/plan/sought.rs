//! Which stored rows a load's statements are about, for a driver that would otherwise scan its tables.

use alluvion_core::{Part, Role};

use super::{Planner, list};
use crate::Sought;

impl Planner<'_> {
    /// The rows that the statements after staging concern. Empty if any of them goes beyond the staged keys.
    pub(crate) fn rows_of_staged_keys(&self) -> Vec<Sought> {
        let load = self.load;
        let reaches_further = load.sweep
            || load.compare.is_some()
            || load.versioning.truncate.is_some()
            || load.mode.replaces_all()
            || self.is_staged(Part::Ranks);
        if reaches_further {
            Vec::new()
        } else {
            self.rows_of(&[Part::Rows, Part::SoftDeletes, Part::DeletedKeys, Part::UnchangedValues])
        }
    }

    pub(crate) fn rows_of_unchanged(&self) -> Vec<Sought> {
        self.rows_of(&[Part::Unchanged])
    }

    /// The roots with the keys of these parts, and then their children.
    fn rows_of(&self, parts: &[Part]) -> Vec<Sought> {
        let catalog = self.catalog();
        let (key, parts) = (&catalog.root().key_names, parts.iter().copied().filter(|part| self.is_staged(*part)));
        if self.load.dry_run || key.is_empty() || parts.clone().next().is_none() {
            return Vec::new();
        }
        let union = |queries: Vec<String>| queries.join(" UNION ALL ");
        let keys_of = |part| {
            let name = |(at, name): (usize, &String)| {
                if part == Part::UnchangedValues { format!("origin_{at}") } else { name.clone() }
            };
            let names = key.iter().enumerate().map(name).map(|name| self.dialect.quote(&name));
            format!("SELECT {} FROM {}", list(names), self.stage(part, 0))
        };
        let roots = Sought {
            table: catalog.name_of(0),
            columns: key.clone(),
            query: union(parts.clone().map(keys_of).collect()),
        };
        // Use the ids of both stored and staged roots: an appended root's id does not come from its key, and a child
        // may have lost its root.
        let with_ids = parts.filter(|part| matches!(part, Part::Rows | Part::SoftDeletes | Part::Unchanged));
        let holders = with_ids.map(|part| self.stage(part, 0)).chain([self.target(0)]);
        let ids = union(holders.map(|table| format!("SELECT {} FROM {table}", self.role_name(0, &Role::Id))).collect());
        let children = |table: usize| {
            let link = catalog.tables[table].column(&Role::AncestorId(0))?;
            Some(Sought { table: catalog.name_of(table), columns: vec![link.name.clone()], query: ids.clone() })
        };
        [roots].into_iter().chain(self.tables().skip(1).filter_map(children)).collect()
    }
}
