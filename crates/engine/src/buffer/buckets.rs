//! Bytes in buckets, which go to a temporary file when they outgrow their memory, and are read one bucket at a time.

use alluvion_core::Result;

use super::spill::{Span, SpillFile};

pub struct Buckets {
    buckets: Vec<Bucket>,
    budget: usize,
    in_memory: usize,
    file: SpillFile,
}

#[derive(Default, Clone)]
struct Bucket {
    /// Where earlier bytes lie in the file.
    spilled: Vec<Span>,
    bytes: Vec<u8>,
}

impl Buckets {
    pub fn new(budget: usize) -> Self {
        Self { buckets: vec![Bucket::default(); 1 << u8::BITS], budget, in_memory: 0, file: SpillFile::default() }
    }

    /// Adds to a bucket. `write` must append only whole entries.
    #[inline]
    pub fn add(&mut self, bucket: u8, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let bytes = &mut self.buckets[usize::from(bucket)].bytes;
        let before = bytes.capacity();
        write(bytes);
        self.in_memory += bytes.capacity() - before;
        if self.in_memory > self.budget { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        self.in_memory = 0;
        for bucket in self.buckets.iter_mut().filter(|bucket| !bucket.bytes.is_empty()) {
            bucket.spilled.push(self.file.append(&std::mem::take(&mut bucket.bytes))?);
        }
        Ok(())
    }

    /// Gives a bucket's entries in the order in which they came, several at a time.
    pub fn read(&mut self, bucket: u8, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (bucket, mut bytes) = (&self.buckets[usize::from(bucket)], Vec::new());
        for span in &bucket.spilled {
            self.file.read(*span, &mut bytes)?;
            each(&bytes)?;
        }
        each(&bucket.bytes)
    }
}
