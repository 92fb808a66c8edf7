//! Converts values that the log has as bytes or numbers to the text that a query would return. Character sets are
//! converted by the server itself, whose tables differ in small ways from everybody else's.

use std::collections::HashMap;

use alluvion_core::{Error, Result};
use mysql::Value;

use super::changes::Context;
use crate::client::quote_name;
use crate::types::{Column, Kind};

/// A cache of the conversions that the server has done.
#[derive(Default)]
pub struct Strings {
    /// By character set: the bytes of each character that has come, and its text.
    letters: HashMap<String, HashMap<Vec<u8>, String>>,
    /// By table, column and number.
    labels: HashMap<(String, String, u64), String>,
}

pub fn uuid(bytes: &[u8]) -> String {
    let mut text = hex::encode(bytes);
    [20, 16, 12, 8].into_iter().filter(|at| *at < bytes.len() * 2).for_each(|at| text.insert(at, '-'));
    text
}

impl Context<'_> {
    /// `table` is the SQL name of the column's table.
    #[inline]
    pub fn decode(&mut self, value: Value, column: &Column, kind: &Kind, table: &str) -> Result<Value> {
        // The log leaves out the zeros at the end of a value of fixed length.
        let padded = |mut bytes: Vec<u8>, length: usize| {
            bytes.resize(bytes.len().max(length), 0);
            bytes
        };
        Ok(Value::Bytes(match (value, kind) {
            (Value::Bytes(bytes), Kind::Text | Kind::Json) => {
                self.in_utf8(bytes, column.charset.as_deref().unwrap_or("utf8"))?
            }
            (Value::Bytes(bytes), Kind::Binary(length)) => padded(bytes, *length),
            (Value::Bytes(bytes), Kind::Uuid) => uuid(&padded(bytes, 16)).into(),
            (Value::Bytes(bytes), Kind::Address(length)) => {
                let (digits, version) = (hex::encode(padded(bytes, *length)), if *length == 4 { 4 } else { 6 });
                self.session.value(&format!("SELECT CAST(X'{digits}' AS INET{version})"))?.into()
            }
            (Value::UInt(number), Kind::Enum(_) | Kind::Set(_)) => self.labels(number, column, kind, table)?.into(),
            (value, _) => return Ok(value),
        }))
    }

    #[inline]
    fn in_utf8(&mut self, bytes: Vec<u8>, charset: &str) -> Result<Vec<u8>> {
        let is_like_ascii = || !matches!(charset, "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7");
        if charset.starts_with("utf8") || (bytes.is_ascii() && is_like_ascii()) {
            return Ok(bytes);
        }
        let letters = self.strings.letters.entry(charset.to_owned()).or_default();
        let (mut text, mut rest) = (String::new(), bytes.as_slice());
        while !rest.is_empty() {
            let (letter, after) = rest.split_at(width(rest, charset).min(rest.len()));
            if !letters.contains_key(letter) {
                let (digits, name) = (hex::encode(letter), quote_name(charset));
                let sql = format!("SELECT CONVERT(CONVERT(X'{digits}' USING {name}) USING utf8mb4)");
                let invalid = || Error::data(format!("a value is not valid {charset}"));
                let converted = self.session.optional(&sql)?.ok_or_else(invalid)?;
                letters.insert(letter.to_vec(), converted);
            }
            text.push_str(&letters[letter]);
            rest = after;
        }
        Ok(text.into())
    }

    fn labels(&mut self, number: u64, column: &Column, kind: &Kind, table: &str) -> Result<String> {
        let chosen: Option<Vec<&str>> = match kind {
            Kind::Enum(labels) => {
                number.checked_sub(1).map_or(Some(Vec::new()), |at| Some(vec![labels.get(at as usize)?.as_str()]))
            }
            Kind::Set(labels) => {
                (0..64).filter(|bit| number >> bit & 1 == 1).map(|bit| labels.get(bit).map(String::as_str)).collect()
            }
            _ => None,
        };
        let text = chosen
            .ok_or_else(|| Error::data(format!("column {} has a value that is none of its labels", column.name)))?
            .join(",");
        if !text.contains('?')
            || !matches!(column.charset.as_deref(), Some("utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030"))
        {
            return Ok(text);
        }
        // The catalog shows `?` for a four-byte character in a label, so read the label from a row.
        let (name, place) = (quote_name(&column.name), (table.to_owned(), column.name.clone(), number));
        if let Some(known) = self.strings.labels.get(&place) {
            return Ok(known.clone());
        }
        let sql = format!("SELECT {name} FROM {table} WHERE CAST({name} AS UNSIGNED) = {number} LIMIT 1");
        let found = self.session.optional(&sql)?.ok_or_else(|| {
            Error::data(format!(
                "column {} has a label whose `?` may stand for another character, and no row has it any more",
                column.name
            ))
        })?;
        self.strings.labels.insert(place, found.clone());
        Ok(found)
    }
}

/// How many bytes the first character has.
fn width(bytes: &[u8], charset: &str) -> usize {
    match (charset, bytes) {
        ("utf32", _)
        | ("utf16", [0xd8..=0xdb, ..])
        | ("utf16le", [_, 0xd8..=0xdb, ..])
        | ("gb18030", [0x81..=0xff, b'0'..=b'9', ..]) => 4,
        ("ujis" | "eucjpms", [0x8f, ..]) => 3,
        ("ucs2" | "utf16" | "utf16le", _) | ("sjis" | "cp932", [0x81..=0x9f | 0xe0..=0xff, ..]) => 2,
        ("big5" | "euckr" | "gb2312" | "gbk" | "gb18030" | "ujis" | "eucjpms", [0x81..=0xff, ..]) => 2,
        _ => 1,
    }
}
