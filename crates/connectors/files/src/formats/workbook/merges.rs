//! A merged cell's value is stored once, and stands for every cell of its range.

use std::ops::RangeInclusive;

use alluvion_core::{ByteSize, Form, Result};
use alluvion_tabular::grid::{Fault, Row, Rows};

#[derive(Debug, Clone)]
pub struct Merge {
    /// Row numbers, counted from 1.
    rows: RangeInclusive<u64>,
    columns: RangeInclusive<usize>,
}

impl Merge {
    /// From its corners, each a row and a column that count from 0.
    pub fn new((top, left): (u32, u32), (bottom, right): (u32, u32)) -> Self {
        Self {
            rows: u64::from(top) + 1..=u64::from(bottom) + 1,
            columns: left as usize..=super::MAX_COLUMNS.min(right as usize),
        }
    }
}

pub struct Merged<'a> {
    rows: &'a mut dyn Rows,
    /// The merged ranges that have not begun, in reverse order.
    waiting: Vec<&'a Merge>,
    open: Vec<(&'a Merge, Form, String)>,
    limit: ByteSize,
}

impl<'a> Merged<'a> {
    pub fn new(rows: &'a mut dyn Rows, merges: &'a [Merge], limit: ByteSize) -> Self {
        let mut waiting = Vec::from_iter(merges);
        waiting.sort_by_key(|merge| std::cmp::Reverse(merge.rows.start()));
        Self { rows, waiting, open: Vec::new(), limit }
    }
}

impl Rows for Merged<'_> {
    fn next(&mut self, row: &mut Row) -> Result<bool> {
        if !self.rows.next(row)? {
            return Ok(false);
        }
        self.open.retain(|(merge, ..)| merge.rows.contains(&row.number));
        while let Some(merge) = self.waiting.pop_if(|merge| *merge.rows.start() <= row.number) {
            let left = *merge.columns.start();
            // Text that lies across a row by itself is a title or a note, and no value of each column.
            let is_title =
                merge.columns.end() > &left && row.filled().count() == 1 && row.form(left) == Some(Form::String);
            let form = row.form(left).filter(|_| *merge.rows.start() == row.number && !is_title);
            self.open.extend(form.map(|form| (merge, form, row.text(left).to_owned())));
        }
        let Some(last) = self.open.iter().map(|(merge, ..)| *merge.columns.end()).max() else { return Ok(true) };
        let stored = row.clone();
        row.set("", &[]);
        for at in 0..stored.len().max(last + 1) {
            match self.open.iter().find(|(merge, ..)| merge.columns.contains(&at) && stored.form(at).is_none()) {
                _ if row.size_in_bytes() > self.limit.as_usize() => row.fault = Some(Fault::TooLarge),
                Some((_, form, text)) => row.push(Some(*form), text),
                None => row.push(stored.form(at), stored.text(at)),
            }
        }
        Ok(true)
    }
}
