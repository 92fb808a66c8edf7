//! A Trino cluster as the engine.
//!
//! Each of its statements commits by itself, so none is run on a real table. The cluster works on [shadows](alluvion_lake::Shadow)
//! and stages with names that only this transaction has, and what it has changed is committed here, with the position. So
//! work that is cut off, repeated, or still running after a crash changes nothing.

mod client;
mod dialect;
mod engine;
mod scratch;

use alluvion_core::{CellKind, QueryOutput, Result, Stop};
use serde_json::Value;

pub use self::client::Cluster;
use self::client::{Session, text_of};
pub use self::dialect::TrinoDialect;
pub use self::engine::Remote;
pub use self::scratch::Scratch;

pub fn query(cluster: &Cluster, sql: &str, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
    let mut session = Session::new(cluster, stop)?;
    session.execute("START TRANSACTION READ ONLY")?;
    let mut has_columns = false;
    let done = session.run(sql.trim().trim_end_matches(';'), &mut |columns, rows: Vec<Vec<Value>>| {
        if !std::mem::replace(&mut has_columns, true) {
            output.columns(&Vec::from_iter(
                columns.iter().map(|column| (column.name.clone(), kind_of(&column.r#type))),
            ))?;
        }
        rows.into_iter().try_for_each(|row| {
            let texts: Vec<Option<String>> = row.into_iter().map(text_of).collect();
            output.row(&Vec::from_iter(texts.iter().map(Option::as_deref)))
        })
    });
    // If this fails, the cluster ends the abandoned transaction itself.
    drop(session.execute("ROLLBACK"));
    done.map(drop)
}

fn kind_of(ty: &str) -> CellKind {
    match ty.split('(').next().unwrap_or_default() {
        "tinyint" => CellKind::Integer,
        "decimal" => CellKind::Decimal,
        "varbinary" => CellKind::Base64Bytes,
        "array" | "map" | "row" => CellKind::Json,
        name => name.parse().map_or(CellKind::Text, CellKind::of),
    }
}
