//! Finds the renamed columns of a table that is read in full or by its cursor. The catalog cannot tell a renamed column
//! from a new one beside a dropped one, so a sample of its values is compared with those that the destination has.
//!
//! A sample proves nothing about the other rows. The bookmark therefore keeps the old names, so that a merged table is
//! read again in full.

use std::collections::{HashMap, HashSet};

use alluvion_core::{Lookup, Position, Renamed, Result, StoredRows, Table, names};
use alluvion_source_kit::{read_position, stored};
use mysql::Value;

use super::Progress;
use crate::catalog::{self, Name};
use crate::client::{Session, quote_name};
use crate::types::text::{is_stored_as, respelled, to_text};
use crate::types::{Column, Kind};

/// So many rows are taken from each end of the table, and as many that differ from its first.
const SAMPLED: usize = 500;
/// The most columns used to find rows without a key, and the most rows that the lookup may return.
const MOST_COLUMNS: usize = 8;
const MOST_ROWS: usize = 100_000;

pub fn find(
    session: &mut Session,
    table: &Table,
    position: &Position,
    stored_rows: StoredRows<'_>,
) -> Result<Option<Renamed>> {
    let mut progress: Progress = read_position(position)?;
    let present = catalog::columns(session, &Name::of(&table.source))?;
    let (kept, added): (Vec<&Column>, Vec<&Column>) =
        present.iter().partition(|column| progress.columns.contains(&column.name));
    let mut gone: Vec<&String> =
        progress.columns.iter().filter(|name| kept.iter().all(|column| column.name != **name)).collect();
    // A hidden column's values cannot be compared, and any new column may be its renamed self.
    if gone.iter().any(|old| table.hides(old)) {
        return Ok(None);
    }
    let mut pairs = Vec::new();
    for new in added.into_iter().filter(|new| !table.hides(&new.name)) {
        if gone.is_empty() {
            break;
        }
        let sample = Sample::read(session, table, &kept, new)?;
        // Columns with equal values are paired in their order.
        for at in 0..gone.len() {
            if sample.is_stored_in(gone[at], stored_rows)? {
                pairs.push((gone.remove(at).clone(), new.name.clone()));
                break;
            }
        }
    }
    names::rename_all(&mut progress.columns, &pairs);
    Ok((!pairs.is_empty()).then(|| Renamed { columns: pairs, unfollowed: Vec::new(), position: stored(&progress) }))
}

/// Some of a new column's values.
struct Sample<'s> {
    column: &'s Column,
    /// The columns by which its rows are found in the destination.
    found_by: Vec<&'s Column>,
    /// The sampled values, keyed by the texts of `found_by`.
    values: HashMap<Vec<String>, Value>,
}

impl<'s> Sample<'s> {
    fn read(session: &mut Session, table: &Table, kept: &[&'s Column], column: &'s Column) -> Result<Self> {
        let mut found_by: Vec<&Column> = kept.iter().copied().filter(|column| !table.reshapes(&column.name)).collect();
        let has_key =
            !table.key.is_empty() && table.key.iter().all(|field| found_by.iter().any(|column| column.name == *field));
        let mut selections = vec![String::new()];
        if has_key {
            // A row is found by its times too, so one that has been updated since the last run is left out.
            let is_time = |column: &Column| matches!(column.kind(), Kind::DateTime | Kind::Timestamp);
            found_by.retain(|column| {
                table.key.contains(&column.name) || table.cursor.contains(&column.name) || is_time(column)
            });
            found_by.sort_by_key(|column| !table.key.contains(&column.name));
        }
        if table.has_unique_key() {
            let descending: Vec<String> = table.key.iter().map(|field| quote_name(field) + " DESC").collect();
            selections.push(format!("ORDER BY {}", descending.join(", ")));
        }
        let (from, own) = (Name::of(&table.source).sql(), quote_name(&column.name));
        selections.push(format!("WHERE NOT ({own} <=> (SELECT {own} FROM {from} LIMIT 1))"));
        let others: String = found_by.iter().map(|column| format!(", {}", quote_name(&column.name))).collect();
        let mut rows = Vec::new();
        for selection in selections {
            session.stream(&format!("SELECT {own}{others} FROM {from} {selection} LIMIT {SAMPLED}"), |row| {
                rows.push(row.unwrap());
                Ok(())
            })?;
        }
        let text = |row: &[Value], at: usize| to_text(&row[at + 1], &found_by[at].kind());
        let is_searchable = |at: &usize| rows.iter().all(|row| text(row, *at).is_some());
        let places: Vec<usize> = (0..found_by.len()).filter(is_searchable).take(MOST_COLUMNS).collect();
        let entry = |row: &Vec<Value>| (places.iter().filter_map(|at| text(row, *at)).collect(), row[0].clone());
        let values = rows.iter().map(entry).collect();
        Ok(Self { column, found_by: places.iter().map(|at| found_by[*at]).collect(), values })
    }

    /// Whether each sampled row found in the destination has its value in the column `old`. One distinct value is not
    /// enough, since it may be both columns' default.
    fn is_stored_in(&self, old: &str, stored_rows: StoredRows<'_>) -> Result<bool> {
        if self.found_by.is_empty() {
            return Ok(false);
        }
        let wanted: Vec<String> =
            self.found_by.iter().map(|column| column.name.clone()).chain([old.to_owned()]).collect();
        let values = Vec::from_iter(self.values.keys().cloned());
        let lookup =
            Lookup { fields: &wanted[..self.found_by.len()], values: &values, wanted: &wanted, limit: MOST_ROWS };
        let mut found: HashMap<Vec<String>, Vec<Option<String>>> = HashMap::new();
        for mut row in stored_rows(&lookup)?.unwrap_or_default() {
            let text = row.pop().flatten();
            let id =
                row.iter().zip(&self.found_by).filter_map(|(text, column)| respelled(text.as_ref()?, &column.kind()));
            found.entry(id.collect()).or_default().push(text);
        }
        let mut agreeing = HashSet::new();
        for (id, texts) in &found {
            // Rows that the identifying columns do not tell apart say nothing, unless they all say the same.
            let Some(value) = self.values.get(id).filter(|_| texts.iter().all(|text| *text == texts[0])) else {
                continue;
            };
            if !is_stored_as(value, &self.column.kind(), texts[0].as_deref()) {
                return Ok(false);
            }
            agreeing.insert(&texts[0]);
        }
        Ok(agreeing.len() > 1)
    }
}
