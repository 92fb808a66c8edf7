//! The taps that connectors of our own serve: their connections, and where PipelineWise has left their tables.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::conventions;
use crate::conventions::{is_on, text, without_blanks};
use crate::model::{Table, Tap};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Native {
    Postgres,
    MySql,
    Mongo,
    Salesforce,
    S3Csv,
}

impl Native {
    pub fn source(self, connection: &Map<String, Value>) -> Value {
        let get = |key: &str| connection.get(key);
        without_blanks(match self {
            Self::Postgres => {
                let mut source = conventions::postgres(connection);
                source["replica"] = replica(connection);
                source
            }
            Self::S3Csv => {
                let mut source = conventions::s3(connection, "bucket", "");
                source.extend(without_blanks(json!({"modified_after": get("start_date"), "oldest_first": true, "format": "csv", "all_text": true, "source_columns": true,
                    "changed_files": "add", "header_rows": 1, "skip_footer": 0, "partitions": false})));
                source.into()
            }
            Self::MySql => json!({
                "type": "mysql", "host": get("host"), "port": get("port"), "user": get("user"), "password": get("password"),
                "ssl_mode": (is_on(get("ssl")) && get("ssl_ca").is_none()).then_some("required"),
                "ssl_ca": get("ssl_ca"), "ssl_cert": get("ssl_cert"), "ssl_key": get("ssl_key"),
                "replica": replica(connection), "session_sql": get("session_sqls"),
            }),
            Self::Salesforce => {
                let percent = |key: &str| get(key).and_then(text).map(|share| share.split('.').next().unwrap_or_default().to_owned());
                json!({
                    "type": "salesforce", "blobs": false, "client_id": get("client_id"), "client_secret": get("client_secret"),
                    "refresh_token": get("refresh_token"), "login_url": get("login_url"), "sandbox": is_on(get("is_sandbox")).then_some(true),
                    "start": get("start_date"), "api": get("api_type").and_then(text).filter(|api| api.eq_ignore_ascii_case("rest")).map(|_| "rest"),
                    "quota_percent_total": percent("quota_percent_total"), "quota_percent_per_run": percent("quota_percent_per_run"),
                })
            }
            Self::Mongo => json!({"type": "mongodb", "url": mongodb_url(connection), "user": get("user"), "password": get("password")}),
        })
        .into()
    }

    /// Whether `start_from` is supported. PipelineWise has partial loads for the same taps.
    pub fn takes_start(self) -> bool {
        matches!(self, Self::Postgres | Self::MySql)
    }

    /// The settings that continue from the bookmark of a LOG_BASED table.
    pub fn log_bookmark(self, tap: &Tap, bookmark: &Value) -> Value {
        match self {
            Self::Postgres if bookmark["xmin"].is_null() && bookmark["lsn"].is_u64() => {
                json!({"resume_from": text(&bookmark["lsn"]), "wal2json_slot": old_slots(tap)})
            }
            // `max_pk_values` is set only while the first copy is unfinished.
            Self::MySql if bookmark["max_pk_values"].is_null() => {
                let position = bookmark["log_file"].as_str().zip(bookmark["log_pos"].as_u64());
                json!({"resume_from": position.map(|(file, offset)| format!("{file}:{offset}"))})
            }
            Self::Mongo if bookmark["max_id_value"].is_null() => json!({"resume_from": bookmark["token"]["_data"]}),
            _ => Value::Null,
        }
    }
}

/// From `replica_host` and the like.
fn replica(connection: &Map<String, Value>) -> Value {
    let own = |key: &str| Some((key.to_owned(), connection.get(&format!("replica_{key}"))?.clone()));
    let replica = without_blanks(["host", "port", "user", "password"].into_iter().filter_map(own).collect());
    if replica.is_empty() { Value::Null } else { replica.into() }
}

/// The settings of a table of tap-s3-csv, which reads new files whatever the table's method is.
pub fn csv_table(table: &Table) -> Map<String, Value> {
    let mapping = Value::from(table.s3_csv_mapping.clone());
    let (prefix, pattern) = (mapping["search_prefix"].as_str().unwrap_or_default(), mapping["search_pattern"].as_str());
    let dates = mapping["date_overrides"].as_array().into_iter().flatten().filter_map(text);
    let columns: Map<String, Value> = dates.map(|name| (name, json!({"type": "timestamp"}))).collect();
    without_blanks(json!({
        "extract": "incremental", "path": (!prefix.is_empty()).then(|| format!("{}*", glob::Pattern::escape(prefix))), "pattern": pattern.unwrap_or_default(),
        "key": mapping["key_properties"], "delimiter": mapping["delimiter"].as_str().unwrap_or(","), "header": true, "skip_rows": 0,
        "columns": (!columns.is_empty()).then_some(columns),
    }))
}

/// PipelineWise reads from a secondary where there is one.
fn mongodb_url(connection: &Map<String, Value>) -> String {
    let get = |key: &str| connection.get(key).and_then(text);
    let escaped = |key: &str| {
        get(key).map(|value| {
            utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string().replace("%5F", "_").replace("%2D", "-")
        })
    };
    let (is_srv, has_tls) = (is_on(connection.get("srv")), is_on(connection.get("ssl")));
    let trusts_any =
        (has_tls || is_srv) && connection.contains_key("verify_mode") && !is_on(connection.get("verify_mode"));
    let options = [
        Some("readPreference=secondaryPreferred".to_owned()),
        escaped("auth_database").map(|name| format!("authSource={name}")),
        escaped("replica_set").map(|name| format!("replicaSet={name}")),
        has_tls.then(|| "tls=true".to_owned()),
        trusts_any.then(|| "tlsAllowInvalidCertificates=true".to_owned()),
    ];
    let port = get("port").filter(|_| !is_srv).map(|port| format!(":{port}")).unwrap_or_default();
    let (scheme, options) =
        (if is_srv { "mongodb+srv" } else { "mongodb" }, options.into_iter().flatten().collect::<Vec<_>>().join("&"));
    format!("{scheme}://{}{port}/{}?{options}", get("host").unwrap_or_default(), escaped("dbname").unwrap_or_default())
}

/// PipelineWise prefers the slot of its early releases, which had one for a database.
fn old_slots(tap: &Tap) -> [String; 2] {
    const LONGEST: usize = 63;
    let dbname = tap.db_conn.get("dbname").and_then(text).unwrap_or_default();
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
    [format!("pipelinewise_{dbname}"), format!("pipelinewise_{dbname}_{}", tap.id)]
        .map(|name| name.chars().map(plain).take(LONGEST).collect())
}
