//! Creates the schema `_alluvion`, and brings that of an earlier release up to date.

use alluvion_core::{Error, Result, STATE_SCHEMA};

use super::jobs::JOB_RECORDS;
use super::{
    DIGESTS, EVENTS, FORMAT_TABLE, FRESHNESS, HEADS, JOB_TABLES, LOGS, NUMBER, PENDING_DDL, REJECTED, StateTable,
};
use crate::database::Database;
use crate::{Action, CommitProtocol, Kind};

/// The version of all that a release stores: these tables, the JSON in `heads`, digests, and the encoding of row ids.
pub const FORMAT: u64 = 2;

/// The tables whose last column format 1 lacks. It also lacks the later columns of [`JOB_RECORDS`], and the digests and
/// freshness tables.
pub const GROWN: [StateTable; 2] = [HEADS, JOB_TABLES];

/// The stored format. None if `_alluvion` does not exist yet.
pub fn stored(database: &mut Database<'_>) -> Result<Option<u64>> {
    if database.columns(&FORMAT_TABLE.table_name())?.is_none() {
        return Ok(None);
    }
    let sql =
        format!("SELECT {} FROM {}", database.state_dialect().as_text("max(version)"), FORMAT_TABLE.sql(database));
    match database.query_number(Kind::State, &sql)? {
        known @ 1..=FORMAT => Ok(Some(known)),
        other => Err(Error::conflict(format!(
            "the destination's state has format {other}, and this release reads formats up to {FORMAT}"
        ))
        .hint("a newer Alluvion has written it; upgrade")),
    }
}

/// The `format` table is created last, together with its row, so that an interrupted creation is run again.
pub fn create(database: &mut Database<'_>) -> Result<()> {
    let dialect = database.state_dialect();
    if !database.with(|connection| connection.has_schema(STATE_SCHEMA))? {
        database.run(Kind::CreateSchema, format!("CREATE SCHEMA IF NOT EXISTS {}", dialect.schema(STATE_SCHEMA)))?;
    }
    let pending_ddl = (dialect.commit_protocol() == CommitProtocol::Staged).then_some(PENDING_DDL);
    for table in [HEADS, LOGS, JOB_RECORDS, JOB_TABLES, EVENTS, REJECTED, DIGESTS, FRESHNESS].iter().chain(&pending_ddl)
    {
        create_table(database, table)?;
    }
    let version = format!("CAST({FORMAT} AS {}) AS {}", dialect.type_name(NUMBER), dialect.quote("version"));
    let (table, row) = (FORMAT_TABLE.sql(database), format!("SELECT {version}"));
    let sql = format!("CREATE TABLE {} AS {row}", table.name());
    database.run(Kind::CreateTable, table.doing(FORMAT_TABLE.creation(Some(row)), sql))
}

/// Migrates from format 1. The version is updated last, so that an interrupted migration is run again.
pub fn migrate(database: &mut Database<'_>) -> Result<()> {
    let dialect = database.state_dialect();
    for table in GROWN.into_iter().chain([JOB_RECORDS]) {
        let stored = database.columns(&table.table_name())?.unwrap_or_default();
        for (name, ty) in table.columns.iter().filter(|(name, _)| stored.iter().all(|column| column.name != *name)) {
            let default = if *ty == NUMBER { " DEFAULT 0" } else { "" };
            let column = format!("{} {}{default}", dialect.quote(name), dialect.type_name(*ty));
            let action =
                Action::AddColumn { name: (*name).to_owned(), ty: *ty, value: (*ty == NUMBER).then(|| "0".to_owned()) };
            database.run(Kind::Alter, table.sql(database).alter(action, &format!("ADD COLUMN {column}")))?;
        }
    }
    for table in [DIGESTS, FRESHNESS] {
        create_table(database, &table)?;
        if let Some(grants) = dialect.copy_grants(&HEADS.sql(database), &table.sql(database)) {
            database.run(Kind::Grant, grants)?;
        }
    }
    database.run(Kind::State, FORMAT_TABLE.sql(database).set(&format!("version = {FORMAT}"), None))
}

fn create_table(database: &mut Database<'_>, table: &StateTable) -> Result<()> {
    let dialect = database.state_dialect();
    let rest = match table.name == DIGESTS.name {
        // An embedded database would hold the key's index in memory.
        true if !dialect.declares_keys() => dialect.random_storage(),
        _ => table.constraint,
    };
    let target = table.sql(database);
    let sql = format!("CREATE TABLE IF NOT EXISTS {} ({}{rest})", target.name(), table.definitions(dialect));
    database.run(Kind::CreateTable, target.doing(table.creation(None), sql))
}
