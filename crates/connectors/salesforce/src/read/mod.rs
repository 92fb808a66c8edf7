//! One read of an object: its query, the choice of API, and its bookmark.

pub mod blobs;
pub mod bulk;
pub mod refresh;
pub mod rest;

use std::sync::Arc;

use alluvion_core::{
    Change, Deletes, Envelope, Error, Extract, Extracted, Lookback, Output, Position, Range, Result, Table, Type,
};
use alluvion_source_kit::{Bookmarks, CursorSpec, CursorValue, JsonBlocks, TimeFormat, Watermark, places};
use jiff::{RoundMode, TimestampRound, Unit};

use self::blobs::Blobs;
use self::refresh::Refresh;
use self::rest::{Query, Take};
use crate::catalog::{Field, ID, Layout, Object, Row, refuse_placeholder};
use crate::client::Org;
use crate::config::{Api, SalesforceOptions};

const MOST_BY_REST: u64 = 20_000;
/// A record gets its time before its transaction commits, and that may run for ten minutes.
const LOOKBACK: Lookback = Lookback::Micros(alluvion_source_kit::COMMIT_WAIT_SECONDS.unsigned_abs() * 1_000_000);

pub struct Read<'r> {
    pub org: &'r Org,
    pub object: &'r Object,
    pub options: &'r SalesforceOptions,
    pub table: &'r Table,
}

