//! What SQLite's primary keys allow that others do not.

use alluvion_core::{Error, Result, quote_name, quote_text};
use alluvion_source_kit::embedded::{Column, Session, quoted_in_sql};

use crate::read::Snapshot;
use crate::types::Meaning;

/// To SQLite, `1` and `'1'` are two keys, and so are two spellings of one time.
pub fn check(snapshot: &mut Snapshot, from: &str, key: &[Column]) -> Result<()> {
    let mut may_collide = false;
    for Column { name, declared } in key {
        let name = quote_name(name);
        let is_mixed = format!("SELECT 'yes' FROM {from} WHERE typeof({name}) <> (SELECT typeof({name}) FROM {from})");
        may_collide |= Meaning::of(declared) == Meaning::Time
            || !(is_row_id(snapshot, from, &name, "true")? || snapshot.value(&is_mixed)?.is_none());
    }
    let spelled = key.iter().map(as_loaded).collect::<Vec<_>>().join(", ");
    let collision = format!("SELECT 'yes' FROM {from} GROUP BY {spelled} HAVING count(*) > 1");
    if may_collide && snapshot.value(&collision)?.is_some() {
        let message = "two rows have primary keys that differ only in their type or spelling, such as 1 and '1'";
        return Err(Error::data(message).hint("fix one of them, or set a longer `key`"));
    }
    Ok(())
}

/// Equal for the values that become one value in a destination.
fn as_loaded(Column { name, declared }: &Column) -> String {
    let name = quote_name(name);
    let own = match Meaning::of(declared) {
        Meaning::Time => format!(
            "WHEN {name} GLOB '[0-9][0-9][0-9][0-9]-*' AND datetime({name}) IS NOT NULL \
             THEN datetime({name}) || iif(substr({name}, 20, 1) = '.', CAST(substr({name}, 20) AS REAL), 0.0)"
        ),
        Meaning::Flag => format!("WHEN {name} IN (0, 1) THEN iif({name}, 'true', 'false')"),
        Meaning::Plain | Meaning::Decimal => String::new(),
    };
    format!(
        "CASE WHEN typeof({name}) = 'blob' THEN lower(hex({name})) {own} \
         WHEN typeof({name}) = 'real' AND {name} = CAST({name} AS INTEGER) THEN CAST(CAST({name} AS INTEGER) AS TEXT) \
         ELSE CAST({name} AS TEXT) END"
    )
}

/// Without AUTOINCREMENT, a new row gets the greatest id there is plus one, so the ids of deleted last rows come back.
pub fn is_reused(snapshot: &mut Snapshot, from: &str, column: &str) -> Result<bool> {
    is_row_id(snapshot, from, column, "sql NOT LIKE '%AUTOINCREMENT%'")
}

pub fn counter(snapshot: &mut Snapshot, from: &str, column: &str) -> Result<Option<String>> {
    let has_counters = snapshot.value("SELECT name FROM sqlite_schema WHERE name = 'sqlite_sequence'")?.is_some();
    if !has_counters || !is_row_id(snapshot, from, column, "true")? {
        return Ok(None);
    }
    let is_own = format!("{} = {}", quoted_in_sql("name"), quote_text(from));
    snapshot.value(&format!("SELECT CAST(CAST(seq AS INTEGER) AS TEXT) FROM sqlite_sequence WHERE {is_own}"))
}

/// The table and the column are quoted. `condition` is on the table's row in `sqlite_schema`.
fn is_row_id(snapshot: &mut Snapshot, from: &str, column: &str, condition: &str) -> Result<bool> {
    let sql = format!(
        "SELECT 'yes' FROM sqlite_schema AS t WHERE type = 'table' AND {} = {} AND {condition} AND sql NOT LIKE '%WITHOUT ROWID%' \
         AND (SELECT group_concat({} || upper(c.type)) FROM pragma_table_info(t.name) AS c WHERE pk > 0) = {} || 'INTEGER'",
        quoted_in_sql("t.name"),
        quote_text(from),
        quoted_in_sql("c.name"),
        quote_text(column),
    );
    Ok(snapshot.value(&sql)?.is_some())
}
