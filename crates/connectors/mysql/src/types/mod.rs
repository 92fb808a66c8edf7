//! What each of the server's types is to Alluvion.

pub mod geometry;
pub mod rows;
pub mod text;

use alluvion_core::{Error, Result, Type};
use alluvion_source_kit::CursorKind;
use mysql::consts::{ColumnFlags, ColumnType};
use serde::{Deserialize, Serialize};

use crate::client::quote_text;

/// Stored in the destination, because the log does not describe columns. Its format must stay readable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// As `information_schema` spells it: `int unsigned`, `enum('a','b')`. MariaDB's JSON is `json` here too.
    pub declared: String,
    pub charset: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// `ty` is the Alluvion type that holds it.
    Integer {
        ty: Type,
        is_unsigned: bool,
    },
    Bits(u8),
    /// None if the values may not fit any of Alluvion's decimal types.
    Decimal(Option<Type>),
    Float,
    Double,
    Date,
    DateTime,
    Timestamp,
    Time,
    Text,
    /// With the length to which it is padded, or 0.
    Binary(usize),
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Geometry,
    /// This and `Address` exist only in MariaDB.
    Uuid,
    Address(usize),
}

const UNSIGNED_BIGINT: Type = Type::Decimal { precision: 20, scale: 0 };

impl AsRef<str> for Column {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl Column {
    pub fn kind(&self) -> Kind {
        let base = self.declared.split(['(', ' ']).next().unwrap_or_default();
        let arguments = self
            .declared
            .split_once('(')
            .and_then(|(_, rest)| rest.rsplit_once(')'))
            .map_or("", |(arguments, _)| arguments);
        let is_unsigned = self.declared.contains(" unsigned");
        let integer = |signed, unsigned| Kind::Integer { ty: if is_unsigned { unsigned } else { signed }, is_unsigned };
        match base {
            "tinyint" | "year" => integer(Type::SmallInt, Type::SmallInt),
            "smallint" => integer(Type::SmallInt, Type::Integer),
            "mediumint" => integer(Type::Integer, Type::Integer),
            "int" => integer(Type::Integer, Type::BigInt),
            "bigint" => integer(Type::BigInt, UNSIGNED_BIGINT),
            "bit" => Kind::Bits(arguments.parse().unwrap_or(64)),
            "decimal" => Kind::Decimal(format!("decimal({arguments})").parse().ok()),
            "float" => Kind::Float,
            "double" => Kind::Double,
            "date" => Kind::Date,
            "datetime" => Kind::DateTime,
            "timestamp" => Kind::Timestamp,
            "time" => Kind::Time,
            "enum" => Kind::Enum(labels(arguments)),
            "set" => Kind::Set(labels(arguments)),
            "json" => Kind::Json,
            "uuid" => Kind::Uuid,
            "inet4" => Kind::Address(4),
            "inet6" => Kind::Address(16),
            "binary" => Kind::Binary(arguments.parse().unwrap_or(0)),
            _ if ["geom", "point", "linestring", "polygon", "multi"].iter().any(|start| base.starts_with(start)) => {
                Kind::Geometry
            }
            _ if self.charset.is_some() => Kind::Text,
            _ => Kind::Binary(0),
        }
    }

