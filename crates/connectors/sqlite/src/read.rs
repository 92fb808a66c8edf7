//! The statements that are sent to SQLite.

use std::sync::Arc;

use alluvion_core::{Cells, Error, Records, Result, Scalar, quote_name, trace_sql};
use alluvion_source_kit::CursorKind;
use alluvion_source_kit::embedded::{Column, Ordering, Relation, RowFilter, Select, Session, Take};
use rusqlite::{Connection, OptionalExtension, Statement};

use crate::client::classify;
use crate::keys;
use crate::types::{Meaning, spell};

/// A virtual table may need a module that is not there, so it is not asked for its key.
const RELATIONS: &str = "SELECT name, type = 'view', CASE type WHEN 'table' THEN \
        (SELECT json_group_array(c.name ORDER BY pk) FROM pragma_table_info(t.name) AS c WHERE pk > 0) ELSE '[]' END \
    FROM pragma_table_list AS t WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*' ORDER BY name";
/// One spelling for all those that SQLite knows, in UTC.
const AS_TIME: &str = "strftime('%Y-%m-%d %H:%M:%f', ";
/// SQLite's own limit, for a table and for a result.
const MOST_COLUMNS: usize = 2000;

pub struct Snapshot(pub Connection);

impl Snapshot {
    fn prepare(&self, sql: &str) -> Result<Statement<'_>> {
        // SQLite takes a name in double quotes for a text if no column has it.
        trace_sql("SQLite", '`', sql);
        self.0.prepare(sql).map_err(classify)
    }
}

impl Session for Snapshot {
    fn relations(&mut self) -> Result<Vec<Relation>> {
        let mut statement = self.prepare(RELATIONS)?;
        let relations = statement.query_map([], |row| {
            let (name, key): (String, String) = (row.get(0)?, row.get(2)?);
            let key = serde_json::from_str(&key).unwrap_or_default();
            Ok(Relation { schema: "main".to_owned(), sql: quote_name(&name), name, key, is_view: row.get(1)? })
        });
        relations.and_then(Iterator::collect).map_err(classify)
    }

