//! The queries that read rows: a scan of a table, and the `cursor` that limits it to what is new.

pub mod cursor;

use alluvion_core::{Change, Output, Position, Result, Table};
use mysql::Value;

use crate::client::{Session, quote_name};
use crate::types::rows::{Rows, text_of};
use crate::types::{Column, Kind};

/// Makes the position of a first load that has reached this key.
type AtKey<'a> = &'a dyn Fn(Vec<String>) -> Position;

pub const SNAPSHOT: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// One SELECT.
#[derive(Clone)]
pub struct Scan<'s> {
    pub table: &'s Table,
    pub from: &'s str,
    pub columns: &'s [Column],
    pub conditions: Vec<String>,
    pub change: Option<Change>,
    /// For a load in steps: the indexes of the key columns to order by, and how to make a position from a key.
    pub steps: Option<(Vec<usize>, AtKey<'s>)>,
    pub total: Option<u64>,
}

/// Chooses the rows of a scan that are loaded.
pub struct Filter<'f> {
    /// An expression that is selected after the columns.
    pub extra: String,
    pub keeps: &'f mut dyn FnMut(&mysql::Row) -> bool,
}

impl<'s> Scan<'s> {
    pub fn new(table: &'s Table, from: &'s str, columns: &'s [Column]) -> Self {
        Self { table, from, columns, conditions: Vec::new(), change: None, steps: None, total: None }
    }

    /// The binary protocol gives every digit of a float, which text does not.
    pub fn run(&self, session: &mut Session, mut filter: Option<Filter<'_>>, output: &mut dyn Output) -> Result<()> {
        let (table, name) = (self.table, |at: usize| quote_name(&self.columns[at].name));
        let selected = (0..self.columns.len())
            .map(|at| if table.never_needs(&self.columns[at].name) { "NULL".to_owned() } else { name(at) });
        let selected: Vec<String> = selected.chain(filter.iter().map(|filter| filter.extra.clone())).collect();
        let condition = self.conditions.iter().fold("true".to_owned(), |all, next| format!("{all} AND ({next})"));
        let order = self.steps.as_ref().map_or_else(String::new, |(key, _)| {
            format!("ORDER BY {}", key.iter().map(|&at| name(at)).collect::<Vec<_>>().join(", "))
        });
        let sql = format!("SELECT {} FROM {} WHERE {condition} {order}", selected.join(", "), self.from);
        let mut rows = Rows::new(self.columns, table, &format!("{} row", table.source.name));
        let kinds: Vec<Kind> = self.columns.iter().map(Column::kind).collect();
        let mut count = 0;
        session.stream(&sql, |row| {
            count += 1;
            let values = || (0..self.columns.len()).map(|at| row.as_ref(at).unwrap_or(&Value::NULL));
            if filter.as_mut().is_none_or(|filter| (filter.keeps)(&row)) {
                rows.push(values(), self.change, None)?;
            }
            if !rows.is_full() {
                return Ok(());
            }
            output.block(rows.take())?;
            output.progress(count, self.total.map(|total| total.max(count)));
            let Some((key, at_key)) = &self.steps else { return Ok(()) };
            let key = key.iter().map(|&at| text_of(row.as_ref(at)?, &kinds[at])).collect::<Option<Vec<_>>>();
            key.map_or(Ok(()), |key| output.checkpoint(&|| at_key(key.clone())))
        })?;
        // An empty block of keys would be mistaken for a declaration of the table's columns.
        if self.change.is_some() && rows.bytes() == 0 { Ok(()) } else { output.block(rows.take()) }
    }
}
