//! Excel's usual format: XML parts in a zip archive.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io::Read;

use alluvion_core::Form;
use alluvion_tabular::grid::{Row, UNSOLVED};

use super::merges::Merge;
use super::package::{Package, Relationships, SharedStrings, once};
use super::values::Styles;
use super::xml::{Element, Node, Xml};
use super::{NextRow, Opened, Reader, Sheet, put};
use crate::client::whole::Decoded;

pub struct Xlsx {
    package: Package,
    relationships: Relationships,
    parts: Vec<String>,
    counts_from_1904: bool,
    /// The file asks for its formulas to be calculated on opening, because its writer did not calculate them.
    is_uncalculated: bool,
    strings: OnceCell<SharedStrings>,
    styles: OnceCell<Styles>,
}

#[derive(Default)]
struct Cell {
    column: usize,
    style: usize,
    kind: String,
    has_formula: bool,
    /// None if it has no `<v>`.
    value: Option<String>,
}

/// A sheet's cells in their order.
struct Cells {
    xml: Xml,
    row: u64,
    column: usize,
}

enum Next {
    RowStart,
    Cell(Cell),
    RowEnd,
    End,
}

impl Xlsx {
    pub fn open(package: Package, workbook: &str) -> Decoded<Opened> {
        let relationships = package.relationships(workbook)?;
        let (mut sheets, mut parts, mut counts_from_1904, mut is_uncalculated) = (Vec::new(), Vec::new(), false, false);
        package.xml(workbook)?.each(|element| match element.name() {
            "workbookPr" => counts_from_1904 |= element.is_true("date1904"),
            "calcPr" => is_uncalculated = element.is_true("fullCalcOnLoad"),
            "sheet" => {
                let Some(part) = element.get("id").and_then(|id| relationships.worksheet(&id)) else { return };
                let is_visible = element.get("state").is_none_or(|state| state == "visible");
                sheets.push(Sheet { name: unescape(element.get("name").unwrap_or_default().into_owned()), is_visible });
                parts.push(part);
            }
            _ => {}
        })?;
        if sheets.is_empty() {
            return Err("it has no sheet with cells".into());
        }
        let (strings, styles) = Default::default();
        let reader = Self { package, relationships, parts, counts_from_1904, is_uncalculated, strings, styles };
        Ok((sheets, Box::new(reader)))
    }

    fn part(&self, kind: &str) -> Decoded<Option<Xml>> {
        let usual = Some(format!("xl/{kind}.xml")).filter(|usual| self.package.has(usual));
        self.relationships.of_kind(kind, &self.package).or(usual).map(|part| self.package.xml(&part)).transpose()
    }

    fn read_strings(&self) -> Decoded<SharedStrings> {
        let mut strings = SharedStrings::default();
        let Some(mut xml) = self.part("sharedStrings")? else { return Ok(strings) };
        loop {
            match xml.next()? {
                Node::Open(element) if element.name() == "si" => strings.push(&unescape(rich_text(&mut xml)?)),
                Node::End => return Ok(strings),
                _ => {}
            }
        }
    }

    fn read_styles(&self) -> Decoded<Styles> {
        let (mut styles, mut list) = (Styles::default(), String::new());
        styles.counts_from_1904 = self.counts_from_1904;
        let Some(xml) = self.part("styles")? else { return Ok(styles) };
        xml.each(|element| match (element.name(), list.as_str()) {
            (name @ ("numFmts" | "cellStyleXfs" | "cellXfs" | "dxfs"), _) => name.clone_into(&mut list),
            ("numFmt", "numFmts") => {
                styles.define(element.number("numFmtId").unwrap_or(0), &element.get("formatCode").unwrap_or_default());
            }
            ("xf", "cellXfs") => styles.format_ids.push(element.number("numFmtId").unwrap_or(0)),
            _ => {}
        })?;
        Ok(styles)
    }

    fn cells(&self, sheet: usize) -> Decoded<Cells> {
        Ok(Cells { xml: self.package.xml(&self.parts[sheet])?, row: 0, column: 0 })
    }

    /// The columns with at least one real formula result. Zeros in such a column are real results too, not
    /// placeholders.
    fn calculated_columns(&self, sheet: usize) -> Decoded<HashSet<usize>> {
        let (mut cells, mut columns) = (self.cells(sheet)?, HashSet::new());
        loop {
            match cells.next()? {
                Next::Cell(cell) if cell.has_formula && !cell.may_be_placeholder() => drop(columns.insert(cell.column)),
                Next::End => return Ok(columns),
                _ => {}
            }
        }
    }

    /// A search is much quicker than a parse, and most sheets have no merged cells.
    fn mentions_merges(&self, sheet: usize) -> Decoded<bool> {
        const WORD: &[u8] = b"mergeCell";
        let (mut input, mut window) = (self.package.read(&self.parts[sheet])?, Vec::new());
        while input.by_ref().take(1 << 16).read_to_end(&mut window)? > 0 {
            if memchr::memmem::find(&window, WORD).is_some() {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(WORD.len()));
        }
        Ok(false)
    }
}

