//! DuckDB files as a source: tables, views and queries. All but the SQL is in [`alluvion_source_kit::embedded`].

mod types;

use std::path::Path;
use std::sync::Arc;

use alluvion_core::{
    Access, ByteSize, Error, Keys, Records, Result, STATE_SCHEMA, SourceFactory, Stop, has_scheme, quote_name,
    trace_sql,
};
use alluvion_source_kit::SqlOptions;
use alluvion_source_kit::embedded::{
    Column, DatabaseFile, Ordering, Relation, RowFilter, Select, Session, Take, is_path_ending_in, quoted_in_sql,
};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::Schema;

use crate::client::OpenFile;
use crate::client::interrupt::Interrupter;
use crate::write::driver::{IN_UTC, classify};
use crate::{NAME, Settings};

pub const SOURCE: SourceFactory = SourceFactory {
    names: &[NAME],
    claims: |text| has_scheme(text, &[NAME]) || is_path_ending_in(text, &[NAME, "ddb"]),
    keys: || Keys::of_path("The database file."),
    table_keys: Keys::of::<SqlOptions>,
    configure: |node, base| DatabaseFile::configure(node, base, NAME, connect),
};

/// A query that needs more spills to disk.
const MEMORY: ByteSize = ByteSize::mib(512);
const RELATIONS: &str = "SELECT table_catalog, table_schema, table_name, table_type = 'VIEW', \
        coalesce(CAST(to_json(constraint_column_names) AS VARCHAR), '[]') \
    FROM information_schema.tables AS t LEFT JOIN (SELECT database_name, schema_name AS table_schema, table_name, \
        constraint_column_names FROM duckdb_constraints() WHERE constraint_type = 'PRIMARY KEY') USING (table_schema, table_name) \
    WHERE table_catalog = current_database() AND table_schema <> $1 ORDER BY 2, 3";

/// Nobody can write the file while it is open.
struct ReadOnly {
    interrupter: Interrupter,
    file: OpenFile,
}

fn connect(path: &Path, stop: &Stop) -> Result<Box<dyn Session>> {
    let file = OpenFile::open(path, &Settings { access: Access::Read, memory: MEMORY, stop: stop.clone() })?;
    file.connection.execute_batch(IN_UTC).map_err(classify)?;
    Ok(Box::new(ReadOnly { interrupter: Interrupter::watch(&file.connection, stop.clone()), file }))
}

impl ReadOnly {
    fn rows<T>(
        &self,
        sql: &str,
        parameters: &[&str],
        read: fn(&duckdb::Row<'_>) -> duckdb::Result<T>,
    ) -> Result<Vec<T>> {
        trace_sql("DuckDB", '"', sql);
        let rows = || {
            self.file
                .connection
                .prepare(sql)?
                .query_map(duckdb::params_from_iter(parameters), read)?
                .collect::<duckdb::Result<_>>()
        };
        self.interrupter.during(rows).map_err(classify)
    }
}

impl Session for ReadOnly {
    fn relations(&mut self) -> Result<Vec<Relation>> {
        self.rows(RELATIONS, &[STATE_SCHEMA], |row| {
            let (catalog, schema, name): (String, String, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let sql = [&catalog, &schema, &name].map(|part| quote_name(part)).join(".");
            let key = serde_json::from_str(&row.get::<_, String>(4)?).unwrap_or_default();
            Ok(Relation { schema, name, sql, key, is_view: row.get(3)? })
        })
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

    /// Sequences of one name in several schemas are not told apart, so the least counts.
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
        let Select { columns, extras, rest } = select;
        let selected: Vec<String> = columns.iter().map(types::selected).chain(extras.to_vec()).collect();
        let sql = format!("SELECT {} {rest}", selected.join(", "));
        trace_sql("DuckDB", '"', &sql);
        self.interrupter.during(|| {
            let mut statement = self.file.connection.prepare(&sql).map_err(classify)?;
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
