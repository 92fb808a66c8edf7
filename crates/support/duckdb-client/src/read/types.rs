//! How DuckDB's types are read. Most are exported as Arrow, and those that Arrow would garble as text.

use alluvion_core::quote_name;
use alluvion_source_kit::CursorKind;
use alluvion_source_kit::embedded::Column;
use arrow_schema::Field;

const WIDE_INTEGERS: [&str; 2] = ["HUGEINT", "UHUGEINT"];
const AS_TEXT: [&str; 4] = ["BIGNUM", "BIT", "TIME WITH TIME ZONE", "GEOMETRY"];
const AS_JSON: [&str; 2] = ["UNION(", "VARIANT"];

fn is_nested(ty: &str) -> bool {
    ty.ends_with(']') || ["STRUCT(", "MAP(", "TUPLE("].iter().any(|start| ty.starts_with(start))
}

/// Whether it is, or has within it, a type that Arrow has no form for.
fn leaves_as_json(ty: &str) -> bool {
    let has = |inner: &&str| {
        ty.split([' ', '(', ')', '[', ',']).any(|word| word == *inner)
            || inner.contains([' ', '(']) && ty.contains(inner)
    };
    AS_JSON.iter().any(|start| ty.starts_with(start))
        || is_nested(ty) && AS_TEXT.iter().chain(&AS_JSON).chain(&WIDE_INTEGERS).any(has)
}

pub fn selected(Column { name, declared }: &Column) -> String {
    let name = quote_name(name);
    match declared.as_str() {
        ty if leaves_as_json(ty) => format!("CAST(to_json({name}) AS VARCHAR)"),
        // A sum of integers is one of these. A value of 39 digits fails.
        ty if WIDE_INTEGERS.contains(&ty) => format!("CAST({name} AS DECIMAL(38, 0))"),
        ty if AS_TEXT.contains(&ty) || ty.starts_with("GEOMETRY(") => format!("CAST({name} AS VARCHAR)"),
        _ => name,
    }
}

/// Arrow gives UUIDs and JSON as plain text.
pub fn field(Column { name, declared }: &Column, given: &Field) -> Field {
    let extension = match declared.as_str() {
        "UUID" => Some("arrow.uuid"),
        ty => (ty == "JSON" || leaves_as_json(ty)).then_some("arrow.json"),
    };
    let metadata = extension.map(|extension| ("ARROW:extension:name".to_owned(), extension.to_owned()));
    Field::new(name, given.data_type().clone(), true)
        .with_metadata(metadata.into_iter().collect::<std::collections::HashMap<_, _>>())
}

pub fn cursor_kind(ty: &str) -> Option<CursorKind> {
    match ty {
        _ if is_nested(ty) => None,
        _ if ty == "DATE" || ty.starts_with("TIMESTAMP") => Some(CursorKind::Time),
        _ if ty.ends_with("INT") || ty.ends_with("INTEGER") || ty.starts_with("DECIMAL") => Some(CursorKind::Number),
        "FLOAT" | "DOUBLE" => Some(CursorKind::Number),
        "VARCHAR" | "UUID" => Some(CursorKind::Other),
        _ => None,
    }
}
