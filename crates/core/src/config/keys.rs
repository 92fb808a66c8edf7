//! The keys that a map in the config takes. They come from the types that read them, so an option is written down once
//! for the reader, the JSON Schema and the help of its flag.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{Node, Result};

#[derive(Default, Clone)]
pub struct Keys {
    /// Each key with the JSON Schema of its value.
    pub properties: Map<String, Value>,
    pub required: Vec<&'static str>,
    /// For a source's map: the table keys that may stand in it, as defaults for its tables.
    pub table_defaults: Vec<String>,
    checks: Vec<fn(&Node) -> Result<()>>,
}

impl Keys {
    /// The fields of a struct. Their doc comments are the descriptions that editors show.
    pub fn of<T: JsonSchema + DeserializeOwned>() -> Self {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<T>();
        let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        properties.values_mut().for_each(loosen);
        Self { properties, checks: vec![|map| map.read::<T>().map(drop)], ..Self::default() }
    }

    /// Just a required `path`.
    pub fn of_path(description: &str) -> Self {
        Self::default().with("path", json!({"description": description, "type": "string"})).requiring(&["path"])
    }

    #[must_use]
    pub fn with(mut self, key: &str, schema: Value) -> Self {
        self.properties.insert(key.to_owned(), schema);
        self
    }

    /// Adds the other's keys. If both have a key, `self` keeps its description.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        other.properties.into_iter().for_each(|(key, schema)| _ = self.properties.entry(key).or_insert(schema));
        self.checks.extend(other.checks);
        self
    }

    #[must_use]
    pub fn requiring(mut self, keys: &[&'static str]) -> Self {
        self.required.extend(keys);
        self
    }

    #[must_use]
    pub fn with_table_defaults(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.table_defaults.extend(keys.into_iter().map(Into::into).filter(|key| !self.properties.contains_key(key)));
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.properties.keys().map(String::as_str)
    }

    pub fn has(&self, key: &str) -> bool {
        self.properties.contains_key(key)
    }

    /// Checks the values that the map has for these keys.
    pub fn check(&self, map: &Node) -> Result<()> {
        self.checks.iter().try_for_each(|check| check(map))
    }
}

/// Makes the schema accept what the config reader does: one value in place of a list, and null in place of a map.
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
