//! A file of a format that is not read from front to back: Parquet, an Arrow file, or a workbook.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use alluvion_core::{ByteSize, Context, Error, Result};
use alluvion_object_store::Blocks;
use alluvion_tabular::Input;
use bytes::Bytes;

use super::content::Content;
use super::{Seekable, StoredFile};

/// The most bytes held in memory for a file that cannot be read in place.
const MAX_HELD: ByteSize = ByteSize::mib(128);
/// A remote file up to this size is fetched once into memory, instead of once for its hash and again in parts.
const MAX_FETCHED: ByteSize = ByteSize::mib(64);

/// What a format's reader gives. Any error but one of ours means that the file is damaged.
pub type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Whole<'a> {
    pub file: &'a StoredFile,
    held: Option<Bytes>,
    blocks: Option<Blocks>,
}

impl<'a> Whole<'a> {
    /// Reads the content to its end, for its hash.
    pub fn new(file: &'a StoredFile, content: &mut Content) -> Result<Self> {
        if file.is_remote() && file.size <= Some(MAX_FETCHED.0) {
            return Self::held(file, content);
        }
        let whole = Self::unread(file, content)?;
        content.skip_to(u64::MAX).within(|| &file.shown)?;
        Ok(whole)
    }

    /// Reads no more of the content than it must.
    pub fn unread(file: &'a StoredFile, content: &mut Content) -> Result<Self> {
        if file.can_seek() && !content.is_compressed() { Self::in_place(file) } else { Self::held(file, content) }
    }

    pub fn in_place(file: &'a StoredFile) -> Result<Self> {
        let blocks = if let Seekable::Object(blocks) = file.open_seekable()? { Some(blocks) } else { None };
        Ok(Self { file, held: None, blocks })
    }

    fn held(file: &'a StoredFile, content: &mut Content) -> Result<Self> {
        let mut bytes = Vec::new();
        while content.append_to(&mut bytes, 1 << 20).within(|| &file.shown)? > 0 {
            if bytes.len() > MAX_HELD.as_usize() {
                let message = format!(
                    "Parquet, an Arrow file or a workbook that is piped or compressed may be {MAX_HELD} at most"
                );
                return Err(Error::data(message).within(&file.shown).hint("save it as a plain file, and sync that"));
            }
        }
        Ok(Self { file, held: Some(bytes.into()), blocks: None })
    }

    pub fn open(&self) -> Result<Seekable> {
        match (&self.held, &self.blocks) {
            (Some(bytes), _) => Ok(Seekable::Memory(Cursor::new(bytes.clone()))),
            (_, Some(blocks)) => Ok(Seekable::Object(blocks.clone())),
            _ => self.file.open_seekable(),
        }
    }

    /// Like [`decode`]. A fault of the store is not taken for damage.
    pub fn decode<T>(&self, format: &str, step: impl FnOnce() -> Decoded<T>) -> Result<T> {
        let fault = || self.blocks.as_ref().and_then(Blocks::take_fault);
        decode(self.file, format, step).map_err(|error| fault().unwrap_or(error))
    }
}

/// Runs a step of a format's reader, and turns its error, or a library's panic on a damaged file, into ours.
pub fn decode<T>(file: &StoredFile, format: &str, step: impl FnOnce() -> Decoded<T>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error,
        Err(_) => "its structure is inconsistent".into(),
    };
    Err(match cause.downcast::<Error>() {
        Ok(ours) => ours.within(&file.shown),
        Err(cause) => Error::data(format!("{} is cut off, damaged or not {format}: {cause}", file.shown))
            .hint("fetch or export it again; for another format, set `format` (--format)"),
    })
}
