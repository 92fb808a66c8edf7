//! How a table's files are read. Each option that is left out is worked out from the file.

use alluvion_core::text::Encoding;
use alluvion_core::{Error, Result};
use fancy_regex::Regex;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::client::StoredFile;
use crate::{Sheets, kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// JSON Lines: one object a line.
    Jsonl,
    /// An array of objects, or one object.
    Json,
    Csv,
    Tsv,
    Parquet,
    /// An Excel workbook.
    Xlsx,
    /// An Excel workbook in the format of 1997.
    Xls,
    /// An Excel workbook in the binary format.
    Xlsb,
    /// An OpenDocument spreadsheet.
    Ods,
}

impl Format {
    pub(crate) fn is_workbook(self) -> bool {
        matches!(self, Self::Xlsx | Self::Xls | Self::Xlsb | Self::Ods)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangedFiles {
    /// The file has been corrected: its rows take the place of its earlier ones.
    Replace,
    /// The name has been used for other data: the earlier rows stay.
    Add,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// 03/04/2025 is 3 April.
    Dmy,
    /// 03/04/2025 is 4 March.
    Mdy,
    /// Only dates that start with their year, such as 2025/04/03.
    Ymd,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileOptions {
    /// A file, folder or glob, relative to the source's location. All its files feed this one table. For an API: the endpoint.
    pub path: Option<String>,
    /// Only the files in whose path or key this regular expression is found.
    pub pattern: Option<String>,
    /// Only the files that were last changed after this date or time.
    pub modified_after: Option<String>,
    /// Whether the oldest file is read first. Default: the files are read in the order of their paths.
    pub oldest_first: Option<bool>,
    /// Under `extract: incremental`: what becomes of a loaded file's rows when it changes. Default: they are replaced, but a doubtful case stops.
    pub changed_files: Option<ChangedFiles>,
    /// The files' format. Default: by the name's ending, else by content.
    pub format: Option<Format>,
    /// The files' compression. Default: by content.
    pub compression: Option<Compression>,
    /// The text encoding, such as `windows-1252` or `shift_jis`. A byte-order mark overrules it. Default: UTF-8.
    pub encoding: Option<String>,
    /// JSON: the dotted path of the array that holds the records, such as `data.items`.
    pub records: Option<String>,
    /// Workbooks: the sheets that feed the table, by a name, a glob or a list of them. Default: a table for each sheet.
    pub sheet: Option<Sheets>,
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
    /// CSV and sheets: how many rows at the end are left out; 0 keeps even totals. Default: only rows of totals are.
    pub skip_footer: Option<usize>,
    /// CSV and sheets: the decimal mark, `.` or `,`. Default: by the column's numbers.
    pub decimal: Option<String>,
    /// CSV and sheets: the mark between thousands: `,`, `.`, `'`, `space` or `none`. Default: by the column's numbers.
    pub thousands: Option<String>,
    /// CSV and sheets: how to read a date such as 03/04/2025. Default: by the column's dates.
    pub date_order: Option<DateOrder>,
    /// CSV and sheets: texts that mean null, such as `NULL` or `n/a`, beside the empty cell.
    pub null_values: Option<Vec<String>>,
    /// CSV and sheets: whether to remove the spaces around text. Default: text is kept as written.
    pub trim: Option<bool>,
    /// CSV and sheets: whether every column without a declared type is text. Default: types are found from the values.
    pub all_text: Option<bool>,
    /// Whether to add `_sdc_source_bucket`, `_sdc_source_file` and `_sdc_source_lineno`.
    pub source_columns: Option<bool>,
    /// Whether `key=value` folders become columns. Default: true.
    pub partitions: Option<bool>,
    /// The table is loaded incrementally, so its folder may be empty for now.
    #[serde(skip)]
    pub may_be_empty: bool,
}

impl FileOptions {
    /// The format that the option or the file's name says.
    pub(crate) fn format_of(&self, file: &StoredFile) -> Option<Format> {
        self.format.or_else(|| kind::format_of(&file.name))
    }

    /// Whether the table's files are chosen by the options, and not by the table's name.
    pub(crate) fn selects_files(&self) -> bool {
        self.path.is_some() || self.pattern.is_some()
    }

    pub fn check(&self) -> Result<()> {
        if self.path.as_deref() == Some("") {
            return Err(refuse("path", "is empty", "name a file, a folder or a glob"));
        }
        if let Some(records) = &self.records {
            if records.split('.').any(str::is_empty) {
                return Err(refuse("records", "is not a dotted path", "write it like `data.items`"));
            }
            if !matches!(self.format, None | Some(Format::Json | Format::Jsonl)) {
                return Err(refuse("records", "applies to JSON only", "remove it, or change `format` (--format)"));
            }
        }
        if self.sheet.as_ref().is_some_and(|sheets| sheets.written().is_empty()) {
            return Err(refuse("sheet", "is empty", "name a sheet, or remove it"));
        }
        if self.header_rows.is_some_and(|rows| !(1..=100).contains(&rows) || self.header == Some(false)) {
            let hint = "for a file with none, set only `header: false`";
            return Err(refuse("header_rows", "needs a header of 1 to 100 rows", hint));
        }
        self.text_encoding()?;
        self.filter()?;
        let (delimiter, quote, escape) = (self.delimiter_byte()?, self.quote_byte()?, self.escape_byte()?);
        if delimiter.is_some() && (delimiter == quote.unwrap_or(Some(b'"')) || Some(delimiter) == escape) {
            return Err(refuse("delimiter", "is also the quote or the escape", "give each its own character"));
        }
        let (decimal, thousands) = (self.decimal_mark()?, self.thousands_mark()?);
        if decimal.is_some() && Some(decimal) == thousands {
            return Err(refuse("thousands", "is also the decimal mark", "give each its own character"));
        }
        Ok(())
    }

    /// The options that are set and that change how a record is read, rather than which records are.
    pub(crate) fn stored(&self) -> Map<String, Value> {
        let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
        let options: [(&str, Value); 17] = [
            ("format", self.format.map(|it| word(&it)).into()),
            ("encoding", self.encoding.clone().into()),
            ("delimiter", self.delimiter.clone().into()),
            ("quote", self.quote.clone().into()),
            ("escape", self.escape.clone().into()),
            ("header", self.header.into()),
            ("header_rows", self.header_rows.into()),
            ("ragged", self.ragged.into()),
            ("skip_rows", self.skip_rows.into()),
            ("skip_footer", self.skip_footer.into()),
            ("decimal", self.decimal.clone().into()),
            ("thousands", self.thousands.clone().into()),
            ("date_order", self.date_order.map(|it| word(&it)).into()),
            ("null_values", self.null_values.clone().into()),
            ("trim", self.trim.into()),
            ("all_text", self.all_text.into()),
            ("source_columns", self.source_columns.into()),
        ];
        options.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// What `pattern` asks of a file's path, and `modified_after` of its time.
    pub(crate) fn filter(&self) -> Result<(Option<Regex>, Option<Timestamp>)> {
        let pattern = self.pattern.as_deref().map(Regex::new).transpose();
        let pattern = pattern.map_err(|error| {
            refuse("pattern", &format!("is no regular expression: {error}"), "write it like 'orders_.*[.]csv$'")
        })?;
        Ok((pattern, self.modified_after.as_deref().map(|text| time("modified_after", text)).transpose()?))
    }

    pub(crate) fn text_encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        let spellings = [label.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
        let found = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        let hint = "use a name such as utf-8, utf-16le, windows-1252, iso-8859-2, macintosh, shift_jis or gbk";
        found.map(Some).ok_or_else(|| refuse("encoding", &format!("is `{label}`, which is not known"), hint))
    }

    pub(crate) fn delimiter_byte(&self) -> Result<Option<u8>> {
        match character("delimiter", self.delimiter.as_deref())? {
            Some(None) => Err(refuse("delimiter", "is empty", "give one character, or `tab`")),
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
            Some(_) => Err(refuse("decimal", "is not a decimal mark", "use \".\" or \",\"")),
        }
    }

    pub(crate) fn thousands_mark(&self) -> Result<Option<Option<u8>>> {
        match character("thousands", self.thousands.as_deref()) {
            Ok(mark @ (None | Some(None | Some(b',' | b'.' | b'\'' | b' ')))) => Ok(mark),
            _ => Err(refuse("thousands", "is not a thousands mark", "use \",\", \".\", \"'\", `space` or `none`")),
        }
    }
}

/// Without an offset, it is in UTC.
pub(crate) fn time(key: &'static str, text: &str) -> Result<Timestamp> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let hint = "write it like 2025-01-31 or 2025-01-31T12:00:00Z";
    text.parse()
        .ok()
        .or_else(in_utc)
        .ok_or_else(|| Error::config(format!("`{key}` is not a time")).hint(hint).at_key(key))
}

fn character(key: &'static str, text: Option<&str>) -> Result<Option<Option<u8>>> {
    let Some(text) = text else { return Ok(None) };
    Ok(Some(match text.as_bytes() {
        b"" | b"none" => None,
        b"tab" | b"\\t" => Some(b'\t'),
        b"space" => Some(b' '),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => return Err(refuse(key, &format!("is {text:?}, not one ASCII character"), "give one, or `tab`")),
    }))
}

fn refuse(key: &'static str, fault: &str, hint: &str) -> Error {
    Error::config(format!("`{key}` (--{}) {fault}", key.replace('_', "-"))).hint(hint).at_key(key)
}

/// An option as a message names it, for the project file and for the command line.
pub(crate) fn setting(key: &str, value: impl std::fmt::Display) -> String {
    let value = value.to_string();
    let is_word =
        value.starts_with(char::is_alphanumeric) && value.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let value = if is_word { value } else { format!("'{value}'") };
    format!("`{key}: {value}` (--{} {value})", key.replace('_', "-"))
}
