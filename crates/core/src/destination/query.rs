//! Where the result of `alluvion query` goes, with every value as exact text.

use serde::{Deserialize, Serialize};

use crate::{Result, Type};

/// The kind of value in a cell. Numbers are digits as JSON spells them, or the database's word for NaN or an infinity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CellKind {
    Integer,
    Decimal,
    Float,
    Boolean,
    Json,
    Date,
    Time,
    Timestamp,
    Uuid,
    /// Two digits for each byte, perhaps after `\x`.
    HexBytes,
    /// ASCII, with `\xFF` for any other byte.
    EscapedBytes,
    Base64Bytes,
    Text,
}

impl CellKind {
    pub fn of(ty: Type) -> Self {
        match ty {
            Type::SmallInt | Type::Integer | Type::BigInt => Self::Integer,
            Type::Decimal { .. } => Self::Decimal,
            Type::Real | Type::Double => Self::Float,
            Type::Boolean => Self::Boolean,
            Type::Json | Type::Array { .. } => Self::Json,
            Type::Date => Self::Date,
            Type::Time => Self::Time,
            Type::Timestamp | Type::TimestampTz => Self::Timestamp,
            Type::Uuid => Self::Uuid,
            Type::Binary => Self::HexBytes,
            Type::Interval | Type::Text => Self::Text,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }
}

pub trait QueryOutput {
    fn columns(&mut self, columns: &[(String, CellKind)]) -> Result<()>;
    fn row(&mut self, cells: &[Option<&str>]) -> Result<()>;
}
