//! What manifests and their lists share as Avro files.

use std::collections::HashMap;

use alluvion_core::{Error, Result};
use apache_avro::types::Value as Avro;
use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use serde_json::{Value as Json, json};

/// A record that has been read. Its fields are taken out by name, and those that it lacks are null.
pub struct Record(pub Vec<(String, Avro)>);

pub fn unreadable(why: impl std::fmt::Display) -> Error {
    Error::system(format!("the manifest cannot be read: {why}"))
}

pub fn read<T>(bytes: &[u8], mut each: impl FnMut(Record) -> Result<T>) -> Result<Vec<T>> {
    Reader::new(bytes).map_err(unreadable)?.map(|value| each(Record::of(value.map_err(unreadable)?))).collect()
}

pub fn write(schema: &Json, properties: &[(&str, String)], records: impl Iterator<Item = Avro>) -> Result<Vec<u8>> {
    // The header is written here, because the library would drop schema attributes that Iceberg's readers need.
    let all =
        properties.iter().cloned().chain([("avro.schema", schema.to_string()), ("format-version", "2".to_owned())]);
    let header: HashMap<String, Avro> = all.map(|(key, value)| (key.to_owned(), Avro::Bytes(value.into()))).collect();
    let write = || {
        let (schema, codec) = (Schema::parse(schema.clone())?, Codec::Deflate(DeflateSettings::default()));
        let mut writer =
            Writer::builder().schema(&schema).writer(Vec::new()).codec(codec).user_metadata(header).build()?;
        for record in records {
            writer.unvalidated_append_value(record)?;
        }
        writer.into_inner()
    };
    write().map_err(|error| Error::bug(format!("cannot write a manifest: {error}")))
}

pub fn required(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({"name": name, "type": ty.into(), "field-id": id})
}

pub fn optional(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", ty.into()], "default": null, "field-id": id})
}

pub fn record_type(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn list_type(element_id: i32, element: impl Into<Json>) -> Json {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

pub fn record<'n>(fields: impl IntoIterator<Item = (&'n str, Avro)>) -> Avro {
    Avro::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

pub fn nullable(value: Option<Avro>) -> Avro {
    Avro::Union(value.is_some().into(), Box::new(value.unwrap_or(Avro::Null)))
}

pub fn bare(value: Avro) -> Avro {
    if let Avro::Union(_, inner) = value { *inner } else { value }
}

pub fn number(value: Avro) -> Option<i64> {
    match bare(value) {
        Avro::Int(number) | Avro::Date(number) => Some(number.into()),
        Avro::Long(number)
        | Avro::TimeMicros(number)
        | Avro::TimestampMicros(number)
        | Avro::LocalTimestampMicros(number) => Some(number),
        Avro::Boolean(flag) => Some(flag.into()),
        _ => None,
    }
}

impl Record {
    pub fn of(value: Avro) -> Self {
        Self(if let Avro::Record(fields) = bare(value) { fields } else { Vec::new() })
    }

    pub fn take(&mut self, name: &str) -> Avro {
        self.0.iter().position(|(own, _)| own == name).map_or(Avro::Null, |at| bare(self.0.swap_remove(at).1))
    }

    pub fn number(&mut self, name: &str) -> Option<i64> {
        number(self.take(name))
    }

    pub fn count(&mut self, name: &str) -> Result<u64> {
        self.number(name).and_then(|count| count.try_into().ok()).ok_or_else(|| unreadable(format!("it has no {name}")))
    }

    pub fn text(&mut self, name: &str) -> Result<String> {
        if let Avro::String(text) = self.take(name) { Ok(text) } else { Err(unreadable(format!("it has no {name}"))) }
    }

    pub fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        if let Avro::Bytes(bytes) = self.take(name) { Some(bytes) } else { None }
    }

    pub fn list(&mut self, name: &str) -> impl Iterator<Item = Avro> + use<> {
        if let Avro::Array(items) = self.take(name) { items } else { Vec::new() }.into_iter()
    }
}
