//! When each table was last known to match its source, in the schema `_alluvion`.

use alluvion_core::{Result, TableName};
use jiff::Timestamp;

use super::{Cells, FRESHNESS, jobs};
use crate::Kind;
use crate::database::Database;

/// A statement takes only so many parameters.
const MOST_NAMES: usize = 500;

pub fn mark(database: &mut Database<'_>, tables: &[TableName], at: Timestamp) -> Result<()> {
    // The table has no key, so two writers may each leave a row for the same name. Readers take the later one.
    remove(database, tables)?;
    let row = |name: &TableName| vec![Some(name.schema.clone()), Some(name.table.clone()), jobs::time(at)];
    jobs::insert(database, &FRESHNESS, &tables.iter().map(row).collect::<Vec<_>>())
}

pub fn remove(database: &mut Database<'_>, tables: &[TableName]) -> Result<()> {
    for some in tables.chunk_by(|a, b| a.schema == b.schema).flat_map(|of_schema| of_schema.chunks(MOST_NAMES)) {
        let (table, names) = (FRESHNESS.sql(database), jobs::placeholders(2, some.len()));
        let parameters: Vec<&str> =
            [&some[0].schema].into_iter().chain(some.iter().map(|name| &name.table)).map(String::as_str).collect();
        database.queue(
            Kind::State,
            &table.remove(&format!("schema_name = $1 AND table_name IN ({names})")),
            &parameters,
        )?;
    }
    Ok(())
}

pub fn all(database: &mut Database<'_>) -> Result<Vec<(TableName, Timestamp)>> {
    // Format 1 has no freshness table, and a command that only reads does not migrate it.
    if database.has_format_1() {
        return Ok(Vec::new());
    }
    let entry = |mut row: Cells| Ok((row.table_name()?, row.read(jobs::from_micros)?));
    FRESHNESS.select(database, "ORDER BY synced_at DESC", &[])?.into_iter().map(entry).collect()
}
