//! Postgres's SQL dialect.

use alluvion_core::{Capabilities, Column, NativeType, Role, Type};
use alluvion_sql::{Dialect, Relation};

use super::text;
use crate::types;
use alluvion_postgres_client::{quote_name, quote_text};

/// A table has at most 1,600; the rest is left for system columns and links.
const MAX_FIELDS: usize = 1580;

pub struct PgDialect {
    pub default_schema: String,
    /// Whether its `money` has [the usual decimals](types::USUAL_MONEY_SCALE).
    pub has_usual_money: bool,
}

/// As Postgres's catalog spells it.
pub fn type_name(ty: Type) -> String {
    match ty {
        Type::Array { element, .. } => format!("{}[]", type_name(element.ty())),
        Type::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Type::Double => "double precision".to_owned(),
        Type::Time => "time without time zone".to_owned(),
        Type::Timestamp => "timestamp without time zone".to_owned(),
        Type::TimestampTz => "timestamp with time zone".to_owned(),
        Type::Binary => "bytea".to_owned(),
        Type::Json => "jsonb".to_owned(),
        _ => ty.to_string(),
    }
}

pub fn native_name(native: &NativeType, schema: &str) -> String {
    match native {
        NativeType::BuiltIn(name) | NativeType::Number(name) => name.clone(),
        NativeType::Enum { name, .. } | NativeType::Domain { name, .. } => qualified(schema, name),
        NativeType::Array(element) => format!("{}[]", native_name(element, schema)),
    }
}

fn is_money(native: &NativeType) -> bool {
    match native {
        NativeType::Array(inner) | NativeType::Domain { base: Some(inner), .. } => is_money(inner),
        _ => matches!(native, NativeType::BuiltIn(name) if name == "money"),
    }
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quote_name(schema), quote_name(name))
}

pub fn relation_name(relation: &Relation) -> String {
    match relation {
        Relation::Stored(name) => qualified(&name.schema, &name.table),
        Relation::Temporary(name) => qualified("pg_temp", name),
    }
}

impl Dialect for PgDialect {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            max_name_bytes: 63,
            max_columns: MAX_FIELDS,
            reserved_columns: &["xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"],
            native_types: Some(types::SYSTEM),
            any_number: Some(NativeType::Number("numeric".to_owned())),
            row_address: Some("ctid"),
            has_grants: true,
            has_indexes: true,
            takes_small_steps: true,
            ..Capabilities::usual(&self.default_schema)
        }
    }

    fn relation(&self, relation: &Relation) -> String {
        relation_name(relation)
    }

    fn type_name(&self, ty: Type) -> String {
        type_name(ty)
    }

    fn column_type(&self, column: &Column, schema: &str) -> String {
        match (&column.native, &column.role) {
            (Some(native), _) if is_money(native) && !self.has_usual_money => type_name(column.ty()),
            (Some(native), _) => native_name(native, schema),
            (None, Role::JobId | Role::Id | Role::AncestorId(_)) => "character varying(255)".to_owned(),
            (None, _) => type_name(column.ty()),
        }
    }

    /// Ids are ASCII, and a language's collation would make their indexes slow.
    fn id_storage(&self) -> &'static str {
        " COLLATE \"C\""
    }

    fn declares_keys(&self) -> bool {
        true
    }

    fn analyze(&self, table: &str) -> Option<String> {
        Some(format!("ANALYZE {table}"))
    }

    /// Unlike `autovacuum_enabled`, this does no harm to a table whose first load is never finished.
    fn defer_vacuum(&self, table: &str, defers: bool) -> Option<String> {
        let (verb, value) = if defers { ("SET", " = -1") } else { ("RESET", "") };
        Some(format!("ALTER TABLE {table} {verb} (autovacuum_vacuum_insert_threshold{value})"))
    }

    /// USING takes no subquery, which the elements of an array need, but it can call a function that has one.
    fn retype(&self, table: &str, column: &str, ty: &str, converted: &str, has_array: bool) -> Vec<String> {
        let alter = |using: &str| format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {ty} USING {using}");
        if !has_array {
            return vec![alter(converted)];
        }
        let (function, body) = ("pg_temp.alluvion_convert", quote_text(&format!("SELECT {converted}")));
        vec![
            format!("CREATE FUNCTION {function}({column} anyelement) RETURNS {ty} LANGUAGE sql AS {body}"),
            alter(&format!("{function}({column})")),
            format!("DROP FUNCTION {function}"),
        ]
    }

    fn canonical_text(&self, value: &str, ty: Type) -> String {
        text::canonical(value, ty)
    }

    fn parse_text(&self, text: &str, ty: Type) -> String {
        text::parse_or_null(text, ty)
    }

    fn without_accents(&self, text: &str) -> String {
        format!(r"regexp_replace(normalize({text}, NFD), '[\u0300-\u036f]', '', 'g')")
    }

    fn byte_length(&self, text: &str) -> String {
        format!("CAST(octet_length(convert_to({text}, 'UTF8')) AS text)")
    }

    fn sha256(&self, text: &str) -> String {
        format!("encode(sha256(convert_to({text}, 'UTF8')), 'hex')")
    }

    /// Not every type has a hash function, but each has its text.
    fn hash(&self, values: &[String]) -> String {
        let text = if let [only] = values { only.clone() } else { format!("ROW({})", values.join(", ")) };
        format!("hashtextextended(CAST({text} AS text) COLLATE \"C\", 0)")
    }

    /// Grants on `to` what is granted on `from`, since several roles may load into one database.
    fn copy_grants(&self, from: &str, to: &str) -> Option<String> {
        let (from, to) = (quote_text(from), quote_text(to));
        Some(format!(
            "DO $$ DECLARE statement text; BEGIN FOR statement IN SELECT format('GRANT %s ON %s TO %s', privilege_type, \
             {to}, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) FROM pg_class, \
             aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = {from}::regclass \
             LOOP EXECUTE statement; END LOOP; END $$"
        ))
    }

    fn random_text(&self) -> String {
        "CAST(gen_random_uuid() AS text)".to_owned()
    }

    fn epoch_micros(&self, timestamp: &str) -> String {
        format!("CAST(extract(epoch FROM {timestamp}) * 1000000 AS bigint)")
    }
}
