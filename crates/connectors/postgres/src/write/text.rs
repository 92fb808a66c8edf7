//! SQL that turns values into the engine's canonical text, and back. It counts on the client's fixed settings.

use alluvion_core::Type;

use super::dialect::type_name;

/// A regular expression for one scalar in the text of a JSON array.
const JSON_SCALAR: &str = r#"'"(?:[^"\\]|\\.)*"|[^][,[:space:]]+'"#;

pub fn canonical(value: &str, ty: Type) -> String {
    match ty {
        // A cast would add a netmask to an address, and trim a character(n).
        Type::Text => format!("CASE WHEN {value} IS NOT NULL THEN concat({value}) END"),
        Type::Real | Type::Double => float_text(value, ty),
        Type::Decimal { .. } => format!("CAST(trim_scale(CAST({value} AS numeric)) AS text)"),
        Type::Date | Type::Timestamp => moment_text(value, ""),
        Type::TimestampTz => moment_text(&format!("timezone('UTC', {value})"), "Z"),
        Type::Interval => interval_text(value),
        Type::Binary => format!("encode({value}, 'hex')"),
        Type::Array { element, .. } => array_text(value, element.ty()),
        _ => format!("CAST({value} AS text)"),
    }
}

/// Postgres prints the shortest digits, but with an exponent, and it differs from the engine in two corners:
///
/// - Between two equally near last digits it takes the even one, not the greater (`1048576.25` as a real).
/// - It skips a shorter number that lies exactly halfway to the next float (`1e23`). Those are all large.
fn float_text(value: &str, ty: Type) -> String {
    let (text, name) = (format!("CAST({value} AS text)"), type_name(ty));
    let number = format!("CAST({text} AS numeric)");
    let scale = format!("scale({number})");
    let shifted = format!("({value} * power(CAST(2 AS double precision), {scale}))");
    let is_tie = format!("CASE WHEN {scale} BETWEEN 1 AND 25 THEN {shifted} - floor({shifted}) = 0.5 END");
    let exact =
        format!("CAST({shifted} * 2 AS bigint) * power(5.0, {scale} + 1) * CAST('1e-' || {scale} + 1 AS numeric)");
    let zeros = format!("length(substring(CAST({number} AS text) FROM '0*$'))");
    let below = format!("trunc({number}, -1 - {zeros})");
    let above = format!("{below} + sign({number}) * CAST('1e' || 1 + {zeros} AS numeric)");
    let halfway_range = if ty == Type::Real { "16777216 AND 1e20" } else { "9007199254740992 AND 1e41" };
    format!(
        "CASE WHEN {value} IN ('NaN', 'Infinity', '-Infinity') THEN {text} ELSE CAST(CASE \
         WHEN {is_tie} THEN round({exact}, {scale}) \
         WHEN abs({value}) NOT BETWEEN {halfway_range} THEN {number} \
         WHEN CAST({below} AS {name}) = {value} THEN {below} \
         WHEN CAST({above} AS {name}) = {value} THEN {above} ELSE {number} END AS text) END"
    )
}

/// Postgres has no year 0: its 1 BC is that year.
fn moment_text(value: &str, zone: &str) -> String {
    let text = format!("CAST({value} AS text)");
    let year = format!("CAST(substring({text} FROM '^[0-9]+') AS integer)");
    format!(
        "CASE WHEN NOT isfinite({value}) THEN {text} ELSE replace(CASE \
         WHEN {text} LIKE '% BC' THEN to_char(1 - {year}, 'FM0000') || substr(replace({text}, ' BC', ''), 5) \
         WHEN substr({text}, 5, 1) <> '-' THEN '+' || {text} ELSE {text} END, ' ', 'T') || '{zone}' END"
    )
}

fn interval_text(value: &str) -> String {
    let part = |name: &str| format!("CAST(date_part('{name}', {value}) AS bigint)");
    let months = format!("{} * 12 + {}", part("year"), part("month"));
    let seconds = format!("{} * 3600 + {} * 60 + {} * 0.000001", part("hour"), part("minute"), part("microseconds"));
    format!(
        "CASE WHEN NOT isfinite({value}) THEN CAST({value} AS text) \
         ELSE 'P' || ({months}) || 'M' || {} || 'DT' || trim_scale({seconds}) || 'S' END",
        part("day")
    )
}

