//! Finds the cursor in a program's records, in any format. It moves the bookmark, and leaves out what must not come twice.

use std::fmt::Write;
use std::sync::Arc;

use alluvion_core::{
    CellKind, Cells, Error, Extract, Form, JsonRecords, Output, Position, Records, Result, Table, Type, is_null_marker,
    text,
};
use alluvion_source_kit::{Bookmarks, Bounds, CursorValue, Watermark, fields};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StructArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;
use serde_json::json;

use crate::formats::fingerprint::{self, plain_number};
use crate::formats::sink::RecordFilter;

/// The position's key for the kind of the cursor's values.
const KIND: &str = "cursor_type";

pub struct CursorFilter<'b> {
    table: &'b Table,
    field: &'b str,
    watermark: Watermark<'b>,
    /// Set in a backfill.
    bounds: Option<Bounds>,
    kind: Option<CellKind>,
    began: ZonedDateTime,
    has_records: bool,
    has_cursors: bool,
}

pub fn position(mut bookmarks: Position, kind: Option<CellKind>) -> Position {
    bookmarks[KIND] = json!(kind);
    bookmarks
}

impl<'b> CursorFilter<'b> {
    /// None if the read uses no cursor.
    pub fn new(table: &'b Table, bookmarks: &'b Bookmarks<'_>, earlier: Option<&Position>) -> Result<Option<Self>> {
        let goes_by_cursor = table.extract == Extract::Incremental || table.range.is_some();
        let Some(field) = table.cursor.first().filter(|_| goes_by_cursor) else { return Ok(None) };
        let (mut watermark, began) = (bookmarks.open(None)?, ZonedDateTime::now());
        if let Some(floor) = &watermark.floor {
            watermark.note_time(clock_of(&floor.text, &began));
        }
        let bounds = table.range.as_ref().map(|range| Bounds::new(range, None, earlier, None)).transpose()?;
        let kind = earlier.and_then(|earlier| CellKind::deserialize(&earlier[KIND]).ok());
        Ok(Some(Self { table, field, watermark, bounds, kind, began, has_records: false, has_cursors: false }))
    }

    /// The environment variables that tell the program where to start.
    pub fn variables(filter: Option<&Self>) -> [(&'static str, Option<String>); 2] {
        let start =
            filter.and_then(|own| own.bounds.as_ref().map(|bounds| &bounds.start).or(own.watermark.floor.as_ref()));
        let kind = start.and(filter).map(|own| text::word(own.kind.unwrap_or(CellKind::Text)));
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
        bookmarks.close(self.watermark, is_whole)?;
        bookmarks.warning().into_iter().for_each(|warning| output.warn(warning));
        Ok(self.kind)
    }

    fn wants(&mut self, cursor: Option<(&str, CellKind)>, fingerprint: impl FnOnce() -> Result<u64>) -> Result<bool> {
        self.has_records = true;
        let cursor = cursor.filter(|(text, kind)| !text.is_empty() && (*text, *kind) != ("NaN", CellKind::Float));
        let cursor = cursor.map(|(text, kind)| self.take_cursor(text, kind)).transpose()?;
        if let Some(bounds) = &self.bounds {
            return cursor.map_or(Ok(false), |cursor| bounds.contain(&cursor));
        }
        // The program has chosen its records, and a merge can take any of them again.
        if self.table.replay_is_safe() {
            return cursor.iter().try_for_each(|cursor| self.watermark.note(cursor)).map(|()| true);
        }
        let content = fingerprint()?.to_le_bytes();
        if self.watermark.is_below_floor(cursor.as_ref()) {
            self.watermark.leave_out(&content);
            return Ok(false);
        }
        self.watermark.is_new(cursor, &content)
    }

    fn take_cursor(&mut self, text: &str, kind: CellKind) -> Result<CursorValue> {
        if !std::mem::replace(&mut self.has_cursors, true) {
            self.watermark.note_time(clock_of(text, &self.began));
        }
        // An integer does not override an earlier numeric kind, since the bookmark may still have a fraction.
        if kind != CellKind::Integer || !self.kind.is_some_and(CellKind::is_number) {
            self.kind = Some(kind);
        }
        match kind {
            CellKind::Time => Err(no_order("a time of day")),
            // The prefix keeps all-digit hex from being ordered as a number.
            CellKind::HexBytes => ordered(&format!("\\x{text}")),
            _ if kind.is_number() && text.contains(['e', 'E']) => ordered(&plain_number(text)),
            _ => ordered(text),
        }
    }

    fn filter_json(&mut self, mut json: JsonRecords) -> Result<JsonRecords> {
        for (span, line) in std::mem::take(&mut json.spans) {
            let record = &json.bytes[span.clone()];
            let value = std::str::from_utf8(record).ok().and_then(|text| fields::Scalar::in_record(text, self.field));
            let cursor = value.as_ref().map(|value| match json.strings.read(&value.text) {
                _ if !value.is_string => Ok((value.text.as_str(), kind_of_unquoted(&value.text))),
                own if own.form == Form::Typed(Type::Interval) => Err(no_order("an interval")),
                own => Ok((own.text, if let Form::Typed(ty) = own.form { CellKind::of(ty) } else { CellKind::Text })),
            });
            if self.wants(cursor.transpose()?, || Ok(fingerprint::of_json(record, json.strings)))? {
                json.spans.push((span, line));
            }
        }
        Ok(json)
    }

    fn filter_cells(&mut self, cells: &Cells) -> Result<Cells> {
        let (header, mut kept) = (cells.header(), Cells::new(Arc::clone(cells.header())));
        let column = header.iter().position(|name| name == self.field);
        for (row, number) in cells.numbers().iter().enumerate() {
            let cursor = column.and_then(|column| cells.get(row, column)).filter(|value| !is_null_marker(value.text));
            if self.wants(cursor.map(|value| (value.text, CellKind::Text)), || Ok(fingerprint::of_cells(cells, row)))? {
                (0..header.len()).for_each(|column| kept.push(cells.get(row, column)));
                kept.end_row(*number);
            }
        }
        Ok(kept)
    }

    fn filter_batch(&mut self, batch: &RecordBatch, first_number: u64) -> Result<Records> {
        let (rows, options) = (StructArray::from(batch.clone()), FormatOptions::new());
        let column = column_at(&rows, self.field);
        let cursors = column.map(|column| ArrayFormatter::try_new(column, &options)).transpose()?;
        let (kind, mut text) =
            (column.map_or(Ok(CellKind::Text), |column| kind_of(column.data_type()))?, String::new());
        let wanted = (0..rows.len()).map(|row| {
            text.clear();
            cursors.iter().for_each(|cursors| _ = write!(text, "{}", cursors.value(row)));
            self.wants(Some((&text, kind)), || fingerprint::of_arrow(&rows, row))
        });
        let wanted = wanted.collect::<Result<Vec<bool>>>()?;
        let first_number = first_number + wanted.iter().take_while(|is_wanted| !**is_wanted).count() as u64;
        let batch = arrow_select::filter::filter_record_batch(batch, &BooleanArray::from(wanted))?;
        Ok(Records::Arrow { batch, first_number })
    }
}

impl RecordFilter for CursorFilter<'_> {
    fn apply(&mut self, records: Records) -> Result<Records> {
        match records {
            Records::Json(json) => self.filter_json(json).map(Records::Json),
            Records::Cells(cells) => self.filter_cells(&cells).map(Records::Cells),
            Records::Arrow { batch, first_number } => self.filter_batch(&batch, first_number),
            typed @ Records::Typed(_) => Ok(typed),
        }
    }
}

