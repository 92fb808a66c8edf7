//! A file's footer. Optional metadata is not trusted, since writers get it wrong: statistics, the total of rows, and
//! Arrow's own schema.

use std::sync::Arc;

use alluvion_core::Block;
use alluvion_parquet::{Open, pages};
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::column::reader::ColumnReader;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::ChunkReader;

use crate::client::whole::Decoded;

pub fn load<R: ChunkReader + 'static>(open: Open<'_, R>) -> Decoded<ArrowReaderMetadata> {
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let stored = ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(&open()?)?;
    let footer = Arc::new(with_rows_of_groups(&stored));
    let with = |options| ArrowReaderMetadata::try_new(Arc::clone(&footer), options);
    let plain = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = with(ArrowReaderOptions::new()).or_else(|_| with(plain))?;

    let mut overflows = Vec::new();
    for (at, leaf) in metadata.parquet_schema().columns().iter().enumerate() {
        overflows.push(leaf.physical_type() == Physical::INT96 && overflows_nanoseconds(open, &footer, at)?);
    }
    let mut leaves = overflows.into_iter();
    let fields: Vec<_> = metadata.schema().fields().iter().map(|field| as_read(field, &mut leaves)).collect();
    if fields == metadata.schema().fields()[..] {
        return Ok(metadata);
    }
    Ok(with(ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))))?)
}

fn with_rows_of_groups(stored: &ParquetMetaData) -> ParquetMetaData {
    let (own, groups) = (stored.file_metadata(), stored.row_groups());
    let rows = groups.iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
    let (writer, pairs) = (own.created_by().map(str::to_owned), own.key_value_metadata().cloned());
    ParquetMetaData::new(
        FileMetaData::new(own.version(), rows, writer, pairs, own.schema_descr_ptr(), None),
        groups.to_vec(),
    )
}

/// INT96 times are read as nanoseconds, which wrap around outside the years 1677 to 2262.
fn overflows_nanoseconds<R: ChunkReader + 'static>(
    open: Open<'_, R>,
    footer: &ParquetMetaData,
    leaf: usize,
) -> Decoded<bool> {
    for group in footer.row_groups() {
        let (kind, pages) = (group.column(leaf).column_descr_ptr(), Box::new(pages(open, group, leaf)?));
        let ColumnReader::Int96ColumnReader(mut column) = parquet::column::reader::get_column_reader(kind, pages)
        else {
            continue;
        };
        loop {
            let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let (_, _, levels) =
                column.read_records(Block::MAX_RECORDS, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
            if values.iter().any(|value| value.to_seconds().unsigned_abs() >= i64::MAX as u64 / 1_000_000_000) {
                return Ok(true);
            }
            if levels == 0 {
                break;
            }
        }
    }
    Ok(false)
}

/// The field with microseconds in the leaves for which `overflows`, in the file's column order, says so, and without
/// dictionaries, which hide how large a batch is.
fn as_read(field: &FieldRef, overflows: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|inner| as_read(inner, overflows)).collect()),
        DataType::List(inner) => DataType::List(as_read(inner, overflows)),
        DataType::LargeList(inner) => DataType::LargeList(as_read(inner, overflows)),
        DataType::FixedSizeList(inner, size) => DataType::FixedSizeList(as_read(inner, overflows), *size),
        DataType::Map(inner, sorted) => DataType::Map(as_read(inner, overflows), *sorted),
        leaf => match (overflows.next(), leaf) {
            (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            (_, DataType::Dictionary(_, values)) => values.as_ref().clone(),
            (_, DataType::Utf8View) => DataType::Utf8,
            (_, DataType::BinaryView) => DataType::Binary,
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
