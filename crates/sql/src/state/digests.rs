//! The blocks of digests in the schema `_alluvion`, and the census that goes with them.

use alluvion_core::{Catalog, Census, Digests, Result, TableName, TableState};
use arrow_array::RecordBatch;

use super::jobs::{batch_of, repeated};
use super::{Cells, DIGESTS, HEADS, IS_TABLE, json};
use crate::database::Database;
use crate::plan::{list, unchanged};
use crate::{Kind, Sought};

/// Rows for the table of digests. `blocks` has the columns place and digests.
pub fn rows(table: &TableName, blocks: &RecordBatch) -> Result<RecordBatch> {
    let names = [&table.schema, &table.table].map(|name| repeated(name, blocks.num_rows()));
    batch_of(&DIGESTS, [&names, blocks.columns()].concat())
}

pub fn blocks(database: &mut Database<'_>, table: &TableName, places: &[i64]) -> Result<Vec<(i64, String)>> {
    let Some((first, last)) = places.first().zip(places.last()) else { return Ok(Vec::new()) };
    let mut condition = format!("WHERE {IS_TABLE} AND place BETWEEN {first} AND {last}");
    if last.abs_diff(*first) >= places.len() as u64 {
        condition += &format!(" AND place IN ({})", list(places.iter().map(i64::to_string)));
    }
    let block = |mut row: Cells| row.table_name().and_then(|_| Ok((row.number()?, row.text()?)));
    let query = format!("VALUES {}", list(places.iter().map(|place| format!("({place})"))));
    let sought = [Sought { table: DIGESTS.table_name(), columns: vec!["place".to_owned()], query }];
    let rows =
        database.seeking(&sought, |database| DIGESTS.select(database, &condition, &[&table.schema, &table.table]))?;
    rows.into_iter().map(block).collect()
}

pub fn remove(database: &mut Database<'_>, table: &TableName, from_place: i64) -> Result<()> {
    let sql = DIGESTS.sql(database).remove(&format!("{IS_TABLE} AND place >= {from_place}"));
    database.queue(Kind::State, &sql, &[&table.schema, &table.table])
}

pub fn census(database: &mut Database<'_>, catalog: &Catalog) -> Result<Census> {
    let mut tables = Vec::new();
    for row in database.query(Kind::Rows, &unchanged::census(database.dialect, catalog), &[])? {
        let mut row = Cells { table: HEADS.name, cells: row.into_iter() };
        tables.push((row.number::<usize>()?, row.number::<u64>()?, row.text()?, row.optional()));
    }
    tables.sort();
    let (live, checksums, latest): (_, Vec<String>, _) =
        tables.into_iter().map(|(_, live, checksum, latest)| (live, checksum, latest)).collect();
    Ok(Census { live, checksum: list(checksums), latest })
}

/// Adds a census to the state that this transaction stored. It is skipped if the row counts differ from
/// `expected_live`, since somebody else has then changed the tables.
pub fn add_census(database: &mut Database<'_>, state: &TableState, expected_live: &[u64]) -> Result<()> {
    let (census, name) = (census(database, &state.catalog)?, state.name());
    if census.live != expected_live {
        return Ok(());
    }
    let digests = json(&Digests { census: Some(census), ..state.digests.clone() })?;
    let sql = HEADS.sql(database).set("digests = $3", Some(IS_TABLE));
    database.queue(Kind::State, &sql, &[&name.schema, &name.table, &digests])
}
