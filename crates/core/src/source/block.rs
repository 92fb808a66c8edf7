//! What a source hands to the engine: a block of records, still in the source's own form.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};

use crate::{Envelope, FromFile, Logged, NativeType, Strings, Type};

/// A run of records from one place. Blocks are shredded in parallel, so a source keeps them near
/// [`Block::TARGET_BYTES`] and within [`Block::MAX_RECORDS`].
#[derive(Debug)]
pub struct Block {
    /// The start of a record's place, to which its number is added: `orders.csv line`, `book.xlsx sheet "May" row`.
    pub place: Arc<str>,
    pub records: Records,
    pub envelope: Option<Envelope>,
    pub file: Option<FromFile>,
    /// The kind of change for records that do not have their own.
    pub change: Change,
}

impl Block {
    pub const TARGET_BYTES: usize = 1 << 20;
    pub const MAX_RECORDS: usize = 8192;

    pub fn is_full_at(records: usize, bytes: usize) -> bool {
        records >= Self::MAX_RECORDS || bytes >= Self::TARGET_BYTES
    }

    pub fn new(place: Arc<str>, records: Records) -> Self {
        Self { place, records, envelope: None, file: None, change: Change::Upsert }
    }

    pub fn size_in_bytes(&self) -> usize {
        match &self.records {
            Records::Json(json) => json.bytes.len(),
            Records::Cells(cells) => cells.size_in_bytes(),
            Records::Arrow { batch, .. } => batch.get_array_memory_size(),
            Records::Typed(rows) => rows.columns.iter().map(|column| column.values.get_array_memory_size()).sum(),
        }
    }
}

#[derive(Debug)]
pub enum Records {
    Json(JsonRecords),
    Cells(Cells),
    /// Typed rows, flat or nested, numbered from `first_number`.
    Arrow {
        batch: RecordBatch,
        first_number: u64,
    },
    Typed(TypedRows),
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(json) => json.spans.len(),
            Self::Cells(cells) => cells.numbers.len(),
            Self::Arrow { batch, .. } => batch.num_rows(),
            Self::Typed(rows) => rows.count,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Flat rows of a database, from a query or from its log.
#[derive(Debug, Default)]
pub struct TypedRows {
    /// The source's kind, as in [`crate::Capabilities::native_types`].
    pub system: &'static str,
    pub columns: Vec<TypedColumn>,
    pub count: usize,
    pub first_number: u64,
    /// The kind of change of each row. Empty if all are upserts.
    pub changes: Vec<Change>,
    /// The log's details of each row. Empty for the rows of a query.
    pub logged: Vec<Logged>,
    /// The row and column of each value that a log left out because it has not changed, in the order of rows.
    pub unsent: Vec<(u32, usize)>,
}

#[derive(Debug, Clone)]
pub struct TypedColumn {
    pub name: String,
    pub ty: Type,
    /// In the type's Arrow form, or as canonical text. Arrays are always text.
    pub values: ArrayRef,
    /// The row and canonical text of each value that the Arrow form cannot hold, such as a decimal NaN.
    pub exceptions: Vec<(u32, String)>,
    /// The column's type in a destination of the same kind as the source.
    pub native: Option<NativeType>,
    /// Invalid dates, such as `0000-00-00`, which the source has made null.
    pub unreal_dates: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Upsert,
    /// The record may carry only its key, if the table has one.
    Delete,
    /// The old key of a row whose key has changed. The block's next row is the same row under its new key. If the table
    /// [matches whole rows](crate::Table::matches_whole_rows), this is the old row of any update.
    Moved,
    /// A key that the source still has, for `reconcile`.
    Present,
}

/// JSON texts in UTF-8. The engine checks their syntax.
#[derive(Debug, Default)]
pub struct JsonRecords {
    pub bytes: Vec<u8>,
    /// Each record's bytes, and the line on which it starts.
    pub spans: Vec<(Range<usize>, u64)>,
    pub strings: Strings,
    /// As in [`TypedRows`].
    pub changes: Vec<Change>,
    pub logged: Vec<Logged>,
}

/// What is known of a scalar's type before its text is looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Text without a type, as in a CSV cell: a plain number, `true` or `false`, an ISO date or time, or else text.
    Bare,
    /// A cell such as `n/a`. It is null, unless its column is text.
    Marker,
    /// A JSON string: an ISO date or time, or else text.
    String,
    /// A JSON number.
    Number,
    /// The canonical text of a value whose type the source declares.
    Typed(Type),
}

