//! Excel's binary format: the parts of an xlsx workbook, each as a run of records. The names are those of [MS-XLSB].

use std::cell::OnceCell;
use std::io::{BufRead, BufReader, Read};

use alluvion_core::{ByteSize, Form};
use alluvion_tabular::grid::Row;

use super::merges::Merge;
use super::package::{Package, Relationships, SharedStrings, once};
use super::values::Styles;
use super::{NextRow, Opened, Reader, Sheet, put, too_large};
use crate::client::whole::Decoded;

const ROW_HDR: u32 = 0;
const CELL_BLANK: u32 = 1;
const CELL_RK: u32 = 2;
const CELL_ERROR: u32 = 3;
const CELL_BOOL: u32 = 4;
const CELL_REAL: u32 = 5;
const CELL_ST: u32 = 6;
const CELL_ISST: u32 = 7;
const FMLA_STRING: u32 = 8;
const FMLA_NUM: u32 = 9;
const FMLA_BOOL: u32 = 10;
const FMLA_ERROR: u32 = 11;
/// These are the first seven cells again, without a column.
const SHORT_BLANK: u32 = 12;
const SHORT_ISST: u32 = 18;
const SST_ITEM: u32 = 19;
const FMT: u32 = 44;
const XF: u32 = 47;
const CELL_R_STRING: u32 = 62;
const WB_PROP: u32 = 153;
const BUNDLE_SH: u32 = 156;
const MERGE_CELL: u32 = 176;
const BEGIN_CELL_XFS: u32 = 617;

pub struct Xlsb {
    package: Package,
    relationships: Relationships,
    parts: Vec<String>,
    styles: Styles,
    strings: OnceCell<SharedStrings>,
}

struct Records {
    input: BufReader<Box<dyn Read>>,
    body: Vec<u8>,
    limit: ByteSize,
}

/// Reads the fields of a binary record. It holds the bytes that are left.
pub struct ByteReader<'a>(pub &'a [u8]);

impl<'a> ByteReader<'a> {
    pub fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        Ok(self.0.split_off(..count).ok_or("a record is too short")?)
    }

    /// A little-endian number of up to four bytes.
    pub fn number(&mut self, bytes: usize) -> Decoded<u32> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    pub fn utf16(&mut self, length: u32) -> Decoded<String> {
        let units = self.take(2 * length as usize)?.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit));
        Ok(String::from_utf16(&units.collect::<Vec<_>>())?)
    }

    fn text(&mut self) -> Decoded<String> {
        let length = self.number(4)?;
        self.utf16(if length == u32::MAX { 0 } else { length })
    }
}

impl Records {
    fn open(package: &Package, part: &str) -> Decoded<Self> {
        Ok(Self { input: BufReader::new(package.read(part)?), body: Vec::new(), limit: package.limit })
    }

    fn next(&mut self) -> Decoded<Option<(u32, ByteReader<'_>)>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (kind, length) = (self.varint()?, self.varint()?);
        if u64::from(length) > self.limit.0 {
            return Err(too_large(self.limit).into());
        }
        self.body.resize(length as usize, 0);
        self.input.read_exact(&mut self.body)?;
        Ok(Some((kind, ByteReader(&self.body))))
    }

