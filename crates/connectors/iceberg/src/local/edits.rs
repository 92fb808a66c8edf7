//! Changes a draft's rows. A query finds the addresses of those that go, and new ones come through a temporary table.

use alluvion_core::{Batches, Error, Result, TableName};
use alluvion_duckdb_client::{DuckDialect, bulk, text_rows};
use alluvion_lake::{Draft, RowSet, RowWriter, Wanted};
use alluvion_sql::{Action, Dialect, Editing, Relation, Row, Sought};
use arrow_array::{ArrayRef, RecordBatch};
use std::sync::Arc;

use super::dialect::ROW_ID;
use super::{ADDRESS, Local, rows_of};
use crate::engine::Engine;
use crate::tables::in_catalog;

const CHANGED: &str = "alluvion_changed_rows";
/// DuckDB cannot spill an update, so it gets this much at a time.
const MOST_UPDATED: usize = 16 << 20;

/// A part of a statement may leave out some of its parameters, which DuckDB refuses.
fn with_all_parameters(sql: &str, parameters: &[Option<&str>]) -> String {
    let all: Vec<String> = (1..=parameters.len()).map(|at| format!("CAST(${at} AS VARCHAR)")).collect();
    if all.is_empty() { sql.to_owned() } else { format!("WITH parameters AS (SELECT {}) {sql}", all.join(", ")) }
}

impl Local {
    fn with_draft<T>(&self, name: &TableName, work: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        work(self.tables.borrow_mut().get(name)?)
    }

    fn create_changed(&self, name: &TableName, addresses: &[&str]) -> Result<()> {
        let sql =
            format!("CREATE OR REPLACE TEMPORARY TABLE {CHANGED} AS FROM {} WHERE false", rows_of(name, addresses));
        self.run_statement(&sql, &[]).map(drop)
    }

    fn write_changed(&self, writer: &mut RowWriter) -> Result<()> {
        self.stream(&format!("FROM {CHANGED}"), &[], |batch| writer.write(&batch))?;
        self.run_statement(&format!("DROP TABLE {CHANGED}"), &[]).map(drop)
    }

    fn insert(&self, name: &TableName, rows: &str, parameters: &[Option<&str>]) -> Result<u64> {
        let mut writer = self.with_draft(name, |draft| draft.writer())?;
        self.create_changed(name, &[])?;
        let count = self.run_statement(&format!("INSERT INTO {CHANGED} {rows}"), parameters)?;
        self.write_changed(&mut writer)?;
        self.with_draft(name, |draft| writer.finish().map(|files| draft.add(files))).map(|()| count)
    }

    fn matching(
        &self,
        name: &TableName,
        alias: &str,
        from: Option<&str>,
        condition: &str,
        parameters: &[Option<&str>],
    ) -> Result<RowSet> {
        let (table, others) =
            (rows_of(name, &[ROW_ID, ADDRESS]), from.map(|tables| format!(", {tables}")).unwrap_or_default());
        let sql = format!("SELECT {alias}.{ADDRESS} FROM {table} AS {alias}{others} WHERE {condition}");
        self.addresses(&with_all_parameters(&sql, parameters), parameters)
    }

    /// `update` is a statement on the temporary table. The draft changes only at the end, so it reads the table as it was.
    fn update(&mut self, name: &TableName, rows: &RowSet, update: &str, parameters: &[Option<&str>]) -> Result<()> {
        let (scan, schema, mut writer) =
            self.with_draft(name, |draft| Ok((draft.scan_rows(rows), draft.schema().clone(), draft.writer()?)))?;
        let mut flush = |batches: Vec<RecordBatch>| {
            self.create_changed(name, &[ROW_ID])?;
            self.append(CHANGED, Batches { unordered_rows: None, stream: Box::new(batches.into_iter().map(Ok)) })?;
            self.run_statement(&with_all_parameters(update, parameters), parameters)?;
            self.write_changed(&mut writer)
        };
        let (mut held, mut bytes) = (Vec::new(), 0);
        scan.for_each(&schema.fields, |batch, addresses| {
            let values = schema.fields.iter().map(|field| field.name.as_str()).zip(batch.columns().iter().cloned());
            let address = schema.named(ROW_ID).is_err().then(|| (ROW_ID, Arc::new(addresses) as ArrayRef));
            held.push(RecordBatch::try_from_iter_with_nullable(
                values.chain(address).map(|(name, column)| (name, column, true)),
            )?);
            bytes += batch.get_array_memory_size();
            if bytes < MOST_UPDATED {
                return Ok(());
            }
            bytes = 0;
            flush(std::mem::take(&mut held))
        })?;
        if !held.is_empty() {
            flush(held)?;
        }
        self.with_draft(name, |draft| writer.finish().map(|files| draft.add(files)))
    }

