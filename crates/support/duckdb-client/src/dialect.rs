//! DuckDB's SQL dialect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvion_core::{Capabilities, Type};
use alluvion_sql::{Dialect, Relation};

#[derive(Clone, Default)]
pub struct DuckDialect {
    /// The database's own name. Without it, a schema named like the file is ambiguous.
    pub catalog: String,
    /// Whether some table of the file has rows so large that reading them whole is to be avoided.
    has_large_rows: Arc<AtomicBool>,
}

const TYPES: [(Type, &str); 15] = [
    (Type::Boolean, "BOOLEAN"),
    (Type::SmallInt, "SMALLINT"),
    (Type::Integer, "INTEGER"),
    (Type::BigInt, "BIGINT"),
    (Type::Real, "FLOAT"),
    (Type::Double, "DOUBLE"),
    (Type::Date, "DATE"),
    (Type::Time, "TIME"),
    (Type::Timestamp, "TIMESTAMP"),
    (Type::TimestampTz, "TIMESTAMP WITH TIME ZONE"),
    (Type::Interval, "INTERVAL"),
    (Type::Uuid, "UUID"),
    (Type::Text, "VARCHAR"),
    (Type::Binary, "BLOB"),
    (Type::Json, "JSON"),
];

pub fn type_named(name: &str) -> Option<Type> {
    if let Some(member) = name.strip_suffix("[]") {
        return format!("{}[]", type_named(member)?).parse().ok();
    }
    let known = TYPES.iter().find(|(_, known)| *known == name).map(|(ty, _)| *ty);
    known.or_else(|| name.parse().ok().filter(|ty| matches!(ty, Type::Decimal { .. })))
}

impl DuckDialect {
    pub fn has_large_rows(&self) -> bool {
        self.has_large_rows.load(Ordering::Relaxed)
    }

    pub fn set_large_rows(&self, has_them: bool) {
        self.has_large_rows.store(has_them, Ordering::Relaxed);
    }

    /// A relation's catalog, schema and name.
    pub fn parts<'a>(&'a self, relation: &'a Relation) -> [&'a str; 3] {
        match relation {
            Relation::Stored(name) => [&self.catalog, &name.schema, &name.table],
            Relation::Temporary(name) => ["temp", "main", name],
        }
    }
}

impl Dialect for DuckDialect {
    fn capabilities(&self) -> Capabilities {
        Capabilities { row_address: Some("rowid"), ..Capabilities::usual("main") }
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn schema(&self, schema: &str) -> String {
        format!("{}.{}", self.quote(&self.catalog), self.quote(schema))
    }

    fn relation(&self, relation: &Relation) -> String {
        self.parts(relation).map(|part| self.quote(part)).join(".")
    }

    fn type_name(&self, ty: Type) -> String {
        if let Some(member) = ty.member() {
            return format!("{}[]", self.type_name(member));
        }
        let known = TYPES.iter().find(|(known, _)| *known == ty);
        known.map_or_else(|| ty.to_string().to_uppercase(), |(_, name)| (*name).to_owned())
    }

    /// The default compression would try to build a dictionary of the ids.
    fn id_storage(&self) -> &'static str {
        " USING COMPRESSION zstd"
    }

