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
    /// Whether `\n` is a line end and `\N` null, as in the text format of COPY and OUTFILE.
    pub is_dump: bool,
    /// Whether the quotes may turn out to be plain text.
    pub doubts_quotes: bool,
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
    /// How many carriage returns have just come. Before a line feed they are all one line end.
    returns: u64,
    skip_lines: u64,
    /// The row so far.
    first_line: u64,
    size: usize,
    bytes: Vec<u8>,
    cells: Vec<(usize, Option<Form>)>,
    is_quoted: bool,
    /// The cell has a `\N`, and the row has one that is a whole cell.
    may_be_null: bool,
    has_null: bool,
    fault: Option<Fault>,
    /// The row has been reported as too large, and the rest of it is being dropped.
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
            returns: 0,
            skip_lines,
            first_line: 1,
            size: 0,
            bytes: Vec::new(),
            cells: Vec::new(),
            is_quoted: false,
            may_be_null: false,
            has_null: false,
            fault: None,
            is_dropping: false,
            unclosed_at: None,
        }
    }

    /// Consumes input until a row is complete, and returns whether one is.
    pub fn feed(&mut self, input: &mut &[u8], row: &mut Row) -> bool {
        loop {
            if let State::Unquoted | State::Quoted = self.state {
                let ends = if self.state == State::Quoted { &self.ends_quoted } else { &self.ends_unquoted };
                let length = input.iter().position(|byte| ends[usize::from(*byte)]).unwrap_or(input.len());
                self.bytes.extend_from_slice(&input[..length]);
                self.size += length;
                if length > 0 {
                    self.returns = 0;
                }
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
            let last_line = self.line;
            (self.line, self.returns) = match byte {
                b'\r' => (self.line + 1, self.returns + 1),
                b'\n' => (self.line + 1 - self.returns, 0),
                _ => (self.line, 0),
            };
            if ends_row && self.end_row(row, last_line) {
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
        let is_given = self.end_row(row, self.line);
        row.ends_file = true;
        is_given
    }

    /// Takes one byte, and returns whether it ends the row.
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
                self.may_be_null |= self.dialect.is_dump && byte == b'N' && !in_quotes;
                if let Some(meant) = unescape(byte, in_quotes).filter(|_| self.dialect.is_dump) {
                    self.bytes.push(meant);
                    return false;
                }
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
        let start = self.cells.last().map_or(0, |(end, _)| *end);
        if std::mem::take(&mut self.may_be_null) && self.bytes.get(start..) == Some(b"\\N") {
            self.bytes.truncate(start);
            self.has_null = true;
        }
        let has_text = self.bytes.len() > start;
        let has_value = std::mem::take(&mut self.is_quoted) || has_text;
        self.cells.push((self.bytes.len(), has_value.then_some(Form::Bare)));
        // An empty cell takes more room here than in the file.
        self.size += if self.cells.len() > 1 << 16 { size_of::<(usize, Option<Form>)>() } else { 0 };
    }

    fn end_row(&mut self, row: &mut Row, last_line: u64) -> bool {
        self.end_cell();
        row.reset(self.first_line);
        (row.last_number, row.has_null) = (last_line, std::mem::take(&mut self.has_null));
        row.fault = self.fault.take().or(self.has_swallowed_rows(last_line).then_some(Fault::JoinedRows));
        // The text has been decoded, and is split only at ASCII. Just a row that is dropped can start within a character.
        if let Ok(text) = simdutf8::basic::from_utf8(&self.bytes) {
            row.set(text, &self.cells);
        }
        self.state = State::RowStart;
        self.clear();
        !std::mem::take(&mut self.is_dropping)
    }

    /// Whether each of the row's lines has as many delimiters as a row of its own would.
    fn has_swallowed_rows(&self, last_line: u64) -> bool {
        let (breaks, gaps) = (last_line - self.first_line, self.cells.len() as u64 - 1);
        self.dialect.doubts_quotes
            && breaks * gaps > 0
            && memchr::memchr_iter(self.dialect.delimiter, &self.bytes).count() as u64 == breaks * gaps
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.cells.clear();
        self.size = 0;
    }
}

/// What a byte stands for after a dump's backslash. Only MySQL escapes within quotes, and it uses no letter escapes
/// there.
fn unescape(byte: u8, in_quotes: bool) -> Option<u8> {
    Some(match byte {
        b'\n' | b'\r' => byte,
        b'0' => 0,
        _ if in_quotes => return None,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'Z' => 0x1a,
        _ => return None,
    })
}
