//! `validate_records`: JSON Schema draft 7, with its formats.

use alluvion_core::{Error, Result};
use serde_json::Value;

pub struct Validator(jsonschema::Validator);

impl Validator {
    pub fn new(schema: &Value) -> Result<Self> {
        let mut schema = schema.clone();
        modernize(&mut schema);
        let built = jsonschema::draft7::options().should_validate_formats(true).build(&schema);
        built.map(Self).map_err(|error| {
            Error::data(format!("the schema cannot be used to validate records: {error}"))
                .hint("turn `validate_records` off")
        })
    }

    /// What is wrong with a record, without its values.
    pub fn fault(&self, record: &[u8]) -> Option<String> {
        let Ok(record) = serde_json::from_slice::<Value>(record) else {
            return Some("the record is not plain JSON, and cannot be validated".to_owned());
        };
        let error = self.0.validate(&record).err()?;
        Some(format!("the record does not meet its schema at `{}`: {}", error.instance_path(), error.masked()))
    }
}

/// Taps still write draft 4's flags for exclusive bounds.
fn modernize(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(modernize),
        Value::Object(keys) => {
            for (flag, bound) in [("exclusiveMaximum", "maximum"), ("exclusiveMinimum", "minimum")] {
                if let Some(is_exclusive) = keys.get(flag).and_then(Value::as_bool) {
                    keys.remove(flag);
                    let bound = is_exclusive.then(|| keys.remove(bound)).flatten();
                    keys.extend(bound.map(|bound| (flag.to_owned(), bound)));
                }
            }
            keys.values_mut().for_each(modernize);
        }
        _ => {}
    }
}
