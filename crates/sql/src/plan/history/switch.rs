//! Makes a merged table a history in place, and a history a table with one row for each key.

use alluvion_core::{Column, Role};

use crate::Action;
use crate::plan::{Planner, Purpose, Statement, alter, drop_table, list, narrowed, work};

impl Planner<'_> {
    /// Gives the rows that are there their first version.
    pub(in crate::plan) fn begin_history(&self) -> Vec<Statement> {
        let of_table = |table: usize| {
            let own = &self.catalog().tables[table];
            own.column(&Role::Version)
                .filter(|version| self.is_added(table, version) && !self.load.empties_tables())?;
            let time = own.column(&Role::ValidFrom)?;
            Some(if table == 0 { self.begin_roots(time) } else { self.begin_children(table, time) })
        };
        self.tables().filter_map(of_table).flatten().collect()
    }

    /// Nothing says since when a flagged row had its values, so its range is empty.
    fn begin_roots(&self, time: &Column) -> Vec<Statement> {
        let (is_live, versioning) = (self.is_live(0), &self.load.versioning);
        let or_else = |column: &Option<String>, other: String| match column {
            Some(name) => {
                format!("COALESCE(CAST(t.{} AS {}), {other})", self.dialect.quote(name), self.column_type(time))
            }
            None => other,
        };
        let written = or_else(&versioning.written_at, self.time(versioning.observed_at, time));
        let since =
            format!("CASE WHEN {is_live} THEN {} ELSE {written} END", or_else(&versioning.cursor, written.clone()));
        let values = ["1".to_owned(), since, format!("CASE WHEN NOT ({is_live}) THEN {written} END")];
        self.refill(0, &values, "").unwrap_or_else(|| vec![self.set_history(0, &values, None, "true")])
    }

    /// An element that had left its array belongs to no version.
    fn begin_children(&self, table: usize, time: &Column) -> Vec<Statement> {
        let (link, id) = (self.role_name(table, &Role::AncestorId(0)), self.role_name(0, &Role::Id));
        let (of_root, now) =
            (self.history_names(0).map(|name| format!("r.{name}")), self.time(self.load.versioning.observed_at, time));
        let (roots, of_none) = (format!("{} AS r", self.target(0)), ["0".to_owned(), now.clone(), now]);
        let belongs = format!("r.{id} = t.{link} AND ({} IS NULL) = ({})", of_root[2], self.is_live(table));
        let either = [0, 1, 2]
            .map(|at| format!("CASE WHEN {} IS NULL THEN {} ELSE {} END", of_root[0], of_none[at], of_root[at]));
        self.refill(table, &either, &format!(" LEFT JOIN {roots} ON {belongs}")).unwrap_or_else(|| {
            let is_left = format!("t.{} IS NULL", self.role_name(table, &Role::Version));
            vec![
                self.set_history(table, &of_root, Some(&roots), &belongs),
                self.set_history(table, &of_none, None, &is_left),
            ]
        })
    }

    fn set_history(&self, table: usize, values: &[String; 3], from: Option<&str>, condition: &str) -> Statement {
        let assignments =
            self.history_names(table).into_iter().zip(values).map(|(name, value)| format!("{name} = {value}"));
        work(self.target(table).update("t", &list(assignments), from, condition))
    }

    /// Rewrites a table with these values, in a database that would need memory for each row that it updates.
    fn refill(&self, table: usize, values: &[String; 3], join: &str) -> Option<Vec<Statement>> {
        self.dialect.empties_to_sweep().filter(|fewest| *fewest == 0 && !self.updates_in_place(table))?;
        let others =
            self.written_columns(table).filter(|column| !column.role.is_of_history()).map(|column| self.name(column));
        let (others, target, rest) = (Vec::from_iter(others), self.target(table), self.scratch("rest"));
        let selected = list(others.iter().map(|name| format!("t.{name}")).chain(values.clone()));
        let names = list(others.into_iter().chain(self.history_names(table)));
        Some(vec![
            self.select_into(
                &rest,
                &format!("SELECT * FROM (SELECT {selected} FROM {target} AS t{join}) AS filled ({names})"),
            ),
            work(target.delete_all()),
            work(target.insert(format!("({names}) SELECT * FROM {rest}"))),
            drop_table(&rest),
        ])
    }

    /// Leaves only the rows of each key's last version. Without a flag, a deleted one goes too.
    pub(in crate::plan) fn end_history(&self) -> Vec<Statement> {
        let Some(catalog) = self.load.versioning.ended.as_ref().filter(|_| !self.load.empties_tables()) else {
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
        let drop = |(table, column): (usize, &Column)| {
            alter(
                self.target(table)
                    .alter(Action::DropColumn(column.name.clone()), &format!("DROP COLUMN {}", self.name(column))),
            )
        };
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
