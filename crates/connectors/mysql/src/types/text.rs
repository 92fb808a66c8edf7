//! Values as the canonical text by which the destination is searched, and in which it answers.

use jiff::civil::DateTime;
use mysql::Value;

use super::Kind;
use super::geometry::geo_json;
use super::rows::{text_of, whole};

/// None if the destination cannot be searched by this value. The usual key types all work.
pub fn to_text(value: &Value, kind: &Kind) -> Option<String> {
    let text = text_of(value, kind)?;
    let text = match kind {
        Kind::Decimal(_) if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        Kind::DateTime => text.replace(' ', "T"),
        Kind::Timestamp => text.replace(' ', "T") + "Z",
        _ => text,
    };
    from_text(&text, kind).map(|_| text)
}

pub fn from_text(text: &str, kind: &Kind) -> Option<Value> {
    match kind {
        Kind::Integer { is_unsigned: true, .. } => text.parse().ok().map(Value::UInt),
        Kind::Integer { .. } => text.parse().ok().map(Value::Int),
        Kind::Decimal(_) => text.parse::<f64>().ok().map(|_| text.into()),
        Kind::Text | Kind::Enum(_) | Kind::Uuid | Kind::Address(_) => Some(text.into()),
        Kind::Binary(_) => hex::decode(text).ok().map(Value::Bytes),
        Kind::Date | Kind::DateTime | Kind::Timestamp => {
            let time: DateTime = text.trim_end_matches('Z').parse().ok()?;
            let [month, day, hour, minute, second] =
                [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i8::cast_unsigned);
            let micros = time.subsec_nanosecond().cast_unsigned() / 1000;
            Some(Value::Date(time.year().try_into().ok()?, month, day, hour, minute, second, micros))
        }
        _ => None,
    }
}

/// Normalizes the destination's text to what [`to_text`] gives for the same value.
pub fn respelled(text: &str, kind: &Kind) -> Option<String> {
    to_text(&from_text(text, kind)?, kind)
}

/// Whether the destination has this text for a value of any type.
pub fn is_stored_as(value: &Value, kind: &Kind, text: Option<&str>) -> bool {
    let Some(text) = text else { return *value == Value::NULL };
    let is_json = |own: &[u8]| {
        let parse = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).ok();
        parse(own).is_some_and(|own| parse(text.as_bytes()) == Some(own))
    };
    match (kind, value) {
        (_, Value::Float(own)) => text.parse() == Ok(*own),
        (_, Value::Double(own)) => text.parse() == Ok(*own),
        (Kind::Bits(1), _) => whole(value, kind).is_some_and(|bit| text.parse() == Ok(bit != 0)),
        (Kind::Bits(_), _) => whole(value, kind).is_some_and(|bits| text.parse() == Ok(bits)),
        (Kind::Json, Value::Bytes(own)) => is_json(own),
        (Kind::Geometry, Value::Bytes(own)) => geo_json(own).is_some_and(|own| is_json(own.as_bytes())),
        (Kind::Time | Kind::Set(_), _) => text_of(value, kind).as_deref() == Some(text),
        _ => to_text(value, kind).is_some_and(|own| respelled(text, kind) == Some(own)),
    }
}
