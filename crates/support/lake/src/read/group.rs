//! The bytes of one row group. They come in one request if they fit in memory, and otherwise as the columns are read.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use alluvion_core::{Error, Result, locked};
use alluvion_parquet::Selection;
use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::Storage;
use crate::spec::DataFile;

const MOST_AT_ONCE: u64 = 32 << 20;
/// Of a larger group, all columns together are read this far ahead.
const READ_AHEAD: u64 = 8 << 20;
const LEAST_REQUEST: u64 = 64 << 10;

pub struct GroupBytes {
    storage: Storage,
    file: Arc<DataFile>,
    /// Where the wanted columns lie.
    columns: Vec<Range<u64>>,
    /// By their starts.
    held: Mutex<BTreeMap<u64, Bytes>>,
    /// Parquet's reader keeps only the text of an error, so the error itself is kept here.
    fault: Mutex<Option<Error>>,
}

/// A reader of a row group's bytes from some offset on.
pub struct Cursor {
    bytes: Arc<GroupBytes>,
    at: u64,
}

impl GroupBytes {
    pub fn fetch(
        storage: &Storage,
        file: &Arc<DataFile>,
        footer: &ParquetMetaData,
        of: &Selection,
    ) -> Result<Arc<Self>> {
        let (mut columns, mut needed) = (Vec::new(), Vec::new());
        let (chunks, index) = (footer.row_group(of.group).columns(), footer.page_index_for_row_group(of.group));
        for (leaf, chunk) in chunks.iter().enumerate().filter(|(leaf, _)| of.columns.leaf_included(*leaf)) {
            let (start, size) = chunk.byte_range();
            columns.push(start..start + size);
            match of.rows.as_ref().zip(index.page_locations(leaf)) {
                Some((rows, pages)) => {
                    let dictionary = pages.first().map(|first| start..first.offset.cast_unsigned());
                    needed.extend(dictionary.into_iter().chain(rows.scan_ranges(pages)));
                }
                None => needed.push(start..start + size),
            }
        }
        needed.retain(|range| !range.is_empty());
        let fits = needed.iter().map(|range| range.end - range.start).sum::<u64>() <= MOST_AT_ONCE;
        let parts = if fits { storage.read_ranges(&file.path, file.size, &needed)? } else { Vec::new() };
        let held = Mutex::new(needed.iter().map(|range| range.start).zip(parts).collect());
        Ok(Arc::new(Self { storage: storage.clone(), file: Arc::clone(file), columns, held, fault: Mutex::default() }))
    }

    pub fn at(self: &Arc<Self>, at: u64) -> Cursor {
        Cursor { bytes: Arc::clone(self), at }
    }

    /// The store's error, if that is why the group could not be read.
    pub fn take_fault(&self) -> Option<Error> {
        locked(&self.fault).take()
    }

    /// Returns at least `least` bytes from `start`. Newly fetched bytes replace those held for the same column.
    fn get(&self, start: u64, least: usize) -> io::Result<Bytes> {
        let (mut held, end) = (locked(&self.held), start.saturating_add(least as u64));
        if let Some((from, bytes)) = held.range(..=start).next_back()
            && end <= from + bytes.len() as u64
        {
            return Ok(bytes.slice((start - from) as usize..));
        }
        let column = self.columns.iter().find(|column| column.contains(&start)).unwrap_or(&(0..0));
        held.retain(|from, _| !column.contains(from));
        let ahead = (READ_AHEAD / self.columns.len().max(1) as u64).max(LEAST_REQUEST);
        let range = start..end.max(column.end.min(start.saturating_add(ahead)));
        let read = self.storage.read_ranges(&self.file.path, self.file.size, &[range]);
        let read = read.map_err(|error| io::Error::other(locked(&self.fault).insert(error).description()))?;
        let bytes = read.into_iter().find(|bytes| bytes.len() >= least).ok_or(io::ErrorKind::UnexpectedEof)?;
        held.insert(start, bytes.clone());
        Ok(bytes)
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.get(self.at, 1)?.reader().read(buffer).inspect(|count| self.at += *count as u64)
    }
}

impl Length for Cursor {
    fn len(&self) -> u64 {
        self.bytes.file.size
    }
}

impl ChunkReader for Cursor {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self, ParquetError> {
        Ok(self.bytes.at(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.bytes.get(start, length)?.slice(..length))
    }
}
