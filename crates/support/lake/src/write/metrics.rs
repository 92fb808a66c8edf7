//! A file's column statistics, by which readers skip it.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use crate::read::bounds_of;
use crate::spec::{Metrics, Primitive, Schema, Value};

/// In a wider table, statistics are kept only for this many first columns, the key, and the last few, which are the
/// system columns.
const MOST_COLUMNS: usize = 100;
const LAST_COLUMNS: usize = 12;

/// Nulls and NaNs, by field id.
#[derive(Default)]
pub struct Tally {
    nulls: BTreeMap<i32, i64>,
    nans: BTreeMap<i32, i64>,
}

impl Tally {
    pub fn add(&mut self, schema: &Schema, batch: &RecordBatch) {
        for (field, column) in
            schema.fields.iter().zip(batch.columns()).filter(|(field, _)| field.primitive().is_some())
        {
            *self.nulls.entry(field.id).or_default() += column.null_count() as i64;
            let nans = match field.primitive() {
                Some(Primitive::Float) => {
                    column.as_primitive::<Float32Type>().iter().flatten().filter(|own| own.is_nan()).count()
                }
                Some(Primitive::Double) => {
                    column.as_primitive::<Float64Type>().iter().flatten().filter(|own| own.is_nan()).count()
                }
                _ => continue,
            };
            *self.nans.entry(field.id).or_default() += nans as i64;
        }
    }

    pub fn metrics(&self, schema: &Schema, footer: &ParquetMetaData) -> Metrics {
        let (leaves, mut metrics) = (footer.file_metadata().schema_descr(), Metrics::default());
        for leaf in 0..leaves.num_columns() {
            let at = leaves.get_column_root_idx(leaf);
            let field = &schema.fields[at];
            let is_kept = at < MOST_COLUMNS
                || at + LAST_COLUMNS >= schema.fields.len()
                || schema.identifier_field_ids.contains(&field.id);
            let Some(ty) = field.primitive().filter(|_| is_kept) else { continue };
            let chunks: Vec<&ColumnChunkMetaData> =
                footer.row_groups().iter().map(|group| group.column(leaf)).collect();
            metrics.sizes.insert(field.id, chunks.iter().map(|chunk| chunk.compressed_size()).sum());
            metrics.values.insert(field.id, footer.file_metadata().num_rows());
            metrics.nulls.extend(self.nulls.get_key_value(&field.id));
            metrics.nans.extend(self.nans.get_key_value(&field.id));
            if let Some((least, most)) = bounds(&chunks, ty) {
                metrics.lower.insert(field.id, least.to_bytes(ty));
                metrics.upper.insert(field.id, most.to_bytes(ty));
            }
        }
        metrics
    }
}

fn bounds(chunks: &[&ColumnChunkMetaData], ty: Primitive) -> Option<(Value, Value)> {
    let has_values = |chunk: &&&ColumnChunkMetaData| {
        chunk.statistics().and_then(|own| own.null_count_opt()) != Some(chunk.num_values().cast_unsigned())
    };
    let all: Vec<_> =
        chunks.iter().filter(has_values).map(|chunk| bounds_of(chunk.statistics()?, ty)).collect::<Option<_>>()?;
    all.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