/// Whether a cell is one of the usual ways to write that a value is missing, or a spreadsheet's error.
pub fn is_null_marker(cell: &str) -> bool {
    const MARKERS: [&str; 24] = [
        "", "-", "--", "\u{2013}", "\u{2014}", "n/a", "n.a.", "na", "nan", "null", "(null)", "none", "nil", "\\N",
        "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!",
    ];
    let cell = cell.trim();
    cell.len() < 8
        && cell.as_bytes().last().is_none_or(|last| !last.is_ascii_digit())
        && MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scalar<'a> {
    pub form: Form,
    pub text: &'a str,
    /// The file's own spelling (`1.234,50`) where the source has rewritten it (`1234.50`). It is what the column
    /// holds if it ends up as text.
    pub spelling: Option<&'a str>,
}

impl<'a> Scalar<'a> {
    pub fn new(form: Form, text: &'a str) -> Self {
        Self { form, text, spelling: None }
    }

    pub fn as_written(&self) -> &'a str {
        self.spelling.unwrap_or(self.text)
    }
}

/// Rows under a header, as in a CSV file or a sheet. The header's columns exist even if no row has a value.
#[derive(Debug)]
pub struct Cells {
    header: Arc<[String]>,
    text: String,
    cells: Vec<Cell>,
    numbers: Vec<u64>,
}

/// A cell's text starts where the one before it ends, and is followed by its spelling, if any.
#[derive(Debug, Clone, Copy)]
struct Cell {
    form: Option<Form>,
    text_end: u32,
    end: u32,
}

impl Cells {
    /// The header's names must all differ.
    pub fn new(header: Arc<[String]>) -> Self {
        Self { header, text: String::new(), cells: Vec::new(), numbers: Vec::new() }
    }

    /// Adds the next cell of the current row; `None` is null.
    pub fn push(&mut self, value: Option<Scalar<'_>>) {
        self.text.push_str(value.map_or("", |scalar| scalar.text));
        let text_end = self.text.len() as u32;
        self.text.push_str(value.and_then(|scalar| scalar.spelling).unwrap_or(""));
        self.cells.push(Cell { form: value.map(|scalar| scalar.form), text_end, end: self.text.len() as u32 });
    }

    /// Ends a row, which has this line or row number. Missing cells become null. The row must not have too many cells.
    pub fn end_row(&mut self, number: u64) {
        self.numbers.push(number);
        while self.cells.len() < self.numbers.len() * self.header.len() {
            self.push(None);
        }
    }

    /// Discards the cells of a row that has not been ended.
    pub fn abandon_row(&mut self) {
        self.cells.truncate(self.numbers.len() * self.header.len());
        self.text.truncate(self.cells.last().map_or(0, |cell| cell.end as usize));
    }

    pub fn header(&self) -> &Arc<[String]> {
        &self.header
    }

    /// The line or row number of each row.
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    pub fn get(&self, row: usize, column: usize) -> Option<Scalar<'_>> {
        let at = row * self.header.len() + column;
        let cell = self.cells.get(at)?;
        let start = at.checked_sub(1).map_or(0, |previous| self.cells[previous].end as usize);
        let (text_end, end) = (cell.text_end as usize, cell.end as usize);
        let spelling = (end > text_end).then(|| &self.text[text_end..end]);
        Some(Scalar { form: cell.form?, text: &self.text[start..text_end], spelling })
    }

    pub fn size_in_bytes(&self) -> usize {
        self.text.len() + self.cells.len() * size_of::<Cell>()
    }

    pub fn is_full(&self) -> bool {
        Block::is_full_at(self.numbers.len(), self.size_in_bytes())
    }
}
