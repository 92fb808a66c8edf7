//! The project file's JSON Schema, made from the keys of the connectors.

use alluvion_core::Keys;
use serde_json::{Value, json};

use super::schedule::ScheduleKeys;
use crate::alerts::HandlerKeys;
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
    [json!({"type": "string"})].into_iter().chain(maps).collect()
}

/// The whole schema, as the text of its file.
pub fn document() -> String {
    let handler = closed(json!({}), Keys::of::<HandlerKeys>().properties, &["type"]);
    let alerts = json!({
        "description": "Who is told of failures, drift and stale data. A sync's own take the place of the project's.",
        "anyOf": [{"type": ["array", "null"], "items": handler}, handler],
    });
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
                "description": "The tables to sync, by their names in the source. Default: all that it offers.",
                "type": ["object", "array", "string", "null"],
                "additionalProperties": {"$ref": "#/definitions/table"},
                "items": {"type": "string"},
            },
            "alerts": {"$ref": "#/properties/alerts"},
        }),
        Keys::of::<ScheduleKeys>().properties.into_iter().chain(TABLE_KEYS.names().map(as_in_table)),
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
            "table": {"type": ["object", "null"], "properties": TABLE_KEYS.properties, "additionalProperties": false},
        },
    });
    format!("{schema:#}\n")
}
