//! From Postgres's text for a value, in the session's fixed styles, to Alluvion's canonical text.

use std::borrow::Cow;

use alluvion_core::Type;
use alluvion_core::text::year_sign;

use super::{Kind, PgType};

/// Numbers may keep zeros at their end, which the engine takes off where it matters.
pub fn canonical<'t>(text: &'t str, ty: &PgType) -> Cow<'t, str> {
    match ty.kind {
        Kind::Bool => Cow::Borrowed(if text == "t" { "true" } else { "false" }),
        Kind::Bytea => Cow::Borrowed(text.strip_prefix("\\x").unwrap_or(text)),
        Kind::Money => Cow::Owned(amount(text, ty.ty)),
        Kind::Date | Kind::Timestamp => moment(text).map_or(Cow::Borrowed(text), Cow::Owned),
        Kind::Interval => {
            parse_interval(text).map_or(Cow::Borrowed(text), |(m, d, micros)| Cow::Owned(interval(m, d, micros)))
        }
        _ => Cow::Borrowed(text),
    }
}

/// Whatever its signs and separators, a currency's text has all its decimals: `(1.234,500 KD)` is `-1234.500`.
fn amount(text: &str, ty: Type) -> String {
    let scale = if let Type::Decimal { scale, .. } = ty { usize::from(scale) } else { 0 };
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    let sign = if text.contains(['-', '\u{2212}', '(']) { "-" } else { "" };
    format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
}

/// Reads the quoted string at the start of an hstore's or an array's text, and gives what follows it too.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut value, mut letters) = (String::new(), text.strip_prefix('"')?.chars());
    loop {
        match letters.next()? {
            '"' => return Some((value, letters.as_str())),
            '\\' => value.push(letters.next()?),
            letter => value.push(letter),
        }
    }
}

/// `"a"=>"b", "c"=>NULL` as a JSON object.
pub fn hstore(text: &str) -> Option<String> {
    let (mut members, mut rest) = (serde_json::Map::new(), text);
    while !rest.is_empty() {
        let (key, after) = quoted(rest)?;
        let after = after.strip_prefix("=>")?;
        let (value, after) = match after.strip_prefix("NULL") {
            Some(after) => (None, after),
            None => quoted(after).map(|(value, after)| (Some(value), after))?,
        };
        members.insert(key, value.into());
        rest = after.trim_start_matches(", ");
    }
    Some(serde_json::Value::Object(members).to_string())
}

/// `0044-03-15 12:00:00+00 BC` is `-0043-03-15T12:00:00Z`. None for infinity.
fn moment(text: &str) -> Option<String> {
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true));
    let (year, rest) = text.split_once('-')?;
    let year = year.parse::<i64>().ok().map(|year| if is_bc { 1 - year } else { year })?;
    let (rest, zone) = rest.strip_suffix("+00").map_or((rest, ""), |rest| (rest, "Z"));
    Some(format!("{}{:04}-{}{zone}", year_sign(year), year.abs(), rest.replace(' ', "T")))
}

/// `1 year 2 mons -3 days +04:05:06.5` as months, days and microseconds.
fn parse_interval(text: &str) -> Option<(i64, i64, i128)> {
    let (mut months, mut days, mut micros) = (0, 0, 0);
    let mut words = text.split(' ');
    while let Some(word) = words.next() {
        let Some((hours, rest)) = word.split_once(':') else {
            let count: i64 = word.parse().ok()?;
            match words.next()?.trim_end_matches('s') {
                "year" => months += count.checked_mul(12)?,
                "mon" => months += count,
                _ => days += count,
            }
            continue;
        };
        let (minutes, seconds) = rest.split_once(':')?;
        let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
        let number = |text: &str| text.parse::<i64>().ok().map(|number| i128::from(number).abs());
        let seconds = (number(hours)? * 60 + number(minutes)?) * 60 + number(seconds)?;
        micros =
            (seconds * 1_000_000 + number(&format!("{fraction:0<6}"))?) * if word.starts_with('-') { -1 } else { 1 };
    }
    Some((months, days, micros))
}

pub fn interval(months: i64, days: i64, micros: i128) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let seconds = format!("{}.{:06}", micros.abs() / 1_000_000, micros.abs() % 1_000_000);
    format!("P{months}M{days}DT{sign}{}S", seconds.trim_end_matches('0').trim_end_matches('.'))
}

/// A part of an array's text.
pub enum Piece<'t> {
    Open,
    Close,
    Element(Option<Cow<'t, str>>),
}

/// The pieces of `{{1,NULL},{"a \"b\"",c}}`, after its bounds if it has any.
pub fn pieces(text: &str, delimiter: char) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = text.find('{').map_or("", |start| &text[start..]);
    std::iter::from_fn(move || {
        rest = rest.strip_prefix(delimiter).unwrap_or(rest);
        let (piece, length) = match rest.chars().next()? {
            '{' => (Piece::Open, 1),
            '}' => (Piece::Close, 1),
            '"' => {
                let (element, after) = quoted(rest)?;
                (Piece::Element(Some(Cow::Owned(element))), rest.len() - after.len())
            }
            _ => {
                let end = rest.find([delimiter, '}']).unwrap_or(rest.len());
                (Piece::Element(Some(Cow::Borrowed(&rest[..end])).filter(|word| word != "NULL")), end)
            }
        };
        rest = &rest[length..];
        Some(piece)
    })
}

/// Writes an array as JSON, and gives its dimensions: 0 if it is empty.
pub fn write_array(text: &str, element: &PgType, delimiter: char, json: &mut String) -> u8 {
    let is_bare = element.ty.is_number() || element.ty == Type::Boolean;
    for piece in pieces(text, delimiter) {
        if !matches!(piece, Piece::Close) && !json.is_empty() && !json.ends_with('[') {
            json.push(',');
        }
        match piece {
            Piece::Open => json.push('['),
            Piece::Close => json.push(']'),
            Piece::Element(None) => json.push_str("null"),
            Piece::Element(Some(text)) if is_bare => json.push_str(&canonical(&text, element)),
            Piece::Element(Some(text)) => {
                json.push_str(&serde_json::Value::from(canonical(&text, element)).to_string())
            }
        }
    }
    if json == "[]" { 0 } else { json.bytes().take_while(|byte| *byte == b'[').count() as u8 }
}
