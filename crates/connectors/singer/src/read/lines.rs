//! Reads lines on a thread of its own, so that a source that says nothing keeps neither a stop nor a commit waiting.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use alluvion_core::{ByteSize, Error, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError};

const READ_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Lines(Receiver<Result<Vec<u8>>>);

pub enum Next {
    /// Whole lines.
    Chunk(Vec<u8>),
    Quiet,
    End,
}

impl Lines {
    pub fn start(mut input: impl Read + Send + 'static, longest: ByteSize) -> Self {
        let (sender, chunks) = crossbeam_channel::bounded(4);
        std::thread::spawn(move || {
            let (mut buffer, mut unfinished) = (vec![0; READ_BYTES], Vec::new());
            loop {
                let read = match input.read(&mut buffer) {
                    Ok(0) => return drop(sender.send(Ok(unfinished))),
                    Ok(count) => &buffer[..count],
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) => return drop(sender.send(Err(error.into()))),
                };
                let (ending, rest) = read.split_at(memchr::memrchr(b'\n', read).map_or(0, |at| at + 1));
                unfinished.extend(ending);
                if !ending.is_empty() && sender.send(Ok(std::mem::take(&mut unfinished))).is_err() {
                    return;
                }
                unfinished.extend(rest);
                if unfinished.len() > longest.as_usize().saturating_add(READ_BYTES) {
                    let error = Error::data(format!("a line is longer than {longest}"))
                        .hint("raise `max_record_size` on the sync");
                    return drop(sender.send(Err(error)));
                }
            }
        });
        Self(chunks)
    }

    pub fn next(&self) -> Result<Next> {
        match self.0.recv_timeout(PATIENCE) {
            Ok(chunk) => chunk.map(Next::Chunk),
            Err(RecvTimeoutError::Timeout) => Ok(Next::Quiet),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::End),
        }
    }
}

/// The lines of a chunk, without white space and byte-order marks around them.
pub fn split(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = chunk.split_at(memchr::memchr(b'\n', chunk).map_or(chunk.len(), |at| at + 1));
        chunk = rest;
        (!line.is_empty()).then(|| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii())
    })
}
