//! The name of a table in a destination.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// The empty name stands for the whole sync, in a warning about no particular table.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// A message with this name before it.
    pub fn label(&self, message: &str) -> String {
        if self.is_empty() { message.to_owned() } else { format!("{self}: {message}") }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// The schema that holds states and jobs.
pub const STATE_SCHEMA: &str = "_alluvion";
