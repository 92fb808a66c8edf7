//! `queryAll`. A query that is too long or too complicated is split by its fields, and the parts are joined by `Id`.

use std::collections::HashMap;

use alluvion_core::{Error, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::catalog::{Field, ID, Row, refuse_placeholder};
use crate::client::{Answer, Org, Refusal};

/// A URL and its headers may have 16,384 bytes. This leaves room for the ids.
const LONGEST_FIELDS: usize = 8000;
const IDS_A_QUERY: usize = 200;
const TOO_COMPLICATED: &str = "QUERY_TOO_COMPLICATED";

pub type Take<'t> = &'t mut dyn FnMut(Row, Timestamp) -> Result<()>;

#[derive(Clone)]
pub struct Query<'q> {
    pub object: &'q str,
    /// `Id` is the first, if there is one.
    pub fields: Vec<&'q Field>,
    /// The WHERE clause, including its keyword, or empty.
    pub condition: String,
}

impl Query<'_> {
    pub fn soql(&self) -> String {
        let names: Vec<&str> = self.fields.iter().map(|field| field.name.as_str()).collect();
        format!("SELECT {} FROM {} {}", names.join(","), self.object, self.condition).trim_end().to_owned()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch {
    /// Negative if it is not known.
    total_size: i64,
    done: bool,
    next_records_url: Option<String>,
    records: Vec<Record>,
}

type Record = HashMap<String, Box<RawValue>>;

impl Batch {
    fn total(&self) -> u64 {
        self.total_size.try_into().unwrap_or(0)
    }
}

/// A query whose first rows have come.
pub struct Begun<'q> {
    org: &'q Org,
    /// The first gives the rows, and the others their further fields.
    parts: Vec<Query<'q>>,
    batch: Batch,
    first_rows: Vec<Row>,
    time: Timestamp,
}

/// Nothing is handed on yet, so the caller can still choose Bulk.
pub fn begin<'q>(org: &'q Org, query: &Query<'q>) -> Answer<Begun<'q>> {
    let mut most_fields = query.fields.len();
    loop {
        let parts = split(query, most_fields);
        let widest = parts.iter().map(|part| part.fields.len()).max().unwrap_or(0);
        match begin_with(org, parts)? {
            Err(Refusal { code, .. }) if code == TOO_COMPLICATED && query.fields[0].name == ID && widest > 2 => {
                most_fields = widest.div_ceil(2)
            }
            answer => return Ok(answer),
        }
    }
}

fn begin_with<'q>(org: &'q Org, parts: Vec<Query<'q>>) -> Answer<Begun<'q>> {
    let (mut batch, time) = match ask(org, &parts[0])? {
        Ok(answer) => answer,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let first_rows = rows(&std::mem::take(&mut batch.records), &parts[0].fields)?;
    for part in parts[1..].iter().filter(|_| !first_rows.is_empty()) {
        if let Err(refusal) = ask(org, &Query { condition: "LIMIT 1".to_owned(), ..part.clone() })? {
            return Ok(Err(refusal));
        }
    }
    Ok(Ok(Begun { org, parts, batch, first_rows, time }))
}

fn split<'q>(query: &Query<'q>, most_fields: usize) -> Vec<Query<'q>> {
    let (id, mut parts, mut length) = (query.fields[0], vec![Query { fields: Vec::new(), ..query.clone() }], 0);
    for field in &query.fields {
        length += field.name.len() + "%2C".len();
        match parts.last_mut() {
            Some(part) if id.name != ID || (length <= LONGEST_FIELDS && part.fields.len() < most_fields) => {
                part.fields.push(field)
            }
            _ => {
                parts.push(Query { fields: vec![id, field], ..query.clone() });
                length = field.name.len();
            }
        }
    }
    parts
}

/// The query's first batch, and the server's time.
fn ask(org: &Org, query: &Query<'_>) -> Answer<(Batch, Timestamp)> {
    org.ask(&org.request("queryAll/", &[("q", &query.soql())]), |reply| Ok((reply.json()?, reply.time())))
}

fn rows(records: &[Record], fields: &[&Field]) -> Result<Vec<Row>> {
    let value = |record: &Record, field: &Field| match record.get(&field.name) {
        Some(json) => Ok(field.text_of(json)),
        None => Err(Error::data(format!("Salesforce has given a record without {}", field.name))),
    };
    records.iter().map(|record| fields.iter().map(|field| value(record, field)).collect()).collect()
}

/// Gives the rows of each batch after this one.
fn follow(
    org: &Org,
    mut batch: Batch,
    mut count: u64,
    fields: &[&Field],
    mut take: impl FnMut(Vec<Row>) -> Result<()>,
) -> Result<()> {
    let (total, mut last_path) = (batch.total(), None);
    while let Some(path) = batch
        .next_records_url
        .take()
        .filter(|path| !batch.done && path.starts_with('/') && last_path.as_ref() != Some(path))
    {
        (batch, last_path) = (org.json(&org.request(&path, &[]))??, Some(path));
        count += batch.records.len() as u64;
        take(rows(&batch.records, fields)?)?;
    }
    if batch.done && count >= total {
        return Ok(());
    }
    // This also happens if records are purged during the read, which a retry fixes.
    Err(Error::transient(format!("Salesforce has declared {total} records, and given {count}")))
}

impl Begun<'_> {
    pub fn total(&self) -> u64 {
        self.batch.total()
    }

    pub fn finish(self, is_preview: bool, take: Take<'_>) -> Result<()> {
        let Self { org, parts, batch, first_rows, time } = self;
        let count = first_rows.len() as u64;
        let mut pass_on = |rows: Vec<Row>| {
            let mut rows = rows.into_iter().peekable();
            while rows.peek().is_some() {
                let some = parts[1..]
                    .iter()
                    .try_fold(rows.by_ref().take(IDS_A_QUERY).collect(), |some, part| widened(org, some, part))?;
                some.into_iter().try_for_each(|row| take(row, time))?;
            }
            Ok(())
        };
        pass_on(first_rows)?;
        if is_preview { Ok(()) } else { follow(org, batch, count, &parts[0].fields, pass_on) }
    }
}

/// A record that changes between the parts has the older cursor of the first, and so is read again.
fn widened(org: &Org, mut some: Vec<Row>, part: &Query<'_>) -> Result<Vec<Row>> {
    some.iter().try_for_each(refuse_placeholder)?;
    let ids = some
        .iter()
        .filter_map(|row| row[0].as_deref())
        .filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let query = Query { condition: format!("WHERE Id IN ('{}')", ids.collect::<Vec<_>>().join("','")), ..part.clone() };
    let batch = ask(org, &query)??.0;
    let mut found = rows(&batch.records, &part.fields)?;
    follow(org, batch, found.len() as u64, &part.fields, |rows| {
        found.extend(rows);
        Ok(())
    })?;
    let mut by_id: HashMap<Option<String>, Row> = found.into_iter().map(|mut row| (row.remove(0), row)).collect();
    for row in &mut some {
        let gone = || Error::transient("a record was purged while its fields were read");
        let rest = by_id.remove(&row[0]).ok_or_else(gone)?;
        row.extend(rest);
    }
    Ok(some)
}
