//! The files of a BATCH message, in Meltano's form and in PipelineWise's. They hold bare records.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use alluvion_core::{Block, Context, Error, JsonRecords, Records, Result};
use arrow_array::RecordBatch;
use arrow_ipc::reader::FileReader;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Deserialize;

use super::lines;

#[derive(Deserialize)]
pub struct Batch {
    #[serde(default)]
    manifest: Vec<String>,
    encoding: Option<Encoding>,
    filepath: Option<String>,
    format: Option<String>,
    pub time_extracted: Option<String>,
}

#[derive(Deserialize)]
struct Encoding {
    format: String,
}

/// Takes records with the number of them, and the start of their place.
pub type Emit<'e> = dyn FnMut(Records, usize, &str) -> Result<()> + 'e;

impl Batch {
    /// Relative paths start from `base`, as they do for the tap.
    pub fn read(&self, base: &Path, longest_line: usize, emit: &mut Emit<'_>) -> Result<()> {
        let format = self.encoding.as_ref().map(|encoding| &encoding.format).or(self.format.as_ref());
        let format = format.ok_or_else(|| Error::data("the BATCH message has neither `encoding` nor `format`"))?;
        for location in self.manifest.iter().chain(&self.filepath) {
            let path = base.join(path_of(location)?);
            let shown = path.display().to_string();
            let file = File::open(&path).within(|| format!("cannot open the batch file {shown}"))?;
            match format.to_ascii_lowercase().as_str() {
                "jsonl" => json_lines(file, longest_line, &shown, emit),
                "parquet" => {
                    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable(&shown))?;
                    typed(builder.with_batch_size(1024).build().map_err(unreadable(&shown))?, &shown, emit)
                }
                "arrow" => typed(FileReader::try_new_buffered(file, None).map_err(unreadable(&shown))?, &shown, emit),
                other => Err(Error::data(format!("the batch format `{other}` is not supported"))
                    .hint("use jsonl, parquet or arrow")),
            }?;
        }
        Ok(())
    }
}

fn unreadable<E: Display>(shown: &str) -> impl Fn(E) -> Error {
    move |error| Error::data(format!("the batch file {shown} cannot be read: {error}"))
}

fn path_of(location: &str) -> Result<PathBuf> {
    match location.split_once("://") {
        None => Ok(location.into()),
        Some(("file", path)) => {
            let path = path.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(path);
            // Not every tap escapes its URLs.
            let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            Ok(if Path::new(path).exists() { path } else { &decoded }.into())
        }
        Some((scheme, _)) => Err(Error::data(format!("batch files at {scheme}:// cannot be read"))
            .hint("have the tap write them to a local folder")),
    }
}

fn json_lines(file: File, longest_line: usize, shown: &str, emit: &mut Emit<'_>) -> Result<()> {
    let mut file = BufReader::new(file);
    let is_gzip = file.fill_buf().map_err(unreadable(shown))?.starts_with(&[0x1f, 0x8b]);
    let mut input: Box<dyn BufRead> =
        if is_gzip { Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(file))) } else { Box::new(file) };
    let (place, mut records, mut line) = (format!("{shown} line"), JsonRecords::default(), Vec::new());
    for number in 1.. {
        line.clear();
        let read = input.by_ref().take(longest_line as u64 + 2).read_until(b'\n', &mut line);
        let length = read.map_err(unreadable(shown))?;
        if length > longest_line + 1 {
            return Err(Error::data(format!("{place} {number} is too long")).hint("raise `max_record_size`"));
        }
        for record in lines::split(&line).filter(|record| !record.is_empty()) {
            records.spans.push((records.bytes.len()..records.bytes.len() + record.len(), number));
            records.bytes.extend(record);
        }
        let count = records.spans.len();
        if length == 0 || Block::is_full_at(count, records.bytes.len()) {
            emit(Records::Json(std::mem::take(&mut records)), count, &place)?;
        }
        if length == 0 {
            break;
        }
    }
    Ok(())
}

fn typed<E: Display>(
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    shown: &str,
    emit: &mut Emit<'_>,
) -> Result<()> {
    let (place, mut first_number) = (format!("{shown} row"), 1);
    for whole in batches {
        let whole = whole.map_err(unreadable(shown))?;
        for start in (0..whole.num_rows()).step_by(Block::MAX_RECORDS) {
            let count = Block::MAX_RECORDS.min(whole.num_rows() - start);
            emit(Records::Arrow { batch: whole.slice(start, count), first_number }, count, &place)?;
            first_number += count as u64;
        }
    }
    Ok(())
}
