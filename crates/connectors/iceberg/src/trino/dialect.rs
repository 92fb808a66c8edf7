//! Trino's SQL dialect.

use alluvion_core::{Capabilities, TableName, Type, quote_name};
use alluvion_sql::{Dialect, Relation};

use super::{Cluster, Scratch};
use crate::local::LocalDialect;
use crate::tables::{in_catalog, is_state};

pub struct TrinoDialect {
    catalog: String,
    local: LocalDialect,
    scratch: Scratch,
}

pub fn spelled(catalog: &str, name: &TableName) -> String {
    [catalog, &name.schema, &name.table].map(quote_name).join(".")
}

impl TrinoDialect {
    pub fn new(cluster: &Cluster, local: LocalDialect, scratch: Scratch) -> Self {
        Self { catalog: cluster.catalog.clone(), local, scratch }
    }
}

impl Dialect for TrinoDialect {
    fn capabilities(&self) -> Capabilities {
        Capabilities { row_address: None, ..self.local.capabilities() }
    }

    fn of_state(&self) -> Option<&dyn Dialect> {
        Some(&self.local)
    }

    fn relation(&self, relation: &Relation) -> String {
        let name = match relation {
            Relation::Stored(name) if is_state(&in_catalog(name)) => in_catalog(name),
            Relation::Stored(name) => self.scratch.stand_in(in_catalog(name)),
            Relation::Temporary(name) => self.scratch.temporary(name),
        };
        spelled(&self.catalog, &name)
    }

    fn create_temporary(&self, table: &str) -> String {
        format!("CREATE TABLE {table}")
    }

    /// Only MERGE gives its table an alias.
    fn update(&self, (table, alias): (&str, &str), assignments: &str, from: Option<&str>, condition: &str) -> String {
        match from {
            Some(from) => format!(
                "MERGE INTO {table} AS {alias} USING ({from}) ON {condition} WHEN MATCHED THEN UPDATE SET {assignments}"
            ),
            None => format!("{} THEN UPDATE SET {assignments}", each_row((table, alias), condition)),
        }
    }

    fn delete(&self, table: (&str, &str), condition: &str) -> String {
        format!("{} THEN DELETE", each_row(table, condition))
    }

    fn is_not_true(&self, flag: &str) -> String {
        format!("NOT COALESCE({flag}, false)")
    }

    fn declares_keys(&self) -> bool {
        self.local.declares_keys()
    }

    /// A stored table is changed by the statement's edit. Only a dry run's copy needs the steps.
    fn retype(&self, table: &str, column: &str, ty: &str, converted: &str, has_array: bool) -> Vec<String> {
        if !self.scratch.is_temporary(table) {
            return self.local.retype(table, column, ty, converted, has_array);
        }
        vec![
            format!("ALTER TABLE {table} ADD COLUMN alluvion_retyped {ty}"),
            format!("UPDATE {table} SET alluvion_retyped = {converted}"),
            format!("ALTER TABLE {table} DROP COLUMN {column}"),
            format!("ALTER TABLE {table} RENAME COLUMN alluvion_retyped TO {column}"),
        ]
    }

    fn type_name(&self, ty: Type) -> String {
        type_name(ty)
    }

    fn canonical_text(&self, value: &str, ty: Type) -> String {
        canonical_text(value, ty)
    }

    /// A cast keeps only seven digits of a real.
    fn float_identity(&self, value: &str, ty: Type) -> String {
        java_text(&format!("({value} + CAST(0 AS {}))", type_name(ty)))
    }

    fn parse_text(&self, text: &str, ty: Type) -> String {
        parse_text(text, ty)
    }

    fn without_accents(&self, text: &str) -> String {
        format!(r"regexp_replace(normalize({text}, NFD), '\p{{M}}', '')")
    }

    fn byte_length(&self, text: &str) -> String {
        format!("CAST(length(to_utf8({text})) AS VARCHAR)")
    }

    fn sha256(&self, text: &str) -> String {
        format!("lower(to_hex(sha256(to_utf8({text}))))")
    }

    fn first_group(&self) -> String {
        "'$1'".to_owned()
    }

    fn hashable(&self, value: &str, ty: Type) -> String {
        canonical_text(value, ty)
    }

    /// As a decimal, since a sum of them would overflow a bigint.
    fn hash(&self, texts: &[String]) -> String {
        let joined = format!("json_format(CAST(ARRAY[{}] AS JSON))", texts.join(", "));
        format!("CAST(from_big_endian_64(xxhash64(to_utf8({joined}))) AS DECIMAL(38, 0))")
    }

    fn random_text(&self) -> String {
        "CAST(uuid() AS VARCHAR)".to_owned()
    }

