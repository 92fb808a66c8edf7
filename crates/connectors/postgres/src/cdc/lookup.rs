//! Values that the log left out, as the table has them now.

use std::collections::HashMap;
use std::time::Duration;

use alluvion_core::{Result, Stop, Waiting};
use alluvion_postgres_client::{Client, Row, quote_name, quote_text};
use serde::Deserialize;

use crate::catalog;

/// The table, or one of the columns, is no longer there.
const GONE: [&str; 2] = ["42P01", "42703"];

/// Columns go by their numbers, since they may be renamed at any time.
pub struct Lookup<'l> {
    pub oid: u32,
    pub key: &'l [i16],
    pub wanted: &'l [i16],
    /// Whether to return the transaction that wrote each row. That needs SELECT on the whole table.
    pub wants_writer: bool,
}

pub struct Found {
    /// One value for each wanted column. Null if the column has been dropped.
    pub values: Row,
    pub writer: Option<u32>,
}

#[derive(PartialEq, Deserialize)]
struct Names {
    /// The table as written after FROM.
    table: String,
    columns: HashMap<i16, String>,
}

/// Waits until queries see these transactions. A commit reaches the log a moment before it becomes visible.
pub fn wait_until_seen(client: &mut Client, transactions: impl Iterator<Item = u32>, stop: &Stop) -> Result<()> {
    let list = format!("{{{}}}", transactions.map(|xid| xid.to_string()).collect::<Vec<_>>().join(","));
    let unseen = "SELECT FROM unnest($1::xid[]) AS id WHERE id IN (SELECT pg_snapshot_xip(pg_current_snapshot())::xid) \
                  OR age(id) <= age(pg_snapshot_xmax(pg_current_snapshot())::xid) LIMIT 1";
    let mut waiting = Waiting::start();
    while !client.query(unseen, &[Some(&list)])?.is_empty() {
        waiting.tell(|| "a logged commit to become visible; a synchronous standby may be down".to_owned());
        stop.sleep(Duration::from_millis(5))?;
    }
    Ok(())
}

impl Lookup<'_> {
    /// Fetches the rows with these keys. Rows that no longer exist are absent from the result.
    pub fn run(&self, client: &mut Client, keys: &[Vec<String>]) -> Result<HashMap<Vec<String>, Found>> {
        let mut names = self.names(client)?;
        loop {
            let Some(sql) = names.as_ref().and_then(|names| self.query(names, keys)) else { return Ok(HashMap::new()) };
            let rows = match client.query(&sql, &[]) {
                Err(error) if !GONE.contains(&error.server_code().unwrap_or("")) => return Err(error),
                rows => rows,
            };
            // The query may have waited for an ALTER TABLE.
            let used = std::mem::replace(&mut names, self.names(client)?);
            if used == names {
                return Ok(rows?.into_iter().map(|row| self.split(row)).collect());
            }
        }
    }

    fn names(&self, client: &mut Client) -> Result<Option<Names>> {
        let sql = "SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || c.oid::regclass AS \"table\", \
                     (SELECT coalesce(json_object_agg(attnum, attname), '{}') FROM pg_attribute \
                      WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns \
                   FROM pg_class c WHERE oid = $1::oid";
        Ok(catalog::records(client, sql, &[Some(&self.oid.to_string())])?.pop())
    }

    /// None if a column of the key is gone.
    fn query(&self, names: &Names, keys: &[Vec<String>]) -> Option<String> {
        let name = |number: &i16| names.columns.get(number).map(|name| quote_name(name));
        let key = self.key.iter().map(name).collect::<Option<Vec<_>>>()?.join(", ");
        let wanted = self.wanted.iter().map(|number| name(number).unwrap_or_else(|| "NULL".to_owned()));
        let tuple = |key: &Vec<String>| key.iter().map(|value| quote_text(value)).collect::<Vec<_>>().join(", ");
        Some(format!(
            "SELECT {key}, {}, {} FROM {} WHERE ({key}) IN (({}))",
            wanted.collect::<Vec<_>>().join(", "),
            if self.wants_writer { "xmin" } else { "NULL" },
            names.table,
            keys.iter().map(tuple).collect::<Vec<_>>().join("), (")
        ))
    }

    fn split(&self, mut row: Row) -> (Vec<String>, Found) {
        let writer = row.pop().flatten().and_then(|xid| xid.parse().ok());
        let key = row.drain(..self.key.len().min(row.len())).flatten().collect();
        (key, Found { values: row, writer })
    }
}
