//! Column types, their names in config and catalog, and their one Arrow form.

pub mod declared;
pub mod names;
pub mod native;
pub mod numeral;
pub mod profile;
pub mod table_name;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Type {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Decimal {
        precision: u8,
        scale: u8,
    },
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
    /// Its canonical text is JSON: numbers and booleans bare, all other elements as strings.
    Array {
        element: Element,
        dimensions: u8,
    },
}

/// Any type but an array, in a form that lets [`Type`] be `Copy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element {
    /// An index into `NAMES`; none for a decimal.
    named: Option<u8>,
    precision: u8,
    scale: u8,
}

impl Element {
    pub fn ty(self) -> Type {
        let Self { named, precision, scale } = self;
        named.map_or(Type::Decimal { precision, scale }, |at| NAMES[usize::from(at)].0)
    }
}

/// The first name of each type is the one that Alluvion writes. The others are accepted too.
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
    pub const MAX_DIMENSIONS: u8 = 6;

    /// An array with this many dimensions of this type, or of this array's elements.
    #[must_use]
    pub fn array(self, dimensions: u8) -> Self {
        let element = match self {
            Self::Array { element, .. } => element,
            Self::Decimal { precision, scale } => Element { named: None, precision, scale },
            _ => {
                let named = NAMES.iter().position(|(ty, _)| *ty == self).map(|at| at as u8);
                Element { named, precision: 0, scale: 0 }
            }
        };
        Self::Array { element, dimensions }
    }

    /// The type of an array's members, which are arrays themselves if it has several dimensions.
    pub fn member(self) -> Option<Self> {
        let Self::Array { element, dimensions } = self else { return None };
        Some(if dimensions > 1 { self.array(dimensions - 1) } else { element.ty() })
    }

    pub fn is_array(self) -> bool {
        matches!(self, Self::Array { .. })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Time | Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal { .. })
    }

    /// The Arrow type in which a destination receives this type's values. UUIDs and JSON travel as text.
    /// The greatest date or timestamp stands for infinity, and its negative for minus infinity.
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
            Self::Array { element, dimensions } => {
                (0..dimensions).fold(element.ty().arrow(), |member, _| DataType::new_list(member, true))
            }
        }
    }

    /// Appends a value's canonical text as JSON on one line. NaN and the infinities are not quoted, although JSON lacks
    /// them.
    pub fn write_as_json(self, text: Option<&str>, out: &mut String) {
        match text {
            Some(json) if self.is_number() || self.is_array() || matches!(self, Self::Boolean | Self::Json) => {
                out.extend(json.chars().map(|letter| if matches!(letter, '\n' | '\r') { ' ' } else { letter }));
            }
            other => out.push_str(&serde_json::Value::from(other).to_string()),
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
        if let Some(member) = self.member() {
            return write!(f, "{member}[]");
        }
        f.write_str(NAMES.iter().find(|(ty, _)| ty == self).map_or("", |(_, names)| names[0]))
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = text.trim().to_ascii_lowercase();
        let name = whole.trim_end_matches("[]");
        let dimensions =
            u8::try_from((whole.len() - name.len()) / 2).ok().filter(|count| *count <= Self::MAX_DIMENSIONS);
        let named = NAMES.iter().find(|(_, names)| names.contains(&name)).map(|(ty, _)| *ty);
        let ty = named.or_else(|| Self::parse_decimal(name)).zip(dimensions);
        ty.map(|(ty, dimensions)| if dimensions > 0 { ty.array(dimensions) } else { ty }).ok_or_else(|| {
            let known = NAMES.map(|(_, names)| names[0]).join(", ");
            format!("`{text}` is not a type; use {known}, decimal(precision,scale) with up to 38 digits, or an array such as text[]")
        })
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
            {"type": "string", "pattern": r"\[\]$"},
        ]})
    }
}
