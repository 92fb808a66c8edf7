//! What a table was like when its cursor last read it. A migration changes rows without moving their cursor, so it is found
//! by comparing this with the catalog.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::{Result, Table};
use alluvion_source_kit::digest;
use serde::{Deserialize, Serialize};

use super::Relation;
use crate::client::{Session, quote_text};
use crate::types::Column;

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<Column>,
    /// The names of the columns whose values are not fetched.
    withheld: BTreeSet<String>,
    /// A digest of the expressions of generated columns, and of a view's text.
    expressions: u64,
    /// Changes when the table is rebuilt, or when another table takes its name.
    created_at: String,
    partitions: BTreeSet<String>,
    /// InnoDB's ids of the table or its partitions, which only a user with PROCESS sees.
    ids: BTreeMap<String, String>,
}

impl Definition {
    pub fn read(session: &mut Session, table: &Table, relation: Option<&Relation>, columns: &[Column]) -> Result<Self> {
        let withheld =
            columns.iter().map(|column| column.name.clone()).filter(|name| table.never_needs(name)).collect();
        let of_columns = Self { columns: columns.to_vec(), withheld, ..Self::default() };
        let Some(Relation { name, .. }) = relation else { return Ok(of_columns) };
        let is_table = name.condition();
        let mut values = |column: &str, view: &str| -> Result<BTreeSet<String>> {
            let rows = session.rows(&format!("SELECT {column} FROM information_schema.{view} WHERE {is_table}"))?;
            Ok(rows.into_iter().flatten().flatten().filter(|value| !value.is_empty()).collect())
        };
        let expressions = [values("generation_expression", "columns")?, values("view_definition", "views")?];
        let expressions = digest(expressions.into_iter().flatten().collect::<String>().as_bytes());
        let (created_at, partitions) = (values("create_time", "tables")?, values("partition_name", "partitions")?);

        let view = if session.is_mariadb { "innodb_sys_tables" } else { "innodb_tables" };
        let sql = format!(
            "SELECT name, CONCAT(table_id, ' ', n_cols) FROM information_schema.{view} \
             WHERE SUBSTRING_INDEX(SUBSTRING_INDEX(name, '#p#', 1), '#P#', 1) = {}",
            quote_text(&format!("{}/{}", name.schema, name.table))
        );
        let id = |mut row: Vec<Option<String>>| Some((row.remove(0)?, row.pop()??));
        let ids = session.rows_if_allowed(&sql)?.into_iter().flatten().filter_map(id).collect();
        Ok(Self { expressions, created_at: created_at.into_iter().collect(), partitions, ids, ..of_columns })
    }

    /// Whether the table's storage was recreated, so that its rows may have changed.
    pub fn is_rebuilt_since(&self, earlier: &Self) -> bool {
        // Adding or dropping a partition changes the creation time, but leaves the other partitions alone.
        let shares_partitions =
            self.partitions != earlier.partitions && !self.partitions.is_disjoint(&earlier.partitions);
        (self.created_at != earlier.created_at && !shares_partitions)
            || self.ids.iter().any(|(name, id)| earlier.ids.get(name).is_some_and(|old| old != id))
    }

    /// Describes the migration, if any, that has changed the values of existing rows. The text follows "because".
    pub fn migration_since(&self, earlier: &Self) -> Option<String> {
        let is_changed = |column: &&Column| !earlier.columns.contains(column) && !self.withheld.contains(&column.name);
        if let Some(column) = self.columns.iter().find(is_changed) {
            return Some(format!("column {} was added or altered", column.name));
        }
        let has_swapped = self.columns != earlier.columns && self.columns.len() == earlier.columns.len();
        let is_altered = has_swapped || self.expressions != earlier.expressions || self.is_rebuilt_since(earlier);
        is_altered.then(|| "it has been altered, rebuilt or replaced".to_owned())
    }

    pub fn partitions_since<'d>(&'d self, earlier: &'d Self) -> impl Iterator<Item = &'d String> {
        self.partitions.difference(&earlier.partitions)
    }

    /// The current index of the column that was at `at` in `earlier`. A renamed column is assumed to keep its index.
    pub fn place_of(&self, earlier: &Self, at: usize) -> Option<usize> {
        let name = &earlier.columns.get(at)?.name;
        let is_renamed =
            || self.columns.get(at).is_some_and(|now| earlier.columns.iter().all(|old| old.name != now.name));
        self.columns.iter().position(|column| column.name == *name).or_else(|| is_renamed().then_some(at))
    }

    /// The current index of each column of `earlier`, with None for a withheld one. None overall if any column's values
    /// have changed.
    pub fn places_of(&self, earlier: &Self) -> Option<Vec<Option<usize>>> {
        let place = |(at, old): (usize, &Column)| {
            if earlier.withheld.contains(&old.name) {
                return Some(None);
            }
            let has_values = |now: &Column| now.declared == old.declared && !self.withheld.contains(&now.name);
            self.place_of(earlier, at).filter(|place| has_values(&self.columns[*place])).map(Some)
        };
        earlier.columns.iter().enumerate().map(place).collect()
    }
}
