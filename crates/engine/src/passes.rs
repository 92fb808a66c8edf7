//! The order in which a load is written. A database takes one long run of a table's rows much faster than many short
//! ones, so each large table gets a pass over the spool to itself, and the rest share one.

use alluvion_core::{Catalog, Part};

const LEAST_ROWS: u64 = 10_000;
/// Each pass reads the whole spool.
const MOST_OWN_PASSES: usize = 8;

pub enum Pass {
    /// [`Part::Rows`] of the first table; the others are its ancestors.
    Own(Vec<usize>),
    /// All but the rows of these tables.
    Rest(Vec<usize>),
}

impl Pass {
    /// `rows` has the number of rows of each table of the catalog.
    pub fn all(catalog: &Catalog, parts: &[Part], rows: &[u64]) -> Vec<Self> {
        let mut large: Vec<usize> = (0..rows.len()).filter(|&table| rows[table] >= LEAST_ROWS).collect();
        large.sort_by_key(|&table| std::cmp::Reverse(rows[table]));
        large.truncate(MOST_OWN_PASSES);
        let lineage =
            |&table: &usize| std::iter::successors(Some(table), |&table| catalog.tables[table].parent).collect();
        let mut passes: Vec<Self> = large.iter().map(lineage).map(Self::Own).collect();
        let has_rest = parts != [Part::Rows] || (0..rows.len()).any(|table| rows[table] > 0 && !large.contains(&table));
        passes.extend(has_rest.then_some(Self::Rest(large)));
        passes
    }

    pub fn takes(&self, part: Part, table: usize) -> bool {
        match self {
            Self::Own(lineage) => part == Part::Rows && table == lineage[0],
            Self::Rest(done) => part != Part::Rows || !done.contains(&table),
        }
    }

    /// Whether the table's ids may be needed.
    pub fn needs(&self, table: usize) -> bool {
        !matches!(self, Self::Own(lineage) if !lineage.contains(&table))
    }
}
