//! Parquet: the file's own Arrow batches, bounded in rows and bytes.

mod calendar;
mod metadata;

use std::io::{BufReader, Read};

use alluvion_core::Result;
use alluvion_object_store::Blocks;
use alluvion_parquet::{Batches, Open, Selection};
use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use self::calendar::Calendar;
use super::rename;
use super::sink::Sink;
use crate::client::Seekable;
use crate::client::whole::Whole;

const FORMAT: &str = "Parquet";

pub fn read(whole: &Whole<'_>, sink: &mut Sink<'_>) -> Result<()> {
    sink.count_rows(None);
    match whole.open()? {
        Seekable::File(file) => read_from(whole, &|| Ok(file.try_clone()?), sink),
        Seekable::Object(blocks) => read_from(whole, &|| Ok(Remote(blocks.clone())), sink),
        Seekable::Memory(bytes) => read_from(whole, &|| Ok(bytes.get_ref().clone()), sink),
    }
}

struct Remote(Blocks);

impl Length for Remote {
    fn len(&self) -> u64 {
        self.0.size()
    }
}

impl ChunkReader for Remote {
    type T = BufReader<Blocks>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.0.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = Vec::new();
        let count = self.0.at(start).take(length as u64).read_to_end(&mut bytes)?;
        if count == length {
            Ok(bytes.into())
        } else {
            Err(ParquetError::EOF("it refers to data beyond its end".to_owned()))
        }
    }
}

fn read_from<R: ChunkReader + 'static>(whole: &Whole<'_>, open: Open<'_, R>, sink: &mut Sink<'_>) -> Result<()> {
    let metadata = whole.decode(FORMAT, || metadata::load(open))?;
    let (rows, size) = (metadata.metadata().file_metadata().num_rows(), whole.file.size.unwrap_or(0));
    let (renamed, calendar) = (rename::schema(metadata.schema()), Calendar::of(metadata.metadata().file_metadata()));
    for group in 0..metadata.metadata().num_row_groups() {
        let mut batches = whole.decode(FORMAT, || Batches::new(open, &metadata, Selection::whole(group)))?;
        while let Some(batch) = whole.decode(FORMAT, || batches.read())? {
            let batch = whole.decode(FORMAT, || Ok(rename::batch(calendar.convert(batch)?, &renamed)?))?;
            let done = sink.records + batch.num_rows() as u64;
            sink.set_bytes_read((size as f64 * (done as f64 / rows.max(1) as f64).min(1.0)) as u64);
            sink.batch(batch)?;
        }
    }
    if u64::try_from(rows) != Ok(sink.records) {
        return whole.decode(FORMAT, || Err(format!("it holds {} of its {rows} rows", sink.records).into()));
    }
    if sink.records == 0 {
        sink.batch(whole.decode(FORMAT, || Ok(RecordBatch::new_empty(renamed)))?)?;
    }
    Ok(())
}
