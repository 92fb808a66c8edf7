//! `alluvion query`: one statement that only reads, with every value as exact text.

use alluvion_core::{CellKind, Error, QueryOutput, Result, Stop, quote_text};
use arrow_array::Array;
use arrow_array::cast::AsArray;

use crate::{IN_UTC, Interrupter, classify};

pub fn query(connection: &duckdb::Connection, sql: &str, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
    connection.execute_batch(IN_UTC).map_err(classify)?;
    stop.check()?;
    let result = Interrupter::watch(connection, stop.clone()).during(|| stream(connection, sql, output));
    stop.check().and(result)
}

fn stream(connection: &duckdb::Connection, sql: &str, output: &mut dyn QueryOutput) -> Result<()> {
    // DuckDB's `query` function takes nothing but a single SELECT. A read-only file would still allow COPY and ATTACH.
    let source = format!("query({})", quote_text(sql));
    let mut describe = connection.prepare(&format!("DESCRIBE SELECT * FROM {source}")).map_err(explain)?;
    let described = describe.query_map([], |row| Ok((row.get(0)?, row.get(1)?)));
    let types: Vec<(String, String)> = described.and_then(Iterator::collect).map_err(explain)?;
    let columns: Vec<(String, CellKind)> = types.iter().map(|(name, ty)| (name.clone(), kind_of(ty))).collect();
    let as_text = (1..).zip(&types).map(|(at, (_, ty))| match kind_of(ty) {
        CellKind::Json => format!("CAST(to_json(#{at}) AS VARCHAR)"),
        CellKind::Decimal => {
            format!("regexp_replace(CAST(#{at} AS VARCHAR), '^(-?)\\.', '\\10.')")
        }
        _ => format!("CAST(#{at} AS VARCHAR)"),
    });
    let select = format!("SELECT {} FROM {source}", as_text.collect::<Vec<_>>().join(", "));
    let mut statement = connection.prepare(&select).map_err(explain)?;
    let batches = statement.stream_arrow([]).map_err(explain)?;
    output.columns(&columns)?;
    for batch in batches {
        let batch = batch.map_err(explain)?;
        let texts: Option<Vec<_>> = batch.columns().iter().map(|column| column.as_string_opt::<i32>()).collect();
        let texts = texts.ok_or_else(|| Error::bug("DuckDB gave a column that is not text"))?;
        for row in 0..batch.num_rows() {
            output.row(&texts.iter().map(|text| text.is_valid(row).then(|| text.value(row))).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

fn kind_of(ty: &str) -> CellKind {
    let is_nested = ["JSON", "STRUCT", "MAP", "TUPLE"].iter().any(|nested| ty.starts_with(nested));
    match ty {
        _ if is_nested || ty.ends_with(']') => CellKind::Json,
        _ if ty.ends_with("INT") || ty.ends_with("INTEGER") => CellKind::Integer,
        _ if ty.starts_with("TIMESTAMP") => CellKind::Timestamp,
        "FLOAT" => CellKind::Float,
        "BLOB" => CellKind::EscapedBytes,
        _ => ty.parse().map_or(CellKind::Text, CellKind::of),
    }
}

fn explain(error: duckdb::Error) -> Error {
    if error.to_string().contains("single SELECT statement") {
        return Error::system("`query` only reads, and takes one statement")
            .hint("use SELECT, FROM, DESCRIBE, SHOW or SUMMARIZE");
    }
    // The usual hints are about loads, and would mislead here.
    let mut error = classify(error);
    error.hint = None;
    error
}
