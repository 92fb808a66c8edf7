//! A value's canonical text, in SQL. It counts on the output formats that the session sets.

use alluvion_core::Type;

pub fn canonical(value: &str, ty: Type) -> String {
    match ty {
        Type::Real | Type::Double => float(value),
        Type::Decimal { scale: 1.., .. } | Type::Time => trimmed(value),
        Type::Timestamp => format!("REPLACE({}, ' ', 'T')", trimmed(value)),
        Type::TimestampTz => {
            let in_utc = format!("CAST(CONVERT_TIMEZONE('UTC', {value}) AS TIMESTAMP_NTZ)");
            format!("{} || 'Z'", canonical(&in_utc, Type::Timestamp))
        }
        Type::Binary => format!("LOWER(HEX_ENCODE({value}))"),
        Type::Json | Type::Array { .. } => format!("CAST(TO_JSON({value}) AS VARCHAR)"),
        _ => format!("CAST({value} AS VARCHAR)"),
    }
}

/// Without the zeros at the end of its fraction.
fn trimmed(value: &str) -> String {
    let text = format!("CAST({value} AS VARCHAR)");
    format!("CASE WHEN {text} LIKE '%.%' THEN {} ELSE {text} END", without_last_zeros(&text))
}

fn without_last_zeros(text: &str) -> String {
    format!("RTRIM(CAST(RTRIM({text}, '0') AS VARCHAR), '.')")
}

/// Snowflake prints a float with too few digits, so this takes the shortest decimal that reads back as the same float.
/// What is too large or too small for that keeps Snowflake's own text.
fn float(value: &str) -> String {
    let (printed, bounded) = (format!("CAST({value} AS VARCHAR)"), format!("IFF(ABS({value}) < 1e15, {value}, NULL)"));
    let reads_back = |text: &str| format!("TRY_CAST({text} AS FLOAT) = {value}");
    let with_scale = |scale: u8| {
        let text = format!("CAST(CAST({bounded} AS NUMBER(38,{scale})) AS VARCHAR)");
        format!(" WHEN {} THEN {}", reads_back(&text), without_last_zeros(&text))
    };
    format!(
        "CASE WHEN {value} = 0 THEN '0' WHEN LOWER({printed}) LIKE '%nan' THEN 'NaN' \
         WHEN LOWER({printed}) LIKE '%inf' THEN IFF({value} < 0, '-Infinity', 'Infinity') \
         WHEN {} AND LOWER({printed}) NOT LIKE '%e%' THEN {}{} ELSE {printed} END",
        reads_back(&printed),
        trimmed(value),
        (1..=22).map(with_scale).collect::<String>()
    )
}
