//! Parquet and Arrow let columns, and a struct's fields, share a name. Here they get suffixes, as in a CSV header.

use std::sync::Arc;

use alluvion_tabular::Names;
use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, Schema, SchemaRef};

pub fn schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new_with_metadata(fields(schema.fields()), schema.metadata().clone()))
}

fn fields(fields: &Fields) -> Fields {
    let written: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let names = Names::default().claim_all(&written);
    fields.iter().zip(names).map(|(field, name)| Arc::unwrap_or_clone(within(field)).with_name(name)).collect()
}

fn within(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(inner) => DataType::Struct(fields(inner)),
        DataType::List(inner) => DataType::List(within(inner)),
        DataType::LargeList(inner) => DataType::LargeList(within(inner)),
        DataType::FixedSizeList(inner, size) => DataType::FixedSizeList(within(inner), *size),
        DataType::Map(inner, sorted) => DataType::Map(within(inner), *sorted),
        leaf => leaf.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The batch under the names that [`schema`] gave.
pub fn batch(batch: RecordBatch, renamed: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    if batch.schema_ref().fields() == renamed.fields() {
        return Ok(batch);
    }
    let columns = batch.columns().iter().zip(renamed.fields()).map(|(column, field)| array(column, field.data_type()));
    RecordBatch::try_new(Arc::clone(renamed), columns.collect::<Result<_, _>>()?)
}

fn array(old: &ArrayRef, renamed: &DataType) -> Result<ArrayRef, ArrowError> {
    let inner = match renamed {
        _ if old.data_type() == renamed => return Ok(Arc::clone(old)),
        DataType::Struct(inner) => &inner[..],
        DataType::List(inner)
        | DataType::LargeList(inner)
        | DataType::FixedSizeList(inner, _)
        | DataType::Map(inner, _) => std::slice::from_ref(inner),
        _ => return Ok(Arc::clone(old)),
    };
    let data = old.to_data();
    let children = data.child_data().iter().zip(inner);
    let children = children.map(|(child, field)| Ok(array(&make_array(child.clone()), field.data_type())?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().data_type(renamed.clone()).child_data(children).build()?))
}
