//! Values as the canonical text by which the destination is searched, for the types that keys have.

use jiff::civil::DateTime;
use mysql::Value;

use crate::rows::text_of;
use crate::types::Kind;

/// None for a value that cannot be searched by.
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
