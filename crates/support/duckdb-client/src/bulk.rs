//! Arrow batches into a table. The appender works on one thread, and compressing a row group keeps it busy, so a long
//! run of rows goes through a table function instead, from which each of DuckDB's threads fills row groups of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use alluvion_core::{Batches, Error, Result, locked};
use alluvion_sql::{Dialect, Relation};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use crossbeam_channel::Receiver;
use duckdb::Connection;
use duckdb::core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::arrow::to_duckdb_logical_type;
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab};

use crate::chunk::{self, Outcome};
use crate::{DuckDialect, classify, intervals};

const FUNCTION: &str = "alluvion_rows";
const ROW_GROUP: u64 = 122_880;
/// Each thread needs memory for every column.
const MOST_SHARED_COLUMNS: usize = 200;
const CHUNK: u64 = 2048;
/// Each flush is a statement to plan, but the appender cannot spill what it holds.
const MOST_UNFLUSHED: usize = 4 << 20;
/// Batches that may wait for a thread.
const QUEUE: usize = 4;

/// The runs in progress, by the number with which a statement refers to each.
static RUNS: Mutex<BTreeMap<u64, Arc<Run>>> = Mutex::new(BTreeMap::new());
static NEXT_RUN: AtomicU64 = AtomicU64::new(0);

struct Run {
    schema: SchemaRef,
    rows: Mutex<Rows>,
}

struct Rows {
    batches: Receiver<RecordBatch>,
    rest_of_batch: Option<RecordBatch>,
    /// Threads claim a row group at a time, so that only one is left partly full. A checkpoint would rewrite all groups
    /// between two partly full ones.
    unclaimed: u64,
    claims: HashMap<ThreadId, u64>,
    given: u64,
}

pub fn register(connection: &Connection) -> Result<()> {
    connection.register_table_function::<Run>(FUNCTION).map_err(classify)
}

pub fn append(
    connection: &mut Connection,
    dialect: &DuckDialect,
    relation: &Relation,
    Batches { unordered_rows, stream }: Batches<'_>,
) -> Result<()> {
    let mut batches = stream.map(|batch| intervals::as_text(batch?));
    let Some(first) = batches.next().transpose()? else { return Ok(()) };
    let (schema, mut batches) = (first.schema(), std::iter::once(Ok(first)).chain(batches));
    let Some(unordered_rows) =
        unordered_rows.filter(|rows| *rows > ROW_GROUP && schema.fields().len() <= MOST_SHARED_COLUMNS)
    else {
        return with_appender(connection, dialect, relation, &schema, batches);
    };
    let (sender, receiver) = crossbeam_channel::bounded(QUEUE);
    let rows =
        Rows { batches: receiver, rest_of_batch: None, unclaimed: unordered_rows, claims: HashMap::new(), given: 0 };
    let run = Arc::new(Run { schema, rows: Mutex::new(rows) });
    std::thread::scope(|scope| {
        let inserting = scope.spawn(move || {
            let result = insert(connection, dialect, relation, &run);
            // DuckDB may hold on to the run, and the sender must not wait for it.
            locked(&run.rows).batches = crossbeam_channel::never();
            result
        });
        let ended = || Error::bug("DuckDB has stopped taking rows");
        let sent = batches.try_for_each(|batch| sender.send(batch?).map_err(|_| ended()));
        drop(sender);
        inserting.join().unwrap_or_else(|_| Err(ended())).and(sent)
    })
}

fn insert(connection: &Connection, dialect: &DuckDialect, relation: &Relation, run: &Arc<Run>) -> Result<()> {
    let number = NEXT_RUN.fetch_add(1, Ordering::Relaxed);
    let columns = run.schema.fields().iter().map(|field| dialect.quote(field.name())).collect::<Vec<_>>().join(", ");
    let sql = format!("INSERT INTO {} ({columns}) FROM {FUNCTION}({number})", dialect.relation(relation));
    connection.execute_batch("SET preserve_insertion_order = false").map_err(classify)?;
    locked(&RUNS).insert(number, Arc::clone(run));
    let inserted = connection.execute(&sql, []).map_err(classify);
    locked(&RUNS).remove(&number);
    let (inserted, mut rows) = (inserted? as u64, locked(&run.rows));
    connection.execute_batch("RESET preserve_insertion_order").map_err(classify)?;
    if inserted != rows.given {
        return Err(Error::bug(format!("DuckDB took {inserted} of {} rows", rows.given)));
    }
    // A task that moves to another thread leaves its claim behind.
    with_appender(connection, dialect, relation, &run.schema, std::iter::from_fn(|| rows.take(u64::MAX)).map(Ok))
}

