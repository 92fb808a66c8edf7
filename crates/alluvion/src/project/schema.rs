//! The project file's JSON Schema, made from the option types. It is also where the known keys and the flags' help
//! come from, so a new option is written down once.

use std::sync::LazyLock;

use alluvion_core::TableOptions;
use alluvion_files::FileOptions;
use alluvion_folder::FolderOptions;
use alluvion_http::EndpointOptions;
use alluvion_http_client::HttpOptions;
use alluvion_mongodb::MongoOptions;
use alluvion_object_store::StoreOptions;
use alluvion_postgres::PostgresOptions;
use alluvion_salesforce::{OrgOptions, SalesforceOptions};
use alluvion_singer::SingerOptions;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::api::{self, ApiKeys};
use super::attendance::AttendanceKeys;
use super::server::{MONGODB as MONGODB_SERVER, MYSQL, POSTGRES as POSTGRES_SERVER, SNOWFLAKE};
use super::singer::{self, TapKeys};
use crate::alerts::HandlerKeys;

/// Keys, each with the schema of its value.
pub type Properties = Map<String, Value>;

pub static TABLE: LazyLock<Properties> = LazyLock::new(properties_of::<TableOptions>);
pub static FILE: LazyLock<Properties> = LazyLock::new(properties_of::<FileOptions>);
pub static SQL: LazyLock<Properties> = LazyLock::new(properties_of::<SqlOptions>);
pub static MONGODB: LazyLock<Properties> = LazyLock::new(properties_of::<MongoOptions>);
pub static POSTGRES: LazyLock<Properties> = LazyLock::new(properties_of::<PostgresOptions>);
pub static SINGER: LazyLock<Properties> = LazyLock::new(properties_of::<SingerOptions>);
pub static HTTP: LazyLock<Properties> = LazyLock::new(properties_of::<EndpointOptions>);
pub static SALESFORCE: LazyLock<Properties> = LazyLock::new(properties_of::<SalesforceOptions>);
pub static API: LazyLock<Properties> = LazyLock::new(properties_of::<ApiKeys>);
pub static ORG: LazyLock<Properties> = LazyLock::new(properties_of::<OrgOptions>);
pub static HTTP_OPTIONS: LazyLock<Properties> = LazyLock::new(properties_of::<HttpOptions>);
pub static STORE: LazyLock<Properties> = LazyLock::new(properties_of::<StoreOptions>);
pub static FOLDER: LazyLock<Properties> = LazyLock::new(properties_of::<FolderOptions>);
pub static ATTENDANCE: LazyLock<Properties> = LazyLock::new(properties_of::<AttendanceKeys>);
pub static TAP: LazyLock<Properties> = LazyLock::new(properties_of::<TapKeys>);

#[derive(serde::Deserialize, JsonSchema)]
pub struct SqlOptions {
    /// A SELECT statement to read in place of a table.
    pub query: Option<String>,
}

fn properties_of<T: JsonSchema>() -> Properties {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    properties.values_mut().for_each(loosen);
    properties
}

/// Allows what the reader allows beyond the types: one value in place of a list, and nothing in place of a map.
fn loosen(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if schema.get("default").is_some_and(Value::is_null) {
        schema.shift_remove("default");
    }
    // `uint` is no format of JSON Schema's, and strict validators refuse it.
    schema.shift_remove("format");
    if schema.contains_key("items") {
        schema.insert("type".to_owned(), json!(["array", "string", "null"]));
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(loosen);
        schema.insert("type".to_owned(), json!(["object", "null"]));
    }
    schema.get_mut("items").into_iter().for_each(loosen);
    schema.get_mut("additionalProperties").into_iter().for_each(loosen);
}

/// Every key that a table takes, with its schema. Of a key that several sources have, the first describes it.
pub fn table_properties() -> impl Iterator<Item = (&'static str, &'static Value)> {
    let mut known = std::collections::HashSet::new();
    let all = [&TABLE, &FILE, &SQL, &POSTGRES, &MONGODB, &SINGER, &HTTP, &SALESFORCE]
        .into_iter()
        .flat_map(|keys| keys.iter());
    all.map(|(key, schema)| (key.as_str(), schema)).filter(move |(key, _)| known.insert(*key))
}

pub fn table_keys() -> impl Iterator<Item = &'static str> {
    table_properties().map(|(key, _)| key)
}

