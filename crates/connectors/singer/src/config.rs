//! The settings of a table whose source speaks Singer. The doc comments here are the descriptions that editors show.

use alluvion_core::{Error, Nested, Result, Settings, SourceTable, Table};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SingerOptions {
    /// Which column types a stream's JSON Schema gives.
    pub singer_types: Option<Types>,
    /// How many levels of objects with declared properties become columns. All other nested data stays JSON.
    pub flatten_levels: Option<usize>,
    /// Check each record against its stream's JSON Schema.
    pub validate_records: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Types {
    /// Alluvion's own: timestamps with zone, and decimals where the schema has them.
    #[default]
    Exact,
    /// The types that PipelineWise's target-postgres uses.
    Pipelinewise,
}

/// The flag with which a tap takes its catalog.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatalogFlag {
    #[default]
    Catalog,
    Properties,
}

/// A stream's table and options.
pub fn resolve_stream(stream: SourceTable, settings: &Settings) -> Result<(Table, SingerOptions)> {
    let resolved = settings.resolve(with_defaults(stream, settings)).and_then(|table| Ok((table, settings.read()?)));
    resolved.map_err(Error::without_place)
}

/// What `flatten_levels` leaves nested stays JSON.
pub fn with_defaults(stream: SourceTable, settings: &Settings) -> SourceTable {
    SourceTable { nested: settings.get("flatten_levels").map(|_| Nested::Json), ..stream }
}
