//! The live files of a table's current snapshot, and which of their rows are deleted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use alluvion_core::{Error, Result, locked};
use roaring::RoaringBitmap;

use super::deletes::{Deletes, position_fields};
use crate::Table;
use crate::spec::{Content, DataFile, Entry, PartitionKey, Primitive, Value};
use crate::table::Contents;

pub struct Stored {
    pub table: Table,
    pub contents: Contents,
    /// The oldest first.
    pub data: Vec<Entry>,
    pub deletes: Vec<Entry>,
    /// Indexes into `deletes`, by partition. None stands for all partitions.
    by_partition: HashMap<Option<(i32, PartitionKey)>, Vec<usize>>,
    /// Each is read when it is first needed.
    read_deletes: Vec<Mutex<Option<Arc<Deletes>>>>,
    deleted_rows: Vec<Mutex<Option<RoaringBitmap>>>,
}

pub fn all_positions(file: &DataFile) -> Result<RoaringBitmap> {
    let rows =
        u32::try_from(file.rows).map_err(|_| Error::system(format!("{} has too many rows for one file", file.path)))?;
    let mut all = RoaringBitmap::new();
    all.insert_range(0..rows);
    Ok(all)
}

fn once<T: Clone>(cell: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut cell = locked(cell);
    let value = cell.take().map_or_else(make, Ok)?;
    Ok(cell.insert(value).clone())
}

impl Stored {
    pub fn new(table: Table, contents: Contents) -> Self {
        let (mut data, deletes): (Vec<_>, Vec<_>) =
            contents.live().cloned().partition(|entry| entry.file.content == Content::Data);
        data.sort_by(|a, b| (a.sequence, &a.file.path).cmp(&(b.sequence, &b.file.path)));
        let mut by_partition: HashMap<_, Vec<usize>> = HashMap::new();
        for (at, Entry { file, .. }) in deletes.iter().enumerate() {
            let is_global = file.content == Content::EqualityDeletes && file.partition.is_empty();
            by_partition.entry((!is_global).then(|| (file.spec_id, file.partition.clone()))).or_default().push(at);
        }
        let (read_deletes, deleted_rows) =
            (deletes.iter().map(|_| Mutex::default()).collect(), data.iter().map(|_| Mutex::default()).collect());
        Self { table, contents, data, deletes, by_partition, read_deletes, deleted_rows }
    }

    /// The indexes of the delete files that may apply to this data file.
    pub fn deletes_of(&self, number: u32) -> Vec<usize> {
        let Some(Entry { file, sequence, .. }) = self.data.get(number as usize).filter(|_| !self.deletes.is_empty())
        else {
            return Vec::new();
        };
        let (path, path_id) = (Value::Bytes(file.path.clone().into()), position_fields()[0].id);
        let applies = |own: &Entry| match own.file.content {
            Content::EqualityDeletes => own.sequence > *sequence,
            _ => {
                own.sequence >= *sequence
                    && own
                        .file
                        .bounds(path_id, Primitive::String)
                        .is_none_or(|(least, most)| least <= path && path <= most)
            }
        };
        let candidates =
            [Some((file.spec_id, file.partition.clone())), None].map(|partition| self.by_partition.get(&partition));
        candidates.into_iter().flatten().flatten().copied().filter(|at| applies(&self.deletes[*at])).collect()
    }

    pub fn delete_file(&self, at: usize) -> Result<Arc<Deletes>> {
        once(&self.read_deletes[at], || Deletes::read(&self.table, &self.deletes[at].file).map(Arc::new))
    }

    /// The deleted rows of the file with this number. A file that is not yet stored has none.
    pub fn deleted(&self, number: u32) -> Result<RoaringBitmap> {
        let Some(cell) = self.deleted_rows.get(number as usize) else { return Ok(RoaringBitmap::new()) };
        let of_file = |at| self.delete_file(at)?.in_file(&self.table, &self.data[number as usize].file);
        once(cell, || {
            self.deletes_of(number).into_iter().try_fold(RoaringBitmap::new(), |all, at| Ok(all | of_file(at)?))
        })
    }

    /// The positions in a file of position deletes, by the numbers of their data files. Those of other files are left out.
    pub fn positions_in(&self, at: usize, numbers: &HashMap<&str, u32>) -> Result<Vec<(u32, RoaringBitmap)>> {
        let Deletes::Positions(positions) = &*self.delete_file(at)? else { return Ok(Vec::new()) };
        Ok(positions.iter().filter_map(|(path, own)| Some((*numbers.get(path.as_str())?, own.clone()))).collect())
    }
}
