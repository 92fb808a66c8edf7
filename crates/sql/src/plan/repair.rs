//! The statements that follow a comparison by key: a merge of just the roots that differ.

use alluvion_core::{Compare, Part, Role};

use super::sides::Side;
use super::{Count, Planner, Purpose, Statement, list};

impl Planner<'_> {
    pub(super) fn repair(&self, compare: Compare) -> Vec<Statement> {
        let mut statements = self.trim_stages(compare);
        let is_extra = self.has_verdict(Side::Destination, "v.kind = 'extra'");
        if compare.deletes_extra {
            // As in a sweep, the guard does not count the deletes that the source itself has sent.
            let (is_live, is_unsent) = (self.is_live(0), self.is_in_none(&[Part::SoftDeletes, Part::DeletedKeys]));
            statements.push(self.count_live(Count::LiveBefore));
            statements.push(self.count_roots(Count::Swept, &format!("{is_live} AND {is_extra} AND {is_unsent}")));
        }
        let updated_in_place =
            self.tables().filter(|&table| self.updates_in_place(table) && !self.catalog().has_history());
        statements.extend(updated_in_place.map(|table| self.remove_duplicates(table)));
        statements.extend(self.merge());
        if compare.deletes_extra {
            statements.push(self.delete(0, &format!("{} AND {is_extra}", self.is_live(0))));
            statements.extend(self.tables().skip(1).map(|table| {
                let has_root = self.descends_from(table, &self.target(0), &self.is_live(0));
                self.delete(table, &format!("{} AND NOT {has_root}", self.is_live(table)))
            }));
        }
        let scratch = [self.roots(Side::Source), self.roots(Side::Destination), self.unmatched(), self.verdicts()];
        statements.extend(scratch.iter().filter_map(|table| self.drop_temporary(table)));
        statements
    }

    fn trim_stages(&self, compare: Compare) -> Vec<Statement> {
        let differs = self.has_verdict(Side::Source, if compare.deletes_extra { "true" } else { "v.kind <> 'extra'" });
        let is_trimmed = |(part, _): &(Part, usize)| matches!(part, Part::Rows | Part::SoftDeletes | Part::DeletedKeys);
        let mut statements = Vec::new();
        for (part, table) in self.stages().filter(is_trimmed) {
            statements.push(self.trim(part, table, &format!("NOT {differs}")));
            statements.extend(self.analyze(&self.stage(part, table)));
        }
        statements
    }

    /// Whether the root `t` has a verdict `v` that meets the condition. Unlike a join by key, this finds null keys too.
    fn has_verdict(&self, side: Side, condition: &str) -> String {
        let key = self.side(side, 0).root_key();
        format!("EXISTS (SELECT 1 FROM {} AS v WHERE {condition} AND v.root_key = {key})", self.verdicts())
    }

    /// Removes all copies of a duplicated row, which an update in place would keep.
    fn remove_duplicates(&self, table: usize) -> Statement {
        let names: Vec<String> = match table {
            0 => self.catalog().root().key_columns().into_iter().map(|column| self.name(column)).collect(),
            _ => [Role::AncestorId(0), Role::Id].iter().map(|role| self.role_name(table, role)).collect(),
        };
        let (target, key) = (self.target(table), list(names.iter().map(|name| format!("t.{name}"))));
        let is_staged = self.is_in(Part::Rows, table);
        let duplicates =
            format!("SELECT {key} FROM {target} AS t WHERE {is_staged} GROUP BY {key} HAVING count(*) > 1");
        let is_duplicate = format!("EXISTS (SELECT 1 FROM ({duplicates}) AS s WHERE {})", self.same_row(table));
        self.remove(&target, &is_duplicate, Purpose::Replaces(table))
    }
}
