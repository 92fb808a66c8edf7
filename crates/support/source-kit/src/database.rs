//! The table options that all SQL sources share.

use std::sync::OnceLock;

use alluvion_core::{Listing, Result, Settings};
use schemars::JsonSchema;
use serde::Deserialize;

/// The table keys of a source that takes SQL.
#[derive(Deserialize, JsonSchema)]
pub struct SqlOptions {
    /// A SELECT statement to read in place of a table.
    pub query: Option<String>,
}

impl SqlOptions {
    /// Wraps a query for use after FROM. The line break ends any `--` comment on its last line.
    pub fn subquery(query: &str) -> String {
        format!("({}\n) AS query", query.trim_end().trim_end_matches(';'))
    }

    pub fn listing(settings: &Settings) -> Listing {
        if settings.get("query").is_some() { Listing::One } else { Listing::Discovered }
    }
}

/// Calls `ask` until it first succeeds, and returns that answer from then on.
pub fn cached<T>(cell: &OnceLock<T>, ask: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| ask().map(|answer| cell.get_or_init(|| answer)), Ok)
}
