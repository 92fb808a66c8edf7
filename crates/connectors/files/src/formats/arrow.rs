//! Arrow IPC: a file with a footer, also known as Feather, or a stream.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use alluvion_core::{Block, Error, Result};
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_data::ArrayData;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, FieldRef, SchemaRef};

use super::rename;
use super::sink::Sink;
use crate::client::content::Content;
use crate::client::whole::{Decoded, Whole, decode};

const FORMAT: &str = "Arrow";

pub fn read_file(whole: &Whole<'_>, sink: &mut Sink<'_>) -> Result<()> {
    sink.count_rows(None);
    let mut reader = whole.decode(FORMAT, || Ok(FileReader::try_new(BufReader::new(whole.open()?), None)?))?;
    let (schema, count, size) = (reader.schema(), reader.num_batches() as u64, whole.file.size.unwrap_or(0));
    for done in 1..=count {
        let Some(batch) = whole.decode(FORMAT, || Ok(reader.next().transpose()?))? else { break };
        sink.set_bytes_read(size / count * done);
        give(&batch, sink)?;
    }
    give_columns(schema, sink)
}

pub fn read_stream(content: &mut Content, sink: &mut Sink<'_>) -> Result<()> {
    let file = sink.file;
    let mut reader = decode(file, FORMAT, || StreamReader::try_new(Unfinished(content), None).map_err(cause))?;
    while let Some(batch) = decode(file, FORMAT, || reader.next().transpose().map_err(cause))? {
        give(&batch, sink)?;
    }
    give_columns(reader.schema(), sink)
}

/// Content that must not end yet. Arrow's reader would take a stream that is cut between two batches for a whole one.
struct Unfinished<'c>(&'c mut Content);

impl Read for Unfinished<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read_into(buffer).map_err(io::Error::other)? {
            0 if !buffer.is_empty() => Err(io::Error::other(
                Error::data("the Arrow stream is cut off: it has no end marker")
                    .hint("fetch or export it again; its writer has to close the stream"),
            )),
            count => Ok(count),
        }
    }
}

/// Unwraps Alluvion's own error, if that is what ended the read.
fn cause(error: ArrowError) -> Box<dyn std::error::Error> {
    match error {
        ArrowError::IoError(_, inner) => inner.downcast::<Error>().map_or_else(Into::into, Into::into),
        other => other.into(),
    }
}

/// A table without rows still has its columns.
fn give_columns(schema: SchemaRef, sink: &mut Sink<'_>) -> Result<()> {
    if sink.records > 0 {
        return Ok(());
    }
    sink.batch(decode(sink.file, FORMAT, || part(&RecordBatch::new_empty(schema), 0, 0))?)
}

fn give(batch: &RecordBatch, sink: &mut Sink<'_>) -> Result<()> {
    let bytes: usize = batch.columns().iter().map(|column| decoded_bytes(&column.to_data())).sum();
    let rows = batch.num_rows();
    let step = (Block::TARGET_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, Block::MAX_RECORDS);
    for start in (0..rows).step_by(step) {
        sink.batch(decode(sink.file, FORMAT, || part(batch, start, step.min(rows - start)))?)?;
    }
    Ok(())
}

fn decoded_bytes(data: &ArrayData) -> usize {
    let is_encoded = matches!(data.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..));
    let of_child = |child: &ArrayData| match decoded_bytes(child) {
        bytes if is_encoded => (bytes / child.len().max(1)).saturating_mul(data.len()),
        bytes => bytes,
    };
    data.buffers().iter().map(|buffer| buffer.len()).chain(data.child_data().iter().map(of_child)).sum()
}

/// A copy of some rows. A slice would keep the whole batch in memory, and count as all of it.
fn part(batch: &RecordBatch, start: usize, rows: usize) -> Decoded<RecordBatch> {
    let slice = rename::batch(batch.slice(start, rows), &rename::schema(batch.schema_ref()))?;
    let copy = |(column, field): (&ArrayRef, &FieldRef)| {
        let column = arrow_select::concat::concat(&[column, &column.slice(0, 0)])?;
        let field = plain(field);
        Ok((arrow_cast::cast(&column, field.data_type())?, field))
    };
    let columns = slice.columns().iter().zip(slice.schema_ref().fields()).map(copy);
    let (columns, fields): (Vec<_>, Vec<_>) = columns.collect::<Result<_, ArrowError>>()?;
    Ok(StructArray::try_new_with_length(fields.into(), columns, None, rows)?.into())
}

/// The field in a type whose values share no buffers with other rows. An instant needs no name of a zone.
fn plain(field: &FieldRef) -> FieldRef {
    let with_type = |data_type: DataType| Arc::new(field.as_ref().clone().with_data_type(data_type));
    with_type(match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("+00:00".into())),
        DataType::Dictionary(_, values) => return plain(&with_type(values.as_ref().clone())),
        DataType::RunEndEncoded(_, values) => return plain(&with_type(values.data_type().clone())),
        DataType::Struct(members) => DataType::Struct(members.iter().map(plain).collect()),
        DataType::List(element) | DataType::ListView(element) => DataType::List(plain(element)),
        DataType::LargeList(element) | DataType::LargeListView(element) => DataType::LargeList(plain(element)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(plain(element), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(plain(entries), *is_sorted),
        other => other.clone(),
    })
}