    fn random_storage(&self) -> &'static str {
        " USING COMPRESSION uncompressed"
    }

    /// Deleting a part of the rows takes eight bytes for each row of the table, which DuckDB cannot spill.
    /// Setting large rows aside takes more.
    fn empties_to_sweep(&self) -> Option<u64> {
        Some(if self.has_large_rows() { 1_000_000 } else { 0 })
    }

    fn canonical_text(&self, value: &str, ty: Type) -> String {
        match ty {
            Type::Array { dimensions, .. } => {
                let (member, ty) = (format!("member_{dimensions}"), ty.member().unwrap_or(Type::Text));
                let text = self.canonical_text(&member, ty);
                let is_bare = ty.is_number() || ty.is_array() || ty == Type::Boolean;
                let json = if is_bare { text } else { format!("CAST(to_json({text}) AS VARCHAR)") };
                let members = format!("list_transform({value}, lambda {member}: coalesce({json}, 'null'))");
                format!("'[' || array_to_string({members}, ',') || ']'")
            }
            Type::Real | Type::Double => float_text(value),
            Type::Decimal { .. } => decimal_text(value),
            Type::Date => date_text(value),
            Type::Timestamp => timestamp_text(value),
            Type::TimestampTz => format!("{} || 'Z'", timestamp_text(&format!("make_timestamp(epoch_us({value}))"))),
            Type::Interval => {
                let [years, months, days, hours, minutes, micros] =
                    ["year", "month", "day", "hour", "minute", "microseconds"]
                        .map(|part| format!("datepart('{part}', {value})"));
                let micros = format!("({hours} * 60 + {minutes}) * 60000000 + {micros}");
                let seconds = decimal_text(&format!("CAST({micros} AS DECIMAL(19,0)) * 0.000001"));
                format!("'P' || ({years} * 12 + {months}) || 'M' || {days} || 'DT' || {seconds} || 'S'")
            }
            Type::Binary => format!("lower(hex({value}))"),
            _ => format!("CAST({value} AS VARCHAR)"),
        }
    }

    /// DuckDB's own `json()` would also respell numbers.
    fn json_identity(&self, value: &str) -> String {
        format!(r#"regexp_replace(CAST({value} AS VARCHAR), '("(?:[^"\\]|\\.)*")|\s+', '\1', 'g')"#)
    }

    fn parse_text(&self, text: &str, ty: Type) -> String {
        match ty {
            Type::Array { .. } => format!("TRY_CAST(TRY_CAST({text} AS JSON) AS {})", self.type_name(ty)),
            Type::Binary => format!("TRY(unhex({text}))"),
            Type::Date | Type::Timestamp | Type::TimestampTz => {
                format!("TRY_CAST(ltrim({text}, '+') AS {})", self.type_name(ty))
            }
            _ => format!("TRY_CAST({text} AS {})", self.type_name(ty)),
        }
    }

    fn without_accents(&self, text: &str) -> String {
        format!("strip_accents({text})")
    }

    fn byte_length(&self, text: &str) -> String {
        format!("CAST(strlen({text}) AS VARCHAR)")
    }

    fn sha256(&self, text: &str) -> String {
        format!("sha256({text})")
    }

    /// DuckDB holds 2,048 results of every step of an expression, and a row's own text takes only one step for all
    /// columns. That step would copy a long value, so its hash is used instead. No unhashed text has the length of a
    /// hash.
    fn joined_texts(&self, texts: &[(String, Type)]) -> Option<String> {
        const MOST_HASHED_TEXTS: usize = 100;
        let has_few_texts = texts.iter().filter(|(_, ty)| *ty == Type::Text).count() <= MOST_HASHED_TEXTS;
        let shortened = texts.iter().map(|(text, ty)| match ty {
            Type::Json | Type::Binary => self.sha256(text),
            Type::Text if has_few_texts => format!("CASE WHEN strlen({text}) < 64 THEN {text} ELSE sha256({text}) END"),
            _ => text.clone(),
        });
        Some(format!("CAST(row({}) AS VARCHAR)", shortened.collect::<Vec<_>>().join(", ")))
    }

    fn random_text(&self) -> String {
        "CAST(uuid() AS VARCHAR)".to_owned()
    }

    fn epoch_micros(&self, timestamp: &str) -> String {
        format!("epoch_us({timestamp})")
    }
}

/// DuckDB prints the shortest digits, but as `1.0` and `1.5e-07`.
fn float_text(value: &str) -> String {
    let text = format!("CAST(abs({value}) AS VARCHAR)");
    let digits = format!("replace(split_part({text}, 'e', 1), '.', '')");
    let exponent = format!("TRY_CAST(split_part({text}, 'e', 2) AS INTEGER)");
    format!(
        "CASE WHEN isnan({value}) THEN 'NaN' ELSE CASE WHEN {value} < 0 THEN '-' ELSE '' END || CASE \
         WHEN isinf({value}) THEN 'Infinity' \
         WHEN {exponent} < 0 THEN '0.' || repeat('0', -{exponent} - 1) || {digits} \
         WHEN {exponent} > 0 THEN rpad({digits}, {exponent} + 1, '0') \
         ELSE regexp_replace({text}, '\\.0$', '') END END"
    )
}

/// DuckDB prints every digit of the scale, and no zero before the point if the type has no room for one.
fn decimal_text(value: &str) -> String {
    let with_zero = format!("regexp_replace(CAST({value} AS VARCHAR), '^(-?)\\.', '\\10.')");
    format!("regexp_replace({with_zero}, '(\\.\\d*[1-9])0*$|\\.0*$', '\\1')")
}

fn date_text(value: &str) -> String {
    let year = format!("year({value})");
    format!(
        "CASE WHEN isinf({value}) THEN CAST({value} AS VARCHAR) ELSE \
         CASE WHEN {year} < 0 THEN '-' WHEN {year} > 9999 THEN '+' ELSE '' END \
         || printf('%04d-%02d-%02d', abs({year}), month({value}), day({value})) END"
    )
}

fn timestamp_text(value: &str) -> String {
    let date = date_text(value);
    format!("{date} || CASE WHEN isinf({value}) THEN '' ELSE 'T' || CAST(CAST({value} AS TIME) AS VARCHAR) END")
}