fn with_appender(
    connection: &Connection,
    dialect: &DuckDialect,
    relation: &Relation,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let [catalog, schema_name, table] = dialect.parts(relation);
    let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let mut appender =
        connection.appender_with_columns_to_catalog_and_db(table, catalog, schema_name, &columns).map_err(classify)?;
    let mut unflushed = 0;
    for batch in batches {
        let batch = batch?;
        unflushed += bytes_of(&batch);
        appender.append_record_batch(batch).map_err(classify)?;
        if unflushed > MOST_UNFLUSHED {
            unflushed = 0;
            appender.flush().map_err(classify)?;
        }
    }
    appender.flush().map_err(classify)
}

/// About what DuckDB needs for the batch.
fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok());
    // A flag is a bit in Arrow, but a byte in DuckDB.
    bytes.sum::<usize>() + batch.num_rows() * batch.num_columns()
}

impl Rows {
    /// None once this thread has had its share.
    fn next_chunk(&mut self) -> Option<RecordBatch> {
        let thread = std::thread::current().id();
        let claim = self.claims.remove(&thread).filter(|claim| *claim > 0).or_else(|| {
            let claim = self.unclaimed.min(ROW_GROUP);
            self.unclaimed -= claim;
            (claim > 0).then_some(claim)
        })?;
        let chunk = self.take(claim.min(CHUNK))?;
        self.claims.insert(thread, claim - chunk.num_rows() as u64);
        Some(chunk)
    }

    fn take(&mut self, most: u64) -> Option<RecordBatch> {
        let batch = self.rest_of_batch.take().or_else(|| self.batches.iter().find(|batch| batch.num_rows() > 0))?;
        let count = most.min(batch.num_rows() as u64) as usize;
        self.rest_of_batch = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
        self.given += count as u64;
        Some(batch.slice(0, count))
    }
}

impl VTab for Run {
    type InitData = ();
    type BindData = Arc<Self>;

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some(vec![LogicalTypeId::Bigint.into()])
    }

    fn bind(bind: &BindInfo) -> Outcome<Arc<Self>> {
        let run = locked(&RUNS).get(&bind.get_parameter(0).to_int64().unsigned_abs()).cloned().ok_or("no such rows")?;
        for (at, field) in run.schema.fields().iter().enumerate() {
            bind.add_result_column(&format!("c{at}"), to_duckdb_logical_type(field.data_type())?);
        }
        Ok(run)
    }

    fn init(init: &InitInfo) -> Outcome<()> {
        // Use as many threads as the database has.
        init.set_max_threads(u32::MAX.into());
        Ok(())
    }

    fn func(call: &TableFunctionInfo<Self>, output: &mut DataChunkHandle) -> Outcome<()> {
        let batch = locked(&call.get_bind_data().rows).next_chunk();
        chunk::fill(output, batch)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn rows_that_pass_the_memory_limit_give_an_error() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection
            .execute_batch("SET memory_limit = '16MB'; SET temp_directory = ''; CREATE TEMPORARY TABLE t (body text)")
            .unwrap();
        register(&connection).unwrap();
        let texts = Arc::new(StringArray::new_repeated("x".repeat(20_000), 2048)) as ArrayRef;
        let stream = Box::new(std::iter::once(Ok(RecordBatch::try_from_iter([("body", texts)]).unwrap())));
        let batches = Batches { unordered_rows: Some(2 * ROW_GROUP), stream };
        let error = append(&mut connection, &DuckDialect::default(), &Relation::Temporary("t".to_owned()), batches)
            .unwrap_err();
        assert!(crate::is_out_of_memory(&error.message), "{error}");
    }
}
