//! Finds where JSON values and lines end, a chunk at a time, and hands the records among them over in blocks.

use std::ops::Range;

use alluvion_core::{Block, Error, JsonRecords, Records, Result};
use alluvion_tabular::{RAISE_THE_LIMIT, RowSink, Text};

use super::shape;
use crate::formats::sink::Sink;

pub struct Scanner<'a, 's, 't> {
    text: Text<'t>,
    pub sink: &'a mut Sink<'s>,
    buffer: Vec<u8>,
    at: usize,
    /// Where the value being scanned starts, unless it is too large to keep.
    start: Option<usize>,
    spans: Vec<(Range<usize>, u64)>,
    /// The place of the first span's record among those of the file.
    first_record: u64,
    pub line: u64,
    after_return: bool,
    /// What [`shape::envelope`] says of the first record.
    pub envelope: Option<(String, usize)>,
}

/// How far a value has been scanned. Brackets are only counted: whoever parses the value checks that they match.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl<'a, 's, 't> Scanner<'a, 's, 't> {
    pub fn new(text: Text<'t>, sink: &'a mut Sink<'s>) -> Self {
        Self {
            text,
            sink,
            buffer: Vec::new(),
            at: 0,
            start: None,
            spans: Vec::new(),
            first_record: 1,
            line: 1,
            after_return: false,
            envelope: None,
        }
    }

    /// The next byte that is not white space. It stays the next until [`Scanner::advance`].
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            while let Some(&byte) = self.buffer.get(self.at) {
                match byte {
                    b' ' | b'\t' | b'\n' | b'\r' => self.step(byte),
                    // Files that were joined keep their byte-order marks.
                    0xef if self.buffer[self.at..].starts_with(b"\xef\xbb\xbf") => self.at += 3,
                    _ => {
                        self.after_return = false;
                        return Ok(Some(byte));
                    }
                }
            }
            if !self.more()? {
                return Ok(None);
            }
        }
    }

    pub fn advance(&mut self) {
        self.at += 1;
    }

    fn step(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
        self.after_return = byte == b'\r';
        self.at += 1;
    }

    /// Takes the rest of this line as a record.
    pub fn line_record(&mut self) -> Result<()> {
        let mut last_byte = None;
        let scan_line = |scanner: &mut Self| {
            let rest = &scanner.buffer[scanner.at..];
            let end = memchr::memchr2(b'\n', b'\r', rest);
            if end.is_none() {
                last_byte = rest.trim_ascii_end().last().copied().or(last_byte);
            }
            scanner.at += end.unwrap_or(rest.len());
            end.is_some()
        };
        let (has_ended, kept) = self.record(scan_line, true)?;
        if has_ended {
            return Ok(());
        }
        let record = kept.map(|span| &self.buffer[span]);
        // Of a line that was too large to keep, only the end is known.
        if record.map_or(last_byte != Some(b'}'), shape::is_unfinished) {
            self.sink.unfinished_at = Some(self.line);
        }
        if record.is_some_and(|record| !shape::is_one_object(record)) {
            self.sink.cut_off();
        }
        Ok(())
    }

    /// Takes the value that starts here as a record.
    pub fn value_record(&mut self) -> Result<()> {
        let (line, mut nesting) = (self.line, Nesting::default());
        let (has_ended, _) = self.record(|scanner| scanner.scan_value(&mut nesting), false)?;
        if has_ended { Ok(()) } else { Err(self.cut_off(&format!("the record that starts on line {line}"))) }
    }

    /// Skips a value that is not a record, and gives its text unless that is too large.
    pub fn other_value(&mut self) -> Result<Option<&[u8]>> {
        let (line, mut nesting) = (self.line, Nesting::default());
        self.start = Some(self.at);
        while !self.scan_value(&mut nesting) {
            self.start = self.start.filter(|start| self.at - start <= self.sink.max_record_size());
            if !self.more()? {
                return Err(self.cut_off(&format!("the value that starts on line {line}")));
            }
        }
        Ok(self.start.take().map(|start| &self.buffer[start..self.at]))
    }

    /// Calls `scan` until it finds the record's end. Returns whether it did, and where the record is if it was kept.
    fn record(
        &mut self,
        mut scan: impl FnMut(&mut Self) -> bool,
        may_end_file: bool,
    ) -> Result<(bool, Option<Range<usize>>)> {
        let line = self.line;
        self.start = self.sink.count_record().1.then_some(self.at);
        let has_ended = loop {
            let has_ended = scan(self);
            if self.start.is_some_and(|start| self.at - start > self.sink.max_record_size()) {
                self.start = None;
                self.flush()?;
                let hint =
                    format!("{RAISE_THE_LIMIT}; if it holds the records, name their array with `records` (--records)");
                self.sink.too_large(line, &hint)?;
            }
            if has_ended || !self.more()? {
                break has_ended;
            }
        };
        let Some(start) = self.start.take().filter(|_| has_ended || may_end_file) else { return Ok((has_ended, None)) };
        let record = &self.buffer[start..self.at];
        if self.sink.records == 1 && !self.sink.is_array {
            self.envelope = shape::envelope(record);
        }
        if self.spans.is_empty() {
            self.first_record = self.sink.records;
        }
        self.spans.push((start..self.at, line));
        Ok((has_ended, Some(start..self.at)))
    }

    /// Advances to the value's end and returns true, or to the buffer's end and returns false.
    fn scan_value(&mut self, nesting: &mut Nesting) -> bool {
        while let Some(&byte) = self.buffer.get(self.at) {
            if nesting.in_string && !nesting.escaped {
                let rest = &self.buffer[self.at..];
                let plain = memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
                if plain > 0 {
                    self.at += plain;
                    continue;
                }
            }
            let is_outside = nesting.depth == 0 && !nesting.in_string;
            if is_outside && (matches!(byte, b',' | b']' | b'}') || byte.is_ascii_whitespace()) {
                return true;
            }
            self.step(byte);
            match byte {
                _ if nesting.escaped => nesting.escaped = false,
                b'\\' if nesting.in_string => nesting.escaped = true,
                b'"' => nesting.in_string = !nesting.in_string,
                _ if nesting.in_string => {}
                b'{' | b'[' => nesting.depth += 1,
                b'}' | b']' => nesting.depth -= 1,
                _ => continue,
            }
            if nesting.depth == 0 && !nesting.in_string {
                return true;
            }
        }
        false
    }

    fn more(&mut self) -> Result<bool> {
        self.flush()?;
        self.text.fill(&mut self.buffer)
    }

    /// Hands over the records found so far, and keeps only the text that is still needed.
    pub fn flush(&mut self) -> Result<()> {
        let done = self.start.unwrap_or(self.at);
        (self.start, self.at) = (self.start.map(|_| 0), self.at - done);
        if self.spans.is_empty() {
            self.buffer.drain(..done);
            return Ok(());
        }
        let rest = self.buffer[done..].to_vec();
        let (mut bytes, spans) = (std::mem::replace(&mut self.buffer, rest), std::mem::take(&mut self.spans));
        if spans.len() <= Block::MAX_RECORDS {
            bytes.truncate(done);
            return self
                .sink
                .block(Records::Json(JsonRecords { bytes, spans, ..Default::default() }), self.first_record);
        }
        for (first, part) in (self.first_record..).step_by(Block::MAX_RECORDS).zip(spans.chunks(Block::MAX_RECORDS)) {
            let (from, to) = (part[0].0.start, part[part.len() - 1].0.end);
            let spans = part.iter().map(|(span, line)| (span.start - from..span.end - from, *line)).collect();
            let records = JsonRecords { bytes: bytes[from..to].to_vec(), spans, ..Default::default() };
            self.sink.block(Records::Json(records), first)?;
        }
        Ok(())
    }

    /// Makes an error at the current line. The pending records are flushed first, and an error among them wins.
    pub fn fault(&mut self, message: &str, hint: &str) -> Error {
        self.flush().err().unwrap_or_else(|| self.sink.fault(self.line, message, hint))
    }

    pub fn cut_off(&mut self, within: &str) -> Error {
        let hint = "the file is cut off, or a quote or bracket is missing; fetch or export it again";
        self.fault(&format!("the file ends inside {within}"), hint)
    }
}
