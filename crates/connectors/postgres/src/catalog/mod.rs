//! What the source's catalog says of its relations.

pub mod definition;

use std::collections::HashMap;

use alluvion_core::{Class, Error, Result, SourceTable, Table};
use alluvion_postgres_client::{Client, Row, Statement, quote_name};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::types::Types;
use crate::types::rows::Column;

#[derive(Debug, Clone, Deserialize)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// As in `pg_class.relkind`.
    pub kind: char,
    /// The primary key, else the index that is the replica identity.
    pub key: Vec<String>,
    /// False for relations that are synced only if named: partitions, extensions' tables, and those the role cannot
    /// read.
    pub is_offered: bool,
    pub can_lock: bool,
}

const RELATIONS: &str = "\
    SELECT c.oid::bigint, n.nspname AS schema, c.relname AS name, c.relkind AS kind, \
      coalesce((SELECT (SELECT array_agg(attname ORDER BY place) \
                        FROM unnest(i.indkey::int2[]) WITH ORDINALITY AS k (number, place) \
                        JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= i.indnkeyatts) \
                FROM pg_index i WHERE i.indrelid = c.oid AND (i.indisprimary OR i.indisreplident) \
                ORDER BY i.indisprimary DESC LIMIT 1), '{}') AS key, \
      NOT c.relispartition AND c.relispopulated AND n.nspname <> '_alluvion' \
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') \
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') \
        AS is_offered, \
      c.relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'SELECT') AS can_lock \
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'";

/// The rows of a query, each read by its columns' names.
pub fn records<T: DeserializeOwned>(client: &mut Client, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<T>> {
    read_records(client.query(&as_records(sql), parameters)?)
}

/// Wraps a query so that [`read_records`] can parse its rows. Use this instead of [`records`] in a pipeline.
pub fn as_records(sql: &str) -> String {
    format!("SELECT row_to_json(record) FROM ({sql}) AS record")
}

pub fn read_records<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    let read = |json: String| {
        serde_json::from_str(&json)
            .map_err(|error| Error::system(format!("Postgres's catalog cannot be read: {error}")))
    };
    rows.into_iter().flatten().flatten().map(read).collect()
}

pub fn first_value(rows: Vec<Row>) -> Option<String> {
    rows.into_iter().flatten().flatten().next()
}

/// The rows of each of these statements, in one round trip.
pub fn ask<const N: usize>(client: &mut Client, statements: [Statement<'_>; N]) -> Result<[Vec<Row>; N]> {
    let mut answers = client.pipeline(&statements)?.into_iter();
    Ok(std::array::from_fn(|_| answers.next().unwrap_or_default().rows))
}

/// The one row of a query.
pub fn record<T: DeserializeOwned>(client: &mut Client, sql: &str, parameters: &[Option<&str>]) -> Result<T> {
    read_record(client.query(&as_records(sql), parameters)?)
}

pub fn read_record<T: DeserializeOwned>(rows: Vec<Row>) -> Result<T> {
    read_records(rows)?.pop().ok_or_else(|| Error::system("Postgres's catalog gave no answer"))
}

/// The record of each table, or none if it does not exist. The query gets their schemas and names as JSON in `$1`, and
/// gives each table's index in that as `place`.
pub fn record_of_each<T: DeserializeOwned>(
    client: &mut Client,
    sql: &str,
    tables: &[(&str, &str)],
) -> Result<Vec<Option<T>>> {
    #[derive(Deserialize)]
    struct Found<T> {
        place: usize,
        #[serde(flatten)]
        record: T,
    }
    let names = serde_json::json!(tables).to_string();
    let found = records(client, sql, &[Some(&names)])?.into_iter().map(|Found { place, record }| (place, record));
    let mut found: HashMap<usize, T> = found.collect();
    Ok((0..tables.len()).map(|place| found.remove(&place)).collect())
}

pub fn no_such_table(name: &str) -> Error {
    Error::data(format!("the source has no table {name}")).hint("if it is gone for good, take it out of the sync")
}

/// The relation with this oid, and its partitions. A table that merely inherits from it has rows of its own.
pub fn family(oid: &str) -> String {
    format!(
        "(WITH RECURSIVE family (oid) AS (SELECT {oid}::oid UNION SELECT inhrelid FROM pg_inherits \
           JOIN family ON inhparent = family.oid JOIN pg_class AS part ON part.oid = inhrelid AND part.relispartition) \
         SELECT oid FROM family)"
    )
}

/// Reads the cluster's system identifier, which its standbys share.
#[derive(Clone, Copy)]
pub struct Cluster {
    may_ask: bool,
}

impl Cluster {
    /// The query returns no row if the role may not call `pg_control_system()`.
    pub fn query(self) -> &'static str {
        if self.may_ask { "SELECT system_identifier FROM pg_control_system()" } else { "SELECT WHERE false" }
    }
}

/// SQL for the server's timeline. It fails on a standby.
pub const PRIMARY_TIMELINE: &str = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint";

