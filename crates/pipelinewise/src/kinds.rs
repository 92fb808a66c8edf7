//! What PipelineWise knows of each type of tap.

use crate::model::Method::{self, FullTable, Incremental, LogBased};
use crate::sources::Native;

#[derive(Clone, Copy)]
pub struct Kind {
    /// Its streams are named after a schema and a table.
    pub is_database: bool,
    /// The connector of our own that reads it, if there is one.
    pub native: Option<Native>,
    pub default_method: Method,
    /// It takes its catalog with `--properties`.
    pub takes_properties: bool,
    pub flatten_levels: usize,
}

impl Kind {
    pub fn of(kind: &str) -> Self {
        let api = Self {
            is_database: false,
            native: None,
            default_method: Incremental,
            takes_properties: false,
            flatten_levels: 0,
        };
        let database = Self { is_database: true, default_method: LogBased, ..api };
        match kind {
            "tap-postgres" => Self { native: Some(Native::Postgres), ..database },
            "tap-mysql" => Self { native: Some(Native::MySql), ..database },
            "tap-mongodb" => Self { native: Some(Native::Mongo), ..database },
            "tap-salesforce" => Self { native: Some(Native::Salesforce), ..api },
            "tap-s3-csv" => Self { native: Some(Native::S3Csv), takes_properties: true, ..api },
            "tap-oracle" => database,
            "tap-snowflake" => Self { default_method: Incremental, takes_properties: true, ..database },
            "tap-kafka" | "tap-jira" | "tap-github" => Self { takes_properties: true, ..api },
            "tap-zendesk" => Self { flatten_levels: 10, ..api },
            "tap-zuora" => Self { default_method: FullTable, flatten_levels: 10, ..api },
            _ => api,
        }
    }
}
