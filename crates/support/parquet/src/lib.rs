//! A Parquet row group in batches of about a block's size, however well its values are compressed.

use std::sync::Arc;

use alluvion_core::Block;
use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, SerializedPageReader};

/// The most that one read may take if all its rows have the longest values.
const WORST_BYTES: usize = 4 << 20;

type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

/// Opens another reader on the same file.
pub type Open<'a, R> = &'a dyn Fn() -> Decoded<R>;

/// What is read of one row group.
pub struct Selection {
    pub group: usize,
    pub columns: ProjectionMask,
    /// None for all.
    pub rows: Option<RowSelection>,
    /// The most rows in a batch.
    pub most_rows: usize,
}

impl Selection {
    pub fn whole(group: usize) -> Self {
        Self { group, columns: ProjectionMask::all(), rows: None, most_rows: Block::MAX_RECORDS }
    }
}

pub struct Batches {
    reader: ParquetRecordBatchReader,
    most_rows: usize,
}

impl Batches {
    pub fn new<R: ChunkReader + 'static>(
        open: Open<'_, R>,
        metadata: &ArrowReaderMetadata,
        Selection { group, columns, rows, most_rows }: Selection,
    ) -> Decoded<Self> {
        let size = rows_of_read(open, metadata.metadata().row_group(group), &columns)?.clamp(1, most_rows);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(open()?, metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(columns)
            .with_batch_size(size);
        let builder = rows.into_iter().fold(builder, ParquetRecordBatchReaderBuilder::with_row_selection);
        Ok(Self { reader: builder.build()?, most_rows })
    }

    /// Joins short reads, so that one long value does not make every block small.
    pub fn read(&mut self) -> Decoded<Option<RecordBatch>> {
        let (mut reads, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while 2 * rows < self.most_rows && 2 * bytes < Block::TARGET_BYTES {
            let Some(read) = self.reader.next().transpose()? else { break };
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

fn rows_of_read<R: ChunkReader>(
    open: Open<'_, R>,
    group: &RowGroupMetaData,
    columns: &ProjectionMask,
) -> Decoded<usize> {
    let (mut usual, mut worst) = (0.0, 0.0);
    for (leaf, column) in group.columns().iter().enumerate().filter(|(leaf, _)| columns.leaf_included(*leaf)) {
        let decoded = column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size());
        usual += decoded.max(column.num_values().saturating_mul(8)) as f64;
        worst += column.num_values() as f64 * longest_repeat(open, group, leaf)? as f64;
    }
    let fitting = |bytes: usize, all: f64| (bytes as f64 / (all / group.num_rows().max(1) as f64).max(1.0)) as usize;
    Ok(fitting(Block::TARGET_BYTES, usual).min(fitting(WORST_BYTES, worst)))
}

/// The length of the longest value that the column's encoding can repeat without storing it again.
fn longest_repeat<R: ChunkReader>(open: Open<'_, R>, group: &RowGroupMetaData, leaf: usize) -> Decoded<usize> {
    let column = group.column(leaf);
    match column.column_type() {
        _ if column.num_values() == 0 => return Ok(0),
        Physical::BYTE_ARRAY => {}
        _ => return Ok(column.column_descr().type_length().try_into().unwrap_or(0)),
    }
    let has = |wanted: Encoding| column.encodings().any(|encoding| encoding == wanted);
    let shares_prefixes = has(Encoding::DELTA_BYTE_ARRAY);
    if !shares_prefixes && !has(Encoding::RLE_DICTIONARY) && !has(Encoding::PLAIN_DICTIONARY) {
        return Ok(0);
    }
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
