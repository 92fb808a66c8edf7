//! Finds the cursor in a program's records, in any format. It moves the bookmark, and leaves out what must not come twice.

use std::fmt::Write;
use std::sync::Arc;

use alluvion_core::{
    CellKind, Cells, Extract, Form, JsonRecords, Output, Position, Records, Result, Table, is_null_marker, text,
};
use alluvion_source_kit::{Bookmarks, Bounds, CursorValue, Watermark, fields};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StructArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::formats::sink::Sieve;

/// The position's key for the kind of the cursor's values.
const KIND: &str = "cursor_type";

pub struct CursorSieve<'b> {
    table: &'b Table,
    field: &'b str,
    watermark: Watermark<'b>,
    /// Set in a backfill.
    bounds: Option<Bounds>,
    kind: Option<CellKind>,
    has_records: bool,
    has_cursors: bool,
}

pub fn position(mut bookmarks: Position, kind: Option<CellKind>) -> Position {
    bookmarks[KIND] = json!(kind);
    bookmarks
}

impl<'b> CursorSieve<'b> {
    /// None if the read goes by no cursor.
    pub fn new(table: &'b Table, bookmarks: &'b Bookmarks<'_>, earlier: Option<&Position>) -> Result<Option<Self>> {
        let goes_by_cursor = table.extract == Extract::Incremental || table.range.is_some();
        let Some(field) = table.cursor.first().filter(|_| goes_by_cursor) else { return Ok(None) };
        let mut watermark = bookmarks.open(None)?;
        watermark.note_time(Timestamp::now());
        let bounds = table.range.as_ref().map(|range| Bounds::new(range, None, earlier, None)).transpose()?;
        let kind = earlier.and_then(|earlier| CellKind::deserialize(&earlier[KIND]).ok());
        Ok(Some(Self { table, field, watermark, bounds, kind, has_records: false, has_cursors: false }))
    }

