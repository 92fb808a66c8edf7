//! The constant columns that mark one sync's rows in a table that several tenants load.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::added::AddedColumn;
use crate::{Result, TableName, refuse};

/// The fields of `tenant_columns` with their values. Without any, it stands for all rows of a table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tenant(IndexMap<String, String>);

impl Tenant {
    pub(super) fn new(fields: Vec<String>, added: &[AddedColumn]) -> Result<Self> {
        let with_value = |field: String| {
            let (fault, hint) = match added.iter().find(|column| column.name == field).map(AddedColumn::constant) {
                Some(Some(value)) if !value.is_empty() && !field.contains('.') => return Ok((field, value)),
                Some(Some(value)) if value.is_empty() => ("is empty", "give it a value".to_owned()),
                Some(Some(_)) => ("has a dot in its name", "choose another name".to_owned()),
                Some(None) => ("has a placeholder, so it is not the same in all rows", "use plain text".to_owned()),
                None => ("is not an added column", format!("add it, like `add_columns: {{{field}: acme}}`")),
            };
            refuse("tenant_columns", format!("the tenant column `{field}` {fault}"), hint)
        };
        fields.into_iter().map(with_value).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn values(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn has_field(&self, field: &str) -> bool {
        self.0.contains_key(field)
    }

    /// The name that a job locks, to keep a second job off this tenant's rows.
    pub fn lock_name(&self, table: &TableName) -> TableName {
        if self.is_empty() { table.clone() } else { TableName::new(&table.schema, format!("{} ({self})", table.table)) }
    }

    /// Whether the two can have no row in common.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.values().any(|(field, value)| other.0.get(field).is_some_and(|other| other != value))
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.values().map(|(field, value)| format!("{field} = {value}")).collect::<Vec<_>>().join(", "))
    }
}
