//! A file's content as UTF-8, whatever it was saved in. No character is ever replaced.
//!
//! What is UTF-8 already passes through unchecked: a bad byte then spoils one record, which its reader refuses.

use alluvion_core::{Block, Class, Error, Result};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::content::Content;

const NAME_IT: &str = "name the file's encoding with `encoding` (--encoding), or save it as UTF-8";

enum State {
    /// Nothing but ASCII so far.
    Undecided,
    Utf8,
    Decoding(Decoder),
}

pub struct Text<'a> {
    content: &'a mut Content,
    shown: &'a str,
    state: State,
    /// The line on which the next chunk starts.
    line: u64,
    /// The first line that is not UTF-8, where Windows-1252 was assumed.
    guessed_at: Option<u64>,
    /// Decoded, and not yet handed out.
    ahead: Vec<u8>,
    /// Held back until the text before it has been handed out.
    fault: Option<Error>,
    has_ended: bool,
}

impl<'a> Text<'a> {
    pub fn new(content: &'a mut Content, shown: &'a str, wanted: Option<&'static Encoding>) -> Result<Self> {
        let head = content.peek(512).map_err(|error| error.within(format!("{shown} line 1")))?;
        if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
            return Err(Error::data(format!("{shown} is UTF-32, which cannot be read")).hint("save it as UTF-8"));
        }
        let (encoding, mark) = match Encoding::for_bom(head) {
            Some((encoding, mark)) => (Some(encoding), mark),
            None => (wanted.or_else(|| unmarked_utf16(head)), 0),
        };
        content.skip_to(mark as u64)?;
        let state = match encoding {
            None => State::Undecided,
            Some(encoding) if encoding == UTF_8 => State::Utf8,
            Some(encoding) => State::Decoding(encoding.new_decoder_without_bom_handling()),
        };
        Ok(Self { content, shown, state, line: 1, guessed_at: None, ahead: Vec::new(), fault: None, has_ended: false })
    }

    /// The first chunk, to tell the format from, and whether it is the whole text. Call it before [`Text::fill`].
    pub fn head(&mut self) -> Result<(&[u8], bool)> {
        if self.ahead.is_empty() {
            let mut ahead = Vec::new();
            self.fill(&mut ahead)?;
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

    pub fn warning(&self) -> Option<String> {
        let line = self.guessed_at?;
        Some(format!(
            "{} line {line} is not UTF-8, so the file was read as Windows-1252; if its letters look wrong, set \
             `encoding` (--encoding)",
            self.shown
        ))
    }

    fn next_chunk(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        let read = self.append_whole_characters(buffer);
        if let State::Undecided = self.state
            && !buffer[start..].is_ascii()
        {
            self.state = if is_mostly_utf8(&buffer[start..]) {
                State::Utf8
            } else {
                let valid = buffer[start..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
                self.guessed_at = Some(self.line + line_ends(valid.as_bytes()));
                State::Decoding(WINDOWS_1252.new_decoder_without_bom_handling())
            };
        }
        let State::Decoding(decoder) = &mut self.state else { return read };
        let mut raw = buffer.split_off(start);
        let doubt = self.guessed_at.and_then(|line| doubt_about_guess(&raw, line));
        raw.truncate(doubt.as_ref().map_or(raw.len(), |(at, _)| *at));
        buffer.resize(start + decoder.max_utf8_buffer_length_without_replacement(raw.len()).unwrap_or(0), 0);
        let (result, _, written) =
            decoder.decode_to_utf8_without_replacement(&raw, &mut buffer[start..], self.has_ended);
        buffer.truncate(start + written);
        if result != DecoderResult::InputEmpty {
            let message = format!("the text is not valid {}, or is cut off", decoder.encoding().name());
            return Err(Error::data(message).hint(NAME_IT));
        }
        doubt.map_or(read, |(_, error)| Err(error))
    }

    /// A UTF-8 character that a chunk's end split would look like another encoding.
    fn append_whole_characters(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        if self.content.append_to(buffer, Block::TARGET_BYTES)? < Block::TARGET_BYTES {
            self.has_ended = true;
            return Ok(());
        }
        let rest = self.content.peek(3)?.iter().take_while(|byte| (0x80..0xc0).contains(*byte)).count();
        self.content.append_to(buffer, rest).map(drop)
    }
}

fn line_ends(bytes: &[u8]) -> u64 {
    match memchr::memchr_iter(b'\n', bytes).count() {
        0 => memchr::memchr_iter(b'\r', bytes).count() as u64,
        count => count as u64,
    }
}

/// ASCII in UTF-16 has a zero in every other byte, and a header or a JSON text has plenty of ASCII.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let count = |is_ascii: fn(&[u8]) -> bool| head.chunks_exact(2).filter(|pair| is_ascii(pair)).count();
    let little = count(|pair| pair[0] != 0 && pair[1] == 0);
    let big = count(|pair| pair[0] == 0 && pair[1] != 0);
    let dominates = |most: usize, other: usize| most >= 2 && most * 16 >= head.len() && most > other * 8;
    dominates(little, big).then_some(UTF_16LE).or(dominates(big, little).then_some(UTF_16BE))
}

/// Windows-1252 text forms a UTF-8 sequence only by rare accident.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    if simdutf8::basic::from_utf8(bytes).is_ok() {
        return true;
    }
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().bytes().filter(|byte| *byte >= 0xc0).count();
        invalid += usize::from(!chunk.invalid().is_empty());
    }
    valid * 20 >= invalid
}

/// Where a chunk shows that the file is not Windows-1252 after all.
fn doubt_about_guess(raw: &[u8], guessed_at: u64) -> Option<(usize, Error)> {
    let first = raw.iter().position(|byte| !byte.is_ascii())?;
    if is_mostly_utf8(raw) {
        let error = Error::data(format!("the text here is UTF-8, but line {guessed_at} is not"));
        return Some((first, error.hint("repair that line, or set `encoding: utf-8` (--encoding utf-8) to refuse it")));
    }
    let unassigned = raw.iter().position(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d))?;
    Some((unassigned, Error::data("the text is neither UTF-8 nor Windows-1252").hint(NAME_IT)))
}
