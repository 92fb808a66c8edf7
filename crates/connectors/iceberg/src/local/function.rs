//! The table function by which DuckDB reads a draft. It reads only the columns that a statement needs, on all threads.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use alluvion_core::{Error, Result, TableName, locked, quote_text};
use alluvion_duckdb_client::chunk::{self, Outcome};
use alluvion_duckdb_client::classify;
use alluvion_lake::spec::Field;
use alluvion_lake::{FileRows, Piece, Scan};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use duckdb::Connection;
use duckdb::core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::arrow::to_duckdb_logical_type;
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab};

use super::SharedTables;

const FUNCTION: &str = "iceberg_rows";
/// A name for the column of a row's address that no table has.
pub const ADDRESS: &str = "_alluvion_address";

/// DuckDB keeps only the text of an error, so the error itself is kept here.
type Fault = Arc<Mutex<Option<Error>>>;

thread_local! {
    /// DuckDB binds a statement on the thread that has sent it.
    static CALLER: RefCell<Option<(SharedTables, Fault)>> = const { RefCell::new(None) };
}

/// The table as written after FROM. Its rows also get their address, under each of these names that no column has.
pub fn rows_of(name: &TableName, addresses: &[&str]) -> String {
    format!("{FUNCTION}({})", [&name.schema, &name.table, &addresses.join(",")].map(|text| quote_text(text)).join(", "))
}

pub fn register(connection: &Connection) -> Result<()> {
    connection.register_table_function::<Bound>(FUNCTION).map_err(classify)
}

pub fn with_tables<T>(tables: &SharedTables, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let fault = Fault::default();
    let outer = CALLER.replace(Some((SharedTables::clone(tables), Arc::clone(&fault))));
    let done = work();
    CALLER.set(outer);
    done.map_err(|error| locked(&fault).take().unwrap_or(error))
}

struct Bound {
    scan: Scan,
    pieces: Vec<Piece>,
    fields: Vec<Field>,
    fault: Fault,
}

struct Reading {
    /// The columns that are wanted. Those past the fields are addresses.
    columns: Vec<usize>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    next_piece: usize,
    /// The pieces that have been begun, and that no thread is reading now.
    paused: Vec<FileRows>,
}

fn keep<T>(fault: &Fault, result: Result<T>) -> Outcome<T> {
    result.map_err(|error| locked(fault).get_or_insert(error).description().into())
}

impl Bound {
    fn next_batch(&self, Reading { columns, progress }: &Reading) -> Result<Option<RecordBatch>> {
        loop {
            let mut own = locked(progress);
            let (paused, piece) = (own.paused.pop(), self.pieces.get(own.next_piece));
            own.next_piece += usize::from(paused.is_none());
            drop(own);
            let fields = || Vec::from_iter(columns.iter().filter_map(|at| self.fields.get(*at).cloned()));
            let mut rows = match (paused, piece) {
                (Some(rows), _) => rows,
                (None, Some(piece)) => self.scan.read(*piece, &fields())?,
                (None, None) => return Ok(None),
            };
            if let Some((batch, addresses)) = rows.next().transpose()? {
                locked(progress).paused.push(rows);
                return self.arranged(columns, &batch, addresses).map(Some);
            }
        }
    }

    fn arranged(&self, columns: &[usize], batch: &RecordBatch, addresses: Int64Array) -> Result<RecordBatch> {
        let (mut values, addresses) = (batch.columns().iter(), Arc::new(addresses) as ArrayRef);
        let column = |at: &usize| {
            ("", Arc::clone((*at < self.fields.len()).then(|| values.next()).flatten().unwrap_or(&addresses)), true)
        };
        Ok(RecordBatch::try_from_iter_with_nullable(columns.iter().map(column))?)
    }
}

impl VTab for Bound {
    type InitData = Reading;
    type BindData = Self;

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some([LogicalTypeId::Varchar; 3].map(Into::into).into())
    }

    fn supports_pushdown() -> bool {
        true
    }

    fn bind(bind: &BindInfo) -> Outcome<Self> {
        let (tables, fault) = CALLER.with_borrow(Clone::clone).ok_or("the lake cannot be read here")?;
        let [namespace, table, addresses] = [0, 1, 2].map(|at| bind.get_parameter(at).to_string());
        let (name, mut tables) = (TableName::new(namespace, table), tables.try_borrow_mut()?);
        let (scan, schema) = (keep(&fault, tables.scan(&name))?, keep(&fault, tables.get(&name))?.schema());
        for field in &schema.fields {
            bind.add_result_column(&field.name, to_duckdb_logical_type(field.arrow(false).data_type())?);
        }
        for address in addresses.split_terminator(',').filter(|name| schema.named(name).is_err()) {
            bind.add_result_column(address, LogicalTypeId::Bigint.into());
        }
        bind.set_cardinality(scan.most_rows(), false);
        Ok(Self { pieces: scan.pieces(), scan, fields: schema.fields.clone(), fault })
    }

    fn init(init: &InitInfo) -> Outcome<Reading> {
        // Use as many threads as the database has.
        init.set_max_threads(u32::MAX.into());
        Ok(Reading {
            columns: init.get_column_indices().into_iter().map(|at| at as usize).collect(),
            progress: Mutex::default(),
        })
    }

    fn func(call: &TableFunctionInfo<Self>, output: &mut DataChunkHandle) -> Outcome<()> {
        let bound = call.get_bind_data();
        chunk::fill(output, keep(&bound.fault, bound.next_batch(call.get_init_data()))?)
    }
}
