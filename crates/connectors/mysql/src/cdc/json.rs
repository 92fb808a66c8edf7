//! MySQL's binary JSON as the text that the server itself prints for it.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mysql::Value;

use super::bytes::Bytes;
use super::values;

/// MySQL limits nesting to 100 levels.
const DEEPEST: usize = 200;

pub fn text(binary: &[u8]) -> Option<String> {
    let Some((&kind, data)) = binary.split_first() else { return Some("null".to_owned()) };
    let mut json = String::new();
    value(kind, data, 0, &mut json).map(|()| json)
}

fn value(kind: u8, data: &[u8], depth: usize, json: &mut String) -> Option<()> {
    let mut bytes = Bytes(data);
    match kind {
        0..=3 if depth < DEEPEST => return container(kind, data, depth, json),
        4 => json.push_str(["null", "true", "false"].get(bytes.little(1)? as usize)?),
        5 => write!(json, "{}", bytes.little(2)? as i16).ok()?,
        7 => write!(json, "{}", bytes.little(4)? as i32).ok()?,
        9 => write!(json, "{}", bytes.little(8)?.cast_signed()).ok()?,
        6 | 8 | 10 => write!(json, "{}", bytes.little(2 << ((kind - 6) / 2))?).ok()?,
        11 => double(f64::from_bits(bytes.little(8)?), json),
        12 => string(counted(&mut bytes)?, json)?,
        15 => opaque(bytes.little(1)?, counted(&mut bytes)?, json)?,
        _ => return None,
    }
    Some(())
}

/// An object or array: its count and size, an entry for each key, one for each value, and then the data they point to.
fn container(kind: u8, data: &[u8], depth: usize, json: &mut String) -> Option<()> {
    let (is_object, width) = (kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 });
    let mut keys = Bytes(data);
    let (count, _size) = (keys.little(width)? as usize, keys.take(width)?);
    let mut entries = Bytes(keys.0.get(if is_object { count * (width + 2) } else { 0 }..)?);
    json.push(if is_object { '{' } else { '[' });
    for at in 0..count {
        json.push_str(if at > 0 { ", " } else { "" });
        if is_object {
            let (start, length) = (keys.little(width)? as usize, keys.little(2)? as usize);
            string(data.get(start..start + length)?, json)?;
            json.push_str(": ");
        }
        let (kind, entry) = (entries.little(1)? as u8, entries.take(width)?);
        let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
        let stored = if is_inline { entry } else { data.get(Bytes(entry).little(width)? as usize..)? };
        value(kind, stored, depth + 1, json)?;
    }
    json.push(if is_object { '}' } else { ']' });
    Some(())
}

/// Bytes prefixed by their length as a varint.
fn counted<'b>(bytes: &mut Bytes<'b>) -> Option<&'b [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = bytes.little(1)?;
        length |= (byte as usize & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.take(length);
        }
    }
    None
}

fn string(bytes: &[u8], json: &mut String) -> Option<()> {
    write!(json, "{}", serde_json::Value::from(std::str::from_utf8(bytes).ok()?)).ok()
}

/// Writes a double as MySQL does, with an exponent only if it is very large or small.
fn double(number: f64, json: &mut String) {
    let (short, plain) = (format!("{number:e}"), format!("{number}"));
    let exponent: i32 = short.rsplit('e').next().and_then(|exponent| exponent.parse().ok()).unwrap_or(0);
    match plain.contains('.') {
        true if exponent >= -15 => json.push_str(&plain),
        false if exponent < 15 => json.extend([&plain, ".0"]),
        _ => json.push_str(&short),
    }
}

/// A value of one of SQL's own types.
fn opaque(column_type: u64, data: &[u8], json: &mut String) -> Option<()> {
    let mut bytes = Bytes(data);
    let mut packed = || {
        let packed = bytes.little(8)?.cast_signed();
        Some((packed < 0, packed.unsigned_abs() >> 24, packed.unsigned_abs() as u32 & 0xff_ffff))
    };
    let moment = match column_type {
        246 => {
            let (precision, scale) = (bytes.little(1)? as usize, bytes.little(1)? as usize);
            return write!(json, "{}", values::decimal(&mut bytes, precision, scale)?).ok();
        }
        11 => packed().map(|(is_negative, packed, micros)| values::time(is_negative, packed, micros))?,
        7 | 10 | 12 => packed().map(|(_, packed, micros)| values::date_time(packed, micros))?,
        _ => {
            // The server breaks its lines after 76 characters.
            let lines: Vec<String> = data.chunks(57).map(|line| STANDARD.encode(line)).collect();
            return write!(json, "\"base64:type{column_type}:{}\"", lines.join("\\n")).ok();
        }
    };
    match moment {
        Value::Date(year, month, day, ..) if column_type == 10 => write!(json, "\"{year:04}-{month:02}-{day:02}\""),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            write!(json, "\"{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}\"")
        }
        Value::Time(is_negative, days, hour, minute, second, micros) => {
            let sign = if is_negative { "-" } else { "" };
            write!(json, "\"{sign}{:02}:{minute:02}:{second:02}.{micros:06}\"", days * 24 + u32::from(hour))
        }
        _ => return None,
    }
    .ok()
}
