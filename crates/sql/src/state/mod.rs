//! The schema `_alluvion`: its tables, and the states that commit with the rows.

pub mod digests;
pub mod format;
pub mod freshness;
pub mod jobs;

use alluvion_core::{Error, Result, STATE_SCHEMA, SharedCheckpoint, TableName, TableState, Type};

use crate::database::Database;
use crate::edit::Target;
use crate::plan::list;
use crate::plan::ownership::JOBS_TABLE;
use crate::{Action, Dialect, Kind, Relation, Row};

pub struct StateTable {
    name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    constraint: &'static str,
}

const TEXT: Type = Type::Text;
const TIME: Type = Type::TimestampTz;
const NUMBER: Type = Type::BigInt;

const FORMAT_TABLE: StateTable = StateTable { name: "format", columns: &[("version", NUMBER)], constraint: "" };
const HEADS: StateTable = StateTable {
    name: "heads",
    columns: &[
        ("schema_name", TEXT),
        ("table_name", TEXT),
        ("version", NUMBER),
        ("catalog", TEXT),
        ("feeds", TEXT),
        ("digests", TEXT),
    ],
    constraint: ", PRIMARY KEY (schema_name, table_name)",
};
const LOGS: StateTable = StateTable {
    name: "logs",
    columns: &[("log_id", TEXT), ("version", NUMBER), ("head", TEXT)],
    constraint: ", PRIMARY KEY (log_id)",
};
pub const PENDING_DDL: StateTable =
    StateTable { name: "drafts", columns: &[("place", TEXT), ("earlier_type", TEXT)], constraint: "" };
pub const JOBS: StateTable = StateTable {
    name: JOBS_TABLE,
    columns: &[("job_id", TEXT), ("sync", TEXT), ("status", TEXT), ("started_at", TIME), ("finished_at", TIME)],
    constraint: "",
};
pub const JOB_TABLES: StateTable = StateTable {
    name: "job_tables",
    columns: &[
        ("job_id", TEXT),
        ("schema_name", TEXT),
        ("table_name", TEXT),
        ("status", TEXT),
        ("rows_read", NUMBER),
        ("rows_inserted", NUMBER),
        ("rows_updated", NUMBER),
        ("rows_deleted", NUMBER),
        ("rows_rejected", NUMBER),
        ("error", TEXT),
        ("hint", TEXT),
        ("rows_unchanged", NUMBER),
    ],
    constraint: "",
};
pub const EVENTS: StateTable = StateTable {
    name: "events",
    columns: &[
        ("job_id", TEXT),
        ("occurred_at", TIME),
        ("kind", TEXT),
        ("schema_name", TEXT),
        ("table_name", TEXT),
        ("column_name", TEXT),
        ("message", TEXT),
    ],
    constraint: "",
};
pub const REJECTED: StateTable = StateTable {
    name: "rejected",
    columns: &[
        ("job_id", TEXT),
        ("rejected_at", TIME),
        ("schema_name", TEXT),
        ("table_name", TEXT),
        ("place", TEXT),
        ("reason", TEXT),
        ("content", TEXT),
    ],
    constraint: "",
};

pub const DIGESTS: StateTable = StateTable {
    name: "digests",
    columns: &[("schema_name", TEXT), ("table_name", TEXT), ("place", NUMBER), ("digests", TEXT)],
    constraint: ", PRIMARY KEY (schema_name, table_name, place)",
};

pub const FRESHNESS: StateTable = StateTable {
    name: "freshness",
    columns: &[("schema_name", TEXT), ("table_name", TEXT), ("synced_at", TIME)],
    constraint: "",
};

impl StateTable {
    fn table_name(&self) -> TableName {
        TableName::new(STATE_SCHEMA, self.name)
    }

    pub fn relation(&self) -> Relation {
        Relation::Stored(self.table_name())
    }

    pub fn sql<'d>(&self, database: &Database<'d>) -> Target<'d> {
        Target::new(database.state_dialect(), self.relation())
    }

    pub fn creation(&self, rows: Option<String>) -> Action {
        Action::Create { columns: self.columns.iter().map(|(name, ty)| ((*name).to_owned(), *ty)).collect(), rows }
    }

    pub fn definitions(&self, dialect: &dyn Dialect) -> String {
        let definition = |(name, ty): &(&str, Type)| format!("{} {}", dialect.quote(name), dialect.type_name(*ty));
        list(self.columns.iter().map(definition))
    }

    /// The rows that `rest` (a WHERE or ORDER BY clause) asks for, with times as microseconds.
    pub fn select(&self, database: &mut Database<'_>, rest: &str, parameters: &[&str]) -> Result<Vec<Cells>> {
        let as_text = |(name, ty): &(&str, Type)| {
            let column = format!("t.{}", database.state_dialect().quote(name));
            database.state_dialect().as_text(&if *ty == TIME {
                database.state_dialect().epoch_micros(&column)
            } else {
                column
            })
        };
        // A command that only reads does not migrate, and format 1 lacks the last column.
        let is_short = database.has_format_1() && format::GROWN.iter().any(|grown| grown.name == self.name);
        let columns = &self.columns[..self.columns.len() - usize::from(is_short)];
        let sql = format!("SELECT {} FROM {} AS t {rest}", list(columns.iter().map(as_text)), self.sql(database));
        let rows = database.query(Kind::State, &sql, parameters)?;
        Ok(rows.into_iter().map(|row| Cells { table: self.name, cells: row.into_iter() }).collect())
    }
}

