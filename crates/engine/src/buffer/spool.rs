//! Holds a load's segments until it is written: in memory as far as the budget goes, the rest in a private file.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};

use alluvion_core::{Error, Result};

use super::segment::Segment;
use super::spill::{private_file, spill_error};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Spool {
    budget: usize,
    bytes: usize,
    in_memory: Vec<Segment>,
    file: Option<BufWriter<File>>,
    in_file: usize,
}

impl Spool {
    pub fn new(budget: usize) -> Self {
        Self { budget, bytes: 0, in_memory: Vec::new(), file: None, in_file: 0 }
    }

    pub fn push(&mut self, segment: Segment) -> Result<()> {
        self.bytes += segment.size_in_bytes();
        if self.bytes <= self.budget {
            self.in_memory.push(segment);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::with_capacity(BUFFER_BYTES, private_file()?)),
        };
        self.in_file += 1;
        segment.write(file).map_err(spill_error)
    }

    /// Works on the segments with several threads, and gives the results to `take` in any order.
    pub fn map<T: Send>(
        &mut self,
        threads: usize,
        work: impl Fn(&Segment) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        if threads.min(self.in_memory.len() + self.in_file) <= 1 {
            return self.replay(|segment| take(work(segment)?));
        }
        let ended = || Error::bug("a worker thread ended early");
        std::thread::scope(|scope| {
            let ((tasks, queue), (done, results)) = (crossbeam_channel::bounded(1), crossbeam_channel::unbounded());
            for (queue, done) in std::iter::repeat_n((queue, done), threads) {
                let work = &work;
                scope.spawn(move || queue.into_iter().try_for_each(|segment| done.send(work(&segment))));
            }
            self.replay(|segment| {
                tasks.send(segment.clone()).map_err(|_| ended())?;
                results.try_iter().try_for_each(|result| take(result?))
            })?;
            drop(tasks);
            results.into_iter().try_for_each(|result| take(result?))
        })
    }

    /// Gives every segment in order. It can be repeated, for another try at a load.
    pub fn replay(&mut self, mut each: impl FnMut(&Segment) -> Result<()>) -> Result<()> {
        self.in_memory.iter().try_for_each(&mut each)?;
        let Some(writer) = &mut self.file else { return Ok(()) };
        writer.flush().and_then(|()| writer.rewind()).map_err(spill_error)?;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, writer.get_ref());
        (0..self.in_file).try_for_each(|_| each(&Segment::read(&mut reader).map_err(spill_error)?))
    }
}
