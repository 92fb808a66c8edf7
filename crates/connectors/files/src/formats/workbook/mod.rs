//! Workbooks. Each format gives a sheet's rows as typed text, and the grid makes a table of them.
//!
//! A library reads only `.xls`. For the others, none gives a number's own digits, its format and its formula together, or
//! stops at a cell that is too large.

mod merges;
mod ods;
mod package;
mod sheets;
mod values;
mod xls;
mod xlsb;
mod xlsx;
mod xml;

use std::io::Read;

use alluvion_core::{ByteSize, Error, RecordLimits, Result, Stop};
use alluvion_tabular::RAISE_THE_LIMIT;
use alluvion_tabular::grid::{self, Row, Rows, Style, Visit};

use self::merges::{Merge, Merged};
use self::package::Package;
pub use self::sheets::{Contents, SheetUse, Sheets, sheet_key};
use super::sink::Sink;
use crate::FileOptions;
use crate::client::StoredFile;
use crate::client::content::Content;
use crate::client::whole::{Decoded, Whole};
use crate::client::zip::Zip;

const FORMAT: &str = "a workbook";
/// The most that any spreadsheet program has.
const MAX_COLUMNS: usize = 1 << 14;
const MAX_ROWS: u64 = 1 << 24;

/// A sheet with cells, and not a chart.
struct Sheet {
    name: String,
    is_visible: bool,
}

/// Puts the next row that has a value in its argument; false at the end.
type NextRow<'a> = Box<dyn FnMut(&mut Row) -> Decoded<bool> + 'a>;

/// What each format gives when it is opened.
type Opened = (Vec<Sheet>, Box<dyn Reader>);

/// Reads a sheet, which is known by its index.
trait Reader {
    fn rows(&self, sheet: usize) -> Decoded<NextRow<'_>>;

    fn merges(&self, sheet: usize) -> Decoded<Vec<Merge>>;
}

pub struct Workbook<'a> {
    whole: &'a Whole<'a>,
    sheets: Vec<Sheet>,
    reader: Box<dyn Reader>,
    limit: ByteSize,
}

struct SheetRows<'a> {
    book: &'a Workbook<'a>,
    sheet: usize,
    next: NextRow<'a>,
}

pub fn read(whole: &Whole<'_>, options: &FileOptions, sink: &mut Sink<'_>) -> Result<()> {
    let book = Workbook::open(whole, sink.table.limits.max_record_size)?;
    for sheet in book.choose(options, sink)? {
        sink.count_rows(Some(&book.sheets[sheet].name));
        sink.set_bytes_read(0);
        let merges = whole.decode(FORMAT, || book.reader.merges(sheet))?;
        let again = |visit: Visit<'_>| visit(&mut Merged::new(&mut book.rows(sheet)?, &merges, book.limit));
        again(&mut |rows| grid::read(rows, Some(&again), Style::Sheet, &options.grid, sink))?;
    }
    Ok(())
}

impl<'a> Workbook<'a> {
    /// `limit` is the most bytes that a row may have.
    pub fn open(whole: &'a Whole<'a>, limit: ByteSize) -> Result<Self> {
        let (mut start, input) = (whole.open()?, whole.open()?);
        let (sheets, reader) = whole.decode(FORMAT, || {
            let mut magic = [0; 2];
            start.read_exact(&mut magic)?;
            if magic != *b"PK" {
                return xls::Xls::open(input, start, limit);
            }
            let package = Package::new(Zip::open(input)?, limit)?;
            match package.workbook()? {
                Some(part) if part.ends_with(".bin") => xlsb::Xlsb::open(package, &part),
                Some(part) => xlsx::Xlsx::open(package, &part),
                None if package.has(ods::CONTENT) => ods::Ods::open(package),
                None => {
                    let hint = "to load the files in it, give it a name that ends in .zip";
                    Err(Error::data("this is a zip archive, not a workbook").hint(hint).into())
                }
            }
        })?;
        Ok(Self { whole, sheets, reader, limit })
    }

    fn rows(&self, sheet: usize) -> Result<SheetRows<'_>> {
        Ok(SheetRows { book: self, sheet, next: self.whole.decode(FORMAT, || self.reader.rows(sheet))? })
    }
}

impl Rows for SheetRows<'_> {
    fn next(&mut self, row: &mut Row) -> Result<bool> {
        let Self { book, sheet, next } = self;
        book.whole.decode(FORMAT, || {
            let is_row = next(row).map_err(|error| match error.downcast::<Error>() {
                Ok(ours) => ours.within(format!("sheet {:?} row {}", book.sheets[*sheet].name, row.number)).into(),
                Err(other) => other,
            })?;
            if is_row && row.number > MAX_ROWS { Err("it has rows beyond the last".into()) } else { Ok(is_row) }
        })
    }
}

fn too_large(limit: ByteSize) -> Error {
    Error::data(format!("a cell or a row is larger than `max_record_size` ({limit})")).hint(RAISE_THE_LIMIT)
}

/// Puts a cell in a row, after those that it has. Empty text is how a formula leaves a cell empty.
fn put(row: &mut Row, column: usize, (form, text): (alluvion_core::Form, &str), limit: ByteSize) -> Decoded<()> {
    if text.is_empty() {
        return Ok(());
    }
    if !(row.len()..MAX_COLUMNS).contains(&column) {
        return Err(format!("the cells of row {} are out of order, or beyond the last column", row.number).into());
    }
    if row.size_in_bytes() + text.len() > limit.as_usize() {
        return Err(too_large(limit).into());
    }
    (row.len()..column).for_each(|_| row.push(None, ""));
    row.push(Some(form), text);
    Ok(())
}

/// Opens a workbook to look at its sheets, without loading it.
pub fn with_workbook<T>(
    file: &StoredFile,
    options: &FileOptions,
    stop: &Stop,
    read: impl FnOnce(&Workbook<'_>) -> Result<T>,
) -> Result<T> {
    let whole = Whole::unread(file, &mut Content::open(file, options.compression, stop)?)?;
    read(&Workbook::open(&whole, RecordLimits::USUAL_SIZE)?)
}

pub fn contents_of(file: &StoredFile, options: &FileOptions, stop: &Stop) -> Result<Contents> {
    with_workbook(file, options, stop, |book| book.contents(options))
}
