//! Turns batches into one Parquet file, with several columns at a time.

use std::io::Write;
use std::sync::Arc;

use alluvion_core::{Error, Result};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::in_parallel;

/// A search reads the key of each row in a group, and other columns by the page.
const GROUP_ROWS: usize = 256 << 10;
const GROUP_MEMORY: usize = 32 << 20;
const PAGE_BYTES: usize = 64 << 10;
/// Batches are gathered up to this size, so that starting threads for them pays.
const WORTH_THREADS: usize = 4 << 20;

pub struct Encoder<W: Write> {
    file: SerializedFileWriter<W>,
    factory: ArrowRowGroupWriterFactory,
    /// Of the current row group.
    columns: Vec<ArrowColumnWriter>,
    group_rows: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
}

fn fault(error: ParquetError) -> Error {
    Error::system(format!("cannot write Parquet: {error}")).hint("check the space in the lake's folder and in TMPDIR")
}

impl<W: Write + Send> Encoder<W> {
    /// A text in the statistics is cut off after `bound_bytes`.
    pub fn new(output: W, schema: &SchemaRef, bound_bytes: Option<usize>) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(PAGE_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(bound_bytes);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_schema_root("table".to_owned());
        let (file, factory) = ArrowWriter::try_new_with_options(output, Arc::clone(schema), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(fault)?;
        Ok(Self { file, factory, columns: Vec::new(), group_rows: 0, held: Vec::new(), held_bytes: 0 })
    }

    pub fn bytes_written(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.group_rows += batch.num_rows();
        self.held_bytes += batch.get_array_memory_size();
        self.held.push(batch.clone());
        if self.group_rows >= GROUP_ROWS {
            return self.end_group();
        }
        if self.held_bytes >= WORTH_THREADS {
            self.encode()?;
            if self.columns.iter().map(ArrowColumnWriter::memory_size).sum::<usize>() > GROUP_MEMORY {
                self.end_group()?;
            }
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<()> {
        if self.columns.is_empty() {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len()).map_err(fault)?;
        }
        let mut tasks = Vec::from_iter(self.columns.iter_mut().map(|column| (column, Vec::new())));
        for batch in std::mem::take(&mut self.held) {
            let arrays = batch.schema_ref().fields().iter().zip(batch.columns());
            let leaves: Vec<_> =
                arrays.map(|(field, array)| compute_leaves(field, array).map_err(fault)).collect::<Result<_>>()?;
            tasks.iter_mut().zip(leaves.into_iter().flatten()).for_each(|((_, own), leaf)| own.push(leaf));
        }
        let encode = |(column, leaves): (&mut ArrowColumnWriter, Vec<ArrowLeafColumn>)| {
            leaves.iter().try_for_each(|leaf| column.write(leaf)).map_err(fault)
        };
        if std::mem::take(&mut self.held_bytes) < WORTH_THREADS {
            tasks.into_iter().try_for_each(encode)
        } else {
            in_parallel(tasks, encode).map(drop)
        }
    }

    fn end_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.group_rows) == 0 {
            return Ok(());
        }
        self.encode()?;
        let mut group = self.file.next_row_group().map_err(fault)?;
        for column in std::mem::take(&mut self.columns) {
            column.close().and_then(|chunk| chunk.append_to_row_group(&mut group)).map_err(fault)?;
        }
        group.close().map(drop).map_err(fault)
    }

    /// Writes the footer, and gives it. The output is then complete.
    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_group().and_then(|()| self.file.finish().map_err(fault))
    }

    pub fn output(&mut self) -> &mut W {
        self.file.inner_mut()
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int64Type;
    use arrow_array::{ArrayRef, Int64Array, ListArray, StructArray};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

    use super::*;

    #[test]
    fn rows_keep_their_order_and_their_nested_values_across_threads_and_row_groups() {
        const ROWS: usize = GROUP_ROWS + 50_000;
        let rows = |ids: std::ops::Range<usize>| {
            let ids = ids.map(|id| id as i64);
            let numbers =
                |factor: i64| Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id * factor))) as ArrayRef;
            let pair = StructArray::try_from(vec![("a", numbers(2)), ("b", numbers(3))]).unwrap();
            let lists = ids.clone().map(|id| (id % 3 > 0).then_some([Some(id), None]));
            let list = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
            let columns = [("pair", Arc::new(pair) as ArrayRef), ("list", Arc::new(list)), ("id", numbers(1))];
            RecordBatch::try_from_iter(columns).unwrap()
        };
        let mut encoder = Encoder::new(Vec::new(), &rows(0..ROWS).schema(), None).unwrap();
        (0..ROWS).step_by(8192).for_each(|at| encoder.write(&rows(at..ROWS.min(at + 8192))).unwrap());
        assert_eq!(encoder.finish().unwrap().num_row_groups(), 2);
        let file = bytes::Bytes::from(std::mem::take(encoder.output()));
        let read = ParquetRecordBatchReader::try_new(file, ROWS).unwrap().next().unwrap().unwrap();
        assert!(read.columns() == rows(0..ROWS).columns());
    }
}
