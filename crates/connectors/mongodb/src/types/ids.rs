//! Keys from `_id`s. One collection may have ids of any types, and 5 is not "5". So the ids of its *usual* kind are stored as
//! they are, and any other as JSON that names its type. The usual kind stays with the table's position.

use mongodb::bson::RawBsonRef;
use mongodb::bson::spec::BinarySubtype;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::extended::{self, Read};

pub const ID: &str = "_id";

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdKind {
    ObjectId,
    String,
    Number,
    Uuid,
    Date,
}

impl IdKind {
    pub fn of(id: RawBsonRef<'_>) -> Option<Self> {
        match id {
            RawBsonRef::ObjectId(_) => Some(Self::ObjectId),
            // This string could be mistaken for the JSON of an id of another kind.
            RawBsonRef::String(text) if text.starts_with("{\"") || text == "{}" => None,
            RawBsonRef::String(_) => Some(Self::String),
            RawBsonRef::Int32(_) | RawBsonRef::Int64(_) | RawBsonRef::Double(_) | RawBsonRef::Decimal128(_) => {
                Some(Self::Number)
            }
            RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Uuid && binary.bytes.len() == 16 => {
                Some(Self::Uuid)
            }
            RawBsonRef::DateTime(time) if crate::types::instant(time).is_some() => Some(Self::Date),
            _ => None,
        }
    }
}

/// The key for an id that is not of the usual kind: always a JSON object.
pub fn spelled_out(id: RawBsonRef<'_>) -> Read<String> {
    let object = match extended::json(id)? {
        object @ Value::Object(_) => object,
        text @ Value::String(_) => json!({"$string": text}),
        number @ Value::Number(_) => json!({"$number": number}),
        other => json!({"$value": other}),
    };
    Ok(object.to_string())
}
