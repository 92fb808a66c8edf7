//! How a table's files are read. Each option that is left out is worked out from the file.

use alluvion_core::{Error, Result};
use alluvion_tabular::{GridOptions, refuse_option};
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
    /// Arrow IPC, as a file (Feather) or as a stream.
    Arrow,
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
    /// Under `extract: incremental`: what happens to a loaded file's rows when the file changes. Default: they are replaced, but the table stops if the change may not be a correction.
    pub changed_files: Option<ChangedFiles>,
    /// The files' format. Default: by the name's ending, else by content.
    pub format: Option<Format>,
    /// The files' compression. Default: by content.
    pub compression: Option<Compression>,
    /// JSON: the dotted path of the array that holds the records, such as `data.items`.
    pub records: Option<String>,
    /// Workbooks: the sheets that feed the table, by a name, a glob or a list of them. Default: a table for each sheet.
    pub sheet: Option<Sheets>,
    /// Whether to add `_sdc_source_bucket`, `_sdc_source_file` and `_sdc_source_lineno`.
    pub source_columns: Option<bool>,
    /// Whether `key=value` folders become columns. Default: true.
    pub partitions: Option<bool>,
    /// Its keys stand beside these, and are read apart.
    #[serde(skip)]
    pub grid: GridOptions,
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
            return Err(refuse_option("path", "is empty", "name a file, a folder or a glob"));
        }
        if let Some(records) = &self.records {
            if records.split('.').any(str::is_empty) {
                return Err(refuse_option("records", "is not a dotted path", "write it like `data.items`"));
            }
            if !matches!(self.format, None | Some(Format::Json | Format::Jsonl)) {
                return Err(refuse_option(
                    "records",
                    "applies to JSON only",
                    "remove it, or change `format` (--format)",
                ));
            }
        }
        if self.sheet.as_ref().is_some_and(|sheets| sheets.written().is_empty()) {
            return Err(refuse_option("sheet", "is empty", "name a sheet, or remove it"));
        }
        self.filter()?;
        self.grid.check()
    }

    /// The options that are set and that change how a record is read, rather than which records are.
    pub(crate) fn stored(&self) -> Map<String, Value> {
        let mut options = self.grid.stored();
        options.extend(self.format.map(|format| ("format".to_owned(), format!("{format:?}").to_lowercase().into())));
        options.extend(self.source_columns.map(|is_set| ("source_columns".to_owned(), is_set.into())));
        options
    }

    /// What `pattern` asks of a file's path, and `modified_after` of its time.
    pub(crate) fn filter(&self) -> Result<(Option<Regex>, Option<Timestamp>)> {
        let pattern = self.pattern.as_deref().map(Regex::new).transpose();
        let pattern = pattern.map_err(|error| {
            refuse_option("pattern", &format!("is no regular expression: {error}"), "write it like 'orders_.*[.]csv$'")
        })?;
        Ok((pattern, self.modified_after.as_deref().map(|text| time("modified_after", text)).transpose()?))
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