    fn varint(&mut self) -> Decoded<u32> {
        let (mut number, mut byte) = (0, [0]);
        for shift in [0, 7, 14, 21] {
            self.input.read_exact(&mut byte)?;
            number |= u32::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
        Ok(number)
    }

    fn each(
        package: &Package,
        part: Option<&str>,
        mut visit: impl FnMut(u32, ByteReader<'_>) -> Decoded<()>,
    ) -> Decoded<()> {
        let Some(mut records) = part.map(|part| Self::open(package, part)).transpose()? else { return Ok(()) };
        while let Some((kind, body)) = records.next()? {
            visit(kind, body)?;
        }
        Ok(())
    }
}

impl Xlsb {
    pub fn open(package: Package, workbook: &str) -> Decoded<Opened> {
        let relationships = package.relationships(workbook)?;
        let (mut sheets, mut parts, mut styles, mut in_cell_styles) =
            (Vec::new(), Vec::new(), Styles::default(), false);
        Records::each(&package, Some(workbook), |kind, mut body| {
            if kind == WB_PROP {
                styles.counts_from_1904 = body.number(1)? & 1 == 1;
            } else if kind == BUNDLE_SH {
                let (state, _, id, name) = (body.number(4)?, body.take(4)?, body.text()?, body.text()?);
                if let Some(part) = relationships.worksheet(&id) {
                    sheets.push(Sheet { name, is_visible: state == 0 });
                    parts.push(part);
                }
            }
            Ok(())
        })?;
        Records::each(&package, relationships.of_kind("styles", &package).as_deref(), |kind, mut body| {
            match kind {
                FMT => styles.define(body.number(2)?, &body.text()?),
                BEGIN_CELL_XFS => in_cell_styles = true,
                XF if in_cell_styles => styles.format_ids.push(body.number(4)? >> 16),
                _ => {}
            }
            Ok(())
        })?;
        Ok((sheets, Box::new(Self { package, relationships, parts, styles, strings: OnceCell::new() })))
    }

    fn read_strings(&self) -> Decoded<SharedStrings> {
        let (mut strings, part) =
            (SharedStrings::default(), self.relationships.of_kind("sharedStrings", &self.package));
        Records::each(&self.package, part.as_deref(), |kind, mut body| {
            if kind == SST_ITEM {
                strings.push(&body.take(1).and_then(|_| body.text())?);
            }
            Ok(())
        })?;
        Ok(strings)
    }

    /// What follows a cell's column.
    fn value(&self, kind: u32, body: &mut ByteReader<'_>) -> Decoded<(Form, String)> {
        let style = (body.number(4)? & 0xff_ffff) as usize;
        Ok(match kind {
            CELL_RK => self.styles.number(packed_number(body.number(4)?), None, style),
            CELL_REAL | FMLA_NUM => self.styles.number(f64::from_le_bytes(body.take(8)?.try_into()?), None, style),
            CELL_BOOL | FMLA_BOOL => (Form::Bare, (body.number(1)? != 0).to_string()),
            CELL_ERROR | FMLA_ERROR => (Form::String, error_name(body.number(1)?).to_owned()),
            CELL_ST | FMLA_STRING => (Form::String, body.text()?),
            CELL_R_STRING => (Form::String, body.take(1).and_then(|_| body.text())?),
            CELL_ISST => {
                (Form::String, once(&self.strings, || self.read_strings())?.get(body.number(4)? as usize)?.to_owned())
            }
            _ => (Form::String, String::new()),
        })
    }
}

impl Reader for Xlsb {
    fn rows(&self, sheet: usize) -> Decoded<NextRow<'_>> {
        let (mut records, mut number, mut next_column) = (Records::open(&self.package, &self.parts[sheet])?, 0, 0);
        Ok(Box::new(move |row: &mut Row| {
            row.reset(number);
            while let Some((kind, mut body)) = records.next()? {
                let (kind, column) = match kind {
                    ROW_HDR => {
                        (number, next_column) = (u64::from(body.number(4)?) + 1, 0);
                        if !row.is_empty() {
                            break;
                        }
                        row.reset(number);
                        continue;
                    }
                    CELL_BLANK..=FMLA_ERROR | CELL_R_STRING => (kind, body.number(4)? as usize),
                    SHORT_BLANK..=SHORT_ISST => (kind - SHORT_BLANK + CELL_BLANK, next_column),
                    _ => continue,
                };
                let (form, text) = self.value(kind, &mut body)?;
                put(row, column, (form, &text), self.package.limit)?;
                next_column = column + 1;
            }
            Ok(!row.is_empty())
        }))
    }

    fn merges(&self, sheet: usize) -> Decoded<Vec<Merge>> {
        let mut merges = Vec::new();
        Records::each(&self.package, Some(&self.parts[sheet]), |kind, mut body| {
            if kind == MERGE_CELL {
                let (top, bottom, left, right) = (body.number(4)?, body.number(4)?, body.number(4)?, body.number(4)?);
                merges.push(Merge::new((top, left), (bottom, right)));
            }
            Ok(())
        })?;
        Ok(merges)
    }
}

/// Two flags, and then a whole number or the first 30 bits of a double.
fn packed_number(bits: u32) -> f64 {
    let number = match bits & 2 {
        0 => f64::from_bits(u64::from(bits & !3) << 32),
        _ => f64::from(bits.cast_signed() >> 2),
    };
    if bits & 1 == 1 { number / 100.0 } else { number }
}

fn error_name(code: u32) -> &'static str {
    match code {
        0x00 => "#NULL!",
        0x07 => "#DIV/0!",
        0x0f => "#VALUE!",
        0x17 => "#REF!",
        0x1d => "#NAME?",
        0x24 => "#NUM!",
        _ => "#N/A",
    }
}
