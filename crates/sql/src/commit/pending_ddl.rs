//! Where DDL commits by itself, a load records its schema changes before it makes them, and clears these notes in its
//! transaction. Until then the engine is shown the tables without the changes, so a failed load does not affect the
//! next.

use std::collections::HashMap;

use alluvion_core::{Catalog, Result, Role, StoredColumn, TableName, Type};
use serde_json::json;

use crate::database::Database;
use crate::plan::{Stored, swap};
use crate::state::PENDING_DDL;
use crate::state::jobs::{insert, placeholders};
use crate::{CommitProtocol, Kind, Row};

/// Maps a table or a column, as `place` encodes it, to the column's earlier type. None for a new table or column.
pub type PendingDdl = HashMap<String, Option<Type>>;

fn place(table: &TableName, column: Option<&str>) -> String {
    json!([table.schema, table.table, column]).to_string().to_lowercase()
}

fn read_notes<'d>(database: &'d mut Database<'_>) -> Result<&'d mut PendingDdl> {
    let mut pending_ddl = PendingDdl::new();
    if database.session.pending_ddl.is_none()
        && database.dialect.commit_protocol() == CommitProtocol::Staged
        && database.has_state()?
    {
        for mut row in PENDING_DDL.select(database, "", &[])? {
            pending_ddl.insert(row.text()?, row.optional().and_then(|name| name.parse().ok()));
        }
    }
    Ok(database.session.pending_ddl.get_or_insert(pending_ddl))
}

/// A table's columns as the last commit left them.
pub fn committed_columns(database: &mut Database<'_>, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
    let columns = database.columns(table)?;
    let Some(columns) = columns.as_ref().filter(|_| database.dialect.commit_protocol() == CommitProtocol::Staged)
    else {
        return Ok(columns);
    };
    let relation = database.dialect.table(table);
    // No load has committed to a pending table. So if it has rows, somebody else has replaced it with their own.
    if read_notes(database)?.contains_key(&place(table, None)) && database.count_rows(&relation)? == 0 {
        return Ok(None);
    }
    let (columns, _) = swap::without_traces(database.dialect, &relation, columns);
    let pending_ddl = read_notes(database)?;
    let as_before = |column: StoredColumn| match pending_ddl.get(&place(table, Some(&column.name))) {
        Some(&earlier) => earlier.map(|ty| StoredColumn { ty: Some(ty), ..column }),
        None => Some(column),
    };
    Ok(Some(columns.into_iter().filter_map(as_before).collect()))
}

/// The names, in lower case, of the columns that a load has added without committing.
pub fn new_columns(database: &mut Database<'_>, table: &TableName, columns: &[StoredColumn]) -> Result<Vec<String>> {
    let pending_ddl = read_notes(database)?;
    let is_new = |name: &String| pending_ddl.get(&place(table, Some(name))) == Some(&None);
    Ok(columns.iter().map(|column| column.name.to_lowercase()).filter(is_new).collect())
}

/// Notes how the catalog differs from the tables.
pub fn note(database: &mut Database<'_>, catalog: &Catalog, stored: &Stored) -> Result<()> {
    let mut changes: Vec<(String, Option<Type>)> = Vec::new();
    for (at, stored) in stored.tables.iter().enumerate() {
        let name = catalog.name_of(at);
        let Some(stored) = stored else {
            changes.push((place(&name, None), None));
            continue;
        };
        let by_name: HashMap<String, &StoredColumn> =
            stored.columns.iter().map(|column| (column.name.to_lowercase(), column)).collect();
        for column in catalog.tables[at].columns.iter().filter(|column| column.role != Role::Unclaimed) {
            let own = by_name.get(&column.name.to_lowercase());
            if own.is_none_or(|own| !own.has_type_of(column)) {
                changes.push((place(&name, Some(&column.name)), own.and_then(|own| own.ty)));
            }
        }
    }
    let pending_ddl = read_notes(database)?;
    changes.retain(|(place, _)| !pending_ddl.contains_key(place));
    if changes.is_empty() {
        return Ok(());
    }
    // Drop the cached notes for now, so that they are read again if the commit's reply is lost.
    let mut pending_ddl = database.session.pending_ddl.take().unwrap_or_default();
    let rows: Vec<Row> =
        changes.iter().map(|(place, earlier)| vec![Some(place.clone()), earlier.map(|ty| ty.to_string())]).collect();
    database.in_transaction(|database| insert(database, &PENDING_DDL, &rows))?;
    pending_ddl.extend(changes);
    database.session.pending_ddl = Some(pending_ddl);
    Ok(())
}

/// Clears the notes for these catalogs' tables and columns, in the transaction that stores the catalogs.
pub fn clear<'c>(database: &mut Database<'_>, catalogs: impl Iterator<Item = &'c Catalog>) -> Result<()> {
    let pending_ddl = read_notes(database)?;
    if pending_ddl.is_empty() {
        return Ok(());
    }
    let mut done = Vec::new();
    for catalog in catalogs {
        for (at, table) in catalog.tables.iter().enumerate() {
            let columns = table.columns.iter().map(|column| Some(column.name.as_str()));
            let places = columns.chain([None]).map(|column| place(&catalog.name_of(at), column));
            done.extend(places.filter(|place| pending_ddl.contains_key(place)));
        }
    }
    if !done.is_empty() {
        database.session.pending_ddl = None;
        let sql = PENDING_DDL.sql(database).remove(&format!("place IN ({})", placeholders(1, done.len())));
        database.execute(Kind::State, &sql, &done.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    Ok(())
}
