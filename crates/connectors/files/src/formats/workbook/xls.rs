//! Excel's old format. A library gives the values. It does not give their formats, so those are looked up in the records.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{BufReader, Read};

use alluvion_core::{ByteSize, Error, Form};
use alluvion_tabular::grid::Row;
use calamine::{Data, Reader as _, SheetType, SheetVisible, XlsError};

use super::merges::Merge;
use super::values::{self, Styles};
use super::xlsb::ByteReader;
use super::{NextRow, Opened, Reader, Sheet, put};
use crate::client::Seekable;
use crate::client::whole::Decoded;

// The names are those of [MS-XLS].
const FORMULA: u32 = 0x06;
const BOUND_SHEET: u32 = 0x85;
const MUL_RK: u32 = 0xbd;
const XF: u32 = 0xe0;
const LABEL_SST: u32 = 0xfd;
const NUMBER: u32 = 0x203;
const LABEL: u32 = 0x204;
const BOOL_ERR: u32 = 0x205;
const RK: u32 = 0x27e;
const FORMAT: u32 = 0x41e;

const LAST_COLUMN: u32 = 255;

pub struct Xls {
    book: RefCell<calamine::Xls<BufReader<Seekable>>>,
    /// Each worksheet's index among all sheets, including charts.
    places: Vec<usize>,
    formats: Formats,
    limit: ByteSize,
}

#[derive(Default)]
struct Formats {
    styles: Styles,
    /// By sheet, row and column: the style of each number that has no plain format.
    of_cells: HashMap<(usize, u32, u32), usize>,
    last_column: u32,
}

impl Xls {
    /// `input` and `again` are two handles on the same file.
    pub fn open(input: Seekable, again: Seekable, limit: ByteSize) -> Decoded<Opened> {
        let mut formats = Formats::default();
        // Files from before Excel 97 have other records. Their dates are still known to the library.
        drop(formats.read(again));
        // The library would allocate every cell up to that column.
        if formats.last_column > LAST_COLUMN {
            return Err("it has cells beyond the last column".into());
        }
        let book = calamine::Xls::new(BufReader::new(input)).map_err(|error| -> Box<dyn std::error::Error> {
            match error {
                XlsError::Password => Error::data("the workbook has a password").hint("save it without one").into(),
                other => format!("{other}; a workbook with a password cannot be read either").into(),
            }
        })?;
        let all = book.sheets_metadata().iter().enumerate().filter(|(_, sheet)| sheet.typ == SheetType::WorkSheet);
        let (places, sheets) = all
            .map(|(at, own)| (at, Sheet { name: own.name.clone(), is_visible: own.visible == SheetVisible::Visible }))
            .unzip();
        formats.styles.counts_from_1904 = book.has_1904_epoch();
        Ok((sheets, Box::new(Self { book: RefCell::new(book), places, formats, limit })))
    }

    fn name(&self, sheet: usize) -> String {
        self.book.borrow().sheets_metadata()[self.places[sheet]].name.clone()
    }

    fn value(&self, data: &Data, place: (usize, u32, u32)) -> (Form, String) {
        let number = |value: f64| match self.formats.of_cells.get(&place) {
            Some(style) => self.formats.styles.number(value, None, *style),
            None => values::plain_number(value, None),
        };
        match data {
            Data::Int(whole) => number(*whole as f64),
            Data::Float(value) => number(*value),
            Data::DateTime(serial) => {
                values::moment(serial).map_or_else(|| number(serial.as_f64()), |it| (Form::Bare, it))
            }
            Data::Bool(_) => (Form::Bare, data.to_string()),
            _ => (Form::String, data.to_string()),
        }
    }
}

impl Formats {
    fn read(&mut self, input: Seekable) -> Decoded<()> {
        let (mut stream, mut starts) = (Vec::new(), Vec::new());
        cfb::CompoundFile::open(BufReader::new(input))?.open_stream("/Workbook")?.read_to_end(&mut stream)?;
        let (mut rest, mut sheet) = (ByteReader(&stream), 0);
        while rest.0.len() >= 4 {
            sheet = starts.iter().position(|start| *start == stream.len() - rest.0.len()).unwrap_or(sheet);
            let (kind, length) = (rest.number(2)?, rest.number(2)?);
            let mut body = ByteReader(rest.take(length as usize)?);
            match kind {
                BOUND_SHEET => starts.push(body.number(4)? as usize),
                XF => self.styles.format_ids.push(body.number(4)? >> 16),
                FORMAT => {
                    let (id, length, is_wide) = (body.number(2)?, body.number(2)?, body.number(1)? & 1 == 1);
                    let code =
                        if is_wide { body.utf16(length)? } else { body.0.iter().copied().map(char::from).collect() };
                    self.styles.define(id, &code);
                }
                NUMBER | RK | FORMULA | MUL_RK | LABEL | LABEL_SST | BOOL_ERR => {
                    let (row, first) = (body.number(2)?, body.number(2)?);
                    self.last_column = self.last_column.max(first);
                    let cells = body.0.chunks_exact(6).take(if kind == MUL_RK { usize::MAX } else { 1 });
                    let styles = cells.map(|cell| usize::from(u16::from_le_bytes([cell[0], cell[1]])));
                    let shown = (first..).zip(styles).filter(|(_, style)| !self.styles.is_plain(*style));
                    self.of_cells.extend(shown.map(|(column, style)| ((sheet, row, column), style)));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Reader for Xls {
    fn rows(&self, sheet: usize) -> Decoded<NextRow<'_>> {
        let name = self.name(sheet);
        let range = self.book.borrow_mut().worksheet_range(&name)?;
        let ((top, left), mut lines) = (range.start().unwrap_or_default(), 0..range.height());
        Ok(Box::new(move |row: &mut Row| {
            for line in lines.by_ref() {
                let number = top + line as u32;
                row.reset(u64::from(number) + 1);
                for (column, data) in (left..).zip(&range[line]) {
                    let (form, text) = self.value(data, (self.places[sheet], number, column));
                    put(row, column as usize, (form, &text), self.limit)?;
                }
                if !row.is_empty() {
                    return Ok(true);
                }
            }
            Ok(false)
        }))
    }

    fn merges(&self, sheet: usize) -> Decoded<Vec<Merge>> {
        let ranges = self.book.borrow().merge_cells_by_sheet_name(&self.name(sheet))?;
        Ok(ranges.into_iter().map(|range| Merge::new(range.start, range.end)).collect())
    }
}
