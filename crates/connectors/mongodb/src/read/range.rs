//! The filter for a range of the cursor. MongoDB compares only values of one type, so the bounds are tried as each type that
//! they can stand for: a date also as the time in an ObjectId, or in a string.

use alluvion_core::{Error, Range, Result};
use alluvion_source_kit::CursorValue;
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Bson, DateTime, Document, Timestamp, doc};

use super::bounds::{ISO_TIME, as_date, least_text};
use crate::catalog::Collection;
use crate::client::Server;
use crate::types::Shape;

type Reading = fn(&str) -> Option<Bson>;

/// By the name that `$type` has for them.
const READINGS: [(&str, Reading); 4] = [
    ("date", |text| date(text).map(Bson::from)),
    ("timestamp", |text| Some(Timestamp { time: seconds(text)?, increment: 0 }.into())),
    ("objectId", |text| {
        let of_time = || Some(ObjectId::from_parts(seconds(text)?, [0; 5], [0; 3]));
        ObjectId::parse_str(text).ok().or_else(of_time).map(Bson::from)
    }),
    ("number", |text| {
        let fraction = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Bson::Double);
        text.parse().ok().map(Bson::Int64).or_else(fraction)
    }),
];

pub fn filter(range: &Range, shape: Shape, collection: &Collection, server: &Server) -> Result<Document> {
    let mut clauses = Vec::new();
    for field in &range.fields {
        let (path, mut types) = (shape.path(field), vec!["string"]);
        for (name, reading) in READINGS {
            if let Some(bounds) = bounds(range, reading) {
                types.push(name);
                clauses.push(doc! {path: bounds});
            }
        }
        clauses.push(of_strings(range, path));
        let has = |test: Document| {
            collection
                .first(server, doc! {"filter": {path: test}, "projection": {path: 1}})
                .map(|found| found.is_some())
        };
        if !has(doc! {"$type": types})? && has(doc! {"$ne": null})? {
            return Err(Error::config(format!("{range} does not suit the values of `{field}`"))
                .hint("give two dates or times, two numbers, or two ObjectIds, as the field has them"));
        }
    }
    Ok(doc! {"$or": clauses})
}

/// None unless all bounds can be read in this way.
fn bounds(range: &Range, reading: Reading) -> Option<Document> {
    range.bounds().map(|(sign, text)| Some((operator(sign).to_owned(), reading(text)?))).collect()
}

fn operator(sign: &str) -> &'static str {
    match sign {
        ">=" => "$gte",
        "<=" => "$lte",
        _ => "$lt",
    }
}

/// Strings that are times compare as instants, whatever their offsets.
fn of_strings(range: &Range, path: &str) -> Document {
    let (Some(start), Some(times)) = (date(&range.start), bounds(range, |text| date(text).map(Bson::from))) else {
        return doc! {path: bounds(range, |text| Some(text.into()))};
    };
    let tests: Vec<Document> =
        times.into_iter().map(|(sign, time)| doc! {sign: [as_date(path, Bson::Null), time]}).collect();
    doc! {path: {"$gte": least_text(start), "$regex": ISO_TIME}, "$expr": {"$and": tests}}
}

/// The time in this many nanoseconds, rounded up, since no stored value lies in between.
fn count(text: &str, unit: i128) -> Option<i64> {
    (CursorValue::new(text, None).time()?.as_nanosecond() + unit - 1).div_euclid(unit).try_into().ok()
}

fn date(text: &str) -> Option<DateTime> {
    count(text, 1_000_000).map(DateTime::from_millis)
}

fn seconds(text: &str) -> Option<u32> {
    count(text, 1_000_000_000).map(|seconds| seconds.max(0).try_into().unwrap_or(u32::MAX))
}
