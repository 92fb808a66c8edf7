//! What a destination stores beside the rows: the [`Catalog`] of each root table, its `state`, and the record of each `job`.

pub mod digests;
pub mod job;
pub mod state;

use serde::{Deserialize, Serialize};

use crate::types::names;
use crate::{Mode, NativeType, Profile, Role, Selection, SystemColumns, TableName, Type};

/// A root table and its child tables, and which field each column holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub schema: String,
    pub system_columns: SystemColumns,
    pub selection: Selection,
    /// Rows were appended, so keys may repeat and ids do not come from them.
    pub appended: bool,
    /// No row has a greater [`Role::Sequence`] than this.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_sequence: i64,
    /// The root first, and every table after its parent. A table's index never changes.
    pub tables: Vec<CatalogTable>,
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CatalogTable {
    pub name: String,
    pub parent: Option<usize>,
    /// The array's path from the parent's row. It is empty for the root, and for an array directly in an array.
    pub path: Vec<String>,
    /// The key's fields, by dotted path from this table's row.
    pub key: Vec<String>,
    /// The names of the columns that hold those fields.
    pub key_names: Vec<String>,
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub role: Role,
    /// None while the column has neither held a value nor had a type declared; it is text until then.
    pub profile: Option<Profile>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_values: bool,
    /// The column has held only null markers such as `n/a`. They become null when the first number or date arrives.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_markers: bool,
    /// The type that the column has in place of the destination's usual one for its profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<NativeType>,
    /// The column's type before it was widened to text. Values from that time are canonical text, not the source's
    /// spelling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widened_from: Option<Type>,
    /// The type that the source's column had when the table was last read whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_type: Option<String>,
    /// Somebody else chose the column's type, so it is kept for as long as the values fit it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_adopted: bool,
}

impl Column {
    /// A column that has held no value yet.
    pub fn new(name: String, role: Role) -> Self {
        Self {
            name,
            role,
            profile: None,
            has_values: false,
            has_only_markers: false,
            native: None,
            widened_from: None,
            source_type: None,
            is_adopted: false,
        }
    }

    /// The column's type, for messages.
    pub fn type_name(&self) -> String {
        self.native.as_ref().map_or_else(|| self.ty().to_string(), ToString::to_string)
    }

    pub fn ty(&self) -> Type {
        self.profile.map(|profile| profile.ty).or(self.role.system_type()).unwrap_or(Type::Text)
    }

    /// Whether both hold the same field in the same type.
    pub fn is_like(&self, other: &Self) -> bool {
        self.role == other.role && self.ty() == other.ty() && self.native == other.native
    }

    pub fn field(&self) -> Option<&[String]> {
        match &self.role {
            Role::Field(path) => Some(path),
            _ => None,
        }
    }
}

impl CatalogTable {
    pub fn column(&self, role: &Role) -> Option<&Column> {
        self.columns.iter().find(|column| column.role == *role)
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| names::same(&column.name, name))
    }

    /// The column with a row's [`crate::LoadTime`].
    pub fn load_time(&self) -> Option<&Column> {
        self.column(&Role::LoadedAt).or_else(|| self.column(&Role::BatchedAt))
    }

    /// The columns of the table's own key, in the key's order.
    pub fn key_columns(&self) -> Vec<&Column> {
        self.key_names.iter().filter_map(|name| self.columns.iter().find(|column| column.name == *name)).collect()
    }
}

impl Catalog {
    pub fn root(&self) -> &CatalogTable {
        &self.tables[0]
    }

    /// Whether a key has a row for each of its versions.
    pub fn has_history(&self) -> bool {
        self.root().columns.iter().any(|column| column.role.is_of_history())
    }

    /// Whether both have the same tables, with columns that are [alike](Column::is_like).
    pub fn is_like(&self, other: &Self) -> bool {
        let are_alike = |(own, other): (&CatalogTable, &CatalogTable)| {
            own.columns.len() == other.columns.len()
                && own.columns.iter().zip(&other.columns).all(|(a, b)| a.is_like(b))
        };
        self.tables.len() == other.tables.len() && self.tables.iter().zip(&other.tables).all(are_alike)
    }

    pub fn name_of(&self, table: usize) -> TableName {
        TableName::new(&self.schema, &self.tables[table].name)
    }

    /// The root's name, and then those of its child tables.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = TableName> {
        (0..self.tables.len()).map(|table| self.name_of(table))
    }

    /// See [`crate::Table::matches_whole_rows`].
    pub fn matches_whole_rows(&self, mode: Mode) -> bool {
        mode.matches_by_key() && self.root().key.is_empty()
    }

    /// The tables from the root down to this one.
    pub fn lineage(&self, table: usize) -> Vec<usize> {
        let mut lineage: Vec<usize> = std::iter::successors(Some(table), |&at| self.tables[at].parent).collect();
        lineage.reverse();
        lineage
    }

    /// How the config names a field of this table: its path from the record, with dots and without array positions.
    pub fn dotted_path(&self, table: usize, field: &[String]) -> String {
        let arrays = self.lineage(table).into_iter().flat_map(|at| &self.tables[at].path);
        arrays.chain(field).map(String::as_str).collect::<Vec<_>>().join(".")
    }

    /// The columns that identify a row of this table under a mode; none where nothing does.
    pub fn primary_key(&self, table: usize, mode: Mode) -> Vec<&Column> {
        match self.appended || mode.appends() || (table > 0 && mode.replaces_all()) {
            true => Vec::from_iter(self.tables[table].column(&Role::Id)),
            false => self.merge_key(table),
        }
    }

    /// The columns that identify a row of this table where records are matched by their key.
    pub fn merge_key(&self, table: usize) -> Vec<&Column> {
        let own = &self.tables[table];
        if self.root().key.is_empty() {
            return Vec::from_iter(own.column(&Role::Id));
        }
        if table == 0 {
            return own.key_columns().into_iter().chain(own.column(&Role::Version)).collect();
        }
        let link = |&ancestor: &usize| {
            let is_keyed = ancestor == 0 || !self.tables[ancestor].key.is_empty();
            own.column(&if is_keyed { Role::AncestorId(ancestor) } else { Role::AncestorIndex(ancestor) })
        };
        let mut key: Vec<&Column> = self.lineage(table).iter().filter(|&&at| at != table).filter_map(link).collect();
        // The version comes second, so that the child rows of one version of a root are adjacent in the index.
        key.splice(key.len().min(1)..key.len().min(1), own.column(&Role::Version));
        if own.key.is_empty() {
            key.extend(own.column(&Role::Index));
        } else {
            key.extend(own.key_columns());
        }
        key
    }
}
