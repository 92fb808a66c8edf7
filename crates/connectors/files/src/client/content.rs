//! A file's bytes: decompressed, and hashed as they are read.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use alluvion_core::{Class, Error, Result, Stop};
use alluvion_tabular::Input;
use sha2::{Digest, Sha256};

use super::StoredFile;
use crate::Compression;

const CHUNK: usize = 1 << 16;
/// How many of the last bytes are remembered.
const TAIL: usize = 64;

pub struct Content {
    input: Box<dyn Read>,
    compression: Compression,
    stop: Stop,
    /// Peeked at, and not yet read.
    ahead: Vec<u8>,
    stored_bytes: Rc<Cell<u64>>,
    hash: Option<Sha256>,
    size: u64,
    tail: Vec<u8>,
    /// A size, and the hash of that many first bytes once they have been read.
    prefix: Option<(u64, Option<Sha256>)>,
}

struct Counted(Box<dyn Read>, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Wrapped, so that an I/O error is not mistaken for damaged compression.
        let count = self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => io::Error::other(Error::from(error)),
        })?;
        self.1.set(self.1.get() + count as u64);
        Ok(count)
    }
}

impl Content {
    pub fn open(file: &StoredFile, compression: Option<Compression>, stop: &Stop) -> Result<Self> {
        let stored_bytes = Rc::default();
        let mut stored = Counted(file.open(stop)?, Rc::clone(&stored_bytes));
        let mut magic = Vec::new();
        stored.by_ref().take(4).read_to_end(&mut magic)?;
        let compression = match (compression, magic.as_slice()) {
            (_, []) => Compression::None,
            (Some(compression), _) => compression,
            (_, [0x1f, 0x8b, ..] | [0x1f]) => Compression::Gzip,
            (_, [0x28, 0xb5, 0x2f, 0xfd] | [0x28, 0xb5, 0x2f] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]) => Compression::Zstd,
            _ => Compression::None,
        };
        let stored = Cursor::new(magic).chain(stored);
        let input: Box<dyn Read> = match compression {
            Compression::None => Box::new(stored),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
        };
        Ok(Self {
            input,
            compression,
            stop: stop.clone(),
            ahead: Vec::new(),
            stored_bytes,
            // A pipe is not recorded in the position, so it needs no hash.
            hash: file.can_reopen().then(Sha256::new),
            size: 0,
            tail: Vec::new(),
            prefix: None,
        })
    }

    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::None
    }

    /// How many of the stored, still compressed, bytes have been read.
    pub fn meter(&self) -> Rc<Cell<u64>> {
        Rc::clone(&self.stored_bytes)
    }

    /// The next bytes, fewer only at the end.
    pub fn peek(&mut self, count: usize) -> Result<&[u8]> {
        let missing = count.saturating_sub(self.ahead.len()) as u64;
        let read = self.input.by_ref().take(missing).read_to_end(&mut self.ahead);
        read.map_err(|error| self.fault(error))?;
        Ok(&self.ahead[..count.min(self.ahead.len())])
    }

    /// As [`Read::read`].
    pub fn read_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.stop.check()?;
        let read = if self.ahead.is_empty() { self.input.read(buffer) } else { self.ahead.as_slice().read(buffer) };
        let count = read.map_err(|error| self.fault(error))?;
        self.ahead.drain(..count.min(self.ahead.len()));
        self.absorb(&buffer[..count]);
        Ok(count)
    }

    /// Reads on, keeping nothing, until `size` bytes have been read in all or the content ends.
    pub fn skip_to(&mut self, size: u64) -> Result<()> {
        let mut buffer = Vec::new();
        while self.size < size && self.append_to(&mut buffer, (size - self.size).min(CHUNK as u64) as usize)? > 0 {
            buffer.clear();
        }
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) {
        if let Some(hash) = &mut self.hash {
            let mut rest = bytes;
            if let Some((size, prefix_hash @ None)) = &mut self.prefix
                && let Some((before, after)) = bytes.split_at_checked(size.saturating_sub(self.size) as usize)
            {
                hash.update(before);
                *prefix_hash = Some(hash.clone());
                rest = after;
            }
            hash.update(rest);
        }
        self.size += bytes.len() as u64;
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The last few bytes that were read.
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    pub fn sha256(&self) -> String {
        self.sha256_with(b"")
    }

    /// The hash that the content would have if it ended here with `ending`.
    pub fn sha256_with(&self, ending: &[u8]) -> String {
        hex::encode(self.hash.clone().unwrap_or_default().chain_update(ending).finalize())
    }

    /// Asks, before any reading, for the hash of the first `size` bytes.
    pub fn hash_prefix(&mut self, size: u64) {
        self.prefix = Some((size, (size == 0).then(Sha256::new)));
    }

    /// The hash that the content would have if it ended after that prefix with `ending`.
    pub fn sha256_of_prefix(&self, ending: &[u8]) -> Option<String> {
        let (_, hash) = self.prefix.as_ref()?;
        Some(hex::encode(hash.clone()?.chain_update(ending).finalize()))
    }

    fn fault(&self, error: io::Error) -> Error {
        let name = if self.compression == Compression::Gzip { "gzip" } else { "zstd" };
        match error.downcast::<Error>() {
            Ok(ours) if ours.class == Class::System && ours.hint.is_none() => ours.hint("check the disk and try again"),
            Ok(ours) => ours,
            Err(error) => Error::data(format!("the {name} data is cut off or damaged ({error})"))
                .hint("fetch or export the file again; if it is still being written, wait for that to end"),
        }
    }
}

impl Input for Content {
    fn append_to(&mut self, buffer: &mut Vec<u8>, count: usize) -> Result<usize> {
        self.stop.check()?;
        let start = buffer.len();
        buffer.extend(self.ahead.drain(..count.min(self.ahead.len())));
        let missing = count - (buffer.len() - start);
        buffer.reserve(missing);
        let read = self.input.by_ref().take(missing as u64).read_to_end(buffer);
        read.map_err(|error| self.fault(error))?;
        self.absorb(&buffer[start..]);
        Ok(buffer.len() - start)
    }
}
