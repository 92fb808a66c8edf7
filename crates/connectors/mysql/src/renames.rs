//! Finds the renamed columns of a table that is read in full or by its cursor. The catalog cannot tell a renamed column from a
//! new one beside a dropped one, so a sample of its values is compared with those that the destination has.
//!
//! A sample proves nothing about the other rows. The bookmark therefore keeps the old names, which has a merged table read whole.

use std::collections::HashMap;

use alluvion_core::{Lookup, Position, Renamed, Result, StoredRows, Table};
use alluvion_extract::{read_position, stored};
use mysql::Value;

use crate::catalog::{self, Name};
use crate::read::Progress;
use crate::session::{Session, quote_name};
use crate::texts::{is_stored_as, respelled, to_text};
use crate::types::Column;

/// So many rows are taken from the table's start, and as many that differ from its first.
const SAMPLED: usize = 200;
/// The most columns by which rows without a key are found, and the most rows that may have their values.
const MOST_COLUMNS: usize = 8;
const MOST_ROWS: usize = 100_000;

pub fn find(
    session: &mut Session,
    table: &Table,
    position: &Position,
    stored_rows: StoredRows<'_>,
) -> Result<Option<Renamed>> {
    let mut progress: Progress = read_position(position)?;
    let present = catalog::columns(session, &table.source)?;
    let (kept, added): (Vec<&Column>, Vec<&Column>) =
        present.iter().partition(|column| progress.columns.contains(&column.name));
    let mut gone: Vec<&String> =
        progress.columns.iter().filter(|name| kept.iter().all(|column| column.name != **name)).collect();
    let (mut pairs, mut unmatched) = (Vec::new(), Vec::new());
    for new in added {
        if gone.is_empty() {
            break;
        }
        let sample = Sample::read(session, table, &kept, new)?;
        let leads = gone.iter().map(|old| sample.lead_for(old, stored_rows)).collect::<Result<Vec<_>>>()?;
        match (0..gone.len()).filter(|at| leads[*at] > 0).max_by_key(|at| leads[*at]) {
            Some(at) => pairs.push((gone.remove(at).clone(), new.name.clone())),
            None => unmatched.push(new),
        }
    }
    // The destination does not have the values of an excluded or masked column, and they must not get in under another name.
    for old in gone.into_iter().filter(|old| table.reshapes(old)) {
        let place = progress.columns.iter().position(|name| name == old).unwrap_or_default();
        let distance =
            |at: &usize| present.iter().position(|column| column == unmatched[*at]).map(|own| own.abs_diff(place));
        if let Some(nearest) = (0..unmatched.len()).min_by_key(distance) {
            pairs.push((old.clone(), unmatched.remove(nearest).name.clone()));
        }
    }
    for name in &mut progress.columns {
        if let Some((_, new)) = pairs.iter().find(|(old, _)| old == name) {
            name.clone_from(new);
        }
    }
    Ok((!pairs.is_empty()).then(|| Renamed { columns: pairs, position: stored(&progress) }))
}

/// Some of a new column's values.
struct Sample<'s> {
    column: &'s Column,
    /// The columns by which its rows are found in the destination.
    marks: Vec<&'s Column>,
    /// By the texts of the marks.
    values: HashMap<Vec<String>, Value>,
}

impl<'s> Sample<'s> {
    fn read(session: &mut Session, table: &Table, kept: &[&'s Column], column: &'s Column) -> Result<Self> {
        let mut marks: Vec<&Column> = kept.iter().copied().filter(|column| !table.reshapes(&column.name)).collect();
        if !table.key.is_empty() && table.key.iter().all(|field| marks.iter().any(|column| column.name == *field)) {
            marks.retain(|column| table.key.contains(&column.name));
        }
        let (from, own) = (Name::of(&table.source).sql(), quote_name(&column.name));
        let others: String = marks.iter().map(|mark| format!(", {}", quote_name(&mark.name))).collect();
        let mut rows = Vec::new();
        for condition in ["true".to_owned(), format!("NOT ({own} <=> (SELECT {own} FROM {from} LIMIT 1))")] {
            session.stream(&format!("SELECT {own}{others} FROM {from} WHERE {condition} LIMIT {SAMPLED}"), |row| {
                rows.push(row.unwrap());
                Ok(())
            })?;
        }
        let text = |row: &[Value], at: usize| to_text(&row[at + 1], &marks[at].kind());
        let is_searchable = |at: &usize| rows.iter().all(|row| text(row, *at).is_some());
        let places: Vec<usize> = (0..marks.len()).filter(is_searchable).take(MOST_COLUMNS).collect();
        let entry = |row: &Vec<Value>| (places.iter().filter_map(|at| text(row, *at)).collect(), row[0].clone());
        let values = rows.iter().map(entry).collect();
        Ok(Self { column, marks: places.iter().map(|at| marks[*at]).collect(), values })
    }

    /// By how many the rows that have these values in the stored column outnumber those that have others. The most common value
    /// does not count, since it may be the default of both.
    fn lead_for(&self, old: &str, stored_rows: StoredRows<'_>) -> Result<usize> {
        if self.marks.is_empty() {
            return Ok(0);
        }
        let wanted: Vec<String> = self.marks.iter().map(|mark| mark.name.clone()).chain([old.to_owned()]).collect();
        let values = Vec::from_iter(self.values.keys().cloned());
        let lookup = Lookup { fields: &wanted[..self.marks.len()], values: &values, wanted: &wanted, limit: MOST_ROWS };
        let mut found: HashMap<Vec<String>, Vec<Option<String>>> = HashMap::new();
        for mut row in stored_rows(&lookup)?.unwrap_or_default() {
            let text = row.pop().flatten();
            let marks = row.iter().zip(&self.marks).filter_map(|(text, mark)| respelled(text.as_ref()?, &mark.kind()));
            found.entry(marks.collect()).or_default().push(text);
        }
        let (mut agreeing, mut differing) = (HashMap::new(), 0);
        for (marks, texts) in &found {
            // Rows that the marks do not tell apart say nothing, unless they all say the same.
            let Some(value) = self.values.get(marks).filter(|_| texts.iter().all(|text| *text == texts[0])) else {
                continue;
            };
            match is_stored_as(value, &self.column.kind(), texts[0].as_deref()) {
                true => *agreeing.entry(&texts[0]).or_insert(0) += 1,
                false => differing += 1,
            }
        }
        let most_common = agreeing.values().max().copied().unwrap_or(0);
        Ok((agreeing.values().sum::<usize>() - most_common).saturating_sub(differing))
    }
}