    /// What tells the program where to start.
    pub fn variables(sieve: Option<&Self>) -> [(&'static str, Option<String>); 2] {
        let start =
            sieve.and_then(|own| own.bounds.as_ref().map(|bounds| &bounds.start).or(own.watermark.floor.as_ref()));
        let kind = start.and(sieve).map(|own| text::word(own.kind.unwrap_or(CellKind::Text)));
        [("ALLUVION_CURSOR", start.map(|start| start.text.clone())), ("ALLUVION_CURSOR_TYPE", kind)]
    }

    pub fn finish(
        self,
        bookmarks: &Bookmarks<'_>,
        is_whole: bool,
        output: &mut dyn Output,
    ) -> Result<Option<CellKind>> {
        if self.has_records && !self.has_cursors {
            output.warn(format!("no record has a value for the cursor `{}`", self.field));
        }
        bookmarks.close(self.watermark, is_whole).map(|()| self.kind)
    }

    /// `content` tells the record from all others.
    fn wants(&mut self, cursor: Option<(&str, CellKind)>, content: impl FnOnce() -> Vec<u8>) -> Result<bool> {
        let cursor = cursor.filter(|(text, _)| !text.is_empty());
        (self.has_records, self.has_cursors) = (true, self.has_cursors || cursor.is_some());
        self.kind = cursor.map(|(_, kind)| kind).or(self.kind);
        let cursor = cursor.map(|(text, _)| CursorValue::new(text, None));
        if let Some(bounds) = &self.bounds {
            return cursor.map_or(Ok(false), |cursor| bounds.contain(&cursor));
        }
        // The program has chosen its records, and a merge can take any of them again.
        if self.table.replay_is_safe() {
            return cursor.iter().try_for_each(|cursor| self.watermark.note(cursor)).map(|()| true);
        }
        Ok(!self.watermark.is_below_floor(cursor.as_ref()) && self.watermark.is_new(cursor, &content())?)
    }

    fn sift_json(&mut self, mut json: JsonRecords) -> Result<JsonRecords> {
        for (span, line) in std::mem::take(&mut json.spans) {
            let record = &json.bytes[span.clone()];
            let value = std::str::from_utf8(record).ok().and_then(|text| fields::Scalar::in_record(text, self.field));
            let cursor = value.as_ref().map(|value| match json.strings.read(&value.text) {
                _ if !value.is_string => (value.text.as_str(), kind_of_number(&value.text)),
                own => (own.text, if let Form::Typed(ty) = own.form { CellKind::of(ty) } else { CellKind::Text }),
            });
            if self.wants(cursor, || record.to_vec())? {
                json.spans.push((span, line));
            }
        }
        Ok(json)
    }

    fn sift_cells(&mut self, cells: &Cells) -> Result<Cells> {
        let (header, mut kept) = (cells.header(), Cells::new(Arc::clone(cells.header())));
        let column = header.iter().position(|name| name == self.field);
        for (row, number) in cells.numbers().iter().enumerate() {
            let values = || (0..header.len()).map(|column| cells.get(row, column));
            let cursor = column.and_then(|column| cells.get(row, column)).filter(|value| !is_null_marker(value.text));
            let written = || json!(Vec::from_iter(values().map(|value| value.map(|value| value.as_written()))));
            if self.wants(cursor.map(|value| (value.text, CellKind::Text)), || written().to_string().into())? {
                values().for_each(|value| kept.push(value));
                kept.end_row(*number);
            }
        }
        Ok(kept)
    }

    fn sift_batch(&mut self, batch: &RecordBatch, first_number: u64) -> Result<Records> {
        let (rows, options) = (StructArray::from(batch.clone()), FormatOptions::new());
        let column = column_at(&rows, self.field);
        let cursors = column.map(|column| ArrayFormatter::try_new(column, &options)).transpose()?;
        let quoted = options.clone().with_quoted_strings(true).with_null("null");
        let contents = (!self.table.replay_is_safe()).then(|| ArrayFormatter::try_new(&rows, &quoted)).transpose()?;
        let (kind, mut text) = (column.map_or(CellKind::Text, |column| kind_of(column.data_type())), String::new());
        let wanted = (0..rows.len()).map(|row| {
            text.clear();
            cursors.iter().for_each(|cursors| _ = write!(text, "{}", cursors.value(row)));
            let content = || contents.iter().flat_map(|all| all.value(row).to_string().into_bytes()).collect();
            self.wants(Some((&text, kind)), content)
        });
        let wanted = wanted.collect::<Result<Vec<bool>>>()?;
        let first_number = first_number + wanted.iter().take_while(|is_wanted| !**is_wanted).count() as u64;
        let batch = arrow_select::filter::filter_record_batch(batch, &BooleanArray::from(wanted))?;
        Ok(Records::Arrow { batch, first_number })
    }
}

impl Sieve for CursorSieve<'_> {
    fn sift(&mut self, records: Records) -> Result<Records> {
        match records {
            Records::Json(json) => self.sift_json(json).map(Records::Json),
            Records::Cells(cells) => self.sift_cells(&cells).map(Records::Cells),
            Records::Arrow { batch, first_number } => self.sift_batch(&batch, first_number),
            typed @ Records::Typed(_) => Ok(typed),
        }
    }
}

fn kind_of_number(text: &str) -> CellKind {
    if text.contains(['.', 'e', 'E']) { CellKind::Float } else { CellKind::Integer }
}

fn kind_of(ty: &DataType) -> CellKind {
    match ty {
        DataType::Timestamp(..) | DataType::Date64 => CellKind::Timestamp,
        DataType::Date32 => CellKind::Date,
        _ if ty.is_integer() => CellKind::Integer,
        _ if ty.is_floating() => CellKind::Float,
        _ if ty.is_numeric() => CellKind::Decimal,
        _ => CellKind::Text,
    }
}

fn column_at<'a>(rows: &'a StructArray, path: &str) -> Option<&'a dyn Array> {
    fields::splits(path).find_map(|(name, rest)| {
        let column = rows.column_by_name(name)?;
        rest.map_or(Some(column.as_ref()), |rest| column_at(column.as_struct_opt()?, rest))
    })
}
