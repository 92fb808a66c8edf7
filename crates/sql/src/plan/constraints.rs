//! Primary keys, indexes, grants and partitions. They are added after the rows, which is much faster for a first load.

use std::collections::BTreeSet;

use alluvion_core::{Role, names};

use super::{Planner, Statement, alter, list, shape, work};
use crate::{Action, CommitProtocol, Constraints, Kind};

impl Planner<'_> {
    pub(super) fn drop_outdated_keys(&self) -> Vec<Statement> {
        let drop = |table: usize| {
            let (name, columns) = self.outdated_key(table)?;
            let columns: Vec<String> = columns.iter().map(|column| self.dialect.quote(column)).collect();
            let target = self.target(table);
            let steps = self.dialect.drop_key(&target.name(), &self.dialect.quote(name), &columns);
            Some(steps.into_iter().map(move |sql| target.doing(Action::SetKey(None), sql)))
        };
        self.tables().filter(|_| !self.load.dry_run).filter_map(drop).flatten().map(alter).collect()
    }

    pub(super) fn add_constraints(&self) -> Vec<Statement> {
        if self.load.dry_run {
            return Vec::new();
        }
        let mut statements = [self.drop_history_columns(), self.defer_vacuum()].concat();
        if self.load.leaves_unfinished() {
            return statements;
        }
        statements.extend(self.tables().filter_map(|table| self.add_key(table)));
        let is_missing =
            |index: &&Vec<String>| self.constraints(0).is_none_or(|stored| !stored.indexes.contains(index));
        for index in self.load.indexes.iter().filter(is_missing) {
            statements
                .push(shape(Kind::CreateIndex, format!("CREATE INDEX ON {} ({})", self.target(0), self.quoted(index))));
        }
        statements.extend(self.load.grants.iter().flat_map(|role| self.grant(role)));
        let has_new_rows = self.load.keys_are_new || (self.load.is_newcomer && !self.load.tenant.is_empty());
        let filled = self.tables().filter(|&table| has_new_rows || self.constraints(table).is_none());
        statements.extend(filled.filter_map(|table| self.analyze(&self.target(table))));
        statements
    }

    /// Defers vacuums during a first load in steps. One would only delay the primary key, and then be cancelled.
    fn defer_vacuum(&self) -> Vec<Statement> {
        let is_unfinished = self.load.leaves_unfinished();
        let is_due = |&table: &usize| match self.stored.tables[table] {
            None => is_unfinished,
            Some(_) => self.load.keys_are_new && !is_unfinished,
        };
        let defer = |table| self.dialect.defer_vacuum(&self.target(table), is_unfinished);
        self.tables().filter(is_due).filter_map(defer).map(|sql| Statement { kind: Kind::Alter, ..work(sql) }).collect()
    }

    fn add_key(&self, table: usize) -> Option<Statement> {
        let key = self.wanted_key(table);
        if key.is_empty() || (self.stored_key(table).is_some() && self.outdated_key(table).is_none()) {
            return None;
        }
        let name = self.key_name(table);
        let how = format!("ADD CONSTRAINT {} PRIMARY KEY ({})", self.dialect.quote(&name), self.quoted(&key));
        Some(shape(Kind::AddKey, self.target(table).alter(Action::SetKey(Some((name, key))), &how)))
    }

    /// Sets the partitioning. Unlike the rest of this module, that comes before the rows.
    pub(super) fn partition(&self) -> Option<Statement> {
        let stored = self.constraints(0).map(|stored| stored.partitions.clone()).unwrap_or_default();
        let wanted = self.load.partition_by.clone().filter(|wanted| *wanted != stored && !self.load.dry_run)?;
        let how = format!("SET PARTITIONED BY ({})", list(wanted.0.iter().map(ToString::to_string)));
        Some(alter(self.target(0).alter(Action::Partition(wanted), &how)))
    }

    fn grant(&self, role: &String) -> Vec<Statement> {
        let hidden =
            self.tables().filter(|&table| self.constraints(table).is_none_or(|stored| !stored.readers.contains(role)));
        let tables: Vec<String> = hidden.map(|table| self.target(table).name()).collect();
        if tables.is_empty() {
            return Vec::new();
        }
        let grants = self.dialect.grant(&self.dialect.schema(&self.catalog().schema), &tables, role);
        grants.into_iter().map(|sql| shape(Kind::Grant, sql)).collect()
    }

    fn wanted_key(&self, table: usize) -> Vec<String> {
        let Some(sync_state) = self.load.sync_state().filter(|_| self.dialect.declares_keys()) else {
            return Vec::new();
        };
        self.catalog().primary_key(table, sync_state.mode).into_iter().map(|column| column.name.clone()).collect()
    }

    /// The stored primary key, if it must be dropped. Somebody else's key is kept instead of ours, unless it must be
    /// declared again, or conflicts with entering or leaving `mode: history`.
    fn outdated_key(&self, table: usize) -> Option<&(String, Vec<String>)> {
        let lower = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<BTreeSet<_>>();
        let version = self.catalog().tables[table].column(&Role::Version);
        self.stored_key(table).filter(|(name, columns)| match self.protocol {
            CommitProtocol::Transactional if *name == self.key_name(table) => *columns != self.wanted_key(table),
            CommitProtocol::Transactional => {
                version.is_some_and(|version| !columns.contains(&version.name))
                    || self.ended_columns().any(|(of, column)| of == table && columns.contains(&column.name))
            }
            // Under the staged protocol, keys are not enforced, and one would block the swap of a retyped column.
            CommitProtocol::Staged => {
                lower(columns) != lower(&self.wanted_key(table)) || !self.retyped_in(table).is_empty()
            }
        })
    }

    /// Whether the root has its key, and so an index on it, while the load is applied.
    pub(super) fn has_indexed_key(&self) -> bool {
        let is_ours = self.stored_key(0).is_some_and(|(_, columns)| *columns == self.wanted_key(0));
        is_ours && self.protocol == CommitProtocol::Transactional && !self.load.dry_run
    }

    fn stored_key(&self, table: usize) -> Option<&(String, Vec<String>)> {
        self.constraints(table)?.primary_key.as_ref()
    }

    fn key_name(&self, table: usize) -> String {
        let wanted = format!("{}_alluvion_key", self.catalog().tables[table].name);
        names::shorten(&wanted, self.dialect.capabilities().max_name_bytes)
    }

    fn constraints(&self, table: usize) -> Option<&Constraints> {
        self.stored.tables[table].as_ref().map(|stored| &stored.constraints)
    }

    fn quoted(&self, names: &[String]) -> String {
        list(names.iter().map(|name| self.dialect.quote(name)))
    }
}
