//! A shredded block as it waits for its load: a list of arrays, and a small layout that says what each one is.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use alluvion_core::{Error, LoadTime, Result, Type};
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{Array, ArrayRef, Int64Array, LargeListArray, RecordBatch, RecordBatchOptions};
use arrow_buffer::OffsetBuffer;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::spill::damaged;
use crate::value;

/// An index into a segment's list of arrays.
pub type Slot = usize;

#[derive(Debug, Clone, Default)]
pub struct Segment {
    pub layout: Layout,
    arrays: Vec<ArrayRef>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The number, within the load, of the first root row.
    pub first_row: u64,
    pub read_at: Timestamp,
    /// The rows' load time, if the source has chosen it.
    pub loaded_at: Option<LoadTime>,
    /// A byte for each root row's operation. `ids` has the bytes of each root row's id.
    pub ops: Slot,
    pub ids: Slot,
    /// When each root row's change was committed, if the source says so.
    pub committed_at: Option<Slot>,
    /// When each root row was read, if the source says so.
    pub row_read_at: Option<Slot>,
    /// See [`crate::shred::Shredded::logged`].
    pub logged: Option<LoggedSlots>,
    /// See [`crate::shred::Shredded::changed_at`].
    pub changed_at: Option<Slot>,
    /// The root row and the field of each value that a log did not send, in the order of rows.
    pub unsent: Vec<(u32, usize)>,
    /// The root rows that hold the old key of the following row, ascending.
    pub moved: Vec<u32>,
    /// The tables that have rows: the root first, and each after its parent.
    pub tables: Vec<SegmentTable>,
    /// Place, reason and content of the rejected records, if there are any.
    pub rejected: Vec<Slot>,
    /// The keys of the rejected records, an array for each key field, if there are any.
    pub protected: Vec<Slot>,
    pub unmatched: Option<UnmatchedSlots>,
}

/// The fields of [`crate::shred::Unmatched`], each for all such records of the segment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnmatchedSlots {
    /// The number of the first one, among those of the load.
    pub first: u64,
    pub key: Vec<Slot>,
    pub cursor: Slot,
    pub changed_at: Slot,
}

/// The fields of [`alluvion_core::Logged`], each for all root rows.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LoggedSlots {
    pub number: Slot,
    pub transaction: Slot,
    pub is_insert: Slot,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SegmentTable {
    /// The table's index in the load's shape.
    pub table: usize,
    pub rows: usize,
    pub parent_rows: Slot,
    pub indexes: Slot,
    pub keys: Slot,
    pub columns: Vec<SegmentColumn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SegmentColumn {
    /// The field's index among those of its table in the load's shape.
    pub field: usize,
    pub values: Slot,
    pub rows: Option<Slot>,
    pub as_written: Option<Slot>,
}

const LAYOUT: &str = "layout";

impl Segment {
    pub fn add(&mut self, array: impl Array + 'static) -> Slot {
        self.add_shared(Arc::new(array))
    }

    pub fn add_shared(&mut self, array: ArrayRef) -> Slot {
        self.arrays.push(array);
        self.arrays.len() - 1
    }

    pub fn array(&self, slot: Slot) -> &ArrayRef {
        &self.arrays[slot]
    }

    pub fn numbers(&self, slot: Slot) -> &[u32] {
        self.arrays[slot].as_primitive::<UInt32Type>().values()
    }

    pub fn large_numbers(&self, slot: Slot) -> &Int64Array {
        self.arrays[slot].as_primitive()
    }

    pub fn bytes(&self, slot: Slot) -> &[u8] {
        self.arrays[slot].as_primitive::<arrow_array::types::UInt8Type>().values()
    }

    /// Calls `each` with the row and the canonical text of every value in a column.
    pub fn for_each_text(&self, column: &SegmentColumn, mut each: impl FnMut(usize, &str)) -> Result<()> {
        let rows = column.rows.map(|slot| self.numbers(slot));
        for (at, text) in value::convert(self.array(column.values), Type::Text)?.as_string::<i32>().iter().enumerate() {
            text.into_iter().for_each(|text| each(rows.map_or(at, |rows| rows[at] as usize), text));
        }
        Ok(())
    }

    pub fn size_in_bytes(&self) -> usize {
        self.arrays.iter().map(|array| array.get_array_memory_size() + size_of::<SegmentColumn>()).sum()
    }

    /// Writes one Arrow IPC stream. The arrays differ in length, so each is the only element of a list.
    pub fn write(&self, file: impl Write) -> Result<()> {
        let mut lists: Vec<ArrayRef> = Vec::new();
        for array in &self.arrays {
            let element = Arc::new(Field::new_list_field(array.data_type().clone(), true));
            let offsets = OffsetBuffer::from_lengths([array.len()]);
            lists.push(Arc::new(LargeListArray::try_new(element, offsets, Arc::clone(array), None)?));
        }
        let fields: Vec<Field> = lists.iter().map(|list| Field::new("", list.data_type().clone(), false)).collect();
        let layout = serde_json::to_string(&self.layout).map_err(|error| Error::bug(error.to_string()))?;
        let schema = Arc::new(Schema::new(fields).with_metadata(HashMap::from([(LAYOUT.to_owned(), layout)])));
        let mut writer = StreamWriter::try_new(file, &schema)?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        writer.write(&RecordBatch::try_new_with_options(schema, lists, &one_row)?)?;
        Ok(writer.finish()?)
    }

    pub fn read(file: impl Read) -> Result<Self> {
        let batches = StreamReader::try_new(file, None)?.collect::<Result<Vec<_>, _>>()?;
        let batch = batches.first().ok_or_else(damaged)?;
        let layout = batch.schema_ref().metadata().get(LAYOUT).ok_or_else(damaged)?;
        Ok(Self {
            layout: serde_json::from_str(layout).map_err(|_| damaged())?,
            arrays: batch.columns().iter().map(|list| Arc::clone(list.as_list::<i64>().values())).collect(),
        })
    }
}