/// The server's timeline, or None if it cannot be read. On a standby the value lags a little.
pub fn timeline(client: &mut Client) -> Result<Option<u32>> {
    // Aurora keeps its log in another way, and may refuse to be asked about it.
    let role = "SELECT pg_is_in_recovery() WHERE to_regproc('aurora_version') IS NULL \
                AND has_function_privilege('pg_control_recovery()', 'EXECUTE')";
    let sql = match client.values(role, &[])?.next().as_deref() {
        Some("f") => &format!("SELECT {PRIMARY_TIMELINE}"),
        Some(_) => "SELECT nullif(min_recovery_end_timeline, 0) FROM pg_control_recovery()",
        None => return Ok(None),
    };
    Ok(client.values(sql, &[])?.next().and_then(|timeline| timeline.parse().ok()))
}

/// What the source reads from the catalog once, and caches.
pub struct Database {
    pub cluster: Cluster,
    /// See [`SourceTable::identity`].
    pub identity: Vec<String>,
    pub relations: Vec<Relation>,
}

impl Database {
    /// A database keeps its oid if it is renamed, and its name if it is restored from a dump.
    pub fn read(client: &mut Client) -> Result<Self> {
        let may_ask = "SELECT WHERE has_function_privilege('pg_control_system()', 'EXECUTE')";
        let names = "SELECT unnest(ARRAY['name ' || datname, 'oid ' || oid]) FROM pg_database WHERE datname = current_database()";
        let relations = as_records(&format!("{RELATIONS} ORDER BY 2, 3"));
        let [may_ask, names, relations] = ask(client, [may_ask, names, &relations].map(Statement::plain))?;
        let cluster = Cluster { may_ask: !may_ask.is_empty() };
        let id = client.values(cluster.query(), &[])?.next();
        let identity =
            names.iter().flatten().flatten().filter_map(|name| Some(format!("postgres {} {name}", id.as_ref()?)));
        Ok(Self { cluster, identity: identity.collect(), relations: read_records(relations)? })
    }
}

impl Relation {
    pub fn find(client: &mut Client, table: &SourceTable) -> Result<Self> {
        Self::find_with(client, table, &[]).map(|(relation, _)| relation)
    }

    /// Finds the table's relation, and runs `others` in the same round trip.
    pub fn find_with(
        client: &mut Client,
        table: &SourceTable,
        others: &[Statement<'_>],
    ) -> Result<(Self, Vec<Vec<Row>>)> {
        let sql = as_records(&format!("{RELATIONS} AND n.nspname = $1 AND c.relname = $2"));
        let names = [table.schema.as_deref(), Some(table.bare_name())];
        let answers = client.pipeline(&[&[Statement::new(&sql, &names)], others].concat())?;
        let mut rows = answers.into_iter().map(|answer| answer.rows);
        let found = read_records(rows.next().unwrap_or_default())?.pop();
        Ok((found.ok_or_else(|| no_such_table(&table.name))?, rows.collect()))
    }

    pub fn full_name(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.name))
    }

    /// The relation as written after FROM or LOCK. Excludes inheriting tables, since their keys may repeat its own.
    pub fn own_rows(&self) -> String {
        format!("{}{}", if self.kind == 'p' { "" } else { "ONLY " }, self.sql())
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    pub fn has_pages(&self) -> bool {
        self.is_table() || self.kind == 'm'
    }
}

/// Selects the columns of the relation `$1`.
pub const COLUMNS: &str = "SELECT attname AS name, atttypid::bigint AS ty, atttypmod AS modifier \
    FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// Builds the columns from the rows of [`COLUMNS`].
pub fn columns(
    client: &mut Client,
    records: Vec<Row>,
    mut types: Types,
    table: &Table,
    native_types: Option<&str>,
) -> Result<Vec<Column>> {
    #[derive(Deserialize)]
    struct Attribute {
        name: String,
        ty: u32,
        modifier: i32,
    }
    let column =
        |Attribute { name, ty, modifier }| Ok(Column::new(name, types.get(client, ty, modifier)?, table, native_types));
    read_records(records)?.into_iter().map(column).collect()
}

pub fn columns_of_query(
    client: &mut Client,
    from: &str,
    table: &Table,
    native_types: Option<&str>,
) -> Result<Vec<Column>> {
    let (mut types, mut columns) = (Types::default(), Vec::<Column>::new());
    let in_query =
        |error: Error| if error.class == Class::System { error.within("`query`").at_key("query") } else { error };
    for described in client.describe(&format!("SELECT * FROM {from}")).map_err(in_query)? {
        if columns.iter().any(|column| column.name == described.name) {
            let error = Error::config(format!("the query has two columns called `{}`", described.name));
            return Err(error.hint("give one another name with AS").at_key("query"));
        }
        let ty = types.get(client, described.type_oid, described.type_modifier)?;
        columns.push(Column::new(described.name, ty, table, native_types));
    }
    Ok(columns)
}
