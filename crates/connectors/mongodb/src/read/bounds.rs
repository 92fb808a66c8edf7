//! The documents of a cursor's [`Window`], both as a filter and as a test of one document.
//!
//! MongoDB compares only values of one type. So the window is all that is *not below* its floor, which takes in values of
//! other types, and no document is missed for the type of its cursor. Strings that are ISO times compare as instants.

use alluvion_core::{Lookback, Result};
use alluvion_source_kit::{CursorKind, Part, Side, Window, look_backs};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Bson, DateTime, Document, RawBsonRef, RawDocument, doc};

use crate::types::extended::{pack, unpack};

/// The forms that the server and [`instant_of`] read alike.
pub const ISO_TIME: &str = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$";

#[derive(PartialEq)]
pub struct Bounds(Vec<Field>);

#[derive(PartialEq)]
struct Field {
    path: String,
    /// With the lookback already subtracted.
    floor: Option<Bound>,
    high: Option<Bound>,
}

#[derive(PartialEq)]
enum Bound {
    Value(Bson),
    /// A time that is stored as a string.
    Instant(DateTime),
}

impl Bounds {
    /// Without `by_instant`, all strings compare as text.
    pub fn new(paths: &[&str], window: &Window, lookback: Option<Lookback>, by_instant: bool) -> Result<Self> {
        let unpacked = |values: &[Option<String>]| {
            values.iter().map(|value| value.as_deref().map(unpack).transpose()).collect::<Result<Vec<_>>>()
        };
        let (floors, highs) = (unpacked(&window.floor)?, unpacked(&window.high)?);
        let kinds = highs.iter().map(|high| high.as_ref().map_or(CursorKind::Other, kind_of));
        let sizes = look_backs(lookback.filter(|_| !highs.contains(&None)), kinds)?;
        let bound = |value: Bson| instant_of(&value).filter(|_| by_instant).map_or(Bound::Value(value), Bound::Instant);
        let field = |at: usize| {
            let size = sizes.get(at).copied().flatten().unwrap_or(0).try_into().unwrap_or(i64::MAX);
            Field {
                path: paths[at].to_owned(),
                floor: floors.get(at).cloned().flatten().map(|floor| bound(lowered(floor, size))),
                high: highs.get(at).cloned().flatten().map(bound),
            }
        };
        Ok(Self((0..paths.len()).map(field).collect()))
    }

    pub fn has_floor_of(&self, other: &Self) -> bool {
        self.0.iter().map(|field| &field.floor).eq(other.0.iter().map(|field| &field.floor))
    }

    /// The filter for one part of this window. `next` is the following window.
    pub fn filter(&self, part: Part, next: &Self) -> Document {
        match part {
            Part::Behind => doc! {"$and": [self.inside()], "$nor": [self.ahead()]},
            Part::Kept => doc! {"$and": [self.inside(), next.inside()], "$nor": [self.ahead()]},
            Part::Gained => doc! {"$and": [next.inside()], "$nor": [self.inside(), self.ahead()]},
            Part::Ahead => self.ahead(),
        }
    }

    fn inside(&self) -> Document {
        let all_null: Document = self.0.iter().map(|field| (field.path.clone(), Bson::Null)).collect();
        let reached = self.0.iter().map(|Field { path, floor, .. }| match floor {
            None => doc! {path: {"$ne": null}},
            Some(Bound::Value(floor)) => doc! {path: {"$ne": null, "$not": {"$lt": floor}}},
            Some(Bound::Instant(floor)) => doc! {
                path: {"$ne": null, "$not": {"$lt": least_text(*floor)}},
                "$nor": [{path: {"$regex": ISO_TIME}, "$expr": {"$lt": [as_date(path, (*floor).into()), floor]}}],
            },
        });
        doc! {"$or": reached.chain([all_null]).collect::<Vec<_>>()}
    }

    fn ahead(&self) -> Document {
        let passed = self.0.iter().map(|Field { path, high, .. }| {
            let is_single = doc! {"$not": [{"$isArray": [format!("${path}")]}]};
            match high {
                None => doc! {path: {"$ne": null}, "$expr": is_single},
                Some(Bound::Value(high)) => doc! {path: {"$gt": high}, "$expr": is_single},
                Some(Bound::Instant(high)) => doc! {
                    path: {"$gte": least_text(*high), "$regex": ISO_TIME},
                    "$expr": {"$gt": [as_date(path, (*high).into()), high]},
                },
            }
        });
        doc! {"$or": passed.collect::<Vec<_>>()}
    }