    fn columns(&mut self, from: &str) -> Result<Vec<Column>> {
        let statement = self.prepare(&format!("SELECT * FROM {from}"))?;
        let column = |column: rusqlite::Column<'_>| Column {
            name: column.name().to_owned(),
            declared: column.decl_type().unwrap_or_default().to_owned(),
        };
        Ok(statement.columns().map(column).collect())
    }

    /// A boolean column that also holds values other than 0 and 1 is not read as boolean.
    fn belies_type(&mut self, from: &str, column: &Column) -> Result<bool> {
        let name = quote_name(&column.name);
        let is_other = format!("{name} IS NOT NULL AND NOT (typeof({name}) = 'integer' AND {name} IN (0, 1))");
        Ok(Meaning::of(&column.declared) == Meaning::Flag
            && self.value(&format!("SELECT 'yes' FROM {from} WHERE {is_other} LIMIT 1"))?.is_some())
    }

    /// The declared type says little, so the first value that has an order tells the kind.
    fn ordering(&mut self, from: &str, column: &Column) -> Result<Option<Ordering>> {
        let name = quote_name(&column.name);
        let number = format!("CASE WHEN CAST({name} AS NUMERIC) = {name} THEN CAST({name} AS NUMERIC) END");
        let time = format!("CASE WHEN {name} GLOB '[0-9][0-9][0-9][0-9]-*' THEN {AS_TIME}{name}) END");
        let kind = format!(
            "CASE WHEN typeof({name}) IN ('integer', 'real') THEN 'number' WHEN {number} IS NOT NULL THEN 'digits' \
             WHEN {time} IS NOT NULL THEN 'time' END"
        );
        let found = self.value(&format!("SELECT {kind} FROM {from} WHERE {kind} IS NOT NULL LIMIT 1"))?;
        let as_it_is = std::convert::identity;
        Ok(Some(match found.as_deref() {
            // Any text sorts after all numbers, and so is looked at in every run. An index on the column is used.
            Some("number") => Ordering { kind: CursorKind::Number, expression: name, value: as_it_is },
            Some("digits") => Ordering { kind: CursorKind::Number, expression: number, value: as_it_is },
            Some(_) => Ordering { kind: CursorKind::Time, expression: time, value: |text| format!("{AS_TIME}{text})") },
            None => {
                let expression = format!("CASE WHEN typeof({name}) = 'text' THEN {name} END");
                Ordering { kind: CursorKind::Other, expression, value: as_it_is }
            }
        }))
    }

    /// `quote` ends a text at a zero byte. The brackets keep the expression within SQLite's limit of depth.
    fn exact_text(&self, columns: &[Column]) -> String {
        let text = |column: &Column| {
            let name = quote_name(&column.name);
            format!("CASE typeof({name}) WHEN 'text' THEN 't' || hex({name}) ELSE quote({name}) END")
        };
        let part =
            |columns: &[Column]| format!("({})", columns.iter().map(text).collect::<Vec<_>>().join(" || ',' || "));
        columns.chunks(50).map(part).collect::<Vec<_>>().join(" || ',' || ")
    }

    fn check_key(&mut self, from: &str, key: &[Column]) -> Result<()> {
        keys::check(self, from, key)
    }

    fn holder_of(&mut self, from: &str, column: &str, value: &str, digested: &[Column]) -> Result<Option<u64>> {
        if !keys::is_reused(self, from, column)? {
            return Ok(None);
        }
        let row = self.value(&format!("SELECT {} FROM {from} WHERE {column} = {value}", self.exact_text(digested)))?;
        Ok(row.map(|row| alluvion_source_kit::digest(row.as_bytes())))
    }

    fn counter(&mut self, from: &str, column: &str) -> Result<Option<String>> {
        keys::counter(self, from, column)
    }

    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        self.prepare(sql)?.query_row([], |row| row.get(0)).optional().map(Option::flatten).map_err(classify)
    }

    fn scan(&mut self, select: &Select<'_>, keeps: RowFilter<'_>, take: Take<'_>) -> Result<()> {
        let Select { columns, extras, from, condition } = select;
        let selected: Vec<String> =
            columns.iter().map(|column| quote_name(&column.name)).chain(extras.to_vec()).collect();
        if selected.len() > MOST_COLUMNS {
            let most = MOST_COLUMNS - extras.len();
            return Err(Error::config(format!("with a cursor, SQLite can give at most {most} columns"))
                .hint("leave the cursor out, or select fewer columns in a `query`"));
        }
        let header: Arc<[String]> = columns.iter().map(|column| column.name.clone()).collect();
        let meanings: Vec<Meaning> = columns.iter().map(|column| Meaning::of(&column.declared)).collect();
        let mut statement = self.prepare(&format!("SELECT {} FROM {from} WHERE {condition}", selected.join(", ")))?;
        let mut rows = statement.query([]).map_err(classify)?;
        let (mut cells, mut number, mut text) = (Cells::new(Arc::clone(&header)), 0, String::new());
        while let Some(row) = rows.next().map_err(classify)? {
            number += 1;
            let texts: Vec<_> = (columns.len()..selected.len()).map(|at| row.get_ref(at).ok()?.as_str().ok()).collect();
            if !keeps(&texts) {
                continue;
            }
            for (at, &meaning) in meanings.iter().enumerate() {
                text.clear();
                let form = spell(row.get_ref(at).map_err(classify)?, meaning, &mut text);
                cells.push(form.map(|form| Scalar::new(form, &text)));
            }
            cells.end_row(number);
            if cells.is_full() {
                take(Records::Cells(std::mem::replace(&mut cells, Cells::new(Arc::clone(&header)))))?;
            }
        }
        take(Records::Cells(cells))
    }
}
