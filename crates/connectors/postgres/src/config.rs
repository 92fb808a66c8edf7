//! A table's settings. Those of the connection are in `alluvion_postgres_client`.

use schemars::JsonSchema;
use serde::Deserialize;

/// The settings of a table whose source is Postgres.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PostgresOptions {
    /// For `extract: log`: a publication that the tables' owner has made. Default: Alluvion makes its own.
    pub publication: Option<String>,
    /// With `resume_from`: the slot from which another tool loaded the adopted table. If you list several, the first that exists is used.
    pub wal2json_slot: Option<Vec<String>>,
}
