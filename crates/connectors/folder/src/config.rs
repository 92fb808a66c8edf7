//! How the files are written. The doc comments are the descriptions that editors show.

use alluvion_core::{Error, Result, Wait, text};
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
    /// The delimiter and the quote.
    pub marks: (char, char),
}

impl FolderOptions {
    /// Checks the options, and fills in their defaults.
    pub(crate) fn style(&self) -> Result<Style> {
        let format = self.format.unwrap_or_default();
        if format != Format::Csv && (self.delimiter.is_some() || self.quote.is_some()) {
            return Err(Error::config("`delimiter` and `quote` are only for CSV").hint("add `format: csv`"));
        }
        if format == Format::Parquet && self.compression.is_some() {
            return Err(Error::config("`compression` is only for CSV and JSON Lines")
                .hint("remove it; Parquet is written with Snappy"));
        }
        let marks = match (character(self.delimiter.as_deref(), ','), character(self.quote.as_deref(), '"')) {
            (Some(delimiter), Some(quote)) if delimiter != quote => (delimiter, quote),
            _ => return Err(Error::config("`delimiter` and `quote` must each be one character, and differ")),
        };
        Ok(Style { format, is_gzipped: self.compression == Some(Compression::Gzip), marks })
    }
}

fn character(text: Option<&str>, usual: char) -> Option<char> {
    match text {
        None => Some(usual),
        Some("tab" | "\\t") => Some('\t'),
        Some(text) => text.parse().ok().filter(|letter| !matches!(letter, '\n' | '\r')),
    }
}

impl Style {
    pub fn ending(self) -> String {
        format!("{}{}", text::word(self.format), if self.is_gzipped { ".gz" } else { "" })
    }
}
