//! The rows that a draft had at one moment. Threads can read its pieces side by side.

use std::sync::Arc;

use alluvion_core::Result;
use arrow_array::{Int64Array, RecordBatch};
use roaring::RoaringBitmap;

use super::parquet::{FileRows, ParquetFile};
use super::stored::{Stored, all_positions};
use crate::spec::{DataFile, Field};

/// Each piece reads the footer of its file again.
const LEAST_PIECE: u64 = 8 << 20;

pub struct Scan {
    pub(crate) stored: Arc<Stored>,
    pub(crate) tasks: Vec<Task>,
}

pub struct Task {
    pub number: u32,
    pub file: Arc<DataFile>,
    /// None for all rows.
    pub wanted: Option<RoaringBitmap>,
    /// The rows that the draft itself has deleted.
    pub deleted: RoaringBitmap,
}

/// Some row groups of a scan's file: one of a number of even shares.
#[derive(Clone, Copy)]
pub struct Piece {
    task: usize,
    share: usize,
    shares: usize,
}

impl Scan {
    pub fn files(&self) -> usize {
        self.tasks.len()
    }

    /// An upper bound on the number of rows.
    pub fn most_rows(&self) -> u64 {
        self.tasks.iter().map(|task| task.wanted.as_ref().map_or(task.file.rows, RoaringBitmap::len)).sum()
    }

    pub(crate) fn positions(&self, Task { number, file, wanted, deleted }: &Task) -> Result<RoaringBitmap> {
        Ok(wanted.clone().map_or_else(|| all_positions(file), Ok)? - deleted - self.stored.deleted(*number)?)
    }

    pub fn count(&self) -> Result<u64> {
        self.tasks.iter().map(|task| self.positions(task).map(|positions| positions.len())).sum()
    }

    /// A file of which only some rows are wanted is one piece.
    pub fn pieces(&self) -> Vec<Piece> {
        let of_task = |(task, Task { file, wanted, .. }): (usize, &Task)| {
            let shares = if wanted.is_some() {
                1
            } else {
                file.split_offsets.len().min((file.size / LEAST_PIECE) as usize).max(1)
            };
            (0..shares).map(move |share| Piece { task, share, shares })
        };
        self.tasks.iter().enumerate().flat_map(of_task).collect()
    }

    pub fn read(&self, Piece { task, share, shares }: Piece, fields: &[Field]) -> Result<FileRows> {
        let (task, table) = (&self.tasks[task], &self.stored.table);
        let mut positions = self.positions(task)?;
        if fields.is_empty() || positions.is_empty() {
            let positions = if share == 0 { positions } else { RoaringBitmap::new() };
            return Ok(FileRows::without_columns(table, &task.file, task.number, positions));
        }
        let file = ParquetFile::open(table, &task.file, task.wanted.is_some())?;
        let groups = file.groups().count();
        for (_, (_, others)) in file.groups().enumerate().filter(|(at, _)| at * shares / groups != share) {
            positions.remove_range(others);
        }
        Ok(file.rows(task.number, fields, positions))
    }

    /// Gives each batch with the addresses of its rows.
    pub fn for_each(
        &self,
        fields: &[Field],
        mut take: impl FnMut(RecordBatch, Int64Array) -> Result<()>,
    ) -> Result<()> {
        let stop = self.stored.table.storage.stop();
        (0..self.files()).try_for_each(|task| {
            self.read(Piece { task, share: 0, shares: 1 }, fields)?
                .try_for_each(|rows| stop.check().and(rows).and_then(|(batch, addresses)| take(batch, addresses)))
        })
    }
}
