//! Makes a merged table a history in place, and a history a table with one row for each key.

use alluvion_core::{Column, Role};

use crate::plan::{Planner, Purpose, Statement, alter, narrowed, work};

impl Planner<'_> {
    /// Gives the rows that are there their first version. Nothing says since when a flagged row had its values, so its range
    /// is empty.
    pub(in crate::plan) fn begin_history(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for table in self.tables().filter(|_| !self.load.mode.replaces_all()) {
            let own = &self.catalog().tables[table];
            let is_added = own.column(&Role::Version).is_some_and(|version| self.is_added(table, version));
            let Some(time) = own.column(&Role::ValidFrom).filter(|_| is_added) else { continue };
            let names =
                |table| [Role::Version, Role::ValidFrom, Role::ValidTo].map(|role| self.role_name(table, &role));
            let (target, is_live, versioning) = (self.target(table), self.is_live(table), &self.load.versioning);
            let ([version, begin, end], now) = (names(table), self.time(versioning.observed_at, time));
            let mut update = |values: String, from: Option<&str>, condition: String| {
                statements.push(work(self.dialect.update((&target, "t"), &values, from, &condition)));
            };
            if table == 0 {
                let or_else = |column: &Option<String>, other: String| match column {
                    Some(name) => {
                        format!("COALESCE(CAST(t.{} AS {}), {other})", self.dialect.quote(name), self.column_type(time))
                    }
                    None => other,
                };
                let written = or_else(&versioning.written_at, now);
                let since = format!(
                    "CASE WHEN {is_live} THEN {} ELSE {written} END",
                    or_else(&versioning.cursor, written.clone())
                );
                let until = format!("CASE WHEN NOT ({is_live}) THEN {written} END");
                update(format!("{version} = 1, {begin} = {since}, {end} = {until}"), None, "true".to_owned());
                continue;
            }
            let [root_version, root_begin, root_end] = names(0);
            let (link, id) = (self.role_name(table, &Role::AncestorId(0)), self.role_name(0, &Role::Id));
            update(
                format!("{version} = r.{root_version}, {begin} = r.{root_begin}, {end} = r.{root_end}"),
                Some(&format!("{} AS r", self.target(0))),
                format!(
                    "r.{id} = t.{link} AND CASE WHEN {is_live} THEN r.{root_end} IS NULL ELSE r.{root_end} IS NOT NULL END"
                ),
            );
            // Elements that had left their array belong to no version.
            update(format!("{version} = 0, {begin} = {now}, {end} = {now}"), None, format!("t.{version} IS NULL"));
        }
        statements
    }

    /// Leaves only the rows of each key's last version. Without a flag, a deleted one goes too.
    pub(in crate::plan) fn end_history(&self) -> Vec<Statement> {
        let Some(catalog) = self.load.versioning.ended.as_ref().filter(|_| !self.load.mode.replaces_all()) else {
            return Vec::new();
        };
        let name = |table: usize, role: Role| Some(self.name(catalog.tables[table].column(&role)?));
        let (root, Some(version)) = (self.target(0), name(0, Role::Version)) else { return Vec::new() };
        let root = narrowed(&root, self.identity(0).into_iter().chain(name(0, Role::Id)).chain([version.clone()]));
        let has_successor =
            format!("EXISTS (SELECT 1 FROM {root} AS s WHERE {} AND s.{version} > t.{version})", self.same_row(0));
        let has_flag = name(0, Role::Deleted).or(name(0, Role::DeletedAt)).is_some();
        let is_closed = name(0, Role::ValidTo).filter(|_| !has_flag).map(|end| format!("t.{end} IS NOT NULL"));
        let of_children = (1..catalog.tables.len()).filter_map(|table| {
            let (id, link, own) = (name(0, Role::Id)?, name(table, Role::AncestorId(0))?, name(table, Role::Version)?);
            Some((
                table,
                format!("NOT EXISTS (SELECT 1 FROM {root} AS s WHERE s.{id} = t.{link} AND s.{version} = t.{own})"),
            ))
        });
        let conditions =
            [has_successor].into_iter().chain(is_closed).map(|condition| (0, condition)).chain(of_children);
        conditions.map(|(table, condition)| self.remove(&self.target(table), &condition, Purpose::Work)).collect()
    }

    /// These come after the rows, which [`Self::end_history`] tells apart by them.
    pub(in crate::plan) fn drop_history_columns(&self) -> Vec<Statement> {
        let drop =
            |(table, column)| alter(format!("ALTER TABLE {} DROP COLUMN {}", self.target(table), self.name(column)));
        self.ended_columns().map(drop).collect()
    }

    /// The columns of a history that the load ends, each with its table.
    pub(in crate::plan) fn ended_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        let tables = self.load.versioning.ended.iter().flat_map(|catalog| catalog.tables.iter().enumerate());
        tables.flat_map(|(at, table)| {
            table.columns.iter().filter(|column| column.role.is_of_history()).map(move |column| (at, column))
        })
    }
}
