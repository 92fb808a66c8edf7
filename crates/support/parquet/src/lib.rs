//! A row group in batches of about a block's size, however well its values are compressed.

use std::sync::Arc;

use alluvion_core::Block;
use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, SerializedPageReader};

use super::Open;
use crate::formats::whole::Decoded;

/// The most that one read may take if all its rows have the longest values.
const WORST_BYTES: usize = 4 << 20;

pub struct Batches(ParquetRecordBatchReader);

impl Batches {
    pub fn new<R: ChunkReader + 'static>(
        open: Open<'_, R>,
        metadata: &ArrowReaderMetadata,
        at: usize,
    ) -> Decoded<Self> {
        let rows = rows_of_read(open, metadata.metadata().row_group(at))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(open()?, metadata.clone());
        Ok(Self(builder.with_row_groups(vec![at]).with_batch_size(rows).build()?))
    }

    /// Joins short reads, so that one long value does not make every block small.
    pub fn next(&mut self) -> Decoded<Option<RecordBatch>> {
        let (mut reads, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while !Block::is_full_at(2 * rows, 2 * bytes) {
            let Some(read) = self.0.next().transpose()? else { break };
            (rows, bytes) = (rows + read.num_rows(), bytes + read.get_array_memory_size());
            reads.push(read);
        }
        Ok(if reads.len() > 1 { Some(concat_batches(reads[0].schema_ref(), &reads)?) } else { reads.pop() })
    }
}

pub fn pages<R: ChunkReader>(
    open: Open<'_, R>,
    group: &RowGroupMetaData,
    leaf: usize,
) -> Decoded<SerializedPageReader<R>> {
    Ok(SerializedPageReader::new(Arc::new(open()?), group.column(leaf), group.num_rows().try_into()?, None)?)
}

fn rows_of_read<R: ChunkReader>(open: Open<'_, R>, group: &RowGroupMetaData) -> Decoded<usize> {
    let (mut usual, mut worst) = (0.0, 0.0);
    for (leaf, column) in group.columns().iter().enumerate() {
        let decoded = column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size());
        usual += decoded.max(column.num_values().saturating_mul(8)) as f64;
        worst += column.num_values() as f64 * longest_repeat(open, group, leaf)? as f64;
    }
    let fitting = |bytes: usize, all: f64| (bytes as f64 / (all / group.num_rows().max(1) as f64).max(1.0)) as usize;
    Ok(fitting(Block::TARGET_BYTES, usual).min(fitting(WORST_BYTES, worst)).clamp(1, Block::MAX_RECORDS))
}

/// The length of the longest value that a column can repeat without taking room for it.
fn longest_repeat<R: ChunkReader>(open: Open<'_, R>, group: &RowGroupMetaData, leaf: usize) -> Decoded<usize> {
    let column = group.column(leaf);
    match column.column_type() {
        _ if column.num_values() == 0 => return Ok(0),
        Physical::BYTE_ARRAY => {}
        _ => return Ok(column.column_descr().type_length().try_into().unwrap_or(0)),
    }
    let shares_prefixes = column.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY);
    Ok(match pages(open, group, leaf)?.get_next_page()? {
        Some(page) if shares_prefixes && column.unencoded_byte_array_data_bytes().is_none() => page.buffer().len(),
        Some(Page::DictionaryPage { buf, .. }) => {
            let (mut rest, mut longest) = (&buf[..], 0);
            while let Some((length, after)) = rest.split_first_chunk() {
                let length = (u32::from_le_bytes(*length) as usize).min(after.len());
                (rest, longest) = (&after[length..], longest.max(length));
            }
            longest
        }
        _ => 0,
    })
}