impl Reader for Xlsx {
    fn rows(&self, sheet: usize) -> Decoded<NextRow<'_>> {
        let (strings, styles) =
            (once(&self.strings, || self.read_strings())?, once(&self.styles, || self.read_styles())?);
        let (mut cells, calculated, limit) = (self.cells(sheet)?, OnceCell::new(), self.package.limit);
        Ok(Box::new(move |row: &mut Row| {
            loop {
                let cell = match cells.next()? {
                    Next::RowStart => {
                        row.reset(cells.row);
                        continue;
                    }
                    Next::Cell(cell) => cell,
                    Next::RowEnd if !row.is_empty() => return Ok(true),
                    Next::RowEnd => continue,
                    Next::End => return Ok(false),
                };
                row.renumber(cells.row);
                let is_placeholder = self.is_uncalculated
                    && cell.has_formula
                    && cell.may_be_placeholder()
                    && !once(&calculated, || self.calculated_columns(sheet))?.contains(&cell.column);
                let lacks_result = cell.has_formula && cell.kind != "str" && cell.text().is_empty();
                let mut put = |value: (Form, &str)| put(row, cell.column, value, limit);
                match (cell.kind.as_str(), cell.text()) {
                    _ if is_placeholder || lacks_result => put(UNSOLVED)?,
                    (_, "") => {}
                    ("s", index) => put((Form::String, strings.get(index.trim().parse()?)?))?,
                    ("b", flag) => put((Form::Bare, if matches!(flag, "0" | "false") { "false" } else { "true" }))?,
                    ("d", time) => put((Form::Bare, time))?,
                    ("" | "n", digits) if let Ok(value) = digits.trim().parse() => {
                        let (form, text) = styles.number(value, Some(digits.trim()), cell.style);
                        put((form, &text))?;
                    }
                    (_, text) => put((Form::String, text))?,
                }
            }
        }))
    }

    fn merges(&self, sheet: usize) -> Decoded<Vec<Merge>> {
        let mut merges = Vec::new();
        if self.mentions_merges(sheet)? {
            let range = |element: &Element<'_>| {
                let range = element.get("ref").filter(|_| element.name() == "mergeCell")?;
                let (first, last) = range.split_once(':')?;
                Some(Merge::new(position(first)?, position(last)?))
            };
            self.package.xml(&self.parts[sheet])?.each(|element| merges.extend(range(element)))?;
        }
        Ok(merges)
    }
}

impl Cell {
    fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    fn may_be_placeholder(&self) -> bool {
        self.kind != "b" && self.kind != "str" && matches!(self.text(), "" | "0")
    }
}

impl Cells {
    /// A row or cell without a position follows the previous one.
    fn next(&mut self) -> Decoded<Next> {
        const ROW_DEPTH: usize = 3;
        loop {
            let depth = self.xml.depth;
            let mut cell = match self.xml.next()? {
                Node::Open(element) if element.name() == "row" && depth + 1 == ROW_DEPTH => {
                    (self.row, self.column) = (element.number("r").unwrap_or(self.row.saturating_add(1)), 0);
                    return Ok(Next::RowStart);
                }
                Node::Open(element) if element.name() == "c" => {
                    if let Some((row, column)) = element.get("r").and_then(|place| position(&place)) {
                        (self.row, self.column) = (u64::from(row) + 1, column as usize);
                    }
                    let kind = element.get("t").unwrap_or_default().into_owned();
                    Cell { column: self.column, style: element.number("s").unwrap_or(0), kind, ..Cell::default() }
                }
                Node::Open(element) if depth == 1 && element.name() != "sheetData" => {
                    self.xml.skip()?;
                    continue;
                }
                Node::Close if depth == ROW_DEPTH => return Ok(Next::RowEnd),
                Node::End => return Ok(Next::End),
                _ => continue,
            };
            self.column += 1;
            while self.xml.depth > depth {
                let Node::Open(element) = self.xml.next()? else { continue };
                match element.name() {
                    "v" if cell.value.is_none() => self.xml.text(cell.value.insert(String::new()))?,
                    "is" => cell.value = Some(rich_text(&mut self.xml)?),
                    name => {
                        cell.has_formula |= name == "f";
                        self.xml.skip()?;
                    }
                }
            }
            cell.value = cell.value.map(unescape);
            return Ok(Next::Cell(cell));
        }
    }
}

/// The row and the column of a place such as `B7`, from 0.
fn position(place: &str) -> Option<(u32, u32)> {
    let (letters, digits) = place.split_at(place.find(|c: char| c.is_ascii_digit())?);
    let letter = |column: u32, letter: char| column.checked_mul(26)?.checked_add(letter.to_digit(36)?.checked_sub(9)?);
    let column = letters.chars().filter(|c| *c != '$').try_fold(0, letter)?;
    Some((digits.parse::<u32>().ok()?.checked_sub(1)?, column.checked_sub(1)?))
}

/// The text of the element that has just been opened, without its phonetic hints.
fn rich_text(xml: &mut Xml) -> Decoded<String> {
    let (depth, mut text) = (xml.depth, String::new());
    while xml.depth >= depth {
        match xml.next()? {
            Node::Open(element) if element.name() == "t" => xml.text(&mut text)?,
            Node::Open(element) if element.name() == "rPh" => xml.skip()?,
            _ => {}
        }
    }
    Ok(text)
}

/// Excel writes what XML cannot hold like `_x000D_`.
fn unescape(text: String) -> String {
    if !text.contains("_x") {
        return text;
    }
    let (mut units, mut rest) = (Vec::new(), text.as_str());
    while let Some(letter) = rest.chars().next() {
        let digits = rest.get(..7).and_then(|escape| escape.strip_prefix("_x")?.strip_suffix('_'));
        match digits.filter(|digits| !digits.starts_with('+')).and_then(|digits| u16::from_str_radix(digits, 16).ok()) {
            Some(unit) => {
                units.push(unit);
                rest = &rest[7..];
            }
            None => {
                units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
                rest = &rest[letter.len_utf8()..];
            }
        }
    }
    String::from_utf16(&units).unwrap_or(text)
}
