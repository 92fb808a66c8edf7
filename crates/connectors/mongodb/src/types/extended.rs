//! Whole BSON values as text: as JSON that tells their types apart, and in a form that a position can hold.

use alluvion_core::{Error, Result};
use mongodb::bson::{Bson, Decimal128, Document, RawBsonRef, RawDocumentBuf, doc};
use serde_json::{Value, json};

pub type Read<T> = mongodb::bson::error::Result<T>;

/// Modelled on MongoDB's Extended JSON. Stored keys are made of it, so the format must not change.
pub fn json(value: RawBsonRef<'_>) -> Read<Value> {
    Ok(match value {
        RawBsonRef::Null | RawBsonRef::Undefined => Value::Null,
        RawBsonRef::Boolean(flag) => flag.into(),
        RawBsonRef::Int32(number) => number.into(),
        RawBsonRef::Int64(number) => number.into(),
        // To the server, 5.0 is the id 5.
        RawBsonRef::Double(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => (number as i64).into(),
        RawBsonRef::Double(number) if number.is_finite() => number.into(),
        RawBsonRef::Double(number) => json!({"$numberDouble": double(number)}),
        RawBsonRef::Decimal128(number) => {
            let text = decimal(number);
            let has_fraction = text.contains('.') && !text.contains('E');
            let shortest = if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
            shortest.parse::<i64>().map_or_else(|_| json!({"$numberDecimal": shortest}), Value::from)
        }
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => text.into(),
        RawBsonRef::ObjectId(id) => json!({"$oid": id.to_hex()}),
        RawBsonRef::DateTime(time) => json!({"$date": time.timestamp_millis()}),
        RawBsonRef::Timestamp(time) => json!({"$timestamp": {"t": time.time, "i": time.increment}}),
        RawBsonRef::Binary(binary) => {
            json!({"$binary": {"hex": hex::encode(binary.bytes), "subType": u8::from(binary.subtype)}})
        }
        RawBsonRef::RegularExpression(regex) => {
            json!({"$regularExpression": {"pattern": regex.pattern.as_str(), "options": regex.options.as_str()}})
        }
        RawBsonRef::JavaScriptCode(code) => json!({"$code": code}),
        RawBsonRef::JavaScriptCodeWithScope(code) => {
            json!({"$code": code.code, "$scope": json(RawBsonRef::Document(code.scope))?})
        }
        RawBsonRef::MinKey => json!({"$minKey": 1}),
        RawBsonRef::MaxKey => json!({"$maxKey": 1}),
        RawBsonRef::DbPointer(_) => json!({"$dbPointer": Bson::try_from(value)?.to_string()}),
        RawBsonRef::Array(items) => items.into_iter().map(|item| json(item?)).collect::<Read<_>>()?,
        RawBsonRef::Document(members) => {
            let member = |member: Read<(&mongodb::bson::raw::CStr, _)>| {
                member.and_then(|(name, value)| Ok((name.as_str().to_owned(), json(value)?)))
            };
            Value::Object(members.iter().map(member).collect::<Read<_>>()?)
        }
    })
}

/// Without an exponent, unless that is vast.
pub fn decimal(number: Decimal128) -> String {
    let text = number.to_string();
    let Some((digits, exponent)) = text.split_once('E') else { return text };
    let Ok(exponent @ -38..=38) = exponent.parse::<isize>() else { return text };
    let (sign, digits) = (if digits.starts_with('-') { "-" } else { "" }, digits.replace(['-', '.'], ""));
    match usize::try_from(exponent) {
        Ok(_) if digits == "0" => digits,
        Ok(zeros) => format!("{sign}{digits:0<0$}", zeros + 1),
        Err(_) => format!("{sign}0.{}{digits}", "0".repeat(exponent.unsigned_abs() - 1)),
    }
}

pub fn double(number: f64) -> String {
    format!("{number:?}").replace("inf", "Infinity")
}

/// The hex of a document that has only this value. Stored in positions, so the format must not change.
pub fn pack(value: Bson) -> Option<String> {
    RawDocumentBuf::try_from(&doc! {"v": value}).ok().map(|document| hex::encode(document.as_bytes()))
}

pub fn unpack(text: &str) -> Result<Bson> {
    let value = hex::decode(text).ok().and_then(|bytes| Document::from_reader(bytes.as_slice()).ok()?.remove("v"));
    value.ok_or_else(|| {
        Error::conflict("the stored position is not that of a MongoDB source").hint("run once with --full-refresh")
    })
}