/// The whole schema, as the text of its file.
pub fn document() -> String {
    let table: Properties = table_properties().map(|(key, schema)| (key.to_owned(), schema.clone())).collect();
    let as_in_table = |key: &str| (key.to_owned(), json!({"$ref": format!("#/definitions/table/properties/{key}")}));
    let closed = |own: Value, shared: Properties, required: &[&str]| {
        let mut properties = own.as_object().cloned().unwrap_or_default();
        for (key, schema) in shared {
            properties.entry(key).or_insert(schema);
        }
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    };
    let file_source = closed(
        json!({"type": {"const": "file"}, "path": {"description": "A file, a folder or a glob, local or in an object store.", "type": "string"}}),
        FILE.keys().map(|key| as_in_table(key)).chain(STORE.clone()).collect(),
        &["type", "path"],
    );
    let folder = closed(
        json!({"type": {"const": "file"}, "path": {"description": "A folder, local or in an object store.", "type": "string"}}),
        FOLDER.clone().into_iter().chain(STORE.clone()).collect(),
        &["type", "path"],
    );
    let duckdb = closed(
        json!({"type": {"const": "duckdb"}, "path": {"description": "The database file.", "type": "string"}}),
        Properties::new(),
        &["type", "path"],
    );
    let server = |names: &[&str], keywords: &[&str], options: &[&str]| {
        let keywords = keywords.iter().map(|keyword| ((*keyword).to_owned(), json!({"type": ["string", "integer"]})));
        let url = json!({"description": format!("A {}:// URL.", names[0]), "type": "string"});
        closed(
            json!({"type": {"enum": names}, "url": url}),
            keywords.chain(options.iter().map(|key| as_in_table(key))).collect(),
            &["type"],
        )
    };
    let postgres = |options: &[&str]| server(POSTGRES_SERVER.names, POSTGRES_SERVER.keywords, options);
    let (mysql, mongodb) =
        (server(MYSQL.names, MYSQL.keywords, &[]), server(MONGODB_SERVER.names, MONGODB_SERVER.keywords, &[]));
    let mut snowflake = server(SNOWFLAKE.names, SNOWFLAKE.keywords, &[]);
    STORE.iter().for_each(|(key, schema)| snowflake["properties"][key] = schema.clone());
    let web = |name: &str, own: &Properties, options: &[&str], required: &str| {
        let keys =
            own.clone().into_iter().chain(HTTP_OPTIONS.clone()).chain(options.iter().map(|key| as_in_table(key)));
        closed(json!({"type": {"const": name}}), keys.collect(), &["type", required])
    };
    let (http, salesforce) = (
        web(api::HTTP, &API, &api::HTTP_DEFAULTS, "base_url"),
        web(api::SALESFORCE, &ORG, &api::ORG_DEFAULTS, "client_id"),
    );
    let singer = |keys: Properties, required: &[&str]| {
        let own = json!({
            "type": {"const": singer::TYPE},
            "command": {"description": "The executable and its first arguments.", "type": ["array", "string"]},
            "config": {"description": "Its config, or the path of a JSON file with that.", "type": ["object", "string", "null"]},
        });
        closed(own, keys, required)
    };
    let tap = singer(
        TAP.clone().into_iter().chain(SINGER.keys().map(|key| as_in_table(key))).collect(),
        &["type", "command"],
    );
    let state = json!({"description": "The file in which Alluvion keeps catalogs and positions.", "type": "string"});
    let target = singer(Properties::from_iter([("state".to_owned(), state)]), &["type", "command", "state"]);
    let handler = closed(json!({}), properties_of::<HandlerKeys>(), &["type"]);
    let alerts = json!({
        "description": "Who is told of failures, drift and stale data. A sync's own take the place of the project's.",
        "anyOf": [{"type": ["array", "null"], "items": handler}, handler],
    });
    let sync = closed(
        json!({
            "source": {
                "description": "Where the data comes from: a path, a URL, or a map with `type` and options.",
                "anyOf": [{"type": "string"}, file_source, postgres(&["publication"]), mysql, mongodb, tap, http, salesforce],
            },
            "destination": {
                "description": "Where the data goes: a path, a URL, or a map with `type` and options.",
                "anyOf": [{"type": "string"}, duckdb, postgres(&[]), snowflake, folder, target],
            },
            "tables": {
                "description": "The tables to sync, by their names in the source. Default: all that it offers.",
                "type": ["object", "array", "string", "null"],
                "additionalProperties": {"$ref": "#/definitions/table"},
                "items": {"type": "string"},
            },
            "alerts": {"$ref": "#/properties/alerts"},
        }),
        ATTENDANCE.clone().into_iter().chain(table_keys().map(as_in_table)).collect(),
        &["source", "destination"],
    );
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Alluvion project",
        "type": "object",
        "properties": {
            "syncs": {
                "description": "The project's syncs, by name. They run in this order.",
                "type": "object",
                "minProperties": 1,
                "additionalProperties": {"$ref": "#/definitions/sync"},
            },
            "alerts": alerts,
            "keep_history": {"description": "How long `serve` keeps jobs, events and rejected records. Default: 30d.", "type": "string"},
        },
        "required": ["syncs"],
        "additionalProperties": false,
        "definitions": {
            "sync": sync,
            "table": {"type": ["object", "null"], "properties": table, "additionalProperties": false},
        },
    });
    format!("{schema:#}\n")
}
