//! A load as Singer messages.

use std::fmt::Write;

use alluvion_core::{Column, Error, LoadPlan, Part, Result, Role, TableName, Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StringArray};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::NO_SCHEMA;
use crate::DELETED_AT;

pub fn stream(name: TableName) -> String {
    if name.schema == NO_SCHEMA { name.table } else { format!("{}-{}", name.schema, name.table) }
}

/// Set for a load that has all of its table's rows. A sweep of one range cannot be expressed, since activating a
/// version would delete the other rows.
fn version(plan: &LoadPlan) -> Option<i64> {
    ((plan.sweep && plan.sweep_within.is_none()) || plan.mode.replaces_all())
        .then(|| plan.sync_state().map_or(0, |sync_state| sync_state.loaded_at.as_millisecond()))
}

/// The target writes its own `_sdc_` columns.
fn is_sent(column: &Column) -> bool {
    !matches!(column.role, Role::ReadAt | Role::BatchedAt | Role::DeletedAt | Role::Unclaimed)
}

fn json_schema(ty: Type) -> Value {
    let integer = |maximum: i64| json!({"type": ["null", "integer"], "minimum": -maximum - 1, "maximum": maximum});
    let formatted = |format: &str| json!({"type": ["null", "string"], "format": format});
    match ty {
        Type::Boolean => json!({"type": ["null", "boolean"]}),
        Type::SmallInt => integer(i16::MAX.into()),
        Type::Integer => integer(i32::MAX.into()),
        Type::BigInt => integer(i64::MAX),
        Type::Decimal { .. } | Type::Real | Type::Double => json!({"type": ["null", "number"]}),
        Type::Date => formatted("date"),
        Type::Time => formatted("time"),
        Type::Timestamp | Type::TimestampTz => formatted("date-time"),
        Type::Json | Type::Array { .. } => json!({"type": ["null", "object", "array"]}),
        Type::Interval | Type::Uuid | Type::Text | Type::Binary => json!({"type": ["null", "string"]}),
    }
}

pub fn schema(plan: &LoadPlan) -> String {
    let root = plan.state.catalog.root();
    let columns = root.columns.iter().filter(|column| is_sent(column));
    let mut properties = Map::from_iter(columns.map(|column| (column.name.clone(), json_schema(column.ty()))));
    properties.insert(DELETED_AT.to_owned(), json_schema(Type::TimestampTz));
    let key = if plan.state.catalog.appended { &Vec::new() } else { &root.key_names };
    let schema = json!({"type": "object", "properties": properties});
    format!("{}\n", json!({"type": "SCHEMA", "stream": stream(plan.name()), "schema": schema, "key_properties": key}))
}

pub fn activation(plan: &LoadPlan) -> Option<String> {
    version(plan).map(|version| {
        format!("{}\n", json!({"type": "ACTIVATE_VERSION", "stream": stream(plan.name()), "version": version}))
    })
}

pub fn records(plan: &LoadPlan, part: Part, batch: &RecordBatch) -> Result<String> {
    let mut columns: Vec<(&Column, String, &StringArray)> = Vec::new();
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let found = plan.state.catalog.root().column_named(field.name()).zip(values.as_string_opt());
        let (column, texts) = found.ok_or_else(|| Error::bug("a relayed column is not text"))?;
        columns.push((column, Value::from(column.name.as_str()).to_string(), texts));
    }
    let version = version(plan).map(|version| format!(r#""version":{version},"#)).unwrap_or_default();
    let start = format!(r#"{{"type":"RECORD","stream":{},{version}"#, Value::from(stream(plan.name())));
    let now = format!("{:.6}", Timestamp::now());
    let mut lines = String::new();
    for row in 0..batch.num_rows() {
        let text = |texts: &&'_ StringArray| texts.is_valid(row).then(|| texts.value(row).to_owned());
        let time =
            |role: Role| columns.iter().find(|(column, ..)| column.role == role).and_then(|(.., texts)| text(texts));
        let is_flagged = part != Part::Rows || time(Role::Deleted).is_some_and(|flag| flag == "true");
        let deleted_at = time(Role::DeletedAt).map(|time| time + "Z").or_else(|| is_flagged.then(|| now.clone()));
        let read_at = time(Role::ReadAt).map_or_else(|| now.clone(), |time| time + "Z");
        let _ = write!(lines, r#"{start}"time_extracted":"{read_at}","record":{{"#);
        for (column, name, texts) in columns.iter().filter(|(column, ..)| is_sent(column)) {
            let _ = write!(lines, "{name}:");
            column.ty().write_as_json(text(texts).as_deref(), &mut lines);
            lines.push(',');
        }
        let _ = writeln!(lines, r#""{DELETED_AT}":{}}}}}"#, Value::from(deleted_at));
    }
    Ok(lines)
}
