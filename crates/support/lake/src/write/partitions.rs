//! Sorts rows by their partitions, in a temporary file. So each partition gets few files, in whatever order the rows come.

use std::collections::BTreeMap;
use std::io::{BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use alluvion_core::{Error, Result, Transform};
use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_select::interleave::interleave_record_batch;
use tempfile::SpooledTempFile;

use crate::spec::{PartitionField, PartitionKey, PartitionSpec, Primitive, Schema, Value};

const MOST_HELD: usize = 32 << 20;
const BATCH_ROWS: usize = 8192;
/// Limited, because each partition gets a file of its own.
const MOST_PARTITIONS: usize = 20_000;

pub struct Partitions {
    /// For each field of the spec, its column. None gives null.
    sources: Vec<Option<(usize, Transform, Primitive)>>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    partitions: BTreeMap<PartitionKey, Rows>,
    file: SpooledTempFile,
}

#[derive(Default)]
struct Rows {
    /// The batch and the row of each.
    held: Vec<(usize, usize)>,
    spilled: Vec<Range<u64>>,
}

impl Partitions {
    pub fn new(spec: &PartitionSpec, schema: &Schema) -> Result<Self> {
        let source = |field: &PartitionField| {
            let found = || {
                let at = schema.fields.iter().position(|own| own.id == field.source_id)?;
                Some((at, field.transform()?, schema.fields[at].primitive()?))
            };
            match found() {
                None if field.transform != "void" => {
                    Err(Error::system(format!("Alluvion cannot write the table's partition {}", field.name)))
                }
                source => Ok(source),
            }
        };
        let sources = spec.fields.iter().map(source).collect::<Result<_>>()?;
        Ok(Self {
            sources,
            held: Vec::new(),
            held_bytes: 0,
            partitions: BTreeMap::new(),
            file: tempfile::spooled_tempfile(1 << 20),
        })
    }

    pub fn add(&mut self, batch: RecordBatch) -> Result<()> {
        for row in 0..batch.num_rows() {
            let value = |source: &Option<_>| {
                source.and_then(|(at, transform, ty)| {
                    PartitionField::apply(transform, Value::at(batch.column(at), row)?, ty)
                })
            };
            self.partitions
                .entry(self.sources.iter().map(value).collect())
                .or_default()
                .held
                .push((self.held.len(), row));
        }
        if self.partitions.len() > MOST_PARTITIONS {
            let error = Error::config(format!("the load has rows for more than {MOST_PARTITIONS} partitions"));
            return Err(error.hint("choose coarser ones, such as month(c) or bucket(16, c)").at_key("partition_by"));
        }
        self.held_bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
        self.held.push(batch);
        if self.held_bytes > MOST_HELD { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let held: Vec<&RecordBatch> = self.held.iter().collect();
        for rows in self.partitions.values_mut() {
            for places in std::mem::take(&mut rows.held).chunks(BATCH_ROWS) {
                let (batch, start) = (interleave_record_batch(&held, places)?, self.file.stream_position()?);
                let mut writer = StreamWriter::try_new(BufWriter::new(&mut self.file), batch.schema_ref())?;
                writer.write(&batch)?;
                writer.into_inner()?.flush()?;
                rows.spilled.push(start..self.file.stream_position()?);
            }
        }
        (self.held, self.held_bytes) = (Vec::new(), 0);
        Ok(())
    }

    /// Gives all rows of one partition after another.
    pub fn replay(mut self, mut take: impl FnMut(&PartitionKey, RecordBatch) -> Result<()>) -> Result<()> {
        let held: Vec<&RecordBatch> = self.held.iter().collect();
        for (key, rows) in &self.partitions {
            for Range { start, end } in &rows.spilled {
                let mut bytes = vec![0; (end - start) as usize];
                self.file.seek(SeekFrom::Start(*start)).and_then(|_| self.file.read_exact(&mut bytes))?;
                StreamReader::try_new(Cursor::new(bytes), None)?.try_for_each(|batch| take(key, batch?))?;
            }
            rows.held.chunks(BATCH_ROWS).try_for_each(|places| take(key, interleave_record_batch(&held, places)?))?;
        }
        Ok(())
    }
}
