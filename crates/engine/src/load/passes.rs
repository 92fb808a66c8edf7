//! The order in which a load is written. A database takes one long run of a table's rows much faster than many short
//! ones, so each large table gets a pass over the spool to itself, and the rest share one.

use alluvion_core::{Catalog, Part};

const LEAST_ROWS: u64 = 10_000;
/// Each pass reads the whole spool.
const MOST_OWN_PASSES: usize = 8;

pub enum Pass {
    /// One part of one large table. The list is that table's lineage, from the root down to it.
    Own(Part, Vec<usize>),
    /// These parts of all tables, except for the rows and keys of the listed tables, which have their own passes.
    Rest(Vec<Part>, Vec<usize>),
}

impl Pass {
    /// The passes for some parts of a load. `rows` has the number of rows of each table of the catalog.
    pub fn all(catalog: &Catalog, parts: Vec<Part>, rows: &[u64]) -> Vec<Self> {
        let mut large: Vec<usize> = (0..rows.len()).filter(|&table| rows[table] >= LEAST_ROWS).collect();
        large.sort_by_key(|&table| std::cmp::Reverse(rows[table]));
        large.truncate(MOST_OWN_PASSES);
        let own = |&part: &Part| large.iter().map(move |&table| Self::Own(part, catalog.lineage(table)));
        let mut passes: Vec<Self> = parts.iter().filter(|part| is_bulky(**part)).flat_map(own).collect();
        let has_small = (0..rows.len()).any(|table| rows[table] > 0 && !large.contains(&table));
        if has_small || !parts.iter().copied().all(is_bulky) {
            passes.push(Self::Rest(parts, large));
        }
        passes
    }

    pub fn takes(&self, part: Part, table: usize) -> bool {
        match self {
            Self::Own(own, lineage) => part == *own && lineage.last() == Some(&table),
            Self::Rest(parts, done) => parts.contains(&part) && !(is_bulky(part) && done.contains(&table)),
        }
    }

    /// Whether the table's ids may be needed.
    pub fn needs(&self, table: usize) -> bool {
        match self {
            Self::Own(_, lineage) => lineage.contains(&table),
            Self::Rest(parts, _) => {
                table == 0
                    || parts.iter().any(|part| is_bulky(*part) || matches!(part, Part::SoftDeletes | Part::Unchanged))
            }
        }
    }
}

fn is_bulky(part: Part) -> bool {
    matches!(part, Part::Rows | Part::Keys)
}
