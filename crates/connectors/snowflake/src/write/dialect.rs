//! Snowflake's SQL dialect.

use std::time::Duration;

use alluvion_core::{Capabilities, Column, Role, Type, quote_name, quote_text};
use alluvion_sql::plan::swap;
use alluvion_sql::{CommitProtocol, Dialect, Relation};

use super::text;

#[derive(Clone)]
pub struct SnowDialect {
    pub default_schema: String,
    pub commit_every: Option<Duration>,
    /// Ends the names of temporary tables, which would hide stored ones of the same name.
    pub temporary_suffix: String,
}

/// Every whole number is a NUMBER. These sizes stand for the integer types, so no decimal may have them.
const INTEGER_DIGITS: u8 = 10;
const BIGINT_DIGITS: u8 = 19;

/// The types that are staged and stored as they are, and whose names have no size.
pub const PLAIN: [Type; 8] =
    [Type::Boolean, Type::Double, Type::Date, Type::Time, Type::Timestamp, Type::TimestampTz, Type::Text, Type::Binary];

fn stored_type(ty: Type) -> Type {
    match ty {
        Type::SmallInt => Type::Integer,
        Type::Decimal { precision: precision @ (INTEGER_DIGITS | BIGINT_DIGITS), scale: 0 } => {
            Type::Decimal { precision: precision + 1, scale: 0 }
        }
        Type::Real => Type::Double,
        Type::Uuid | Type::Interval | Type::Decimal { scale: 38, .. } => Type::Text,
        Type::Array { .. } => Type::Json,
        _ => ty,
    }
}

pub fn type_name(ty: Type) -> String {
    match ty {
        Type::Decimal { precision, scale: 0 } => return format!("NUMBER({precision})"),
        Type::Decimal { precision, scale } => return format!("NUMBER({precision},{scale})"),
        Type::SmallInt | Type::Integer => return format!("NUMBER({INTEGER_DIGITS})"),
        Type::BigInt => return format!("NUMBER({BIGINT_DIGITS})"),
        Type::Boolean => "BOOLEAN",
        Type::Real | Type::Double => "FLOAT",
        Type::Date => "DATE",
        Type::Time => "TIME",
        Type::Timestamp => "TIMESTAMP_NTZ",
        Type::TimestampTz => "TIMESTAMP_TZ",
        Type::Text | Type::Uuid | Type::Interval => "VARCHAR",
        Type::Binary => "BINARY",
        Type::Json | Type::Array { .. } => "VARIANT",
    }
    .to_owned()
}

/// The type for a name that DESCRIBE gives. None for one that would cut a value's digits off, or that Alluvion does not
/// write.
pub fn type_named(name: &str) -> Option<Type> {
    let (kind, size) =
        name.split_once('(').map_or((name, ""), |(kind, rest)| (kind, rest.split(')').next().unwrap_or_default()));
    let holds_micros = size.parse::<u8>().is_ok_and(|digits| digits >= 6);
    match kind {
        "NUMBER" => Some(match format!("decimal({size})").parse().ok()? {
            Type::Decimal { precision: INTEGER_DIGITS, scale: 0 } => Type::Integer,
            Type::Decimal { precision: BIGINT_DIGITS, scale: 0 } => Type::BigInt,
            decimal => decimal,
        }),
        "TIME" | "TIMESTAMP_NTZ" | "TIMESTAMP_TZ" | "TIMESTAMP_LTZ" if !holds_micros => None,
        "TIMESTAMP_LTZ" => Some(Type::TimestampTz),
        _ => PLAIN.into_iter().chain([Type::Json]).find(|ty| type_name(*ty) == kind),
    }
}

fn only(mut letters: impl Iterator<Item = char>) -> Option<char> {
    letters.next().filter(|_| letters.next().is_none())
}

/// Converts to upper case, except letters that do not round-trip, such as `ß`, so that different names stay different.
pub fn upper(name: &str) -> String {
    let capital =
        |letter: char| only(letter.to_uppercase()).filter(|capital| only(capital.to_lowercase()) == Some(letter));
    name.chars().map(|letter| capital(letter).unwrap_or(letter)).collect()
}