    /// Only statements on Alluvion's own tables need it.
    fn epoch_micros(&self, timestamp: &str) -> String {
        self.local.epoch_micros(timestamp)
    }
}

fn each_row((table, alias): (&str, &str), condition: &str) -> String {
    format!(
        "MERGE INTO {table} AS {alias} USING (VALUES 1) AS alluvion_one (alluvion_one) ON true WHEN MATCHED AND ({condition})"
    )
}

fn type_name(ty: Type) -> String {
    match (ty, ty.member()) {
        (_, Some(member)) => format!("ARRAY({})", type_name(member)),
        (Type::Time | Type::Timestamp, _) => format!("{}(6)", ty.to_string().to_uppercase()),
        (Type::TimestampTz, _) => "TIMESTAMP(6) WITH TIME ZONE".to_owned(),
        (Type::SmallInt, _) => "INTEGER".to_owned(),
        (Type::Text | Type::Json | Type::Uuid | Type::Interval, _) => "VARCHAR".to_owned(),
        (Type::Binary, _) => "VARBINARY".to_owned(),
        _ => ty.to_string().to_uppercase(),
    }
}

pub fn canonical_text(value: &str, ty: Type) -> String {
    let text = format!("CAST({value} AS VARCHAR)");
    match ty {
        Type::Array { dimensions, .. } => {
            let (member, ty) = (format!("member_{dimensions}"), ty.member().unwrap_or(Type::Text));
            let text = canonical_text(&member, ty);
            let json = if ty.is_number() || ty.is_array() || ty == Type::Boolean {
                text
            } else {
                format!("json_format(CAST({text} AS JSON))")
            };
            format!("('[' || array_join(transform({value}, {member} -> coalesce({json}, 'null')), ',') || ']')")
        }
        Type::Real | Type::Double => float_text(value),
        Type::Decimal { .. } | Type::Time => without_end_zeros(&text),
        Type::Timestamp => timestamp_text(&text),
        Type::TimestampTz => format!(
            "({} || 'Z')",
            timestamp_text(&format!("CAST(CAST({value} AT TIME ZONE 'UTC' AS TIMESTAMP(6)) AS VARCHAR)"))
        ),
        Type::Binary => format!("lower(to_hex({value}))"),
        _ => text,
    }
}

fn timestamp_text(text: &str) -> String {
    without_end_zeros(&format!("replace({text}, ' ', 'T')"))
}

fn without_end_zeros(text: &str) -> String {
    format!(r"regexp_replace({text}, '(\.\d*[1-9])0*$|\.0*$', '$1')")
}

/// The shortest digits, as `1.0` or `1.5E-7`.
fn java_text(value: &str) -> String {
    format!("CASE WHEN {value} IS NOT NULL THEN format('%s', {value}) END")
}

fn float_text(value: &str) -> String {
    let text = java_text(&format!("abs({value})"));
    let digits = format!("rtrim(replace(split_part({text}, 'E', 1), '.', ''), '0')");
    let exponent = format!("CAST(split_part({text}, 'E', 2) AS INTEGER)");
    let with_point = format!("substr({digits}, 1, {exponent} + 1) || '.' || substr({digits}, {exponent} + 2)");
    format!(
        "CASE WHEN is_nan({value}) THEN 'NaN' ELSE CASE WHEN {value} < 0 THEN '-' ELSE '' END || CASE \
         WHEN is_infinite({value}) THEN 'Infinity' \
         WHEN {exponent} < 0 THEN rpad('0.', 1 - {exponent}, '0') || {digits} \
         WHEN length({digits}) > {exponent} + 1 THEN {with_point} \
         WHEN {exponent} > 0 THEN rpad({digits}, {exponent} + 1, '0') \
         ELSE {} END END",
        without_end_zeros(&text)
    )
}

fn parse_text(text: &str, ty: Type) -> String {
    match ty {
        Type::Array { dimensions, .. } => {
            let (member, ty) = (format!("member_{dimensions}"), ty.member().unwrap_or(Type::Text));
            let own = if ty.is_array() {
                format!("json_format({member})")
            } else {
                format!("json_extract_scalar({member}, '$')")
            };
            format!("transform(TRY(CAST(json_parse({text}) AS ARRAY(JSON))), {member} -> {})", parse_text(&own, ty))
        }
        Type::Binary => format!("TRY(from_hex({text}))"),
        Type::Timestamp | Type::TimestampTz => {
            format!("TRY_CAST(replace(replace({text}, 'T', ' '), 'Z', ' UTC') AS {})", type_name(ty))
        }
        _ => format!("TRY_CAST({text} AS {})", type_name(ty)),
    }
}
