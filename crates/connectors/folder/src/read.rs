//! Reads back a file that [`crate::write::encode`] has written.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use alluvion_core::{Error, Result, StoredBatches};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use bytes::{Buf, Bytes};
use flate2::read::GzDecoder;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::value::RawValue;

use crate::Format;
use crate::config::Style;

const BATCH_ROWS: usize = 8192;

type Rows = Box<dyn Iterator<Item = Result<Vec<Option<String>>>>>;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::data(format!("the file is damaged: {error}"))
}

/// The named columns; without names, all columns of a Parquet file.
pub fn parquet(content: Bytes, names: Option<&[String]>) -> Result<StoredBatches> {
    let file = ParquetRecordBatchReaderBuilder::try_new(content).map_err(damaged)?;
    let fields = file.schema().fields().iter().enumerate();
    let chosen = fields.filter(|(_, field)| names.is_none_or(|names| names.contains(field.name()))).map(|(at, _)| at);
    let mask = ProjectionMask::roots(file.parquet_schema(), chosen);
    let batches = file.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)?;
    Ok(Box::new(batches.map(|batch| Ok(batch?))))
}

/// The named columns. Those of a text file come as canonical text, and a CSV file's nulls as empty text.
pub fn columns(content: Bytes, style: Style, names: Vec<String>) -> Result<StoredBatches> {
    let stored = content.clone().reader();
    let text =
        || -> Box<dyn Read> { if style.is_gzipped { Box::new(GzDecoder::new(stored)) } else { Box::new(stored) } };
    let mut rows = match style.format {
        Format::Parquet => return parquet(content, Some(&names)),
        Format::Csv => csv_rows(text(), style.marks, &names)?,
        Format::Jsonl => json_rows(text(), names.clone()),
    };
    let batch_of = move |rows: Vec<Vec<Option<String>>>| {
        let column =
            |at: usize| Arc::new(rows.iter().map(|row| row[at].as_deref()).collect::<StringArray>()) as ArrayRef;
        Ok(RecordBatch::try_from_iter(names.iter().enumerate().map(|(at, name)| (name, column(at))))?)
    };
    Ok(Box::new(std::iter::from_fn(move || match rows.by_ref().take(BATCH_ROWS).collect::<Result<Vec<_>>>() {
        Ok(rows) if rows.is_empty() => None,
        rows => Some(rows.and_then(&batch_of)),
    })))
}

fn csv_rows(text: Box<dyn Read>, (delimiter, quote): (char, char), names: &[String]) -> Result<Rows> {
    if !delimiter.is_ascii() || !quote.is_ascii() {
        return Err(Error::config("files with a `delimiter` or `quote` beyond ASCII cannot be read back")
            .hint("run once with --full-refresh"));
    }
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter as u8).quote(quote as u8).from_reader(text);
    let header = reader.headers().map_err(damaged)?;
    let places: Vec<Option<usize>> = names.iter().map(|name| header.iter().position(|own| own == name)).collect();
    Ok(Box::new(reader.into_records().map(move |record| {
        let record = record.map_err(damaged)?;
        Ok(places.iter().map(|at| record.get((*at)?).map(str::to_owned)).collect())
    })))
}

fn json_rows(text: Box<dyn Read>, names: Vec<String>) -> Rows {
    Box::new(BufReader::new(text).lines().map(move |line| {
        let line = line?;
        let members: HashMap<String, &RawValue> = serde_json::from_str(&line).map_err(damaged)?;
        // Take a number's raw text, so that it keeps all its digits.
        let text = |raw: &str| serde_json::from_str::<Option<String>>(raw).unwrap_or_else(|_| Some(raw.to_owned()));
        Ok(names.iter().map(|name| text(members.get(name)?.get())).collect())
    }))
}