    /// A column of a query's result.
    pub fn of_result(column: &mysql::Column) -> Self {
        use ColumnType::*;
        const BINARY_CHARSET: u16 = 63;
        let (is_unsigned, scale) = (column.flags().contains(ColumnFlags::UNSIGNED_FLAG), u32::from(column.decimals()));
        let integer = |name: &str| format!("{name}{}", if is_unsigned { " unsigned" } else { "" });
        let declared = match column.column_type() {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => integer("tinyint"),
            MYSQL_TYPE_SHORT => integer("smallint"),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => integer("int"),
            MYSQL_TYPE_LONGLONG => integer("bigint"),
            MYSQL_TYPE_BIT => format!("bit({})", column.column_length()),
            // Its length counts the sign and the point.
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                let precision = column.column_length().saturating_sub(u32::from(scale > 0) + u32::from(!is_unsigned));
                format!("decimal({precision},{scale})")
            }
            MYSQL_TYPE_FLOAT => "float".to_owned(),
            MYSQL_TYPE_DOUBLE => "double".to_owned(),
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date".to_owned(),
            MYSQL_TYPE_DATETIME => "datetime".to_owned(),
            MYSQL_TYPE_TIMESTAMP => "timestamp".to_owned(),
            MYSQL_TYPE_TIME => "time".to_owned(),
            MYSQL_TYPE_JSON => "json".to_owned(),
            MYSQL_TYPE_GEOMETRY => "geometry".to_owned(),
            _ => "string".to_owned(),
        };
        let charset = (column.character_set() != BINARY_CHARSET).then(|| "utf8mb4".to_owned());
        Self { name: column.name_str().into_owned(), declared, charset }
    }
}

impl Kind {
    pub fn ty(&self) -> Type {
        match *self {
            Self::Integer { ty, .. } | Self::Decimal(Some(ty)) => ty,
            Self::Bits(1) => Type::Boolean,
            Self::Bits(64) => UNSIGNED_BIGINT,
            Self::Bits(_) => Type::BigInt,
            Self::Float => Type::Real,
            Self::Double => Type::Double,
            Self::Date => Type::Date,
            Self::DateTime => Type::Timestamp,
            Self::Timestamp => Type::TimestampTz,
            Self::Time => Type::Time,
            Self::Binary(_) => Type::Binary,
            Self::Json | Self::Geometry => Type::Json,
            Self::Uuid => Type::Uuid,
            Self::Decimal(None) | Self::Text | Self::Enum(_) | Self::Set(_) | Self::Address(_) => Type::Text,
        }
    }

    /// None if the type cannot be a cursor: comparing its values with their text does not follow their order.
    pub fn as_cursor(&self) -> Option<CursorKind> {
        match self {
            Self::Integer { .. } | Self::Decimal(_) | Self::Double => Some(CursorKind::Number),
            Self::Date | Self::DateTime | Self::Timestamp => Some(CursorKind::Time),
            Self::Text | Self::Binary(_) | Self::Uuid => Some(CursorKind::Other),
            _ => None,
        }
    }

    /// SQL for the value with this text, which is hex for bytes. A number in quotes would be compared as a double.
    pub fn literal(&self, text: &str) -> Result<String> {
        let unreadable = |kind: &str| Error::config(format!("`{text}` is not {kind}"));
        match self.as_cursor() {
            Some(CursorKind::Number) if text.parse::<f64>().is_ok_and(f64::is_finite) => Ok(text.to_owned()),
            Some(CursorKind::Number) => Err(unreadable("a number")),
            Some(CursorKind::Time) => Ok(quote_text(&in_utc(text).ok_or_else(|| unreadable("a date"))?)),
            _ if matches!(self, Self::Binary(_)) => {
                hex::decode(text).map(|_| format!("X'{text}'")).map_err(|_| unreadable("hex"))
            }
            _ => Ok(quote_text(text)),
        }
    }
}

/// Converts a time to UTC without an offset, since MariaDB accepts none.
fn in_utc(text: &str) -> Option<String> {
    let is_plain =
        || text.len() >= 10 && text.chars().all(|letter| letter.is_ascii_digit() || "-: T.".contains(letter));
    let instant = text.parse::<jiff::Timestamp>().ok().map(|instant| instant.strftime("%F %T%.6f").to_string());
    instant.or_else(|| is_plain().then(|| text.replace('T', " ")))
}

/// Reads `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let (mut labels, mut letters) = (Vec::new(), list.chars().peekable());
    while letters.find(|letter| *letter == '\'').is_some() {
        let mut label = String::new();
        while let Some(letter) = letters.next() {
            label.push(match letter {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => match letters.next() {
                    Some('0') => '\0',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    other => other.unwrap_or('\\'),
                },
                letter => letter,
            });
        }
        labels.push(label);
    }
    labels
}
