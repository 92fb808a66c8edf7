//! `alluvion query`: one statement in a read-only transaction, with every value as exact text.

use alluvion_core::{CellKind, Error, QueryOutput, Result, Stop};
use alluvion_postgres_client::{Client, Config};

use crate::types::{Kind, Types};

pub fn query(config: &Config, sql: &str, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
    let mut client = Client::connect(config, stop)?;
    stop.check()?;
    // The transaction is never committed.
    stream(&mut client, sql, stop, output).map_err(|error| match error.server_code().unwrap_or_default() {
        "25006" => only_reads(),
        "42601" if error.message.contains("multiple commands") => only_reads(),
        _ => error,
    })
}

fn only_reads() -> Error {
    Error::system("`query` only reads, and takes one statement").hint("use SELECT, TABLE, SHOW or EXPLAIN")
}

fn stream(client: &mut Client, sql: &str, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
    let (described, mut types) = (client.describe(sql)?, Types::default());
    // A read-only transaction would still allow COPY to a file.
    if described.is_empty() {
        return Err(only_reads());
    }
    let types = described.iter().map(|column| types.get(client, column.type_oid, -1)).collect::<Result<Vec<_>>>()?;
    let is_array: Vec<bool> = types.iter().map(|pg| matches!(pg.kind, Kind::Array { .. })).collect();
    let as_json = is_array.contains(&true).then(|| with_json_arrays(sql, &is_array));
    let as_json = as_json.filter(|wrapped| client.describe(wrapped).is_ok());
    let columns = described.into_iter().zip(&types).map(|(column, pg)| {
        let kind = match pg.kind {
            Kind::Bool => CellKind::Boolean,
            Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid => CellKind::Integer,
            Kind::Float4 | Kind::Float8 => CellKind::Float,
            Kind::Numeric => CellKind::Decimal,
            Kind::Array { .. } if as_json.is_some() => CellKind::Json,
            Kind::Array { .. } => CellKind::Text,
            _ => Some(CellKind::of(pg.ty)).filter(|kind| !kind.is_number()).unwrap_or(CellKind::Text),
        };
        (column.name, kind)
    });
    let columns: Vec<(String, CellKind)> = columns.collect();
    client.batch("BEGIN READ ONLY")?;
    output.columns(&columns)?;
    client.stream(as_json.as_deref().unwrap_or(sql), |row| {
        stop.check()?;
        let cells = row.iter().zip(&columns).map(|(cell, (_, kind))| match (cell.as_deref(), kind) {
            (Some(flag), CellKind::Boolean) => Some(if flag == "t" { "true" } else { "false" }),
            (cell, _) => cell,
        });
        output.row(&cells.collect::<Vec<_>>())
    })
}

/// Wraps the query so that arrays come as JSON. A statement that cannot be a subquery keeps Postgres's array text.
fn with_json_arrays(sql: &str, is_array: &[bool]) -> String {
    let names: Vec<String> = (0..is_array.len()).map(|at| format!("c{at}")).collect();
    let value = |(name, is_array): (&String, &bool)| {
        if *is_array { format!("pg_catalog.to_json({name})") } else { name.clone() }
    };
    let values: Vec<String> = names.iter().zip(is_array).map(value).collect();
    format!("SELECT {} FROM ({}\n) AS q({})", values.join(", "), sql.trim_end().trim_end_matches(';'), names.join(", "))
}