/// A row of a state table, read from left to right.
pub struct Cells {
    table: &'static str,
    cells: <Row as IntoIterator>::IntoIter,
}

impl Cells {
    pub fn optional(&mut self) -> Option<String> {
        self.cells.next().flatten()
    }

    pub fn read<T>(&mut self, parse: impl FnOnce(String) -> Option<T>) -> Result<T> {
        self.optional().and_then(parse).ok_or_else(|| {
            Error::system(format!("{}.{} holds a row that cannot be read", STATE_SCHEMA, self.table))
                .hint("only Alluvion should write to this schema; restore the row or delete it")
        })
    }

    pub fn text(&mut self) -> Result<String> {
        self.read(Some)
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        self.read(|text| text.parse().ok())
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        Ok(TableName::new(self.text()?, self.text()?))
    }
}

pub const IS_TABLE: &str = "schema_name = $1 AND table_name = $2";

pub fn table_states(database: &mut Database<'_>, only: Option<&TableName>) -> Result<Vec<TableState>> {
    let rows = match only {
        Some(name) => HEADS.select(database, &format!("WHERE {IS_TABLE}"), &[&name.schema, &name.table])?,
        None => HEADS.select(database, "ORDER BY schema_name, table_name", &[])?,
    };
    let state = |mut row: Cells| {
        row.table_name()?;
        Ok(TableState {
            version: row.number()?,
            catalog: row.read(|json| serde_json::from_str(&json).ok())?,
            syncs: row.read(|json| serde_json::from_str(&json).ok())?,
            digests: row.optional().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
        })
    };
    rows.into_iter().map(state).collect()
}

/// Stores the state if the stored one has the previous version. This is the fence against a stale writer.
pub fn advance(database: &mut Database<'_>, state: &TableState) -> Result<()> {
    let (table, name, version) = (HEADS.sql(database), state.name(), state.version);
    let (catalog, syncs, digests) = (json(&state.catalog)?, json(&state.syncs)?, json(&state.digests)?);
    let sql = match version - 1 {
        0 => {
            wait_for_other_writers(database)?;
            table.insert(format!(
                "SELECT $1, $2, 1, $3, $4, $5 WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {IS_TABLE})"
            ))
        }
        expected => table.set(
            &format!(
                "version = {version}, {} = $3, feeds = $4, digests = $5",
                database.state_dialect().quote("catalog")
            ),
            Some(&format!("{IS_TABLE} AND version = {expected}")),
        ),
    };
    fence(database.execute(Kind::State, &sql, &[&name.schema, &name.table, &catalog, &syncs, &digests])?)
}

/// A database without locks or enforced keys would let two first writers both insert a state. This no-op update makes
/// the later one wait until the earlier has committed.
fn wait_for_other_writers(database: &mut Database<'_>) -> Result<()> {
    if !database.dialect.capabilities().has_locks {
        database.run(Kind::State, FORMAT_TABLE.sql(database).set("version = version", None))?;
    }
    Ok(())
}

/// The fence for work before the transaction. Fails unless the stored state has this version, where 0 means no state.
pub fn expect(database: &mut Database<'_>, name: &TableName, version: i64) -> Result<()> {
    let sql =
        format!("SELECT {} FROM {} WHERE {IS_TABLE}", database.state_dialect().as_text("version"), HEADS.sql(database));
    let stored = database.query_column(Kind::State, &sql, &[&name.schema, &name.table])?;
    fence((stored.first().map_or("0", String::as_str) == version.to_string()).into())
}

pub fn remove(database: &mut Database<'_>, state: &TableState) -> Result<()> {
    let name = state.name();
    let sql = HEADS.sql(database).remove(&format!("{IS_TABLE} AND version = {}", state.version));
    fence(database.execute(Kind::State, &sql, &[&name.schema, &name.table])?)?;
    freshness::remove(database, &Vec::from_iter(state.catalog.names()))?;
    digests::remove(database, &name, 0)
}

pub fn checkpoints(database: &mut Database<'_>) -> Result<Vec<SharedCheckpoint>> {
    let checkpoint = |mut row: Cells| {
        row.text().and_then(|_| row.text())?;
        row.read(|json| serde_json::from_str(&json).ok())
    };
    LOGS.select(database, "ORDER BY log_id", &[])?.into_iter().map(checkpoint).collect()
}

/// Like [`advance`], for a checkpoint.
pub fn advance_checkpoint(database: &mut Database<'_>, checkpoint: &SharedCheckpoint) -> Result<()> {
    let (table, version) = (LOGS.sql(database), checkpoint.version);
    let sql = match version - 1 {
        0 => {
            wait_for_other_writers(database)?;
            table.insert(format!("SELECT $1, 1, $2 WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE log_id = $1)"))
        }
        expected => table
            .set(&format!("version = {version}, head = $2"), Some(&format!("log_id = $1 AND version = {expected}"))),
    };
    fence(database.execute(Kind::State, &sql, &[&checkpoint.id, &json(checkpoint)?])?)
}

pub fn remove_checkpoint(database: &mut Database<'_>, checkpoint: &SharedCheckpoint) -> Result<()> {
    let sql = LOGS.sql(database).remove(&format!("log_id = $1 AND version = {}", checkpoint.version));
    fence(database.execute(Kind::State, &sql, &[&checkpoint.id])?)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::bug(error.to_string()))
}

fn fence(rows_changed: u64) -> Result<()> {
    if rows_changed == 1 { Ok(()) } else { Err(Error::overtaken()) }
}
