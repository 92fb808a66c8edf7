//! Column types, their names in config and catalog, and their one Arrow form.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Type {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Decimal { precision: u8, scale: u8 },
    Real,
    Double,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Text,
    Binary,
    Json,
}

/// The first name of each type is its own; the others are accepted too.
const NAMES: [(Type, &[&str]); 15] = [
    (Type::Boolean, &["boolean", "bool"]),
    (Type::SmallInt, &["smallint"]),
    (Type::Integer, &["integer", "int"]),
    (Type::BigInt, &["bigint"]),
    (Type::Real, &["real"]),
    (Type::Double, &["double", "double precision"]),
    (Type::Date, &["date"]),
    (Type::Time, &["time"]),
    (Type::Timestamp, &["timestamp", "timestamp without time zone", "datetime"]),
    (Type::TimestampTz, &["timestamptz", "timestamp with zone", "timestamp with time zone"]),
    (Type::Interval, &["interval"]),
    (Type::Uuid, &["uuid"]),
    (Type::Text, &["text", "varchar", "string"]),
    (Type::Binary, &["binary", "blob", "bytea"]),
    (Type::Json, &["json"]),
];

impl Type {
    pub const MAX_PRECISION: u8 = 38;

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal { .. })
    }

    /// The Arrow type in which a destination receives this type's values. UUIDs and JSON travel as text.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Uuid | Self::Text | Self::Json => DataType::Utf8,
            Self::Binary => DataType::Binary,
        }
    }

    fn parse_decimal(name: &str) -> Option<Self> {
        let arguments = name.strip_prefix("decimal").or_else(|| name.strip_prefix("numeric"))?;
        let arguments = arguments.trim().strip_prefix('(')?.strip_suffix(')')?;
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=Self::MAX_PRECISION).contains(&precision) && scale <= precision)
            .then_some(Self::Decimal { precision, scale })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Decimal { precision, scale } = self {
            return write!(f, "decimal({precision},{scale})");
        }
        f.write_str(NAMES.iter().find(|(ty, _)| ty == self).map_or("", |(_, names)| names[0]))
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let named = NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|(ty, _)| *ty);
        named.or_else(|| Self::parse_decimal(&name)).ok_or_else(|| {
            let known = NAMES.map(|(_, names)| names[0]).join(", ");
            format!("`{text}` is not a type; use {known}, or decimal(precision,scale) with up to 38 digits")
        })
    }
}

impl From<Type> for String {
    fn from(ty: Type) -> Self {
        ty.to_string()
    }
}

impl TryFrom<String> for Type {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl JsonSchema for Type {
    fn schema_name() -> Cow<'static, str> {
        "Type".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<&str> = NAMES.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        json_schema!({"anyOf": [
            {"enum": names},
            {"type": "string", "pattern": r"^(decimal|numeric) *\( *\d+ *(, *\d+ *)?\)$"},
        ]})
    }
}
