//! The project file's JSON Schema, made from the keys of the connectors.

use alluvion_core::Keys;
use serde_json::{Value, json};

use super::schedule::ScheduleKeys;
use super::sync::RunKeys;
use crate::alerts::HandlerKeys;
use crate::hooks::HookKeys;
use crate::registry::{DESTINATIONS, SOURCES, TABLE_KEYS};

/// A map that has only these keys.
fn closed(own: Value, further: impl IntoIterator<Item = (String, Value)>, required: &[&str]) -> Value {
    let mut properties = own.as_object().cloned().unwrap_or_default();
    properties.extend(further);
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn as_in_table(key: &str) -> (String, Value) {
    (key.to_owned(), json!({"$ref": format!("#/definitions/table/properties/{key}")}))
}

fn connector(names: &[&str], keys: Keys) -> Value {
    let defaults = keys.table_defaults.iter().map(|key| as_in_table(key));
    let required = [&["type"], &keys.required[..]].concat();
    closed(json!({"type": {"enum": names}}), keys.properties.into_iter().chain(defaults), &required)
}

fn any_of(maps: impl Iterator<Item = Value>) -> Vec<Value> {
    let connection = json!({"description": "The name of one of the project's `connections`.", "type": "string"});
    let by_name = json!({"type": "object", "properties": {"connection": connection}, "required": ["connection"]});
    [json!({"type": "string"}), by_name].into_iter().chain(maps).collect()
}

/// The whole schema, as the text of its file.
pub fn document() -> String {
    let handler = closed(json!({}), Keys::of::<HandlerKeys>().properties, &["type"]);
    let alerts = json!({
        "description": "Where to send alerts about failures, schema drift and stale data. A sync's alerts replace the project's.",
        "anyOf": [{"type": ["array", "null"], "items": handler}, handler],
    });
    let hook = closed(json!({}), Keys::of::<HookKeys>().properties, &[]);
    let hooks = |description: &str| json!({"description": description, "anyOf": [{"type": ["array", "null"], "items": hook}, hook]});
    let sync = closed(
        json!({
            "source": {
                "description": "Where the data comes from: a path, a URL, or a map with `type` and options.",
                "anyOf": any_of(SOURCES.iter().map(|own| connector(own.names, (own.keys)()))),
            },
            "destination": {
                "description": "Where the data goes: a path, a URL, or a map with `type` and options.",
                "anyOf": any_of(DESTINATIONS.iter().map(|own| connector(own.names, (own.keys)()))),
            },
            "tables": {
                "description": "The tables to sync, by their names in the source or by patterns. `false` leaves tables out. Default: all.",
                "type": ["object", "array", "string", "null"],
                "additionalProperties": {"anyOf": [{"$ref": "#/definitions/table"}, {"type": "boolean"}]},
                "items": {"type": "string"},
            },
            "alerts": {"$ref": "#/properties/alerts"},
            "for_each": {
                "description": "Makes a sync for each of these values, which replace `{NAME}` in its keys: `{tenant: [acme, beta]}`.",
                "type": ["object", "array", "null"],
                "items": {"type": "object"},
            },
            "before": hooks("SQL or commands to run before each job."),
            "after": hooks("SQL or commands to run after each job."),
        }),
        Keys::of::<ScheduleKeys>()
            .and(Keys::of::<RunKeys>())
            .properties
            .into_iter()
            .chain(TABLE_KEYS.names().map(as_in_table)),
        &[],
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
            "defaults": {"description": "Sync keys and table keys for every sync.", "allOf": [{"$ref": "#/definitions/sync"}]},
            "connections": {
                "description": "Sources and destinations by name, for `{connection: NAME}`.",
                "type": "object",
                "additionalProperties": {"anyOf": [
                    {"$ref": "#/definitions/sync/properties/source"},
                    {"$ref": "#/definitions/sync/properties/destination"},
                ]},
            },
            "alerts": alerts,
            "keep_history": {"description": "How long `serve` keeps jobs, events and rejected records. Default: 30d.", "type": "string"},
        },
        "patternProperties": {"^x-": {"description": "Holds anchors, and is not read."}},
        "required": ["syncs"],
        "additionalProperties": false,
        "definitions": {
            "sync": sync,
            "table": {"type": ["object", "null"], "properties": TABLE_KEYS.properties, "additionalProperties": false},
        },
    });
    format!("{schema:#}\n")
}
