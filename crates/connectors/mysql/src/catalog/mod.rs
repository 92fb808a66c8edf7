//! What the server's catalog says of its tables.

pub mod definition;
pub mod identity;

use std::collections::HashMap;
use std::fmt;

use alluvion_core::{Error, Result, SourceTable};
use serde::{Deserialize, Serialize};

use crate::client::{Row, Session, quote_name, quote_text};
use crate::types::Column;

/// A table's full name. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl Name {
    pub fn of(table: &SourceTable) -> Self {
        Self { schema: table.schema.clone().unwrap_or_default(), table: table.bare_name().to_owned() }
    }

    /// The name in lower case if the server ignores case, so that equivalent spellings compare equal.
    pub fn folded(&self, ignores_case: bool) -> Self {
        let fold = |name: &String| if ignores_case { name.to_lowercase() } else { name.clone() };
        Self { schema: fold(&self.schema), table: fold(&self.table) }
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.table))
    }

    /// Selects the table's rows in a view of `information_schema`.
    fn condition(&self) -> String {
        // Only a comparison with plain text spares MariaDB from opening every table.
        let quoted = |text: &str| if text.contains(['\'', '\\']) { quote_text(text) } else { format!("'{text}'") };
        format!("table_schema = {} AND table_name = {}", quoted(&self.schema), quoted(&self.table))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

pub fn is_same_name(a: &str, b: &str, ignores_case: bool) -> bool {
    a == b || (ignores_case && a.to_lowercase() == b.to_lowercase())
}

#[derive(Debug, Clone)]
pub struct Relation {
    pub name: Name,
    /// `BASE TABLE`, `VIEW`, or MariaDB's `SYSTEM VERSIONED`.
    pub kind: String,
    pub engine: String,
    /// The primary key, else a unique one without nulls.
    pub key: Vec<String>,
    pub has_primary_key: bool,
    pub rows: u64,
}

/// What a column's new definition must preserve, besides the type, to leave its values unchanged. Stored in the
/// destination, so its format must stay readable.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub is_not_null: bool,
    pub is_auto_increment: bool,
    pub is_generated: bool,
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
        let name = Name::of(table);
        let found = Self::matching(session, &name.condition())?.into_iter().find(|found| found.name == name);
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
        let mut indexes: HashMap<Name, Vec<(String, Vec<String>)>> = HashMap::new();
        for [schema, table, index, column, nullable] in session.rows(&sql)?.into_iter().map(texts) {
            let of_table = indexes.entry(Name { schema, table }).or_default();
            let part = if nullable == "YES" { String::new() } else { column };
            match of_table.last_mut() {
                Some((last, parts)) if *last == index => parts.push(part),
                _ => of_table.push((index, vec![part])),
            }
        }
        let sql = format!(
            "SELECT table_schema, table_name, table_type, engine, table_rows FROM information_schema.tables \
             WHERE {condition} AND table_type <> 'SEQUENCE' ORDER BY 1, 2"
        );
        let relation = |[schema, table, kind, engine, rows]: [String; 5]| {
            let name = Name { schema, table };
            let mut keys = indexes.remove(&name).into_iter().flatten();
            let (index, key) = keys.find(|(_, parts)| !parts.iter().any(String::is_empty)).unwrap_or_default();
            Self { name, kind, engine, key, has_primary_key: index == "PRIMARY", rows: rows.parse().unwrap_or(0) }
        };
        Ok(session.rows(&sql)?.into_iter().map(texts).map(relation).collect())
    }

    pub fn is_view(&self) -> bool {
        self.kind.ends_with("VIEW")
    }

    pub fn has_snapshots(&self) -> bool {
        ["InnoDB", "RocksDB"].iter().any(|engine| engine.eq_ignore_ascii_case(&self.engine))
    }

    pub fn is_system(&self) -> bool {
        matches!(self.name.schema.as_str(), "mysql" | "sys")
    }
}

/// The statement that would create the table. None if the user may not see all of it.
pub fn definition(session: &mut Session, table: &Name) -> Result<Option<String>> {
    let shown = session.rows_if_allowed(&format!("SHOW CREATE TABLE {}", table.sql()))?;
    Ok(shown.map(|rows| rows.into_iter().map(texts).map(|[_, definition]| definition).collect()))
}

/// These three fields of each of the table's columns, in their order.
fn of_columns(session: &mut Session, table: &Name, fields: &str) -> Result<Vec<[String; 3]>> {
    let sql = format!(
        "SELECT table_schema, table_name, {fields} FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        table.condition()
    );
    let (rows, ignores_case) = (session.rows(&sql)?.into_iter().map(texts), session.ignores_case);
    let of_table = |[schema, name, fields @ ..]: [String; 5]| {
        (Name { schema, table: name }.folded(ignores_case) == table.folded(ignores_case)).then_some(fields)
    };
    Ok(rows.filter_map(of_table).collect())
}

/// The table's columns. Empty if the table is gone.
pub fn columns(session: &mut Session, table: &Name) -> Result<Vec<Column>> {
    let column = |[name, declared, charset]: [String; 3]| Column {
        name,
        declared,
        charset: Some(charset).filter(|name| !name.is_empty()),
    };
    let mut columns: Vec<Column> =
        of_columns(session, table, "column_name, column_type, character_set_name")?.into_iter().map(column).collect();
    // MariaDB's JSON is text with a check.
    if session.is_mariadb && columns.iter().any(|column| column.declared == "longtext") {
        let definition = definition(session, table)?.unwrap_or_default();
        let is_json = |column: &&mut Column| {
            column.declared == "longtext"
                && definition.contains(&format!("CHECK (json_valid({}))", quote_name(&column.name)))
        };
        columns.iter_mut().filter(is_json).for_each(|column| column.declared = "json".to_owned());
    }
    Ok(columns)
}

pub fn traits(session: &mut Session, table: &Name) -> Result<Vec<Traits>> {
    let traits = |[_, nullable, extra]: [String; 3]| Traits {
        is_not_null: nullable == "NO",
        is_auto_increment: extra.contains("auto_increment"),
        is_generated: ["VIRTUAL", "STORED", "PERSISTENT"].iter().any(|word| extra.contains(word)),
    };
    Ok(of_columns(session, table, "column_name, is_nullable, extra")?.into_iter().map(traits).collect())
}

/// The session's account, as GRANT spells it.
pub fn account(session: &mut Session) -> Result<String> {
    session.value(
        "SELECT CONCAT(QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', 1)), '@', QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', -1)))",
    )
}
