//! The sweep of a destination that can only append: a flagged row for each key whose last row is live, and which a new
//! copy lacks. The stored rows are read twice, and the key index finds the last row of each key in bounded memory.

use alluvion_core::{Catalog, Column, Error, Part, Result, Role, Sink, Stop};
use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;

use super::finish::Finisher;
use crate::buffer::reduce::{Keep, KeyIndex};
use crate::shred::Version;
use crate::value;
use crate::value::ids;

/// The memory of the key index, beyond which it spills.
const INDEX_BYTES: usize = 16 << 20;

/// How many sequence numbers are reserved for tombstones, since the table state is fixed before they are counted.
pub const RESERVED_NUMBERS: i64 = 1 << 32;

pub struct Tombstones<'a> {
    catalog: &'a Catalog,
    index: KeyIndex,
}

impl<'a> Tombstones<'a> {
    /// Reads the keys that the table has so far.
    pub fn new(catalog: &'a Catalog, sink: &dyn Sink, stop: &Stop) -> Result<Self> {
        let mut tombstones = Self { catalog, index: KeyIndex::new(INDEX_BYTES) };
        let mut first_row = 0;
        for batch in sink.stored_rows(&read_columns(catalog))? {
            stop.check()?;
            let batch = batch?;
            let live = live_rows(catalog, &batch)?;
            tombstones.add(&batch, first_row, |row| live[row])?;
            first_row += batch.num_rows() as u64;
        }
        Ok(tombstones)
    }

    /// Adds root rows of the new copy, whose keys then get no tombstone.
    pub fn spare(&mut self, batch: &RecordBatch) -> Result<()> {
        self.add(batch, 0, |_| false)
    }

    /// Each row outdates the earlier rows with its key. Only a row for which `is_candidate` is true can get a
    /// tombstone.
    fn add(&mut self, batch: &RecordBatch, first_row: u64, is_candidate: impl Fn(usize) -> bool) -> Result<()> {
        let mut keys = vec![String::new(); batch.num_rows()];
        for column in self.catalog.root().key_columns() {
            let values = batch.column_by_name(&column.name).ok_or_else(|| {
                Error::data(format!("earlier files lack the key column {}", column.name))
                    .hint("run once with --full-refresh")
            })?;
            let texts = value::spell(&value::convert(values, column.ty())?, column.ty())?;
            for (key, text) in keys.iter_mut().zip(texts.as_string::<i32>()) {
                ids::encode_part(text.unwrap_or_default(), key);
            }
        }
        let version = |(row, key): (usize, &String)| Version {
            id: ids::of_key(key),
            row: is_candidate(row).then_some(row as u32),
            ..Version::default()
        };
        self.index.add(&keys.iter().enumerate().map(version).collect::<Vec<_>>(), first_row)
    }

    pub fn write(self, finisher: &Finisher<'_>, sink: &mut dyn Sink, stop: &Stop) -> Result<()> {
        let outdated = self.index.reduce(Keep::Last, stop)?.outdated;
        let (mut first_row, mut last_sequence) = (0, self.catalog.last_sequence - RESERVED_NUMBERS);
        for batch in sink.stored_rows(&read_columns(self.catalog))? {
            stop.check()?;
            let batch = batch?;
            let live = live_rows(self.catalog, &batch)?;
            let is_gone = |(row, is_live): (u64, bool)| Some(is_live && !outdated.contains(row));
            let gone = filter_record_batch(&batch, &(first_row..).zip(live).map(is_gone).collect::<BooleanArray>())?;
            first_row += batch.num_rows() as u64;
            if gone.num_rows() > 0 {
                sink.write(Part::SoftDeletes, 0, finisher.tombstones(&gone, last_sequence)?.into())?;
                last_sequence += gone.num_rows() as i64;
            }
        }
        Ok(())
    }
}

fn read_columns(catalog: &Catalog) -> Vec<&Column> {
    catalog.root().key_columns().into_iter().chain(flag_of(catalog)).collect()
}

fn flag_of(catalog: &Catalog) -> Option<&Column> {
    catalog.root().columns.iter().find(|column| matches!(column.role, Role::Deleted | Role::DeletedAt))
}

fn live_rows(catalog: &Catalog, batch: &RecordBatch) -> Result<Vec<bool>> {
    let Some((flag, values)) = flag_of(catalog).and_then(|flag| Some((flag, batch.column_by_name(&flag.name)?))) else {
        return Ok(vec![true; batch.num_rows()]);
    };
    let texts = value::spell(&value::convert(values, flag.ty())?, flag.ty())?;
    Ok(texts.as_string::<i32>().iter().map(|text| matches!(text, None | Some("" | "false"))).collect())
}
