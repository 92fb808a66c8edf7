//! Gives a table's records to the engine, each in the form in which it came.

use std::collections::HashSet;
use std::sync::Arc;

use alluvion_core::{Block, Cells, Change, Form, Output, Records, Result, Scalar};
use alluvion_source_kit::fields;
use alluvion_source_kit::{JsonBlocks, digest};

use crate::record::{Content, Record, Rows};

pub struct Blocks {
    json: JsonBlocks,
    /// The rows that are being copied, and the copy with its added fields.
    cells: Option<(Arc<Rows>, Cells)>,
    /// The digests of the bad records, which each pass over a list gives again.
    rejected: HashSet<u64>,
    pub count: u64,
}

impl Blocks {
    pub fn new(table: &str) -> Self {
        Self { json: JsonBlocks::new(table, None), cells: None, rejected: HashSet::new(), count: 0 }
    }

    pub fn push(&mut self, record: &Record, output: &mut dyn Output) -> Result<()> {
        self.count += 1;
        match &record.content {
            Content::Json => self.json.push(&record.json, Change::Upsert, output),
            Content::Row { rows, at, added, .. } => self.push_row(rows, *at, added, output),
            Content::Bad(bad) if self.rejected.insert(digest(record.json.as_bytes())) => {
                self.flush_cells(output)?;
                output.bad_record(bad.0.clone(), Some(&bad.1))
            }
            Content::Bad(_) => Ok(()),
        }
    }

    fn push_row(
        &mut self,
        rows: &Arc<Rows>,
        at: usize,
        added: &[(String, fields::Scalar)],
        output: &mut dyn Output,
    ) -> Result<()> {
        if self.cells.as_ref().is_some_and(|(own, _)| !Arc::ptr_eq(own, rows)) {
            self.flush_cells(output)?;
        }
        let own = rows.cells.header();
        let header = || added.iter().map(|(name, _)| name).chain(own.iter()).cloned().collect();
        let (_, cells) = self.cells.get_or_insert_with(|| (Arc::clone(rows), Cells::new(header())));
        for (_, value) in added {
            cells.push(Some(Scalar::new(if value.is_string { Form::String } else { Form::Bare }, &value.text)));
        }
        (0..own.len()).for_each(|column| cells.push(rows.cells.get(at, column)));
        cells.end_row(rows.cells.numbers()[at]);
        Ok(())
    }

    fn flush_cells(&mut self, output: &mut dyn Output) -> Result<()> {
        let Some((rows, cells)) = self.cells.take() else { return Ok(()) };
        output.block(Block::new(Arc::clone(&rows.place), Records::Cells(cells)))
    }

    pub fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        self.flush_cells(output)?;
        self.json.flush(output)?;
        output.count_records(self.count);
        Ok(())
    }
}
