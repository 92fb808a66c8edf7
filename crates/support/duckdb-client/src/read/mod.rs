//! DuckDB as the session of an [embedded](alluvion_source_kit::embedded) source.

mod types;

use std::sync::Arc;

use alluvion_core::{ByteSize, Error, Records, Result, Stop, quote_name, trace_sql};
use alluvion_source_kit::embedded::{Column, Ordering, Relation, RowFilter, Select, Session, Take, quoted_in_sql};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::Schema;

use crate::{IN_UTC, Interrupter, classify};

/// A query that needs more spills to disk.
pub const MEMORY: ByteSize = ByteSize::mib(512);

/// Where the tables are.
pub trait Database {
    fn connection(&self) -> &duckdb::Connection;

    fn relations(&self) -> Result<Vec<Relation>>;

    /// Wraps the execution of a statement. `select` is given if the statement is a scan.
    fn run(&self, _sql: &str, _select: Option<&Select<'_>>, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }
}

struct ReadOnly<D> {
    interrupter: Interrupter,
    database: D,
}

pub fn session(database: impl Database + 'static, stop: &Stop) -> Result<Box<dyn Session>> {
    database.connection().execute_batch(IN_UTC).map_err(classify)?;
    Ok(Box::new(ReadOnly { interrupter: Interrupter::watch(database.connection(), stop.clone()), database }))
}

impl<D: Database> ReadOnly<D> {
    fn run(&self, sql: &str, select: Option<&Select<'_>>, mut work: impl FnMut() -> Result<()>) -> Result<()> {
        self.interrupter.during(|| self.database.run(sql, select, &mut work))
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: &[&str],
        read: fn(&duckdb::Row<'_>) -> duckdb::Result<T>,
    ) -> Result<Vec<T>> {
        trace_sql("DuckDB", '"', sql);
        let mut rows = Vec::new();
        self.run(sql, None, || {
            let mut statement = self.database.connection().prepare(sql).map_err(classify)?;
            let found = statement.query_map(duckdb::params_from_iter(parameters), read).and_then(Iterator::collect);
            found.map(|found| rows = found).map_err(classify)
        })?;
        Ok(rows)
    }
}

impl<D: Database> Session for ReadOnly<D> {
    fn relations(&mut self) -> Result<Vec<Relation>> {
        self.database.relations()
    }

    fn columns(&mut self, from: &str) -> Result<Vec<Column>> {
        self.rows(&format!("DESCRIBE SELECT * FROM {from}"), &[], |row| {
            Ok(Column { name: row.get(0)?, declared: row.get(1)? })
        })
    }

    fn ordering(&mut self, _: &str, column: &Column) -> Result<Option<Ordering>> {
        let ordering = |kind| Ordering { kind, expression: quote_name(&column.name), value: std::convert::identity };
        Ok(types::cursor_kind(&column.declared).map(ordering))
    }

    fn exact_text(&self, columns: &[Column]) -> String {
        let text = |column: &Column| {
            format!("coalesce(replace(CAST({} AS VARCHAR), ',', ',,'), ',null')", quote_name(&column.name))
        };
        format!("concat_ws(' , ', {})", columns.iter().map(text).collect::<Vec<_>>().join(", "))
    }

    /// Sequences with the same name in several schemas are not told apart, so the lowest value counts.
    fn counter(&mut self, from: &str, column: &str) -> Result<Option<String>> {
        let sql = format!(
            "SELECT CAST(min(coalesce(last_value, 0)) AS VARCHAR) FROM (DESCRIBE SELECT * FROM {from}), duckdb_sequences() WHERE {} = $1 AND \
             \"default\" IN ('nextval(''' || sequence_name || ''')', 'nextval(''' || schema_name || '.' || sequence_name || ''')')",
            quoted_in_sql("column_name")
        );
        Ok(self.rows(&sql, &[column], |row| row.get(0))?.pop().flatten())
    }

    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql, &[], |row| row.get(0))?.pop().flatten())
    }

    fn scan(&mut self, select: &Select<'_>, keeps: RowFilter<'_>, take: Take<'_>) -> Result<()> {
        let Select { columns, extras, from, condition } = select;
        let selected: Vec<String> = columns.iter().map(types::selected).chain(extras.to_vec()).collect();
        let sql = format!("SELECT {} FROM {from} WHERE {condition}", selected.join(", "));
        trace_sql("DuckDB", '"', &sql);
        self.run(&sql, Some(select), || {
            let mut statement = self.database.connection().prepare(&sql).map_err(classify)?;
            let batches = statement.stream_arrow([]).map_err(classify)?;
            let (empty, mut first_number) = (RecordBatch::new_empty(batches.get_schema()), 1);
            let fields =
                columns.iter().zip(empty.schema_ref().fields()).map(|(column, field)| types::field(column, field));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            for batch in std::iter::once(Ok(empty)).chain(batches) {
                let batch = batch.map_err(classify)?;
                let (values, extras) = batch.columns().split_at(columns.len());
                let extras: Option<Vec<_>> = extras.iter().map(|array| array.as_string_opt::<i32>()).collect();
                let extras = extras.ok_or_else(|| Error::bug("DuckDB gave a column that is not text"))?;
                let texts =
                    |row| extras.iter().map(|text| text.is_valid(row).then(|| text.value(row))).collect::<Vec<_>>();
                let kept: BooleanArray = (0..batch.num_rows()).map(|row| Some(keeps(&texts(row)))).collect();
                let all = RecordBatch::try_new(Arc::clone(&schema), values.to_vec())?;
                take(Records::Arrow { batch: arrow_select::filter::filter_record_batch(&all, &kept)?, first_number })?;
                first_number += batch.num_rows() as u64;
            }
            Ok(())
        })
    }
}
