//! A row of a CSV file or a sheet, before anything is known of the table that it belongs to.

use std::collections::VecDeque;

use alluvion_core::{Form, Result, write_csv_cell};

use crate::GridOptions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    TooLarge,
    UnclosedQuote,
    StrayQuote,
    /// Quotes in a file of tabs have made one row of several.
    JoinedRows,
}

/// The cell of a formula that has no result.
pub const UNSOLVED: (Form, &str) = (Form::Marker, "=");

#[derive(Debug, Clone, Default)]
pub struct Row {
    /// The line or row on which it starts.
    pub number: u64,
    pub last_number: u64,
    /// How many empty rows lie between it and the last one that [`FilteredRows`] has kept.
    pub empty_above: u64,
    /// One of its empty cells is spelled out as null.
    pub has_null: bool,
    pub fault: Option<Fault>,
    /// Whether the file ends here without a line end.
    pub ends_file: bool,
    text: String,
    /// Where each cell's text ends, and its form unless it is empty.
    cells: Vec<(usize, Option<Form>)>,
}

pub trait Rows {
    /// Puts the next row in `row`; false at the end.
    fn next(&mut self, row: &mut Row) -> Result<bool>;
}

impl Row {
    pub fn reset(&mut self, number: u64) {
        self.renumber(number);
        (self.fault, self.ends_file, self.has_null) = (None, false, false);
        self.set("", &[]);
    }

    pub fn renumber(&mut self, number: u64) {
        (self.number, self.last_number) = (number, number);
    }

    pub fn set(&mut self, text: &str, cells: &[(usize, Option<Form>)]) {
        text.clone_into(&mut self.text);
        cells.clone_into(&mut self.cells);
    }

    pub fn copy_cells(&mut self, other: &Self) {
        self.set(&other.text, &other.cells);
    }

    pub fn push(&mut self, form: Option<Form>, text: &str) {
        self.text.push_str(text);
        self.cells.push((self.text.len(), form));
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn size_in_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.cells.as_slice())
    }

    pub fn form(&self, at: usize) -> Option<Form> {
        self.cells.get(at)?.1
    }

    pub fn text(&self, at: usize) -> &str {
        let Some((end, _)) = self.cells.get(at) else { return "" };
        &self.text[at.checked_sub(1).map_or(0, |before| self.cells[before].0)..*end]
    }

    pub fn is_unsolved(&self, at: usize) -> bool {
        self.form(at) == Some(UNSOLVED.0)
    }

    pub fn is_filled(&self, at: usize) -> bool {
        !self.text(at).trim().is_empty()
    }

    /// The columns in which it has more than white space.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.len()).filter(|at| self.is_filled(*at))
    }

    /// Its length without the empty cells at its end.
    pub fn extent(&self) -> usize {
        self.filled().next_back().map_or(0, |last| last + 1)
    }

    /// Whether it has only separators and white space. A quoted empty text is a value, and DOS ends a file with ^Z.
    pub fn is_blank(&self) -> bool {
        let is_quoted = |at| self.form(at).is_some() && self.text(at).is_empty();
        self.fault.is_none()
            && !self.has_null
            && self.text.chars().all(|c| c.is_whitespace() || c == '\x1a')
            && !(0..self.len()).any(is_quoted)
    }

    /// The row as a line of CSV.
    pub fn written(&self, delimiter: char) -> String {
        let mut line = String::new();
        for at in 0..self.len() {
            line.extend((at > 0).then_some(delimiter));
            write_csv_cell(Some(self.text(at)).filter(|text| !text.is_empty()), delimiter, '"', &mut line);
        }
        line
    }
}

/// The rows without the blank ones, and without those that `skip_rows` and `skip_footer` leave out.
pub struct FilteredRows<'a> {
    rows: &'a mut dyn Rows,
    skip_rows: u64,
    skip_footer: usize,
    /// The rows held back for `skip_footer`. At the end, they are the footer.
    pub held: VecDeque<Row>,
    last_number: Option<u64>,
}

impl<'a> FilteredRows<'a> {
    pub fn new(rows: &'a mut dyn Rows, options: &GridOptions) -> Self {
        let (skip_rows, skip_footer) = (options.skip_rows.unwrap_or(0) as u64, options.skip_footer.unwrap_or(0));
        Self { rows, skip_rows, skip_footer, held: VecDeque::new(), last_number: None }
    }

    /// The first rows, to tell the table's layout and spellings from.
    pub fn sample(&mut self, most: usize) -> Result<Vec<Row>> {
        let (mut rows, mut row, mut size) = (Vec::new(), Row::default(), 0);
        while rows.len() < most && size < 4 << 20 && self.next(&mut row)? {
            size += row.size_in_bytes();
            rows.push(std::mem::take(&mut row));
            // Stop here, so that an oversized row is refused before the rest of it is read.
            if rows.last().is_some_and(|row| row.fault == Some(Fault::TooLarge)) {
                break;
            }
        }
        Ok(rows)
    }
}

impl Rows for FilteredRows<'_> {
    fn next(&mut self, row: &mut Row) -> Result<bool> {
        while self.rows.next(row)? {
            if row.number <= self.skip_rows || row.is_blank() {
                continue;
            }
            row.empty_above = self.last_number.map_or(0, |above| row.number.saturating_sub(above + 1));
            // Where a row that is too large ends is not known.
            self.last_number = (row.fault != Some(Fault::TooLarge)).then_some(row.last_number);
            // An unclosed quote has swallowed the rest of the file, which must not pass for a footer.
            if self.skip_footer == 0 || row.fault == Some(Fault::UnclosedQuote) {
                return Ok(true);
            }
            self.held.push_back(std::mem::take(row));
            if self.held.len() > self.skip_footer {
                *row = self.held.pop_front().unwrap_or_default();
                return Ok(true);
            }
        }
        Ok(false)
    }
}