    /// None if a search would not pay.
    fn search(&self, name: &TableName, Sought { columns, query, .. }: &Sought) -> Result<Option<RowSet>> {
        let (scan, mut wanted) = self.with_draft(name, |draft| {
            let wanted = columns.iter().map(|column| draft.schema().named(column).map(Wanted::new));
            Ok((draft.scan_stored(), wanted.collect::<Result<Vec<_>>>()?))
        })?;
        if scan.files() == 0 || wanted.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut count = 0;
        self.stream(&format!("FROM ({query}) LIMIT {}", Wanted::MOST + 1), &[], |batch| {
            count += batch.num_rows();
            wanted
                .iter_mut()
                .zip(batch.columns())
                .try_for_each(|(own, values)| own.as_mut().map_or(Ok(()), |own| own.add(values)))
        })?;
        (count <= Wanted::MOST).then(|| scan.search(&Vec::from_iter(wanted.into_iter().flatten()))).transpose()
    }
}

impl Engine for Local {
    fn execute(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        self.run_statement(sql, parameters)
    }

    fn query(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        alluvion_core::trace_sql("DuckDB", '"', sql);
        self.run(|| text_rows(&self.connection, sql, parameters))
    }

    fn append(&mut self, temporary: &str, batches: Batches<'_>) -> Result<()> {
        bulk::append(&mut self.connection, &DuckDialect::default(), &Relation::Temporary(temporary.to_owned()), batches)
    }

    fn change_rows(&mut self, name: &TableName, Editing { edit, parameters, .. }: Editing<'_>) -> Result<u64> {
        let rows = match &edit.action {
            Action::Insert(rows) => return self.insert(name, rows, parameters),
            Action::Delete { alias, condition } => self.matching(name, alias, None, condition, parameters)?,
            Action::Update { alias, assignments, from, condition } => {
                let rows = self.matching(name, alias, from.as_deref(), condition, parameters)?;
                // Only a join needs the condition again.
                let condition = if from.is_some() { condition } else { "true" };
                let update = DuckDialect::default().update((CHANGED, alias), assignments, from.as_deref(), condition);
                self.update(name, &rows, &update, parameters).map(|()| rows)?
            }
            _ => return Err(Error::bug("the statement changes no rows")),
        };
        self.tables.borrow_mut().get(name)?.delete(&rows);
        Ok(rows.len())
    }

    fn refill(&mut self, name: &TableName, columns: &str, mut reshaped: Draft) -> Result<()> {
        let mut writer = reshaped.writer()?;
        self.stream(&format!("SELECT {columns} FROM {}", rows_of(name, &[])), &[], |batch| writer.write(&batch))?;
        reshaped.add(writer.finish()?);
        self.tables.borrow_mut().drafts.insert(name.clone(), reshaped);
        Ok(())
    }

    fn seek(&mut self, sought: &[Sought]) -> Result<()> {
        self.tables.borrow_mut().sought.clear();
        for own in sought {
            let name = in_catalog(&own.table);
            let rows = self.search(&name, own)?;
            self.tables.borrow_mut().sought.extend(rows.map(|rows| (name, rows)));
        }
        Ok(())
    }

    fn end_transaction(&mut self) -> Result<()> {
        self.reconnect()
    }
}
