//! Generated columns that the log does not send. The server computes them from the values of each change, many rows in
//! one query, so they are what they were at that time.

use alluvion_core::{Error, Result};
use serde::Deserialize;

use crate::catalog;
use crate::types::FIRST_USER_OID;
use alluvion_postgres_client::{Client, Row, quote_name};

/// The numbers of the columns that the expression `d` reads.
const INPUTS: &str = r"SELECT found[1]::int2 FROM regexp_matches(d.adbin::text, ':varattno (-?\d+)', 'g') AS found";

/// The SQL condition that the generated column `a`, with the expression `d`, is safe to compute.
///
/// Our role must not run code that the database's users have written: their functions, and the checks of their domains.
/// Nor can one expression stand for partitions that have their own.
pub fn is_computable() -> String {
    format!(
        r"a.attgenerated <> '' AND d.adbin::text !~ 'COERCETODOMAIN|:varattno -'
          AND NOT EXISTS (SELECT FROM pg_proc f JOIN pg_language l ON l.oid = f.prolang
            WHERE f.oid = ANY (ARRAY(SELECT found[1]::oid FROM regexp_matches(d.adbin::text, 'funcid (\d+)', 'g') AS found))
              AND f.oid >= {FIRST_USER_OID} AND NOT (l.lanname IN ('c', 'internal') AND has_function_privilege(f.oid, 'EXECUTE')))
          AND NOT EXISTS (SELECT FROM pg_attribute i JOIN pg_type t ON t.oid = i.atttypid
            WHERE i.attrelid = a.attrelid AND i.attnum = ANY (a.attnum || ARRAY({INPUTS}))
              AND t.oid >= {FIRST_USER_OID} AND t.typtype <> 'e' AND (t.typtype <> 'b' OR t.typcategory = 'A'))
          AND NOT EXISTS (SELECT FROM pg_attribute i LEFT JOIN pg_attrdef e ON e.adrelid = i.attrelid AND e.adnum = i.attnum
            WHERE i.attrelid = ANY (ARRAY{family}) AND i.attname = a.attname AND CASE WHEN i.attrelid <> a.attrelid
              THEN pg_get_expr(e.adbin, e.adrelid) IS DISTINCT FROM pg_get_expr(d.adbin, d.adrelid) END)",
        family = catalog::family("a.attrelid")
    )
}

/// A subquery for the [`Formula`] of the column `a`.
pub fn formula() -> String {
    format!(
        "(SELECT json_build_object('sql', format('(%s)::%s', pg_get_expr(d.adbin, d.adrelid), format_type(a.atttypid, a.atttypmod)), \
            'inputs', ARRAY(SELECT json_build_object('number', i.attnum, 'name', i.attname, 'ty', \
                format_type(i.atttypid, i.atttypmod) || coalesce(' COLLATE ' || nullif(i.attcollation, 0)::regcollation, '')) \
              FROM pg_attribute i WHERE i.attrelid = a.attrelid AND i.attnum IN ({INPUTS}) ORDER BY i.attnum)) \
          FROM pg_attrdef d WHERE a.attgenerated <> '' AND d.adrelid = a.attrelid AND d.adnum = a.attnum AND {})",
        is_computable()
    )
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Formula {
    sql: String,
    pub inputs: Vec<Input>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Input {
    pub number: i16,
    name: String,
    /// The type, with its collation.
    ty: String,
}

impl Formula {
    /// The value for each row of inputs.
    pub fn compute(&self, client: &mut Client, rows: &[Vec<Option<&str>>]) -> Result<Vec<Option<String>>> {
        let input = |(at, Input { name, ty, .. }): (usize, &Input)| {
            format!("(given.cells ->> {at})::{ty} AS {}", quote_name(name))
        };
        let inputs = self.inputs.iter().enumerate().map(input).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "SELECT (SELECT {} FROM (SELECT {inputs}) AS inputs) \
             FROM json_array_elements($1::json) WITH ORDINALITY AS given (cells, place) ORDER BY given.place",
            self.sql
        );
        let values: Vec<Row> = client.query(&sql, &[Some(&serde_json::json!(rows).to_string())])?;
        if values.len() != rows.len() {
            return Err(Error::bug("a generated column was not computed for every row"));
        }
        Ok(values.into_iter().flatten().collect())
    }
}
