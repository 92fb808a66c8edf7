//! Primary keys, indexes and grants. They are added after the rows, which is much faster for a first load.

use alluvion_core::{Mode, names};

use super::{Planner, Statement, list, shape, work};
use crate::Fittings;

impl Planner<'_> {
    /// A primary key that somebody else has declared is never dropped, and stands in for ours.
    pub(super) fn drop_outdated_keys(&self) -> Vec<Statement> {
        let drop = |table: usize| {
            let name = self.dialect.quote(&self.key_name(table));
            // The key made its columns NOT NULL, which would outlast it.
            let key = self.fittings(table).and_then(|stored| stored.primary_key.as_ref());
            let columns = key.into_iter().flat_map(|(_, columns)| columns).map(|column| self.dialect.quote(column));
            let nullable = list(columns.map(|column| format!("ALTER COLUMN {column} DROP NOT NULL")));
            shape(format!("ALTER TABLE {} DROP CONSTRAINT {name}, {nullable}", self.target(table)))
        };
        self.tables().filter(|&table| self.has_outdated_key(table) && !self.load.dry_run).map(drop).collect()
    }

    pub(super) fn fit(&self) -> Vec<Statement> {
        let is_unfinished = self.load.feed().is_some_and(|feed| feed.unfinished.is_some());
        if self.load.dry_run || is_unfinished {
            return Vec::new();
        }
        let mut statements: Vec<Statement> = self.tables().filter_map(|table| self.add_key(table)).collect();
        let is_missing = |index: &&Vec<String>| self.fittings(0).is_none_or(|stored| !stored.indexes.contains(index));
        for index in self.load.indexes.iter().filter(is_missing) {
            statements.push(shape(format!("CREATE INDEX ON {} ({})", self.target(0), self.quoted(index))));
        }
        statements.extend(self.load.grants.iter().flat_map(|role| self.grant(role)));
        let filled = self.tables().filter(|&table| self.load.keys_are_new || self.fittings(table).is_none());
        statements.extend(filled.filter_map(|table| self.dialect.analyze(&self.target(table))).map(work));
        statements
    }

    fn add_key(&self, table: usize) -> Option<Statement> {
        let has_key = self.fittings(table).is_some_and(|stored| stored.primary_key.is_some());
        let key =
            Some(self.wanted_key(table)).filter(|key| !key.is_empty() && (!has_key || self.has_outdated_key(table)))?;
        let (target, name) = (self.target(table), self.dialect.quote(&self.key_name(table)));
        Some(shape(format!("ALTER TABLE {target} ADD CONSTRAINT {name} PRIMARY KEY ({})", self.quoted(&key))))
    }

    fn grant(&self, role: &String) -> Vec<Statement> {
        let grantee = if role == "public" { "PUBLIC".to_owned() } else { self.dialect.quote(role) };
        let hidden =
            self.tables().filter(|&table| self.fittings(table).is_none_or(|stored| !stored.readers.contains(role)));
        let tables = list(hidden.map(|table| self.target(table)));
        if tables.is_empty() {
            return Vec::new();
        }
        let schema = self.dialect.schema(&self.catalog().schema);
        vec![
            shape(format!("GRANT USAGE ON SCHEMA {schema} TO {grantee}")),
            shape(format!("GRANT SELECT ON {tables} TO {grantee}")),
        ]
    }

    fn wanted_key(&self, table: usize) -> Vec<String> {
        let Some(feed) = self.load.feed().filter(|_| self.dialect.declares_keys()) else { return Vec::new() };
        let mode = if self.catalog().appended { Mode::Append } else { feed.mode };
        self.catalog().primary_key(table, mode).into_iter().map(|column| column.name.clone()).collect()
    }

    fn has_outdated_key(&self, table: usize) -> bool {
        let stored = self.fittings(table).and_then(|stored| stored.primary_key.as_ref());
        stored.is_some_and(|(name, columns)| *name == self.key_name(table) && *columns != self.wanted_key(table))
    }

    fn key_name(&self, table: usize) -> String {
        let wanted = format!("{}_alluvion_key", self.catalog().tables[table].name);
        names::shorten(&wanted, self.dialect.limits().max_name_bytes)
    }

    fn fittings(&self, table: usize) -> Option<&Fittings> {
        self.stored.tables[table].as_ref().map(|stored| &stored.fittings)
    }

    fn quoted(&self, names: &[String]) -> String {
        list(names.iter().map(|name| self.dialect.quote(name)))
    }
}