/// A cursor without a zone may be in UTC or by this machine's clock, and the earlier of the two is safe.
fn clock_of(cursor: &str, now: &ZonedDateTime) -> Timestamp {
    let on_the_wall = TimeZone::UTC.to_timestamp(now.datetime()).ok().filter(|_| cursor.parse::<Timestamp>().is_err());
    on_the_wall.map_or(now.timestamp(), |wall| wall.min(now.timestamp()))
}

fn ordered(text: &str) -> Result<CursorValue> {
    let cursor = CursorValue::new(text, None);
    cursor.check_order().map_err(|error| error.hint("give it like 2025-01-31 or 2025-01-31T09:30:00Z"))?;
    Ok(cursor)
}

fn kind_of_unquoted(text: &str) -> CellKind {
    match text {
        "true" | "false" => CellKind::Text,
        _ if text.contains(['.', 'e', 'E']) => CellKind::Float,
        _ => CellKind::Integer,
    }
}

fn no_order(what: &str) -> Error {
    Error::config(format!("the cursor is {what}")).hint("choose a number, a date, a timestamp or text").at_key("cursor")
}

/// Like [`CellKind::of`], for Arrow's types. It refuses those that have no order.
fn kind_of(ty: &DataType) -> Result<CellKind> {
    Ok(match ty {
        DataType::Duration(_) | DataType::Interval(_) => return Err(no_order("an interval")),
        _ if ty.is_nested() => return Err(no_order("a list or a struct")),
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => CellKind::HexBytes,
        DataType::Timestamp(..) | DataType::Date64 => CellKind::Timestamp,
        DataType::Time32(_) | DataType::Time64(_) => CellKind::Time,
        DataType::Date32 => CellKind::Date,
        _ if ty.is_integer() => CellKind::Integer,
        _ if ty.is_floating() => CellKind::Float,
        _ if ty.is_numeric() => CellKind::Decimal,
        _ => CellKind::Text,
    })
}

fn column_at<'a>(rows: &'a StructArray, path: &str) -> Option<&'a dyn Array> {
    fields::splits(path).find_map(|(name, rest)| {
        let column = rows.column_by_name(name)?;
        rest.map_or(Some(column.as_ref()), |rest| column_at(column.as_struct_opt()?, rest))
    })
}
