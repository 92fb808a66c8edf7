//! How a table's live rows differ from its source's.

use indexmap::IndexMap;
use serde::Serialize;

/// Options for comparing a load with its stored tables.
#[derive(Debug, Clone, Copy)]
pub struct Compare {
    /// The most differences to list.
    pub limit: usize,
    /// Whether a repair deletes the rows that the source lacks.
    pub deletes_extra: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    /// The live root rows on each side.
    pub source_rows: u64,
    pub destination_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// How many of the differences a repair fixed.
    pub repaired: u64,
    /// The first few differences.
    pub differences: Vec<Difference>,
}

impl Comparison {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    pub fn remaining(&self) -> u64 {
        self.total() - self.repaired
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// Only the source has the row.
    Missing,
    /// Only the destination has the row.
    Extra,
    Different,
}

/// Values as text, by column name. Long ones are cut.
pub type RowValues = IndexMap<String, Option<String>>;

#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    pub kind: DifferenceKind,
    pub table: String,
    /// What identifies the row: a root's key, an element's key or index, or else all its values. Empty for a root of
    /// which only children are left.
    pub key: RowValues,
    /// For a child row that is compared without a key: the values of its root.
    pub root: Option<RowValues>,
    /// How many such rows are live on each side.
    pub source_rows: u64,
    pub destination_rows: u64,
    pub columns: Vec<ColumnDifference>,
    /// The first few of a root's descendants that differ.
    pub children: Vec<Difference>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ColumnDifference {
    pub column: String,
    pub source: Option<String>,
    pub destination: Option<String>,
}
