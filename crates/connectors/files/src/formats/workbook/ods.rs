//! OpenDocument spreadsheets. One XML part has all sheets, and equal rows and cells are written once, with a count.

use std::collections::HashSet;

use alluvion_core::{Form, Type};
use alluvion_tabular::grid::{Row, UNSOLVED};
use jiff::SignedDuration;

use super::merges::Merge;
use super::package::Package;
use super::xml::{Element, Node, Xml, append};
use super::{MAX_ROWS, NextRow, Opened, Reader, Sheet, put, values};
use crate::client::whole::Decoded;

pub const CONTENT: &str = "content.xml";

pub struct Ods {
    package: Package,
    merges: Vec<Vec<Merge>>,
}

/// What a cell's attributes say.
struct Cell {
    kind: String,
    value: String,
    has_formula: bool,
    count: usize,
}

fn count(element: &Element<'_>, attribute: &str) -> u32 {
    element.number(attribute).unwrap_or(1).max(1)
}

fn is_cell(element: &Element<'_>) -> bool {
    matches!(element.name(), "table-cell" | "covered-table-cell")
}

impl Ods {
    pub fn open(package: Package) -> Decoded<Opened> {
        let (mut sheets, mut merges) = (Vec::new(), Vec::<Vec<Merge>>::new());
        let (mut style, mut hidden_styles) = (String::new(), HashSet::new());
        let (mut row, mut next_row, mut column) = (0_u32, 0_u32, 0_u32);
        package.xml(CONTENT)?.each(|element| match element.name() {
            "style" => style = element.get("name").unwrap_or_default().into_owned(),
            "table-properties" if element.get("display").is_some_and(|shown| shown == "false") => {
                hidden_styles.insert(style.clone());
            }
            "table" => {
                let is_visible = element.get("style-name").is_none_or(|style| !hidden_styles.contains(&*style));
                sheets.push(Sheet { name: element.get("name").unwrap_or_default().into_owned(), is_visible });
                merges.push(Vec::new());
                next_row = 0;
            }
            "table-row" => {
                (row, next_row, column) = (next_row, next_row.saturating_add(count(element, "number-rows-repeated")), 0)
            }
            _ if is_cell(element) => {
                let [down, across] =
                    ["number-rows-spanned", "number-columns-spanned"].map(|span| count(element, span) - 1);
                if let Some(merges) = merges.last_mut().filter(|_| down > 0 || across > 0) {
                    merges.push(Merge::new((row, column), (row.saturating_add(down), column.saturating_add(across))));
                }
                column = column.saturating_add(count(element, "number-columns-repeated"));
            }
            _ => {}
        })?;
        Ok((sheets, Box::new(Self { package, merges })))
    }
}

impl Reader for Ods {
    fn rows(&self, sheet: usize) -> Decoded<NextRow<'_>> {
        let (mut xml, mut opened) = (self.package.xml(CONTENT)?, 0);
        while opened <= sheet {
            match xml.next()? {
                Node::Open(element) if element.name() == "table" => opened += 1,
                Node::End => return Err("a sheet is missing".into()),
                _ => {}
            }
        }
        let (depth, mut number, mut last, mut repeats) = (xml.depth, 0, Row::default(), 0);
        Ok(Box::new(move |row: &mut Row| {
            while repeats == 0 {
                if xml.depth < depth {
                    return Ok(false);
                }
                let Node::Open(element) = xml.next()? else { continue };
                if element.name() == "table-row" {
                    let rows = u64::from(count(&element, "number-rows-repeated"));
                    row.reset(number + 1);
                    read_row(&mut xml, row)?;
                    last.clone_from(row);
                    if !last.is_empty() { repeats = rows } else { number += rows }
                }
            }
            // If the repeats pass the row limit, jump to the last one, so that the error comes at once.
            (number, repeats) = (number + if number + repeats > MAX_ROWS { repeats } else { 1 }, repeats - 1);
            row.clone_from(&last);
            row.renumber(number);
            Ok(true)
        }))
    }

    fn merges(&self, sheet: usize) -> Decoded<Vec<Merge>> {
        Ok(self.merges[sheet].clone())
    }
}

fn read_row(xml: &mut Xml, row: &mut Row) -> Decoded<()> {
    let (depth, mut column) = (xml.depth, 0);
    while xml.depth >= depth {
        let cell = match xml.next()? {
            Node::Open(element) if is_cell(&element) => Cell::of(&element),
            _ => continue,
        };
        let (count, (form, text)) = (cell.count, cell.value(shown_text(xml)?));
        for column in (column..column + count).take_while(|_| !text.is_empty()) {
            put(row, column, (form, &text), xml.limit)?;
        }
        column += count;
    }
    Ok(())
}

/// The paragraphs of the cell that has just been opened, if it has any, without its comment and its drawings.
fn shown_text(xml: &mut Xml) -> Decoded<Option<String>> {
    let (depth, limit, mut text, mut paragraphs) = (xml.depth, xml.limit, String::new(), 0);
    while xml.depth >= depth {
        let is_inside = xml.depth > depth;
        match xml.next()? {
            Node::Text(part) if is_inside => append(&mut text, &part, limit)?,
            Node::Open(element) => match element.name() {
                "p" => {
                    text.extend((paragraphs > 0).then_some('\n'));
                    paragraphs += 1;
                }
                "s" => (0..count(&element, "c")).try_for_each(|_| append(&mut text, " ", limit))?,
                "tab" => text.push('\t'),
                "line-break" => text.push('\n'),
                _ if !is_inside => xml.skip()?,
                _ => {}
            },
            _ => {}
        }
    }
    Ok((paragraphs > 0).then_some(text))
}

impl Cell {
    fn of(element: &Element<'_>) -> Self {
        let names = ["value", "date-value", "time-value", "boolean-value", "string-value"];
        Self {
            kind: element.get("value-type").unwrap_or_default().into_owned(),
            value: names.into_iter().find_map(|name| element.get(name)).unwrap_or_default().into_owned(),
            has_formula: element.get("formula").is_some(),
            count: count(element, "number-columns-repeated") as usize,
        }
    }

    fn value(self, shown: Option<String>) -> (Form, String) {
        let (is_unsolved, shown) = (self.has_formula && shown.is_none(), shown.unwrap_or_default());
        let digits: String = shown.chars().filter(|c| !matches!(c, '-' | ' ')).collect();
        let is_code = (shown.starts_with('0') || shown.trim_start().rfind('-') > Some(0))
            && digits.len() > 1
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && digits.trim_start_matches('0') == self.value.trim_start_matches('0');
        let millis = || u64::try_from(self.value.parse::<SignedDuration>().ok()?.as_millis()).ok();
        match (self.kind.as_str(), self.value.parse()) {
            ("float", _) if matches!(shown.as_str(), "TRUE" | "FALSE") => (Form::Bare, shown.to_lowercase()),
            ("float", _) if is_code => (Form::Typed(Type::Text), shown),
            ("float" | "percentage" | "currency", Ok(number)) => values::plain_number(number, Some(&self.value)),
            ("date", _) => (Form::Bare, self.value.trim_end_matches("T00:00:00").to_owned()),
            ("time", _) if let Some(millis) = millis() => (Form::Bare, values::clock(millis)),
            ("boolean", _) => (Form::Bare, self.value.to_lowercase()),
            ("", _) if is_unsolved => (UNSOLVED.0, UNSOLVED.1.to_owned()),
            _ => (Form::String, if self.value.is_empty() { shown } else { self.value }),
        }
    }
}