    /// None if the document is not in the window.
    pub fn side_of(&self, document: &RawDocument) -> Option<Side> {
        let values: Vec<(&Field, Bson)> = self.values(document).collect();
        let is_ahead = |(field, value): &(&Field, Bson)| match &field.high {
            None => !matches!(value, Bson::Array(_)),
            Some(Bound::Value(high)) => is_below(high, value),
            Some(Bound::Instant(high)) => instant_of(value).is_some_and(|time| time > *high),
        };
        let is_outside = |(field, value): &(&Field, Bson)| match &field.floor {
            None => false,
            Some(Bound::Value(floor)) => is_below(value, floor),
            Some(Bound::Instant(floor)) => {
                instant_of(value).map_or_else(|| is_below(value, &least_text(*floor).into()), |time| time < *floor)
            }
        };
        if values.iter().any(is_ahead) {
            return Some(Side::Ahead);
        }
        (values.is_empty() || !values.iter().all(is_outside)).then_some(Side::Behind)
    }

    /// The document's values of the cursor, as bytes.
    pub fn cursor_of(&self, document: &RawDocument) -> Vec<u8> {
        self.values(document).filter_map(|(_, value)| pack(value)).flat_map(String::into_bytes).collect()
    }

    /// The document's non-null cursor values.
    fn values<'b>(&'b self, document: &RawDocument) -> impl Iterator<Item = (&'b Field, Bson)> {
        self.0.iter().filter_map(move |field| {
            let mut names = field.path.split('.');
            let value =
                names.try_fold(RawBsonRef::Document(document), |value, name| value.as_document()?.get(name).ok()?);
            Some((field, Bson::try_from(value.filter(|value| *value != RawBsonRef::Null)?).ok()?))
        })
    }
}

pub fn kind_of(value: &Bson) -> CursorKind {
    match value {
        Bson::DateTime(_) | Bson::ObjectId(_) => CursorKind::Time,
        Bson::String(_) if instant_of(value).is_some() => CursorKind::Time,
        Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) => CursorKind::Number,
        _ => CursorKind::Other,
    }
}

/// The time that a string spells, in whole milliseconds as the server reads it. One without an offset counts as UTC.
pub fn instant_of(value: &Bson) -> Option<DateTime> {
    let text = value.as_str().filter(|text| text.as_bytes().get(4) == Some(&b'-'))?;
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"-+:.T Z".contains(&byte));
    let has_minutes = text.len() == 10 || text.as_bytes().get(13) == Some(&b':');
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_utc).filter(|_| is_plain && has_minutes)?;
    Some(DateTime::from_millis(time.as_nanosecond().div_euclid(1_000_000).try_into().ok()?))
}

/// A lower bound on the text of any later time, whatever its offset. It lets the server use an index.
pub fn least_text(time: DateTime) -> String {
    let day_before = Timestamp::from_millisecond(time.timestamp_millis())
        .and_then(|time| time.checked_sub(SignedDuration::from_hours(24)));
    day_before.map(|day| day.strftime("%F").to_string()).unwrap_or_default()
}

/// The expression for a field's time.
pub fn as_date(path: &str, otherwise: Bson) -> Document {
    doc! {"$convert": {"input": format!("${path}"), "to": "date", "onError": otherwise.clone(), "onNull": otherwise}}
}

/// Lowers a floor by `size`, which is a count for a number and microseconds for a time.
pub fn lowered(floor: Bson, size: i64) -> Bson {
    let earlier = |time: DateTime| DateTime::from_millis(time.timestamp_millis().saturating_sub(size / 1000));
    match floor {
        _ if size == 0 => floor,
        Bson::DateTime(time) => earlier(time).into(),
        Bson::String(_) => {
            instant_of(&floor).map_or(floor, |time| earlier(time).try_to_rfc3339_string().unwrap_or_default().into())
        }
        Bson::ObjectId(id) => {
            let seconds = (id.timestamp().timestamp_millis() / 1000 - size / 1_000_000).try_into().unwrap_or(0);
            ObjectId::from_parts(seconds, [0; 5], [0; 3]).into()
        }
        Bson::Int32(number) => i64::from(number).saturating_sub(size).into(),
        Bson::Int64(number) => number.saturating_sub(size).into(),
        Bson::Double(number) => (number - size as f64).into(),
        other => other,
    }
}

fn is_below(value: &Bson, floor: &Bson) -> bool {
    let whole = |value: &Bson| value.as_i64().or(value.as_i32().map(i64::from));
    let number = |value: &Bson| match value {
        Bson::Decimal128(number) => number.to_string().parse().ok(),
        _ => value.as_f64().or(whole(value).map(|whole| whole as f64)),
    };
    match (value, floor) {
        (Bson::DateTime(value), Bson::DateTime(floor)) => value < floor,
        (Bson::Timestamp(value), Bson::Timestamp(floor)) => value < floor,
        (Bson::ObjectId(value), Bson::ObjectId(floor)) => value < floor,
        (Bson::String(value), Bson::String(floor)) => value < floor,
        _ => whole(value).zip(whole(floor)).map_or_else(
            || number(value).zip(number(floor)).is_some_and(|(value, floor)| value < floor),
            |(value, floor)| value < floor,
        ),
    }
}
