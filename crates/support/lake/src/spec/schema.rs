//! A table's columns, which files know by their ids and not by their names.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use alluvion_core::{Error, Result, Type, names};
use arrow_schema::extension::Uuid;
use arrow_schema::{DataType, Fields};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// The key of an Arrow field's metadata that holds its id.
pub const FIELD_ID: &str = parquet::arrow::PARQUET_FIELD_ID_META_KEY;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    #[serde(default)]
    pub identifier_field_ids: Vec<i32>,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: FieldType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FieldType {
    Primitive(Primitive),
    Nested(Box<Nested>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub enum Nested {
    Struct { fields: Vec<Field> },
    List { element_id: i32, element: FieldType, element_required: bool },
    Map { key_id: i32, key: FieldType, value_id: i32, value: FieldType, value_required: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp,
    TimestampTz,
    String,
    Uuid,
    Fixed(i32),
    Binary,
}

const PLAIN_TYPES: [(Primitive, &str, Type); 12] = [
    (Primitive::Boolean, "boolean", Type::Boolean),
    (Primitive::Int, "int", Type::Integer),
    (Primitive::Long, "long", Type::BigInt),
    (Primitive::Float, "float", Type::Real),
    (Primitive::Double, "double", Type::Double),
    (Primitive::Date, "date", Type::Date),
    (Primitive::Time, "time", Type::Time),
    (Primitive::Timestamp, "timestamp", Type::Timestamp),
    (Primitive::TimestampTz, "timestamptz", Type::TimestampTz),
    (Primitive::String, "string", Type::Text),
    (Primitive::Uuid, "uuid", Type::Uuid),
    (Primitive::Binary, "binary", Type::Binary),
];

impl Schema {
    /// The columns get new ids, from 1.
    pub fn of(columns: &[(String, Type)]) -> Self {
        let mut last_id = 0;
        Self {
            fields: columns.iter().map(|(name, ty)| Field::new(name, *ty, &mut last_id)).collect(),
            ..Self::default()
        }
    }

    pub fn field(&self, id: i32) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    pub fn place_of(&self, name: &str) -> Result<usize> {
        let found = self.fields.iter().position(|field| names::same(&field.name, name));
        found.ok_or_else(|| Error::conflict(format!("the table has no column {name}")))
    }

    pub fn named(&self, name: &str) -> Result<&Field> {
        self.place_of(name).map(|at| &self.fields[at])
    }

    /// Whether the two schemas are equal, ignoring their schema ids.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_other_key = |id| other.identifier_field_ids.contains(id);
        self.fields == other.fields
            && self.identifier_field_ids.len() == other.identifier_field_ids.len()
            && self.identifier_field_ids.iter().all(is_other_key)
    }

    pub fn last_id(&self) -> i32 {
        self.fields.iter().map(Field::last_id).max().unwrap_or(0)
    }
}

impl Field {
    /// A nullable field, which takes its ids from those after `last_id`.
    pub fn new(name: &str, ty: Type, last_id: &mut i32) -> Self {
        *last_id += 1;
        let id = *last_id;
        let ty = match ty.member().map(|member| Self::new("element", member, last_id)) {
            Some(Self { id, ty, .. }) => {
                FieldType::Nested(Box::new(Nested::List { element_id: id, element: ty, element_required: false }))
            }
            None => FieldType::Primitive(Primitive::of(ty)),
        };
        Self { id, name: name.to_owned(), required: false, ty, doc: None }
    }

    pub fn primitive(&self) -> Option<Primitive> {
        if let FieldType::Primitive(primitive) = self.ty { Some(primitive) } else { None }
    }

    /// None for a type that Alluvion does not write.
    pub fn column_type(&self) -> Option<Type> {
        match &self.ty {
            FieldType::Primitive(Primitive::Uuid | Primitive::Fixed(_)) => None,
            FieldType::Primitive(primitive) => Some(primitive.ty()),
            FieldType::Nested(nested) if matches!(**nested, Nested::List { .. }) => {
                format!("{}[]", self.members().first()?.column_type()?).parse().ok()
            }
            FieldType::Nested(_) => None,
        }
    }

    /// A struct's fields, a list's element, or a map's key and value.
    pub fn members(&self) -> Vec<Self> {
        let member = |id: &i32, name: &str, ty: &FieldType, required| Self {
            id: *id,
            name: name.to_owned(),
            required,
            ty: ty.clone(),
            doc: None,
        };
        let FieldType::Nested(nested) = &self.ty else { return Vec::new() };
        match &**nested {
            Nested::Struct { fields } => fields.clone(),
            Nested::List { element_id, element, element_required } => {
                vec![member(element_id, "element", element, *element_required)]
            }
            Nested::Map { key_id, key, value_id, value, value_required } => {
                vec![member(key_id, "key", key, true), member(value_id, "value", value, *value_required)]
            }
        }
    }

    fn last_id(&self) -> i32 {
        self.members().iter().map(Self::last_id).fold(self.id, i32::max)
    }

    /// The Arrow field. A UUID is 16 bytes in a file, and text in memory.
    pub fn arrow(&self, is_in_file: bool) -> arrow_schema::Field {
        let members: Fields = self.members().iter().map(|member| member.arrow(is_in_file)).collect();
        let is_raw_uuid = is_in_file && self.primitive() == Some(Primitive::Uuid);
        let ty = match &self.ty {
            _ if is_raw_uuid => DataType::FixedSizeBinary(16),
            FieldType::Primitive(Primitive::Fixed(size)) if is_in_file => DataType::FixedSizeBinary(*size),
            FieldType::Primitive(primitive) => primitive.ty().arrow(),
            FieldType::Nested(nested) => match **nested {
                Nested::Struct { .. } => DataType::Struct(members),
                Nested::List { .. } => DataType::List(Arc::clone(&members[0])),
                Nested::Map { .. } => {
                    DataType::Map(Arc::new(arrow_schema::Field::new_struct("key_value", members, false)), false)
                }
            },
        };
        let field = arrow_schema::Field::new(&self.name, ty, !self.required)
            .with_metadata(HashMap::from([(FIELD_ID.to_owned(), self.id.to_string())]));
        if is_raw_uuid { field.with_extension_type(Uuid) } else { field }
    }
}

impl Primitive {
    /// What Iceberg has no type for is text.
    fn of(ty: Type) -> Self {
        match ty {
            Type::Decimal { precision, scale } => Self::Decimal { precision, scale },
            _ => PLAIN_TYPES.iter().find(|(.., own)| *own == ty).map_or(Self::String, |(primitive, ..)| *primitive),
        }
    }

    pub fn ty(self) -> Type {
        match self {
            Self::Decimal { precision, scale } => Type::Decimal { precision, scale },
            _ => PLAIN_TYPES.iter().find(|(own, ..)| *own == self).map_or(Type::Binary, |(.., ty)| *ty),
        }
    }

    /// Whether files of this type can be read as `wider` without changing any value's text. Iceberg also promotes a
    /// float to a double, but that would turn 0.1 into 0.10000000149.
    pub fn is_promoted_to(self, wider: Self) -> bool {
        match (self, wider) {
            (Self::Decimal { precision: from, scale }, Self::Decimal { precision: to, scale: same }) => {
                from <= to && scale == same
            }
            pair => pair == (Self::Int, Self::Long),
        }
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Fixed(size) => write!(f, "fixed[{size}]"),
            _ => f.write_str(PLAIN_TYPES.iter().find(|(own, ..)| own == self).map_or("", |(_, name, _)| name)),
        }
    }
}

impl FromStr for Primitive {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = PLAIN_TYPES.iter().find(|(_, name, _)| *name == text).map(|(primitive, ..)| *primitive);
        let fixed = || text.strip_prefix("fixed[")?.strip_suffix(']')?.parse().ok().map(Self::Fixed);
        let decimal = || text.parse().ok().filter(|ty| matches!(ty, Type::Decimal { .. })).map(Self::of);
        plain.or_else(fixed).or_else(decimal).ok_or_else(|| format!("`{text}` is not a type of Iceberg 2"))
    }
}
