//! What PipelineWise's keys mean in ours, whether they stand in a project or in a target's config.

use alluvion_core::Error;
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct DeleteFlags {
    pub add_metadata_columns: Option<bool>,
    pub hard_delete: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deleted {
    Removed,
    Flagged,
    Stay,
}

impl DeleteFlags {
    pub fn or(self, other: Self) -> Self {
        Self {
            add_metadata_columns: self.add_metadata_columns.or(other.add_metadata_columns),
            hard_delete: self.hard_delete.or(other.hard_delete),
        }
    }

    /// The flags of a tap's file, with those of its target's file as defaults.
    pub fn over(self, target: Self) -> Self {
        let flags = self.or(target);
        // PipelineWise gives every tap `hard_delete` unless it is told otherwise.
        Self { hard_delete: flags.hard_delete.or((self.add_metadata_columns == Some(false)).then_some(true)), ..flags }
    }

    pub fn deleted(self) -> Deleted {
        match (self.add_metadata_columns, self.hard_delete) {
            (_, Some(true)) | (None | Some(true), None) => Deleted::Removed,
            (None | Some(true), Some(false)) => Deleted::Flagged,
            (Some(false), None | Some(false)) => Deleted::Stay,
        }
    }
}

impl Deleted {
    pub fn settings(self) -> Map<String, Value> {
        let (system_columns, deletes) = match self {
            Self::Removed => ("sdc", "hard"),
            Self::Flagged => ("sdc", "soft"),
            Self::Stay => ("none", "ignore"),
        };
        without_blanks(json!({"system_columns": system_columns, "deletes": deletes}))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Removed => "are removed",
            Self::Flagged => "are kept with `_sdc_deleted_at` set",
            Self::Stay => "stay as they are, without `_sdc_` columns",
        }
    }
}

/// The entries of an object that are neither null nor an empty list.
pub fn without_blanks(settings: Value) -> Map<String, Value> {
    let Value::Object(mut settings) = settings else { return Map::new() };
    settings.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    settings
}

pub fn is_on(flag: Option<&Value>) -> bool {
    flag.is_some_and(|flag| *flag == "true" || *flag == true)
}

/// The text of a string or a number.
pub fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or(value.is_number().then(|| value.to_string()))
}

/// A Postgres source or destination, from the keys of tap-postgres or target-postgres.
pub fn postgres(connection: &Map<String, Value>) -> Value {
    let get = |key: &str| connection.get(key);
    let address = json!({
        "type": "postgres", "host": get("host"), "port": get("port"), "user": get("user"), "password": get("password"),
        "dbname": get("dbname").or(get("database")), "sslmode": get("sslmode").cloned().or(is_on(get("ssl")).then(|| "require".into())),
    });
    without_blanks(address).into()
}

/// From the keys of target-snowflake. Its bucket, stage and file format are not needed beside an internal stage.
pub fn snowflake(connection: &Map<String, Value>) -> Value {
    let get = |key: &str| connection.get(key).filter(|value| *value != "");
    let private_key = get("private_key").or(get("private_key_path"));
    let mut address = without_blanks(json!({
        "type": "snowflake", "database": get("dbname").or(get("database")), "private_key": private_key,
        "password": get("password").filter(|_| private_key.is_none()),
    }));
    let same =
        ["account", "user", "warehouse", "role", "private_key_passphrase", "query_tag", "host", "port", "protocol"];
    address.extend(
        same.into_iter().filter_map(|key| Some((key.to_owned(), get(key).filter(|value| !value.is_null())?.clone()))),
    );
    address.into()
}

/// A place in S3, from the keys that tap-s3-csv and target-s3-csv share.
pub fn s3(connection: &Map<String, Value>, bucket: &str, folder: &str) -> Map<String, Value> {
    let get = |key: &str| connection.get(key).filter(|value| *value != "");
    without_blanks(json!({
        "type": "file", "path": format!("s3://{}/{folder}", get(bucket).and_then(text).unwrap_or_default()),
        "endpoint": get("aws_endpoint_url"), "region": get("aws_region"), "profile": get("aws_profile"), "access_key_id": get("aws_access_key_id"),
        "secret_access_key": get("aws_secret_access_key"), "session_token": get("aws_session_token"),
    }))
}

/// From the keys of target-s3-csv.
pub fn s3_csv(connection: &Map<String, Value>) -> Value {
    let get = |key: &str| connection.get(key).and_then(text).filter(|value| !value.is_empty());
    let kms = get("encryption_type").filter(|kind| kind.eq_ignore_ascii_case("kms"));
    let mut folder = s3(connection, "s3_bucket", get("s3_key_prefix").unwrap_or_default().trim_start_matches('/'));
    folder.extend(without_blanks(json!({
        "format": "csv", "delimiter": get("delimiter"), "quote": get("quotechar"), "compression": get("compression").map(|name| name.to_lowercase()),
        "store_options": kms.map(|_| without_blanks(json!({"server_side_encryption": "aws:kms", "sse_kms_key_id": get("encryption_key")}))),
    })));
    folder.into()
}

/// The settings under which files get what target-s3-csv gives them: every record, with deleted ones flagged.
pub fn as_csv_files(deleted: Deleted) -> Map<String, Value> {
    let mut settings = if deleted == Deleted::Stay { deleted } else { Deleted::Flagged }.settings();
    settings.extend(without_blanks(json!({"naming": "preserve", "mode": "append"})));
    settings
}

/// Where a source's table goes, who may read it, and its indexes. PipelineWise leaves all but the table's name unquoted.
pub fn placement(
    table: &str,
    schema: Option<&String>,
    readers: &Option<Vec<String>>,
    indices: Option<&Vec<String>>,
) -> Map<String, Value> {
    let columns = |index: &String| index.split(',').map(|column| column.trim().to_lowercase()).collect::<Vec<_>>();
    without_blanks(json!({
        "name": table.replace(['.', '-'], "_"),
        "schema": schema.map(|schema| schema.to_lowercase()),
        "grants": readers.iter().flatten().map(|role| role.to_lowercase()).collect::<Vec<_>>(),
        "indexes": indices.into_iter().flatten().map(columns).collect::<Vec<_>>(),
    }))
}

pub fn no_key(table: &str) -> Error {
    Error::config(format!("{table} has no primary key"))
        .hint("set `primary_key_required: false` to have its rows appended")
}
