//! The SQL conditions that statements share: which rows are live, staged or the same. `t` is always the stored table and `s`
//! the staged one.

use alluvion_core::{Column, Part, Role};

use super::{Planner, list};
use crate::Dialect;

impl Planner<'_> {
    pub(super) fn is_live_in_share(&self, table: usize) -> String {
        all([self.is_live(table)].into_iter().chain(self.is_in_share(table)))
    }

    pub(super) fn is_live(&self, table: usize) -> String {
        is_live(self.dialect, self.written_columns(table))
    }

    pub(super) fn is_in(&self, part: Part, table: usize) -> String {
        let keys = narrowed(&self.stage(part, table), self.identity(table));
        format!("EXISTS (SELECT 1 FROM {keys} AS s WHERE {})", self.same_row(table))
    }

    /// A stored table [for a subquery](narrowed): its identity and its system columns.
    pub(super) fn stored_keys(&self, table: usize) -> String {
        let is_wanted = |column: &&Column| column.field().is_none() || self.identifies(table, column);
        narrowed(&self.target(table), self.written_columns(table).filter(is_wanted).map(|column| self.name(column)))
    }

    pub(super) fn is_in_none(&self, parts: &[Part]) -> String {
        all(parts.iter().filter(|part| self.is_staged(**part)).map(|part| format!("NOT {}", self.is_in(*part, 0))))
    }

    pub(super) fn same_row(&self, table: usize) -> String {
        all(self.identity(table).into_iter().map(|name| format!("s.{name} = t.{name}")))
    }

    /// The columns that identify a row: a root's key, or a child's id, which derives from its parent's id and its own
    /// key or index.
    pub(super) fn identity(&self, table: usize) -> Vec<String> {
        match table {
            0 => self.catalog().root().key_columns().into_iter().map(|column| self.name(column)).collect(),
            // Including the link to the root lets the database use the primary key's index.
            _ if self.dialect.declares_keys() => {
                vec![self.role_name(table, &Role::AncestorId(0)), self.role_name(table, &Role::Id)]
            }
            _ => vec![self.role_name(table, &Role::Id)],
        }
    }

    /// Whether a child row's root is among the rows of `roots` that meet the condition.
    pub(super) fn descends_from(&self, table: usize, roots: &str, condition: &str) -> String {
        let (link, id) = (self.role_name(table, &Role::AncestorId(0)), self.role_name(0, &Role::Id));
        format!(
            "EXISTS (SELECT 1 FROM (SELECT t.{id} FROM {roots} AS t WHERE {condition}) AS r WHERE r.{id} = t.{link})"
        )
    }

    /// Applies a condition on the root to the rows of any table, root or child.
    pub(super) fn by_root(&self, table: usize, condition: &str) -> String {
        match table {
            0 => condition.to_owned(),
            // Earlier versions of a root have the same id, so only the live one counts.
            _ if self.catalog().has_history() => {
                self.descends_from(table, &self.target(0), &format!("{condition} AND {}", self.is_live(0)))
            }
            _ => self.descends_from(table, &self.target(0), condition),
        }
    }
}

/// Whether the row `t`, which has these columns, is neither flagged as deleted nor an earlier version.
pub fn is_live<'c>(dialect: &dyn Dialect, columns: impl Iterator<Item = &'c Column>) -> String {
    all(columns.filter_map(|column| match column.role {
        Role::Deleted => Some(dialect.is_not_true(&format!("t.{}", dialect.quote(&column.name)))),
        Role::DeletedAt | Role::ValidTo => Some(format!("t.{} IS NULL", dialect.quote(&column.name))),
        _ => None,
    }))
}

/// A table with just the columns that a subquery needs. If it had a JSON column `t`, DuckDB would take `t.id` for a member of
/// that, and not for a column of the outer query's row.
pub fn narrowed(table: &str, columns: impl IntoIterator<Item = String>) -> String {
    format!("(SELECT {} FROM {table})", list(columns))
}

pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    conditions.into_iter().reduce(|all, next| format!("{all} AND {next}")).unwrap_or_else(|| "true".to_owned())
}
