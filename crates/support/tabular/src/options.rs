//! How text and cells are read. Each option that is left out is worked out from the content.

use alluvion_core::text::Encoding;
use alluvion_core::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// 03/04/2025 is 3 April.
    Dmy,
    /// 03/04/2025 is 4 March.
    Mdy,
    /// Only dates that start with their year, such as 2025/04/03.
    Ymd,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GridOptions {
    /// The text encoding, such as `windows-1252` or `shift_jis`. A byte-order mark overrules it. Default: UTF-8.
    pub encoding: Option<String>,
    /// CSV: the character between cells, or `tab`. Default: comma, semicolon, tab or `|`, by content.
    pub delimiter: Option<String>,
    /// CSV: the character around quoted cells, or `none`. Default: `"`.
    pub quote: Option<String>,
    /// CSV: the character before a quote that is part of the text, or `\` for a database's dump. Default: quotes are doubled.
    pub escape: Option<String>,
    /// CSV and sheets: whether the first row names the columns. Default: true.
    pub header: Option<bool>,
    /// CSV: whether a row with too few cells is filled with nulls. Default: it is a bad record.
    pub ragged: Option<bool>,
    /// CSV and sheets: how many rows the header has. Their cells are joined into names. Default: 1.
    pub header_rows: Option<usize>,
    /// CSV and sheets: how many lines lie above the header. Default: titles and `#` comments are skipped.
    pub skip_rows: Option<usize>,
    /// CSV and sheets: how many rows at the end are left out; 0 keeps every row. Default: only rows of totals are left out.
    pub skip_footer: Option<usize>,
    /// CSV and sheets: the decimal mark, `.` or `,`. Default: by the column's numbers.
    pub decimal: Option<String>,
    /// CSV and sheets: the mark between thousands: `,`, `.`, `'`, `space` or `none`. Default: by the column's numbers.
    pub thousands: Option<String>,
    /// CSV and sheets: how to read a date such as 03/04/2025. Default: by the column's dates.
    pub date_order: Option<DateOrder>,
    /// CSV and sheets: texts that mean null, such as `NULL` or `n/a`, in addition to the empty cell.
    pub null_values: Option<Vec<String>>,
    /// CSV and sheets: whether to remove the spaces around text. Default: text is kept as written.
    pub trim: Option<bool>,
    /// CSV and sheets: whether every column without a declared type is text. Default: types are found from the values.
    pub all_text: Option<bool>,
}

impl GridOptions {
    pub fn check(&self) -> Result<()> {
        if self.header_rows.is_some_and(|rows| !(1..=100).contains(&rows) || self.header == Some(false)) {
            let hint = "for a file with none, set only `header: false`";
            return Err(refuse_option("header_rows", "needs a header of 1 to 100 rows", hint));
        }
        self.text_encoding()?;
        let (delimiter, quote, escape) = (self.delimiter_byte()?, self.quote_byte()?, self.escape_byte()?);
        if delimiter.is_some() && (delimiter == quote.unwrap_or(Some(b'"')) || Some(delimiter) == escape) {
            return Err(refuse_option("delimiter", "is also the quote or the escape", "give each its own character"));
        }
        let (decimal, thousands) = (self.decimal_mark()?, self.thousands_mark()?);
        if decimal.is_some() && Some(decimal) == thousands {
            return Err(refuse_option("thousands", "is also the decimal mark", "give each its own character"));
        }
        Ok(())
    }

    /// The options that are set, by key. Stored in the destination, so the format must stay readable.
    pub fn stored(&self) -> Map<String, Value> {
        let Ok(Value::Object(all)) = serde_json::to_value(self) else { return Map::new() };
        all.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    pub fn text_encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        let spellings = [label.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
        let found = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        let hint = "use a name such as utf-8, utf-16le, windows-1252, iso-8859-2, macintosh, shift_jis or gbk";
        found.map(Some).ok_or_else(|| refuse_option("encoding", &format!("is `{label}`, which is not known"), hint))
    }

    pub(crate) fn delimiter_byte(&self) -> Result<Option<u8>> {
        match character("delimiter", self.delimiter.as_deref())? {
            Some(None) => Err(refuse_option("delimiter", "is empty", "give one character, or `tab`")),
            other => Ok(other.flatten()),
        }
    }

    /// `Some(None)` turns quoting off.
    pub(crate) fn quote_byte(&self) -> Result<Option<Option<u8>>> {
        character("quote", self.quote.as_deref())
    }

    pub(crate) fn escape_byte(&self) -> Result<Option<Option<u8>>> {
        character("escape", self.escape.as_deref())
    }

    pub(crate) fn decimal_mark(&self) -> Result<Option<u8>> {
        match self.decimal.as_deref() {
            None => Ok(None),
            Some(".") => Ok(Some(b'.')),
            Some(",") => Ok(Some(b',')),
            Some(_) => Err(refuse_option("decimal", "is not a decimal mark", "use \".\" or \",\"")),
        }
    }

    pub(crate) fn thousands_mark(&self) -> Result<Option<Option<u8>>> {
        match character("thousands", self.thousands.as_deref()) {
            Ok(mark @ (None | Some(None | Some(b',' | b'.' | b'\'' | b' ')))) => Ok(mark),
            _ => {
                Err(refuse_option("thousands", "is not a thousands mark", "use \",\", \".\", \"'\", `space` or `none`"))
            }
        }
    }
}

fn character(key: &'static str, text: Option<&str>) -> Result<Option<Option<u8>>> {
    let Some(text) = text else { return Ok(None) };
    Ok(Some(match text.as_bytes() {
        b"" | b"none" => None,
        b"tab" | b"\\t" => Some(b'\t'),
        b"space" => Some(b' '),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => return Err(refuse_option(key, &format!("is {text:?}, not one ASCII character"), "give one, or `tab`")),
    }))
}

pub fn refuse_option(key: &'static str, fault: &str, hint: &str) -> Error {
    Error::config(format!("`{key}` (--{}) {fault}", key.replace('_', "-"))).hint(hint).at_key(key)
}

/// An option as a message names it, for the project file and for the command line.
pub fn setting(key: &str, value: impl std::fmt::Display) -> String {
    let value = value.to_string();
    let is_word =
        value.starts_with(char::is_alphanumeric) && value.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let value = if is_word { value } else { format!("'{value}'") };
    format!("`{key}: {value}` (--{} {value})", key.replace('_', "-"))
}