impl Read<'_> {
    pub fn run(&self, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let (table, is_incremental) = (self.table, self.table.extract == Extract::Incremental);
        let (cursor, key) = (self.cursor()?, self.named(&table.key, "key")?);
        let is_offered =
            |field: &Field| !field.is_compound() && (!field.is_blob() || self.options.blobs != Some(false));
        let is_wanted = |field: &&Field| is_offered(field) && (field.name == ID || !table.never_needs(&field.name));
        let mut fields: Vec<&Field> = self.object.fields.iter().filter(is_wanted).collect();
        // The columns keep the order in which Salesforce describes them.
        let declared = Arc::new(Layout::new(&fields).declared());
        let is_cursor = |field: &Field| cursor.is_some_and(|cursor| cursor.name == field.name);
        fields.sort_by_key(|field| (field.name != ID, !is_cursor(field)));
        let position = position.filter(|_| is_incremental);
        let refresh = Refresh::new(table, &fields, position, self.org.time())?;
        let is_left_out = |field: &&Field| field.is_blob() && !is_offered(field) && !table.never_needs(&field.name);
        if let Some(blob) = self.object.fields.iter().filter(is_left_out).find(|blob| refresh.has_read(blob)) {
            let message = format!("`blobs` is now false, but the table holds the content of {}", blob.name);
            let hint = "run once with --full-refresh, which clears it from the live rows";
            return Err(Error::config(message).hint(hint).at_key("blobs"));
        }
        if refresh.has_new_field {
            output.warn("the object has a new field, so every record is read again".to_owned());
        }
        let spec = CursorSpec {
            table,
            source: format!("{} {}", self.org.id, self.object.name),
            cursor: table.cursor.concat(),
            start: self.options.start.as_deref().filter(|_| cursor.is_some()),
            lookback: table.lookback.or(cursor.filter(|cursor| cursor.ty() == Type::TimestampTz).map(|_| LOOKBACK)),
            format: None,
        };
        let bookmarks = Bookmarks::new(spec, position.filter(|_| !refresh.reads_all), output)?;
        let mut watermark = bookmarks.open(None)?;
        let condition = match &table.range {
            Some(range) => Some(self.within(range)?),
            None => cursor.zip(watermark.floor.as_ref()).map(|(cursor, floor)| condition(cursor, floor)).transpose()?,
        };
        let query = Query { object: &self.object.name, fields, condition: condition.unwrap_or_default() };
        let (layout, cursor_at) = (Layout::new(&query.fields), query.fields.iter().position(|field| is_cursor(field)));
        let mut blocks = JsonBlocks::new(&table.source.name, Some(Envelope { declared, read_at: Vec::new() }));
        // Gives a row's record, unless an earlier run has loaded that.
        let new_record = |row: &Row, began, watermark: &mut Watermark<'_>| {
            (table.key == [ID]).then(|| refuse_placeholder(row)).transpose()?;
            let record = layout.record(row);
            let cursor = cursor_at.and_then(|at| row[at].as_deref()).filter(|text| !text.is_empty());
            watermark.note_time(began);
            let is_new = !is_incremental
                || watermark.is_new(cursor.map(|text| CursorValue::new(text, None)), record.as_bytes())?;
            Ok::<_, Error>(is_new.then_some(record))
        };
        let blobs = Blobs::of(self.org, table, &query);
        if let Some(blobs) = blobs.as_ref().filter(|_| !output.is_preview()) {
            let (mut trial, mut needed) = (bookmarks.open(None)?, 0);
            self.scan(&query, false, &mut |row, began| {
                new_record(&row, began, &mut trial)?.map_or(Ok(()), |_| blobs.reserve(&row, &mut needed))
            })?;
        }
        let warning = self.scan(&query, output.is_preview(), &mut |row, began| {
            let record = match (new_record(&row, began, &mut watermark)?, &blobs) {
                (Some(_), Some(blobs)) => blobs.fill(row, output)?.map(|row| layout.record(&row)),
                (record, _) => record,
            };
            record.map_or(Ok(()), |record| blocks.push(&record, Change::Upsert, output))
        })?;
        warning.into_iter().for_each(|warning| output.warn(warning));
        blocks.flush(output)?;
        let sweeps = table.lists_keys() || (refresh.compares && table.deletes != Deletes::Ignore && !table.is_shared);
        if sweeps && !(bookmarks.is_whole && query.condition.is_empty()) {
            let (layout, keys) = (Layout::new(&key), Query { fields: key, condition: String::new(), ..query });
            self.scan(&keys, false, &mut |row, _| blocks.push(&layout.record(&row), Change::Present, output))?;
            blocks.flush(output)?;
        }
        // After a position, a complete read is swept, which must spare the records before `start`.
        let complete = sweeps || (bookmarks.is_whole && position.is_none() && table.range.is_none());
        bookmarks.close(watermark, true)?;
        Ok(Extracted { position: is_incremental.then(|| refresh.add_to(bookmarks.finish(true))), complete })
    }

    fn named(&self, names: &[String], key: &'static str) -> Result<Vec<&Field>> {
        let all: Vec<&str> = self.object.fields.iter().map(|field| field.name.as_str()).collect();
        let found: Vec<&Field> = places(&all, names, key)?.into_iter().map(|at| &self.object.fields[at]).collect();
        match found.iter().zip(names).find(|(field, name)| field.name != **name) {
            Some((field, name)) => {
                Err(Error::config(format!("the field `{name}` is spelled {}", field.name)).at_key(key))
            }
            None => Ok(found),
        }
    }

    fn cursor(&self) -> Result<Option<&Field>> {
        match self.named(&self.table.cursor, "cursor")?[..] {
            [] => Ok(None),
            [field] if matches!(field.ty(), Type::TimestampTz | Type::Date) || field.ty().is_number() => {
                Ok(Some(field))
            }
            _ => Err(Error::config("a cursor in Salesforce is one field: a time, a date or a number").at_key("cursor")),
        }
    }

    fn within(&self, range: &Range) -> Result<String> {
        let compare = |name: &str, sign: &str, bound: &str| {
            let field = self.named(&[name.to_owned()], "cursor")?[0];
            // Salesforce stores whole seconds, so rounding a bound up to the next second loses nothing.
            let up = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
            let whole = CursorValue::new(bound, None).time().and_then(|time| time.round(up).ok());
            let bound = CursorValue::new(&whole.map_or(bound.to_owned(), |time| time.to_string()), None);
            Ok(format!("{} {sign} {}", field.name, literal(field, &bound)?))
        };
        Ok(format!("WHERE {}", range.condition(compare)?))
    }

    /// Returns a warning if the Bulk API refused the query.
    fn scan(&self, query: &Query<'_>, is_preview: bool, take: Take<'_>) -> Result<Option<String>> {
        if query.fields.is_empty() {
            return Err(Error::config("no field is selected"));
        }
        let fits_csv = !is_preview && query.fields.iter().all(|field| !matches!(field.ty(), Type::Json | Type::Binary));
        let api = if fits_csv { self.options.api.unwrap_or_default() } else { Api::Rest };
        if api != Api::Bulk {
            match rest::begin(self.org, query)? {
                Ok(begun) if api == Api::Auto && begun.total() > MOST_BY_REST => {}
                Err(refusal)
                    if api == Api::Auto && matches!(refusal.code.as_str(), "QUERY_TIMEOUT" | "OPERATION_TOO_LARGE") => {
                }
                begun => return begun?.finish(is_preview, take).map(|()| None),
            }
        }
        let Err(refusal) = bulk::run(self.org, query, take)? else { return Ok(None) };
        rest::begin(self.org, query)??.finish(false, take)?;
        Ok(Some(format!("the object was read by REST, since Bulk gave: {}", Error::from(refusal))))
    }
}

/// Salesforce's own cursors are never null, and asking for that would cost their index.
fn condition(cursor: &Field, floor: &CursorValue) -> Result<String> {
    let (name, value) = (&cursor.name, literal(cursor, floor).map_err(|error| error.at_key("start"))?);
    Ok(format!("WHERE {name} >= {value}{}", if cursor.nillable { format!(" OR {name} = null") } else { String::new() }))
}

/// Only a time or a number gets into the query.
fn literal(cursor: &Field, value: &CursorValue) -> Result<String> {
    let (is_valid, pattern) = match cursor.ty() {
        Type::TimestampTz => (value.time().is_some(), Some("%FT%TZ")),
        Type::Date => (value.time().is_some(), Some("%F")),
        _ => (value.text.parse().is_ok_and(f64::is_finite), None),
    };
    if !is_valid {
        let error = Error::config(format!("`{}` is not a valid value of {}", value.text, cursor.name));
        return Err(error.hint("write a time like 2024-01-01T00:00:00Z"));
    }
    Ok(value.spelled(pattern.map(|pattern| TimeFormat::Pattern(pattern.to_owned())).as_ref()))
}
