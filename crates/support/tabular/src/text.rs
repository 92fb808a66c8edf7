//! Bytes as UTF-8, a chunk at a time.

use alluvion_core::text::{Decoder, Encoding};
use alluvion_core::{Block, Class, Error, Result};

const NAME_IT: &str = "name the file's encoding with `encoding` (--encoding): usually windows-1252, or else windows-1250, \
                       windows-1251, macintosh, shift_jis, gbk or utf-16le";

pub trait Input {
    /// Appends `count` bytes, fewer only at the end or before an error.
    fn append_to(&mut self, buffer: &mut Vec<u8>, count: usize) -> Result<usize>;
}

pub struct Text<'a> {
    content: &'a mut dyn Input,
    shown: &'a str,
    decoder: Decoder,
    /// The line on which the next chunk starts.
    line: u64,
    /// Decoded, and not yet handed out.
    ahead: Vec<u8>,
    /// Held back until the text before it has been handed out.
    fault: Option<Error>,
    has_ended: bool,
}

impl<'a> Text<'a> {
    pub fn new(content: &'a mut dyn Input, shown: &'a str, named: Option<&'static Encoding>) -> Self {
        Self { content, shown, decoder: Decoder::new(named), line: 1, ahead: Vec::new(), fault: None, has_ended: false }
    }

    /// The first chunk, to tell the format from, and whether it is the whole text. Call it before [`Text::fill`].
    pub fn head(&mut self) -> Result<(&[u8], bool)> {
        if self.ahead.is_empty() {
            let mut ahead = Vec::new();
            self.fill(&mut ahead)?;
            // No header and no JSON holds a NUL, but UTF-16 that is read as UTF-8 does.
            if ahead.iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).any(|byte| *byte == 0) {
                return Err(Error::data(format!("{} line 1: the text holds a NUL character", self.shown)).hint(
                    "if it is UTF-16 without a byte-order mark, set `encoding: utf-16le` (--encoding utf-16le)",
                ));
            }
            self.ahead = ahead;
        }
        Ok((&self.ahead, self.has_ended && self.fault.is_none()))
    }

    /// Appends about a block's worth of text; false at the end.
    pub fn fill(&mut self, buffer: &mut Vec<u8>) -> Result<bool> {
        let start = buffer.len();
        buffer.append(&mut std::mem::take(&mut self.ahead));
        while buffer.len() == start && !self.has_ended {
            let result = self.next_chunk(buffer);
            self.line += line_ends(&buffer[start..]);
            if let Err(error) = result {
                self.has_ended = true;
                if error.class == Class::Stopped {
                    return Err(error);
                }
                self.fault = Some(error.within(format!("{} line {}", self.shown, self.line)));
            }
        }
        match &self.fault {
            Some(fault) if buffer.len() == start => Err(fault.clone()),
            _ => Ok(buffer.len() > start),
        }
    }

    fn next_chunk(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let mut bytes = Vec::new();
        let read = self.content.append_to(&mut bytes, Block::TARGET_BYTES);
        self.has_ended = read.as_ref().is_ok_and(|count| *count < Block::TARGET_BYTES);
        self.decoder.decode(&bytes, self.has_ended, buffer).map_err(|error| error.hint(NAME_IT))?;
        read.map(drop)
    }
}

fn line_ends(bytes: &[u8]) -> u64 {
    match memchr::memchr_iter(b'\n', bytes).count() {
        0 => memchr::memchr_iter(b'\r', bytes).count() as u64,
        count => count as u64,
    }
}