pub fn lower(name: &str) -> String {
    name.chars().map(|letter| only(letter.to_lowercase()).unwrap_or(letter)).collect()
}

impl Dialect for SnowDialect {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            max_name_bytes: 255 - swap::OLD.len(),
            reserved_columns: &[
                "current_date",
                "current_role",
                "current_time",
                "current_timestamp",
                "current_user",
                "localtime",
                "localtimestamp",
            ],
            stored_name: upper,
            stored_type,
            narrows_types: false,
            has_grants: true,
            ..Capabilities::of_service(&self.default_schema, self.commit_every)
        }
    }

    fn commit_protocol(&self) -> CommitProtocol {
        CommitProtocol::Staged
    }

    fn create_temporary(&self, table: &str) -> String {
        format!("CREATE OR REPLACE TEMPORARY TABLE {table}")
    }

    fn literal(&self, text: &str) -> String {
        quote_text(&text.replace('\\', "\\\\"))
    }

    fn is_not_true(&self, flag: &str) -> String {
        format!("NOT COALESCE({flag}, false)")
    }

    fn quote(&self, name: &str) -> String {
        quote_name(&upper(name))
    }

    fn relation(&self, relation: &Relation) -> String {
        match relation {
            Relation::Stored(name) => format!("{}.{}", self.quote(&name.schema), self.quote(&name.table)),
            Relation::Temporary(name) => self.quote(&format!("{name}_{}", self.temporary_suffix)),
        }
    }

    fn type_name(&self, ty: Type) -> String {
        type_name(ty)
    }

    fn column_type(&self, column: &Column, _: &str) -> String {
        match column.role {
            Role::JobId | Role::Id | Role::AncestorId(_) => "VARCHAR(255)".to_owned(),
            _ => type_name(column.ty()),
        }
    }

    fn declares_keys(&self) -> bool {
        true
    }

    fn drop_key(&self, table: &str, _: &str, columns: &[String]) -> Vec<String> {
        let nullable = columns.iter().map(|column| format!("ALTER TABLE {table} ALTER COLUMN {column} DROP NOT NULL"));
        [format!("ALTER TABLE {table} DROP PRIMARY KEY")].into_iter().chain(nullable).collect()
    }

    fn grant(&self, schema: &str, tables: &[String], role: &str) -> Vec<String> {
        let role = self.quote(role);
        let each = tables.iter().map(|table| format!("GRANT SELECT ON TABLE {table} TO ROLE {role}"));
        [format!("GRANT USAGE ON SCHEMA {schema} TO ROLE {role}")].into_iter().chain(each).collect()
    }

    fn canonical_text(&self, value: &str, ty: Type) -> String {
        text::canonical(value, ty)
    }

    fn spells_every_float(&self) -> bool {
        false
    }

    fn float_identity(&self, value: &str, ty: Type) -> String {
        text::canonical(value, ty)
    }

    fn parse_text(&self, text: &str, ty: Type) -> String {
        match stored_type(ty) {
            Type::Text => text.to_owned(),
            Type::Binary => format!("TRY_TO_BINARY({text}, 'HEX')"),
            Type::Json => format!("TRY_PARSE_JSON({text})"),
            _ => format!("TRY_CAST({text} AS {})", type_name(ty)),
        }
    }

    fn byte_length(&self, text: &str) -> String {
        format!("CAST(CAST(BIT_LENGTH({text}) / 8 AS INTEGER) AS VARCHAR)")
    }

    fn sha256(&self, text: &str) -> String {
        format!("SHA2({text}, 256)")
    }

    fn random_text(&self) -> String {
        "UUID_STRING()".to_owned()
    }

    fn epoch_micros(&self, timestamp: &str) -> String {
        format!("DATE_PART(EPOCH_MICROSECOND, {timestamp})")
    }
}
