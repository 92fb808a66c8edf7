//! The types that a source declares for its records, as a Singer tap does in its JSON Schema.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{NativeType, Type};

#[derive(Debug, Clone, PartialEq)]
pub enum Declared {
    /// The values decide.
    Any,
    Scalar(ColumnType),
    /// A type that falls back to text when a value is of another kind.
    Preferred(ColumnType),
    /// A value that is stored as JSON. With `comes_as_text`, a string that holds JSON is read as that JSON.
    Json {
        comes_as_text: bool,
    },
    /// With `is_spread`, its members become columns although the table keeps nested values whole.
    Object {
        members: IndexMap<String, Declared>,
        is_spread: bool,
    },
    Array(Box<Declared>),
}

/// The type that a column is to have for as long as that holds its values.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnType {
    pub ty: Type,
    /// If set, a native type that holds any text, or any number.
    pub native: Option<NativeType>,
}

impl From<Type> for ColumnType {
    fn from(ty: Type) -> Self {
        Self { ty, native: None }
    }
}

/// The schema and read times that a source sends with a block's records.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub declared: Arc<Declared>,
    /// When the source read each record, in microseconds since 1970; empty if it does not say.
    pub read_at: Vec<i64>,
}
