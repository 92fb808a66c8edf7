//! Gives field ids to the columns of a file that was written without, by the names that the table has noted for them.

use std::collections::HashMap;
use std::sync::Arc;

use alluvion_core::{Error, Result};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use serde::Deserialize;

use crate::spec::{FIELD_ID, Metadata};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mapped {
    field_id: Option<i32>,
    names: Vec<String>,
    #[serde(default)]
    fields: Vec<Mapped>,
}

pub fn with_mapped_ids(schema: &Schema, table: &Metadata) -> Result<Schema> {
    let mapping =
        table.property("schema.name-mapping.default").and_then(|json| serde_json::from_str::<Vec<Mapped>>(json).ok());
    let mapping = mapping.ok_or_else(|| Error::system("it has no field ids, and the table no name mapping"))?;
    Ok(Schema::new(members(schema.fields(), &mapping)))
}

fn members(fields: &Fields, mapping: &[Mapped]) -> Fields {
    fields.iter().map(|field| mapped(field, field.name(), mapping)).collect()
}

/// A field that the mapping lacks gets an id that matches no column.
fn mapped(field: &Field, name: &str, mapping: &[Mapped]) -> FieldRef {
    let own = mapping.iter().find(|own| own.names.iter().any(|own| own == name));
    let inner = own.map_or(&[][..], |own| &own.fields);
    let ty = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(members(fields, inner)),
        DataType::List(element) => DataType::List(mapped(element, "element", inner)),
        DataType::Map(pair, is_sorted) => {
            let DataType::Struct(parts) = pair.data_type() else { return Arc::new(field.clone()) };
            let parts = parts.iter().zip(["key", "value"]).map(|(part, name)| mapped(part, name, inner)).collect();
            DataType::Map(Arc::new(Field::clone(pair).with_data_type(DataType::Struct(parts))), *is_sorted)
        }
        other => other.clone(),
    };
    let id = own.and_then(|own| own.field_id).unwrap_or(-1);
    Arc::new(field.clone().with_data_type(ty).with_metadata(HashMap::from([(FIELD_ID.to_owned(), id.to_string())])))
}
