//! Splits delimited text into rows, a chunk at a time.
//!
//! The csv crate is too forgiving for this: it hides whether an empty cell was quoted, and accepts a quote that is
//! never closed.

use alluvion_core::Form;

use crate::grid::{Fault, Row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether the space after a delimiter belongs to it.
    pub is_spaced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    RowStart,
    AfterDelimiter,
    CellStart,
    Unquoted,
    Quoted,
    /// After a quote that closes the cell, unless another follows at once.
    AfterQuote,
    /// In spaces between the closing quote and the delimiter.
    Closed,
    Escaped {
        in_quotes: bool,
    },
}

pub struct Parser {
    dialect: Dialect,
    /// The bytes that end a run of unquoted text, and of quoted text.
    ends_unquoted: [bool; 256],
    ends_quoted: [bool; 256],
    limit: usize,
    state: State,
    line: u64,
    after_return: bool,
    skip_lines: u64,
    /// The row so far.
    first_line: u64,
    size: usize,
    bytes: Vec<u8>,
    cells: Vec<(usize, Option<Form>)>,
    is_quoted: bool,
    fault: Option<Fault>,
    /// The row has been given as too large, and the rest of it is dropped.
    is_dropping: bool,
    /// The line of the row in whose quotes the text has ended, even if that row is dropped.
    pub unclosed_at: Option<u64>,
}

impl Parser {
    pub fn new(dialect: Dialect, skip_lines: u64, limit: usize) -> Self {
        let ends = |special: Option<u8>| {
            let special = [special, dialect.escape, Some(b'\n'), Some(b'\r')];
            std::array::from_fn(|byte| special.contains(&Some(byte as u8)))
        };
        Self {
            dialect,
            ends_unquoted: ends(Some(dialect.delimiter)),
            ends_quoted: ends(dialect.quote),
            limit,
            state: State::RowStart,
            line: 1,
            after_return: false,
            skip_lines,
            first_line: 1,
            size: 0,
            bytes: Vec::new(),
            cells: Vec::new(),
            is_quoted: false,
            fault: None,
            is_dropping: false,
            unclosed_at: None,
        }
    }

    /// Consumes input until a row is complete, and says whether one is.
    pub fn feed(&mut self, input: &mut &[u8], row: &mut Row) -> bool {
        loop {
            if let State::Unquoted | State::Quoted = self.state {
                let ends = if self.state == State::Quoted { &self.ends_quoted } else { &self.ends_unquoted };
                let length = input.iter().position(|byte| ends[usize::from(*byte)]).unwrap_or(input.len());
                self.bytes.extend_from_slice(&input[..length]);
                self.size += length;
                self.after_return &= length == 0;
                *input = &input[length..];
            }
            if self.size > self.limit {
                self.clear();
                if !std::mem::replace(&mut self.is_dropping, true) {
                    row.reset(self.first_line);
                    row.fault = Some(Fault::TooLarge);
                    return true;
                }
            }
            let Some((&byte, rest)) = input.split_first() else { return false };
            *input = rest;
            let ends_row = self.line > self.skip_lines && self.take(byte);
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
            if ends_row && self.end_row(row) {
                return true;
            }
        }
    }

    /// Gives the last row, if the text ended within one.
    pub fn finish(&mut self, row: &mut Row) -> bool {
        match self.state {
            State::RowStart => return false,
            State::Quoted | State::Escaped { in_quotes: true } => {
                (self.fault, self.unclosed_at) = (Some(Fault::UnclosedQuote), Some(self.first_line));
            }
            State::Escaped { .. } => self.bytes.extend(self.dialect.escape),
            _ => {}
        }
        let is_given = self.end_row(row);
        row.ends_file = true;
        is_given
    }

    /// Takes one byte, and says whether it ends the row.
    fn take(&mut self, byte: u8) -> bool {
        let is_line_end = matches!(byte, b'\n' | b'\r');
        let (is_quote, is_escape) = (Some(byte) == self.dialect.quote, Some(byte) == self.dialect.escape);
        if self.state == State::RowStart {
            if is_line_end {
                return false;
            }
            (self.first_line, self.state) = (self.line, State::CellStart);
        }
        self.state = match self.state {
            State::Escaped { in_quotes } => {
                self.state = if in_quotes { State::Quoted } else { State::Unquoted };
                if !(is_quote || is_escape || byte == self.dialect.delimiter) {
                    // Not an escape after all, as in a Windows path.
                    self.bytes.extend(self.dialect.escape);
                    return self.take(byte);
                }
                self.keep(byte, self.state)
            }
            State::Quoted if is_quote => State::AfterQuote,
            State::Quoted if is_escape => State::Escaped { in_quotes: true },
            State::Quoted => self.keep(byte, State::Quoted),
            State::AfterQuote if is_quote => self.keep(byte, State::Quoted),
            _ if is_line_end => return true,
            _ if byte == self.dialect.delimiter => {
                self.end_cell();
                State::AfterDelimiter
            }
            State::AfterDelimiter if byte == b' ' && self.dialect.is_spaced => State::CellStart,
            State::AfterDelimiter | State::CellStart if is_quote => {
                self.is_quoted = true;
                State::Quoted
            }
            State::AfterQuote | State::Closed if byte == b' ' => State::Closed,
            State::AfterQuote | State::Closed => {
                self.fault = Some(Fault::StrayQuote);
                self.keep(byte, State::Unquoted)
            }
            _ if is_escape => State::Escaped { in_quotes: false },
            _ => self.keep(byte, State::Unquoted),
        };
        self.size += 1;
        false
    }

    fn keep(&mut self, byte: u8, next: State) -> State {
        self.bytes.push(byte);
        next
    }

    fn end_cell(&mut self) {
        let has_text = self.bytes.len() > self.cells.last().map_or(0, |(end, _)| *end);
        let has_value = std::mem::take(&mut self.is_quoted) || has_text;
        self.cells.push((self.bytes.len(), has_value.then_some(Form::Bare)));
        // An empty cell takes more room here than in the file.
        self.size += if self.cells.len() > 1 << 16 { size_of::<(usize, Option<Form>)>() } else { 0 };
    }

    fn end_row(&mut self, row: &mut Row) -> bool {
        self.end_cell();
        row.reset(self.first_line);
        row.fault = self.fault.take();
        match simdutf8::basic::from_utf8(&self.bytes) {
            Ok(text) if self.cells.iter().all(|(end, _)| text.is_char_boundary(*end)) => row.set(text, &self.cells),
            _ => {
                row.fault = row.fault.or(Some(Fault::NotUtf8));
                let mut start = 0;
                for (end, form) in &self.cells {
                    row.push(*form, &String::from_utf8_lossy(&self.bytes[start..*end]));
                    start = *end;
                }
            }
        }
        self.state = State::RowStart;
        self.clear();
        !std::mem::take(&mut self.is_dropping)
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.cells.clear();
        self.size = 0;
    }
}
