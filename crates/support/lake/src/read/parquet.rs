//! Some rows and columns of one Parquet file. Only their pages are fetched.

use std::ops::Range;
use std::sync::Arc;

use alluvion_core::{Context, Error, Result, Transform};
use alluvion_parquet::{Batches, Selection};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{Schema, SchemaRef};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use roaring::RoaringBitmap;

use super::conform::{conform, id_of};
use super::group::GroupBytes;
use super::name_mapping::with_mapped_ids;
use crate::row_set::address;
use crate::spec::{DataFile, Field, Primitive, Value};
use crate::{Storage, Table};

/// DuckDB takes no more at a time.
const BATCH_ROWS: usize = 2048;
/// The footer is mostly within this much of a file's end.
const TAIL: u64 = 256 << 10;

/// A file whose footer has been read.
pub struct ParquetFile<'f> {
    table: &'f Table,
    file: &'f Arc<DataFile>,
    footer: ArrowReaderMetadata,
    /// The field id of each of its top columns.
    ids: Vec<Option<i32>>,
}

/// Gives batches, each with the addresses of its rows.
pub struct FileRows {
    storage: Storage,
    file: Arc<DataFile>,
    number: u32,
    /// None if no column is read from the file.
    decoder: Option<Box<Decoder>>,
    schema: SchemaRef,
    origins: Vec<Origin>,
    positions: roaring::bitmap::IntoIter,
}

/// Reads one row group after another.
struct Decoder {
    footer: ArrowReaderMetadata,
    groups: std::vec::IntoIter<Selection>,
    current: Option<(Batches, Arc<GroupBytes>)>,
}

enum Origin {
    Column(usize),
    /// The file leaves out a value that its partition has.
    Partition(Value, Primitive),
    Null,
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::system(format!("it cannot be read as Parquet: {error}"))
}

impl<'f> ParquetFile<'f> {
    /// `with_pages` loads the page index, which pays when few rows are wanted.
    pub fn open(table: &'f Table, file: &'f Arc<DataFile>, with_pages: bool) -> Result<Self> {
        if !file.format.eq_ignore_ascii_case("parquet") {
            let error = Error::system(format!("{} is {}, and Alluvion reads only Parquet", file.path, file.format));
            return Err(error.hint("have the table's files rewritten as Parquet"));
        }
        let pages = if with_pages { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip };
        let read_footer = || {
            let decoder = ParquetMetaDataPushDecoder::try_new(file.size).map_err(unreadable)?;
            let mut decoder = decoder.with_column_index_policy(PageIndexPolicy::Skip).with_offset_index_policy(pages);
            let mut ranges = Vec::from([Range { start: file.size.saturating_sub(TAIL), end: file.size }]);
            loop {
                let bytes = table.storage.read_ranges(&file.path, file.size, &ranges)?;
                ranges =
                    match decoder.push_ranges(ranges, bytes).and_then(|()| decoder.try_decode()).map_err(unreadable)? {
                        DecodeResult::NeedsData(ranges) => ranges,
                        DecodeResult::Data(footer) => {
                            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
                            return ArrowReaderMetadata::try_new(Arc::new(footer), options).map_err(unreadable);
                        }
                        DecodeResult::Finished => return Err(Error::system("it has no footer")),
                    };
            }
        };
        let mut footer = read_footer().within(|| &file.path)?;
        if footer.schema().fields().iter().all(|field| id_of(field).is_none()) {
            let schema = with_mapped_ids(footer.schema(), &table.metadata).within(|| &file.path)?;
            let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
            footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)
                .map_err(unreadable)
                .within(|| &file.path)?;
        }
        let ids = footer.schema().fields().iter().map(|field| id_of(field)).collect();
        Ok(Self { table, file, footer, ids })
    }

    fn column_of(&self, field: &Field) -> Option<usize> {
        self.ids.iter().position(|id| *id == Some(field.id))
    }

    /// Each row group with the positions of its rows.
    pub fn groups(&self) -> impl Iterator<Item = (&RowGroupMetaData, Range<u32>)> {
        self.footer.metadata().row_groups().iter().scan(0_u32, |end, group| {
            let start = std::mem::replace(end, end.saturating_add(group.num_rows() as u32));
            Some((group, start..*end))
        })
    }

    pub fn bounds(&self, group: &RowGroupMetaData, field: &Field) -> Option<(Value, Value)> {
        let (column, leaves) = (self.column_of(field)?, self.footer.parquet_schema());
        let leaf = (0..leaves.num_columns()).find(|leaf| leaves.get_column_root_idx(*leaf) == column)?;
        // Another writer's times may have another unit.
        let is_alike = *self.footer.schema().field(column).data_type() == field.primitive()?.ty().arrow()
            || !matches!(field.primitive()?, Primitive::Time | Primitive::Timestamp | Primitive::TimestampTz);
        bounds_of(group.column(leaf).statistics().filter(|_| is_alike)?, field.primitive()?)
    }

    /// `number` is the file's number in its draft.
    pub fn rows(&self, number: u32, fields: &[Field], positions: RoaringBitmap) -> FileRows {
        let mut columns: Vec<usize> = fields.iter().filter_map(|field| self.column_of(field)).collect();
        columns.sort_unstable();
        columns.dedup();
        let origin = |field: &Field| match self.column_of(field).and_then(|column| columns.binary_search(&column).ok())
        {
            Some(at) => Origin::Column(at),
            None => self.partition_value(field).unwrap_or(Origin::Null),
        };
        let origins = fields.iter().map(origin).collect();
        let decoder = (!columns.is_empty()).then(|| self.decoder(columns, &positions));
        let schema = Arc::new(Schema::new(
            fields.iter().map(|field| field.arrow(false).with_nullable(true)).collect::<Vec<_>>(),
        ));
        FileRows {
            decoder: decoder.map(Box::new),
            schema,
            origins,
            ..FileRows::without_columns(self.table, self.file, number, positions)
        }
    }

    fn partition_value(&self, field: &Field) -> Option<Origin> {
        let spec = self.table.metadata.spec(self.file.spec_id).ok()?;
        let at = spec
            .fields
            .iter()
            .position(|own| own.source_id == field.id && own.transform() == Some(Transform::Identity))?;
        Some(Origin::Partition(self.file.partition.get(at)?.clone()?, field.primitive()?))
    }

    fn decoder(&self, columns: Vec<usize>, positions: &RoaringBitmap) -> Decoder {
        let columns = ProjectionMask::roots(self.footer.parquet_schema(), columns);
        let selection = |(group, (_, range)): (usize, (_, Range<u32>))| {
            let (count, mut own) = (positions.range_cardinality(range.clone()), positions.range(range.clone()));
            let place = |position: &u32| (position - range.start) as usize;
            let runs = std::iter::from_fn(|| own.next_range()).map(|run| place(run.start())..place(run.end()) + 1);
            let rows = (count < range.len() as u64).then(|| RowSelection::from_consecutive_ranges(runs, range.len()));
            (count > 0).then(|| Selection { group, columns: columns.clone(), rows, most_rows: BATCH_ROWS })
        };
        let groups = Vec::from_iter(self.groups().enumerate().filter_map(selection));
        Decoder { footer: self.footer.clone(), groups: groups.into_iter(), current: None }
    }
}

