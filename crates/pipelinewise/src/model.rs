//! What a tap's file and its target's say. As in PipelineWise, unknown keys are ignored, except in a transformation.

use alluvion_core::{Error, Mask, Node, Result, unknown};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::conventions::DeleteFlags;

#[derive(Deserialize)]
pub struct Tap {
    pub id: String,
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub target: String,
    pub schemas: Vec<Schema>,
    pub hard_delete: Option<bool>,
    pub add_metadata_columns: Option<bool>,
    pub primary_key_required: Option<bool>,
    pub validate_records: Option<bool>,
    pub data_flattening_max_level: Option<usize>,
    pub default_target_schema: Option<String>,
    pub default_target_schema_select_permissions: Option<Vec<String>>,
    pub batch_size_rows: Option<u64>,
    /// 0 and -1 leave the number to the target.
    parallelism: Option<String>,
    /// The destination tables that other taps load too. `Project` adds this key to the file.
    #[serde(default)]
    pub shared_tables: Vec<String>,
    pub send_alert: Option<bool>,
    pub slack_alert_channel: Option<String>,
    /// The handlers of `config.yml`. `Project` adds this key too.
    #[serde(skip)]
    pub alert_handlers: Value,
    #[serde(skip)]
    pub db_conn: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Schema {
    pub source_schema: String,
    pub target_schema: String,
    pub target_schema_select_permissions: Option<Vec<String>>,
    pub tables: Option<Vec<Table>>,
}

#[derive(Deserialize)]
pub struct Table {
    pub table_name: String,
    pub replication_method: Option<Method>,
    pub replication_key: Option<String>,
    pub transformations: Option<Vec<Transformation>>,
    pub indices: Option<Vec<String>>,
    pub sync_start_from: Option<StartFrom>,
    pub s3_csv_mapping: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartFrom {
    pub column: String,
    pub static_value: Option<String>,
    pub dynamic_value: Option<String>,
    pub drop_target_table: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Method {
    FullTable,
    Incremental,
    LogBased,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transformation {
    pub column: String,
    #[serde(rename = "type")]
    pub mask: Mask,
    pub when: Option<Vec<Condition>>,
    pub field_paths: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub column: String,
    pub field_path: Option<String>,
    #[serde(default, deserialize_with = "alluvion_core::mask::present")]
    pub equals: Option<Option<String>>,
    pub regex_match: Option<String>,
}

#[derive(Deserialize)]
pub struct Target {
    pub id: String,
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip)]
    pub flags: DeleteFlags,
    #[serde(skip)]
    pub db_conn: Map<String, Value>,
}

fn db_conn(file: &Node) -> Result<Node> {
    let node =
        file.entries()?.shift_remove("db_conn").ok_or_else(|| file.blame(Error::config("missing field `db_conn`")))?;
    Ok(node.with_entries(node.entries()?))
}

fn as_map(node: &Node) -> Map<String, Value> {
    node.to_json().as_object().cloned().unwrap_or_default()
}

/// Points an error at a key of a file.
pub fn blame_key(file: &Node, key: &str, error: Error) -> Error {
    file.get(key).unwrap_or(file).blame(error)
}

/// Ids and types become the names of folders and programs.
fn check_names(file: &Node, names: [(&str, &String); 2]) -> Result<()> {
    match names.into_iter().find(|(_, name)| matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0'])) {
        Some((key, name)) => {
            Err(blame_key(file, key, Error::config(format!("the {key} `{name}` cannot be the name of a file"))))
        }
        None => Ok(()),
    }
}

impl Tap {
    pub fn read(file: &Node) -> Result<Self> {
        let alert_handlers = file.get("alert_handlers").map(Node::to_json).unwrap_or_default();
        let tap = Self { db_conn: as_map(&db_conn(file)?), alert_handlers, ..file.read()? };
        check_names(file, [("id", &tap.id), ("type", &tap.kind)])?;
        let refuse = |message: String| Err(blame_key(file, "schemas", Error::config(message)));
        for (_, Table { table_name, replication_method, replication_key, transformations, .. }) in tap.tables() {
            if *replication_method == Some(Method::Incremental) && replication_key.is_none() {
                return refuse(format!("the table {table_name} is INCREMENTAL, and has no `replication_key`"));
            }
            let is_blank =
                |each: &Transformation| each.mask == Mask::None || each.when.as_ref().is_some_and(Vec::is_empty);
            if transformations.iter().flatten().any(is_blank) {
                return refuse(format!("a transformation of {table_name} has no type, or an empty `when`"));
            }
        }
        let has_one_value = |start: &StartFrom| start.static_value.is_some() != start.dynamic_value.is_some();
        if let Some((_, table)) = tap.tables().find(|(_, table)| !table.sync_start_from.iter().all(has_one_value)) {
            return refuse(format!(
                "`sync_start_from` of {} needs either `static_value` or `dynamic_value`",
                table.table_name
            ));
        }
        if tap.parallelism.is_some() && tap.parallelism().is_none() {
            return Err(blame_key(file, "parallelism", Error::config("`parallelism` is not a whole number")));
        }
        Ok(tap)
    }

    pub fn parallelism(&self) -> Option<i64> {
        self.parallelism.as_ref()?.parse().ok()
    }

    pub fn tables(&self) -> impl Iterator<Item = (&Schema, &Table)> {
        self.schemas.iter().flat_map(|schema| schema.tables.iter().flatten().map(move |table| (schema, table)))
    }

    pub fn flags(&self) -> DeleteFlags {
        DeleteFlags { add_metadata_columns: self.add_metadata_columns, hard_delete: self.hard_delete }
    }

    /// A misspelt `transformations` would load a table unmasked.
    pub fn unknown_table_keys(file: &Node) -> Vec<Error> {
        const KNOWN: [&str; 7] = [
            "table_name",
            "replication_method",
            "replication_key",
            "transformations",
            "indices",
            "sync_start_from",
            "s3_csv_mapping",
        ];
        let schemas = file.get("schemas").into_iter().flat_map(Node::children);
        let tables = schemas.filter_map(|schema| schema.get("tables")).flat_map(Node::children);
        let entries = tables.flat_map(|table| table.entries().unwrap_or_default());
        let unknown_keys = entries.filter(|(key, _)| !KNOWN.contains(&key.as_str()));
        unknown_keys.map(|(key, node)| node.blame(unknown("key", &key, &KNOWN))).collect()
    }
}

impl Target {
    pub fn read(file: &Node) -> Result<Self> {
        let connection = db_conn(file)?;
        let flags = file.read::<DeleteFlags>()?.or(connection.read()?);
        let target = Self { db_conn: as_map(&connection), flags, ..file.read()? };
        check_names(file, [("id", &target.id), ("type", &target.kind)])?;
        if matches!(target.id.as_str(), "tmp" | "profiling") {
            return Err(blame_key(file, "id", Error::config(format!("a target cannot have the id `{}`", target.id))));
        }
        Ok(target)
    }
}
