//! Finds the rows that have one of some values. Statistics rule out files and row groups, and of the rest only those
//! columns are read.

use std::collections::BTreeSet;

use alluvion_core::Result;
use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use foldhash::HashSet;
use roaring::RoaringBitmap;

use super::conform::conform;
use super::parquet::ParquetFile;
use super::{Scan, Task};
use crate::spec::{Field, Primitive, Value};
use crate::{RowSet, in_parallel};

/// The values that are sought in one column.
pub struct Wanted {
    field: Field,
    ty: Primitive,
    values: BTreeSet<Value>,
    hashes: HashSet<u64>,
}

/// Hashes may collide, so a match is only a candidate.
fn hashes_of(array: &ArrayRef) -> Vec<u64> {
    let of_bytes = xxhash_rust::xxh3::xxh3_64;
    if let Some(texts) = array.as_string_opt::<i32>() {
        return texts.iter().map(|text| of_bytes(text.unwrap_or_default().as_bytes())).collect();
    }
    if let Some(numbers) = array.as_primitive_opt::<Int64Type>() {
        return numbers.values().iter().map(|number| number.cast_unsigned()).collect();
    }
    let hash = |row| match Value::at(array, row) {
        Some(Value::Bytes(bytes)) => of_bytes(&bytes),
        Some(Value::Long(number) | Value::Float(number)) => number.cast_unsigned(),
        Some(Value::Decimal(digits)) => digits as u64,
        None => 0,
    };
    (0..array.len()).map(hash).collect()
}

impl Wanted {
    /// With more values, most of a table is read anyway.
    pub const MOST: usize = 250_000;

    /// None for a column whose equal values may differ in their bytes.
    pub fn new(field: &Field) -> Option<Self> {
        let ty =
            field.primitive().filter(|ty| !matches!(ty, Primitive::Float | Primitive::Double | Primitive::Uuid))?;
        Some(Self { field: field.clone(), ty, values: BTreeSet::new(), hashes: HashSet::default() })
    }

    pub fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let values = conform(values, &self.field.arrow(false))?;
        self.values.extend((0..values.len()).filter_map(|row| Value::at(&values, row)));
        self.hashes.extend(hashes_of(&values));
        Ok(())
    }

    fn may_be_within(&self, bounds: Option<(Value, Value)>) -> bool {
        bounds.is_none_or(|(least, most)| self.values.range(least..).next().is_some_and(|first| *first <= most))
    }
}

impl Task {
    fn may_have(&self, wanted: &[Wanted]) -> bool {
        wanted.iter().all(|own| own.may_be_within(self.file.bounds(own.field.id, own.ty)))
    }
}

impl Scan {
    /// The paths of the files that have no wanted row, by their statistics alone.
    pub fn files_without(&self, wanted: &[Wanted]) -> std::collections::HashSet<String> {
        self.tasks.iter().filter(|task| !task.may_have(wanted)).map(|task| task.file.path.clone()).collect()
    }

    /// The rows that have a wanted value in every column, and possibly a few more. `wanted` must not be empty.
    pub fn search(&self, wanted: &[Wanted]) -> Result<RowSet> {
        let candidates: Vec<&Task> = self.tasks.iter().filter(|task| task.may_have(wanted)).collect();
        tracing::debug!("searching {} of {} files of {}", candidates.len(), self.files(), self.stored.table.name);
        let mut rows = RowSet::default();
        for (number, positions) in in_parallel(candidates, |task| Ok((task.number, self.search_file(task, wanted)?)))? {
            rows.add(number, &positions);
        }
        Ok(rows)
    }

    fn search_file(&self, task: &Task, wanted: &[Wanted]) -> Result<RoaringBitmap> {
        let (file, stop) =
            (ParquetFile::open(&self.stored.table, &task.file, false)?, self.stored.table.storage.stop());
        let (mut candidates, mut found) = (RoaringBitmap::new(), RoaringBitmap::new());
        for (_, positions) in file
            .groups()
            .filter(|(group, _)| wanted.iter().all(|own| own.may_be_within(file.bounds(group, &own.field))))
        {
            candidates.insert_range(positions);
        }
        let fields: Vec<Field> = wanted.iter().map(|own| own.field.clone()).collect();
        for rows in file.rows(task.number, &fields, candidates) {
            let (batch, addresses) = stop.check().and(rows)?;
            let hashes: Vec<Vec<u64>> = batch.columns().iter().map(hashes_of).collect();
            let is_wanted =
                |row: &usize| wanted.iter().zip(&hashes).all(|(own, hashes)| own.hashes.contains(&hashes[*row]));
            found.extend((0..batch.num_rows()).filter(is_wanted).map(|row| addresses.value(row) as u32));
        }
        Ok(found)
    }
}
