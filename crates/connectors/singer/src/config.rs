//! The settings of a table whose source speaks Singer. The doc comments here are the descriptions that editors show.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SingerOptions {
    /// Which column types a stream's JSON Schema gives.
    pub singer_types: Option<Types>,
    /// Turn objects with declared properties into columns this many levels deep, and keep all else that is nested as JSON.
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
    /// Those of PipelineWise's target-postgres.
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
