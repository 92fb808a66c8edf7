//! The DDL that makes the tables match the catalog. No conversion is left to the database's implicit casts.

use std::collections::HashMap;

use alluvion_core::{Column, Part, Role, StoredColumn, TableName};

use super::convert::{Conversion, compared_as, key_text};
use super::{Count, Planner, Purpose, Statement, alter, counted, list, shape, work};
use crate::{Action, CommitProtocol, Kind};

impl Planner<'_> {
    pub(super) fn change_shapes(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        if !self.stored.has_schema && !self.load.dry_run {
            let schema = self.dialect.schema(&self.catalog().schema);
            statements.push(shape(Kind::CreateSchema, format!("CREATE SCHEMA IF NOT EXISTS {schema}")));
        }
        for table in self.tables() {
            let Some(stored) = self.stored_columns(table) else {
                statements.push(self.create_table(table));
                continue;
            };
            for column in self.written_columns(table) {
                match stored.get(&column.name.to_lowercase()) {
                    None => statements.extend(self.add_column(table, column)),
                    Some(stored) if !self.retypes_once_empty() => statements.extend(self.retype(table, column, stored)),
                    Some(_) => {}
                }
            }
        }
        statements
    }

    /// Whether types change only after a replace has emptied the table. A replace needs no converted values, and a
    /// primary key's columns cannot just be set to null.
    fn retypes_once_empty(&self) -> bool {
        self.load.empties_tables() && self.dialect.declares_keys() && self.protocol == CommitProtocol::Transactional
    }

    /// A table's columns whose type changes, each with its stored form.
    pub(super) fn retyped_in(&self, table: usize) -> Vec<(&Column, &StoredColumn)> {
        let stored = self.stored_columns(table).unwrap_or_default();
        let pairs = self.written_columns(table).filter_map(|new| Some((new, *stored.get(&new.name.to_lowercase())?)));
        pairs.filter(|(new, old)| old.ty.is_some() && !old.has_type_of(new)).collect()
    }

    /// The stored columns whose type changes.
    pub fn retyped(&self) -> Vec<(TableName, String)> {
        let named = |table, old: &StoredColumn| (self.catalog().name_of(table), old.name.clone());
        self.tables()
            .flat_map(|table| self.retyped_in(table).into_iter().map(move |(_, old)| named(table, old)))
            .collect()
    }

    pub(super) fn retype_emptied(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for table in self.tables().filter(|_| self.retypes_once_empty()) {
            statements.extend(self.retyped_in(table).into_iter().flat_map(|(new, old)| self.retype(table, new, old)));
        }
        statements
    }

    pub(super) fn stored_columns(&self, table: usize) -> Option<HashMap<String, &StoredColumn>> {
        let columns = &self.stored.tables[table].as_ref()?.columns;
        Some(columns.iter().map(|column| (column.name.to_lowercase(), column)).collect())
    }

    fn create_table(&self, table: usize) -> Statement {
        let definition = |column: &Column| match column.role {
            Role::Deleted => format!("{} NOT NULL", self.definition(column)),
            _ => self.definition(column),
        };
        let target = self.target(table);
        let columns = format!("({})", list(self.written_columns(table).map(definition)));
        match self.load.dry_run {
            true => self.create_temporary(&target, &columns),
            false => {
                let typed = self.written_columns(table).map(|column| (column.name.clone(), column.ty()));
                let action = Action::Create { columns: typed.collect(), rows: None };
                shape(Kind::CreateTable, target.doing(action, format!("CREATE TABLE {} {columns}", target.name())))
            }
        }
    }

    fn add_column(&self, table: usize, column: &Column) -> Vec<Statement> {
        let (target, definition) = (self.target(table), self.definition(column));
        let adding = |value| Action::AddColumn { name: column.name.clone(), ty: column.ty(), value };
        if column.role != Role::Deleted {
            return vec![alter(target.alter(adding(None), &format!("ADD COLUMN {definition}")))];
        }
        if self.load.dry_run {
            // Not every database supports column defaults.
            let fill = target.set(&format!("{} = false", self.name(column)), None);
            return vec![alter(target.alter(adding(None), &format!("ADD COLUMN {definition}"))), work(fill)];
        }
        vec![
            alter(target.alter(adding(Some("false".to_owned())), &format!("ADD COLUMN {definition} DEFAULT false"))),
            alter(target.alter(
                Action::Require(column.name.clone()),
                &format!("ALTER COLUMN {} SET NOT NULL", self.name(column)),
            )),
        ]
    }

    fn retype(&self, table: usize, column: &Column, stored: &StoredColumn) -> Vec<Statement> {
        let Some(old) = stored.ty.filter(|_| !stored.has_type_of(column)) else { return Vec::new() };
        let (target, name, ty) = (self.target(table), self.name(column), self.column_type(column));
        let is_cleared =
            self.load.empties_tables() || self.load.cleared_columns.contains(&(table, column.name.clone()));
        let conversion = Conversion {
            dialect: self.dialect,
            catalog: self.catalog(),
            table,
            column,
            old: (old, stored.native.as_ref()),
            // Where DDL commits by itself, the values are kept, since the load that clears them may still fail.
            keeps_values: !is_cleared || self.protocol == CommitProtocol::Staged,
        };
        let from = stored.native.as_ref().map_or_else(|| old.to_string(), ToString::to_string);
        let altered = Count::Altered { table, column: column.name.clone(), from, to: column.type_name() };
        let is_vetted = self.load.narrowed_columns.contains(&(table, column.name.clone()));
        let checks = conversion.altered_rows(&target).into_iter().filter(|_| !is_vetted);
        let mut statements: Vec<Statement> = checks.map(|rows| self.count(altered.clone(), &rows)).collect();
        let (value, has_array) = (conversion.value(), old.is_array() || column.ty().is_array());
        match self.protocol {
            CommitProtocol::Transactional => {
                let action = Action::Retype { name: column.name.clone(), ty: column.ty(), value: value.clone() };
                let steps = self.dialect.retype(&target.name(), &name, &ty, &value, has_array);
                statements.extend(steps.into_iter().map(|sql| alter(target.doing(action.clone(), sql))));
            }
            CommitProtocol::Staged => statements.extend(self.swap_column(table, column, &value)),
        }
        statements
    }

    /// The changes to stored rows that come before the load's rows.
    pub(super) fn clear_and_fill(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        if self.load.mode.replaces_all() || self.is_staged(Part::Ranks) {
            statements.push(self.count_live(Count::LiveBefore));
        }
        for table in self.existing_tables() {
            let target = self.target(table);
            if self.load.empties_tables() || self.load.cleared_tables.contains(&table) {
                statements.push(counted(Purpose::Deletes(table), target.delete_all()));
                continue;
            }
            let cleared = self.load.cleared_columns.iter().filter(|(of, _)| *of == table);
            let mut assignments: Vec<String> =
                cleared.map(|(_, name)| format!("{} = NULL", self.dialect.quote(name))).collect();
            if let Some(id) = self.catalog().tables[table].column(&Role::Id).filter(|id| self.is_added(table, id)) {
                assignments.push(format!("{} = {}", self.name(id), self.id_of_stored_row(table)));
            }
            if !assignments.is_empty() {
                statements.push(work(target.set(&list(assignments), None)));
            }
        }
        let replace_share = |table| {
            let is_replaced = self.is_in_share_of(&self.load.replaced, table, &self.target(0))?;
            Some(self.remove(&self.target(table), &is_replaced, Purpose::Deletes(table)))
        };
        statements
            .extend(self.existing_tables().rev().filter(|_| self.load.mode.replaces_all()).filter_map(replace_share));
        statements
    }

    /// Whether the load adds the column to a table that exists.
    pub(super) fn is_added(&self, table: usize, column: &Column) -> bool {
        let name = column.name.to_lowercase();
        self.stored_columns(table).is_some_and(|stored| !stored.contains_key(&name))
            || self.stored.tables[table].as_ref().is_some_and(|stored| stored.pending_columns.contains(&name))
    }

    /// The engine's encoding of a root's id, in SQL.
    fn id_of_stored_row(&self, table: usize) -> String {
        let key = self.catalog().root().key_columns();
        let hash = |text: &str| format!("substr({}, 1, 32)", self.dialect.sha256(text));
        if table > 0 || key.is_empty() || self.catalog().appended {
            return hash(&self.dialect.random_text());
        }
        let text = |column: &&Column| {
            key_text(self.dialect, &self.name(column), compared_as(column.ty(), column.native.as_ref()))
        };
        let texts: Vec<String> = key.iter().map(text).collect();
        let part = |text: &String| format!("{} || ':' || {text}", self.dialect.byte_length(text));
        let hashed = hash(&texts.iter().map(part).collect::<Vec<_>>().join(" || "));
        let [text] = texts.as_slice() else { return hashed };
        format!(
            "CASE WHEN length({text}) BETWEEN 1 AND 19 AND ltrim({}, '0123456789') = '' \
             AND ({text} = '0' OR substr({text}, 1, 1) <> '0') THEN {text} ELSE {hashed} END",
            self.dialect.as_text(text)
        )
    }
}