impl Decoder {
    fn next_batch(&mut self, storage: &Storage, file: &Arc<DataFile>) -> Result<RecordBatch> {
        let explained = |bytes: &GroupBytes, error| bytes.take_fault().unwrap_or_else(|| unreadable(error));
        loop {
            if let Some((batches, bytes)) = &mut self.current
                && let Some(batch) = batches.read().map_err(|error| explained(bytes, error))?
            {
                return Ok(batch);
            }
            self.current = None;
            let group = self.groups.next().ok_or_else(|| Error::system("it has fewer rows than its manifest says"))?;
            let bytes = GroupBytes::fetch(storage, file, self.footer.metadata(), &group)?;
            let batches = Batches::new(&|| Ok(bytes.at(0)), &self.footer, group);
            self.current = Some((batches.map_err(|error| explained(&bytes, error))?, bytes));
        }
    }
}

/// The least and the greatest value of a column in a row group, or values beyond them.
pub fn bounds_of(statistics: &Statistics, ty: Primitive) -> Option<(Value, Value)> {
    let whole = |number: i64| {
        if matches!(ty, Primitive::Decimal { .. }) { Value::Decimal(number.into()) } else { Value::Long(number) }
    };
    let bound = |bytes: Option<&[u8]>| match statistics {
        Statistics::Int32(_) | Statistics::Int64(_) => Value::from_bytes(bytes?, Primitive::Long)?.as_long().map(whole),
        Statistics::Int96(_) => None,
        // Early writers computed these bounds by comparing signed bytes, so they are unreliable.
        _ if statistics.is_min_max_deprecated() => None,
        _ => Value::from_bytes(bytes?, ty).filter(|value| !value.as_float().is_some_and(f64::is_nan)),
    };
    bound(statistics.min_bytes_opt()).zip(bound(statistics.max_bytes_opt()))
}

impl FileRows {
    /// Yields only row addresses, without opening the file.
    pub(crate) fn without_columns(table: &Table, file: &Arc<DataFile>, number: u32, positions: RoaringBitmap) -> Self {
        let (storage, file, schema) = (table.storage.clone(), Arc::clone(file), Arc::new(Schema::empty()));
        Self { storage, file, number, decoder: None, schema, origins: Vec::new(), positions: positions.into_iter() }
    }

    fn next_batch(&mut self) -> Result<(RecordBatch, Int64Array)> {
        let decoded = self.decoder.as_mut().map(|decoder| decoder.next_batch(&self.storage, &self.file)).transpose()?;
        let rows = decoded.as_ref().map_or(self.positions.len().min(BATCH_ROWS), RecordBatch::num_rows);
        let column = |(origin, field): (&Origin, &Arc<arrow_schema::Field>)| match (origin, &decoded) {
            (Origin::Column(at), Some(decoded)) => conform(decoded.column(*at), field),
            (Origin::Partition(value, ty), _) => conform(&value.repeated(*ty, rows), field),
            _ => Ok(new_null_array(field.data_type(), rows)),
        };
        let columns: Vec<ArrayRef> =
            self.origins.iter().zip(self.schema.fields()).map(column).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let mut addresses = Vec::with_capacity(rows);
        addresses.extend(self.positions.by_ref().take(rows).map(|position| address(self.number, position)));
        Ok((batch, addresses.into()))
    }
}

impl Iterator for FileRows {
    type Item = Result<(RecordBatch, Int64Array)>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.positions.len() > 0).then(|| self.next_batch().within(|| &self.file.path))
    }
}
