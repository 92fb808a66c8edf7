//! What every database has as a source.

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
    /// The line break ends a comment at the query's end.
    pub fn subquery(query: &str) -> String {
        format!("({}\n) AS query", query.trim_end().trim_end_matches(';'))
    }

    pub fn listing(settings: &Settings) -> Listing {
        if settings.get("query").is_some() { Listing::One } else { Listing::Discovered }
    }
}

/// What the source said when it was first asked.
pub fn cached<T>(cell: &OnceLock<T>, ask: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| ask().map(|answer| cell.get_or_init(|| answer)), Ok)
}
