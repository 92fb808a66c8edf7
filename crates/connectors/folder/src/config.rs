//! How the files are written. The doc comments are the descriptions that editors show.

use alluvion_core::{Error, Result, Wait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Parquet,
    Csv,
    Jsonl,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct FolderOptions {
    /// The files' format. Default: Parquet.
    pub format: Option<Format>,
    /// CSV and JSON Lines: whether the files are compressed. Parquet always is.
    pub compression: Option<Compression>,
    /// CSV: the character between cells. Default: a comma.
    pub delimiter: Option<String>,
    /// CSV: the character around cells that need it. Default: `"`.
    pub quote: Option<String>,
    /// While a log is followed: the least time between two commits. Default: 5s.
    pub commit_every: Option<Wait>,
}

/// What all files of one table must share, to be read together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Style {
    pub format: Format,
    pub is_gzipped: bool,
    pub marks: (char, char),
}

impl FolderOptions {
    pub fn check(&self) -> Result<()> {
        let format = self.format();
        if format != Format::Csv && (self.delimiter.is_some() || self.quote.is_some()) {
            return Err(Error::config("`delimiter` and `quote` are only for CSV").hint("add `format: csv`"));
        }
        if format == Format::Parquet && self.compression.is_some() {
            return Err(Error::config("`compression` is only for CSV and JSON Lines")
                .hint("remove it; Parquet is written with Snappy"));
        }
        self.marks().map(drop)
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or_default()
    }

    pub(crate) fn style(&self) -> Result<Style> {
        Ok(Style { format: self.format(), is_gzipped: self.is_gzipped(), marks: self.marks()? })
    }

    pub(crate) fn is_gzipped(&self) -> bool {
        self.compression == Some(Compression::Gzip)
    }

    /// The delimiter and the quote.
    pub(crate) fn marks(&self) -> Result<(char, char)> {
        let mark = |text: &Option<String>, usual: char| match text.as_deref() {
            None => Some(usual),
            Some("tab" | "\\t") => Some('\t'),
            Some(text) => text.parse().ok().filter(|mark| !matches!(mark, '\n' | '\r')),
        };
        let marks =
            mark(&self.delimiter, ',').zip(mark(&self.quote, '"')).filter(|(delimiter, quote)| delimiter != quote);
        marks.ok_or_else(|| Error::config("`delimiter` and `quote` must each be one character, and differ"))
    }

    pub(crate) fn ending(&self) -> String {
        let format = match self.format() {
            Format::Parquet => "parquet",
            Format::Csv => "csv",
            Format::Jsonl => "jsonl",
        };
        format!("{format}{}", if self.is_gzipped() { ".gz" } else { "" })
    }
}
