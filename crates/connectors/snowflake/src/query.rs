//! `alluvion query`: one statement that only reads, with every value as exact text.

use alluvion_core::{CellKind, Error, QueryOutput, Result, Stop};

use crate::Config;
use crate::client::Session;
use crate::client::results::{Column, Results};

pub fn query(config: &Config, sql: &str, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
    if !only_reads(sql) {
        return Err(Error::system("`query` only reads, and takes one statement")
            .hint("use SELECT, WITH, SHOW, DESCRIBE or EXPLAIN"));
    }
    let mut session = Session::open(config, stop)?;
    let results = Results::new(session.run(sql, &[], stop)?)?;
    output.columns(&Vec::from_iter(results.columns.iter().map(|column| (column.name.clone(), kind_of(column)))))?;
    results.read(&session.client, stop, |row| output.row(&row.iter().map(Option::as_deref).collect::<Vec<_>>()))
}

fn kind_of(column: &Column) -> CellKind {
    match column.kind.to_lowercase().as_str() {
        "fixed" if column.scale.is_some_and(|scale| scale > 0) => CellKind::Decimal,
        "fixed" => CellKind::Integer,
        "variant" | "object" | "array" => CellKind::Json,
        name if name.starts_with("timestamp") => CellKind::Timestamp,
        name => name.parse().map_or(CellKind::Text, CellKind::of),
    }
}

/// Snowflake has no read-only transaction. The server takes one statement, but `->>` chains more to it, and WITH can
/// start a procedure.
fn only_reads(sql: &str) -> bool {
    let mut rest = sql;
    loop {
        rest = rest.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '(');
        let end = if rest.starts_with("/*") {
            "*/"
        } else if rest.starts_with("--") || rest.starts_with("//") {
            "\n"
        } else {
            break;
        };
        rest = rest[2..].split_once(end).map_or("", |(_, after)| after);
    }
    let upper = rest.to_uppercase();
    let words: Vec<&str> = upper.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let starts_procedure = words[0] == "WITH" && words.contains(&"PROCEDURE") && words.contains(&"CALL");
    ["SELECT", "WITH", "SHOW", "DESC", "DESCRIBE", "EXPLAIN", "LIST"].contains(&words[0])
        && !starts_procedure
        && !sql.contains("->>")
}