/// The brackets and commas come from Postgres's own JSON, so any number of dimensions works.
fn array_text(value: &str, element: Type) -> String {
    let text = canonical("member", element);
    let json =
        if element.is_number() || element == Type::Boolean { text } else { format!("CAST(to_json({text}) AS text)") };
    format!(
        "format(regexp_replace(CAST(to_json(CAST({value} AS text[])) AS text), {JSON_SCALAR}, '%s', 'g'), VARIADIC \
         ARRAY(SELECT coalesce({json}, 'null') FROM unnest({value}) WITH ORDINALITY AS m(member, place) ORDER BY place))"
    )
}

/// Postgres has no cast that gives null. Text that looks right and is not, such as February 30, is still an error.
pub fn parse_or_null(text: &str, ty: Type) -> String {
    let pattern = match ty {
        Type::Text | Type::Json => return parse(text, ty),
        Type::Boolean => "(true|false)$",
        Type::SmallInt | Type::Integer | Type::BigInt => r"-?\d+(\.\d+)?$",
        Type::Decimal { .. } => r"(-?\d+(\.\d+)?|NaN)$",
        Type::Real | Type::Double => r"(-?\d+(\.\d+)?|NaN|-?Infinity)$",
        Type::Date | Type::Timestamp | Type::TimestampTz => r"[-+]?(\d{4,}-\d\d-\d\d|infinity$)",
        Type::Time => r"\d\d:\d\d",
        Type::Interval => r"(P-?\d|-?infinity$)",
        Type::Uuid => "[-0-9a-f]{36}$",
        Type::Binary => "([0-9a-f]{2})*$",
        Type::Array { .. } => r"\[",
    };
    format!("CASE WHEN ({text}) ~ '^{pattern}' THEN {} END", parse(text, ty))
}

/// Text that stands for no value of the type is an error.
pub fn parse(text: &str, ty: Type) -> String {
    let name = type_name(ty);
    match ty {
        _ if ty.is_integer() => format!("CAST(CAST({text} AS numeric) AS {name})"),
        Type::Date | Type::Timestamp | Type::TimestampTz => format!(
            "CAST(CASE WHEN ({text}) ~ '^(-[0-9]|0000)' \
             THEN '000' || 1 - CAST(substring({text} FROM '^-?[0-9]+') AS bigint) \
             || regexp_replace({text}, '^-?[0-9]+', '') || ' BC' ELSE ltrim({text}, '+') END AS {name})"
        ),
        Type::Interval => parse_interval(text),
        Type::Binary => format!(r"decode(replace({text}, '\x', ''), 'hex')"),
        Type::Array { element, .. } => parse_array(text, element.ty()),
        _ => format!("CAST({text} AS {name})"),
    }
}

/// Postgres reads the seconds of an ISO duration as a float, and before version 15 only up to 68 years of them.
fn parse_interval(text: &str) -> String {
    let part = |pattern: &str, ty: &str| format!("CAST(substring({text} FROM '{pattern}') AS {ty})");
    let (months, days, seconds) = (part("P(.*)M", "integer"), part("M(.*)D", "integer"), part("T(.*)S", "numeric"));
    format!(
        "CASE WHEN ({text}) ~ '^P-?[0-9]+M-?[0-9]+DT-?[0-9.]+S$' THEN make_interval(0, {months}, 0, {days}) \
         + CAST(div({seconds}, 86400) AS double precision) * interval '24 hours' \
         + CAST(mod({seconds}, 86400) || ' seconds' AS interval) ELSE CAST({text} AS interval) END"
    )
}

/// Makes an array literal of the same shape, with each element parsed on its own.
fn parse_array(text: &str, element: Type) -> String {
    let member =
        "CASE WHEN token[1] LIKE '\"%' THEN CAST(token[1] AS jsonb) #>> '{}' ELSE nullif(token[1], 'null') END";
    let members = format!(
        "SELECT {member} AS member, place FROM regexp_matches({text}, {JSON_SCALAR}, 'g') WITH ORDINALITY AS t(token, place)"
    );
    let quoted =
        format!(r#"'"' || regexp_replace(CAST({} AS text), '["\\]', '\\\&', 'g') || '"'"#, parse("member", element));
    format!(
        "CAST(format(translate(regexp_replace({text}, {JSON_SCALAR}, '%s', 'g'), '[]', '{{}}'), VARIADIC \
         ARRAY(SELECT coalesce({quoted}, 'NULL') FROM ({members}) AS m ORDER BY place)) AS {}[])",
        type_name(element)
    )
}
