//! What the server's catalog says of its tables.

use std::collections::HashMap;

use alluvion_core::{Error, Result, SourceTable};

use crate::config::Config;
use crate::session::{Row, Session, quote_name, quote_text};
use crate::types::Column;

#[derive(Debug, Clone)]
pub struct Relation {
    pub schema: String,
    pub name: String,
    /// Not a view, nor one of MariaDB's tables with a history, whose log has rows that the table does not show.
    pub is_plain: bool,
    /// The primary key, else a unique one without nulls.
    pub key: Vec<String>,
    pub rows: u64,
}

fn texts<const N: usize>(row: Row) -> [String; N] {
    let mut values = row.into_iter();
    std::array::from_fn(|_| values.next().flatten().unwrap_or_default())
}

impl Relation {
    pub fn all(session: &mut Session) -> Result<Vec<Self>> {
        Self::matching(session, "table_schema NOT IN ('information_schema', 'performance_schema')")
    }

    pub fn find(session: &mut Session, table: &SourceTable) -> Result<Self> {
        let (schema, name) = (table.schema.as_deref().unwrap_or_default(), table.bare_name());
        let found = Self::matching(session, &is_table(schema, name))?
            .into_iter()
            .find(|found| found.schema == schema && found.name == name);
        found.ok_or_else(|| {
            Error::data(format!("the source has no table {}", table.name))
                .hint("if it is gone for good, take it out of the sync")
        })
    }

    fn matching(session: &mut Session, condition: &str) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT table_schema, table_name, index_name, column_name, nullable FROM information_schema.statistics \
             WHERE {condition} AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
        );
        // Each table's unique indexes; one that may hold a null or an expression has a part without a name.
        type Index = (String, Vec<String>);
        let mut indexes: HashMap<(String, String), Vec<Index>> = HashMap::new();
        for [schema, table, index, column, nullable] in session.rows(&sql)?.into_iter().map(texts) {
            let of_table = indexes.entry((schema, table)).or_default();
            of_table.extend(of_table.last().is_none_or(|(last, _)| *last != index).then(|| (index, Vec::new())));
            of_table
                .last_mut()
                .into_iter()
                .for_each(|(_, parts)| parts.push(if nullable == "YES" { String::new() } else { column.clone() }));
        }
        let sql = format!(
            "SELECT table_schema, table_name, table_type, table_rows FROM information_schema.tables WHERE {condition} AND table_type <> 'SEQUENCE' ORDER BY 1, 2"
        );
        let relation = |[schema, name, kind, rows]: [String; 4]| {
            let keys = indexes.remove(&(schema.clone(), name.clone())).into_iter().flatten();
            let key =
                keys.map(|(_, parts)| parts).find(|parts| !parts.iter().any(String::is_empty)).unwrap_or_default();
            Self { schema, name, is_plain: kind == "BASE TABLE", key, rows: rows.parse().unwrap_or(0) }
        };
        Ok(session.rows(&sql)?.into_iter().map(texts).map(relation).collect())
    }

    pub fn is_system(&self) -> bool {
        matches!(self.schema.as_str(), "mysql" | "sys")
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.name))
    }

    pub fn describe(&self, config: &Config) -> SourceTable {
        let name = format!("{}.{}", self.schema, self.name);
        SourceTable {
            schema: Some(self.schema.clone()),
            key: self.key.clone(),
            has_log: self.is_plain,
            ..SourceTable::of_database(&name, config.origin(&name))
        }
    }

    /// Whether a foreign key changes its rows. That happens beneath the log.
    pub fn cascades(&self, session: &mut Session) -> Result<bool> {
        let definition = if self.is_plain { definition(session, &self.sql())? } else { String::new() };
        let constraints = definition.lines().filter(|line| line.trim_start().starts_with("CONSTRAINT"));
        Ok(constraints.into_iter().any(|line| {
            ["DELETE CASCADE", "DELETE SET", "UPDATE CASCADE", "UPDATE SET"]
                .iter()
                .any(|action| line.contains(&format!(" ON {action}")))
        }))
    }
}

pub fn is_table(schema: &str, name: &str) -> String {
    // Only a comparison with plain text spares MariaDB from opening every table.
    let quoted = |text: &str| if text.contains(['\'', '\\']) { quote_text(text) } else { format!("'{text}'") };
    format!("table_schema = {} AND table_name = {}", quoted(schema), quoted(name))
}

/// Empty if the user may not see it.
fn definition(session: &mut Session, table: &str) -> Result<String> {
    let shown = session.rows_if_allowed(&format!("SHOW CREATE TABLE {table}"))?;
    Ok(shown.into_iter().flatten().map(texts).map(|[_, definition]| definition).collect())
}

/// It gives none if the table is gone.
pub fn columns(session: &mut Session, table: &SourceTable) -> Result<Vec<Column>> {
    let (schema, name) = (table.schema.as_deref().unwrap_or_default(), table.bare_name());
    let sql = format!(
        "SELECT table_schema, table_name, column_name, column_type, character_set_name FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        is_table(schema, name)
    );
    let rows = session
        .rows(&sql)?
        .into_iter()
        .map(texts)
        .filter(|[own_schema, own_name, ..]: &[String; 5]| own_schema == schema && own_name == name);
    let mut columns: Vec<Column> = rows
        .map(|[_, _, name, declared, charset]| Column {
            name,
            declared,
            charset: Some(charset).filter(|name| !name.is_empty()),
        })
        .collect();
    // MariaDB's JSON is text with a check.
    if session.is_mariadb && columns.iter().any(|column| column.declared == "longtext") {
        let definition = definition(session, &format!("{}.{}", quote_name(schema), quote_name(name)))?;
        let is_json = |column: &&mut Column| {
            column.declared == "longtext"
                && definition.contains(&format!("CHECK (json_valid({}))", quote_name(&column.name)))
        };
        columns.iter_mut().filter(is_json).for_each(|column| column.declared = "json".to_owned());
    }
    Ok(columns)
}
