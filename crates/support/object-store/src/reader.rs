//! An object's bytes as they arrive, from its start or from anywhere.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex};

use alluvion_core::{Error, Result, locked};
use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

use crate::{Bucket, Object};

pub struct Stream {
    bucket: Bucket,
    key: String,
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
    left: u64,
}

impl Stream {
    pub fn open(bucket: &Bucket, object: &Object) -> Result<Self> {
        let reply = bucket.get(object, None)?;
        Ok(Self {
            bucket: bucket.clone(),
            key: object.key.clone(),
            left: reply.meta.size,
            chunks: reply.into_stream(),
            chunk: Bytes::new(),
        })
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && self.left > 0 {
            let next = self.bucket.wait("read", &self.key, self.chunks.try_next());
            let cut_off = || Error::transient(format!("the download of {} broke off", self.bucket.show(&self.key)));
            self.chunk = next.and_then(|chunk| chunk.ok_or_else(cut_off)).map_err(io::Error::other)?;
            self.left = self.left.saturating_sub(self.chunk.len() as u64);
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// For formats that are not read from front to back. Its clones share the blocks that were used last.
#[derive(Clone)]
pub struct Blocks {
    bucket: Bucket,
    object: Object,
    at: u64,
    held: Arc<Mutex<VecDeque<(u64, Bytes)>>>,
    /// The readers of such formats keep only an error's text, so the error itself is kept here.
    fault: Arc<Mutex<Option<Error>>>,
}

impl Blocks {
    const SIZE: u64 = 1 << 20;
    const MOST_HELD: usize = 48;

    pub fn new(bucket: &Bucket, object: &Object) -> Self {
        Self { bucket: bucket.clone(), object: object.clone(), at: 0, held: Arc::default(), fault: Arc::default() }
    }

    pub fn size(&self) -> u64 {
        self.object.size
    }

    #[must_use]
    pub fn at(&self, at: u64) -> Self {
        Self { at, ..self.clone() }
    }

    pub fn take_fault(&self) -> Option<Error> {
        locked(&self.fault).take()
    }

    fn block(&self, start: u64) -> Result<Bytes> {
        let mut held = locked(&self.held);
        let block = match held.iter().position(|(own, _)| *own == start).and_then(|at| held.remove(at)) {
            Some((_, block)) => block,
            None => {
                let reply = self.bucket.get(&self.object, Some(start..self.size().min(start + Self::SIZE)))?;
                self.bucket.wait("read", &self.object.key, reply.bytes())?
            }
        };
        held.push_front((start, block.clone()));
        held.truncate(Self::MOST_HELD);
        Ok(block)
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at >= self.size() {
            return Ok(0);
        }
        let offset = self.at % Self::SIZE;
        let keep = |error: &Error| *locked(&self.fault) = Some(error.clone());
        let block = self.block(self.at - offset).inspect_err(keep).map_err(io::Error::other)?;
        let count = block.get(offset as usize..).unwrap_or_default().read(buffer)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Blocks {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
