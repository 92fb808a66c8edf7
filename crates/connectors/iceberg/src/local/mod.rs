//! DuckDB as the engine. It holds only temporary tables, and reads the lake's through a table function.

mod dialect;
mod edits;
mod function;

use std::cell::RefCell;
use std::rc::Rc;

use alluvion_core::{ByteSize, Error, Result, Stop, trace_sql};
use alluvion_duckdb_client::{IN_UTC, Interrupter, SpillFolder, base_config, classify};
use alluvion_lake::RowSet;
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use duckdb::{Connection, params_from_iter};

pub use self::dialect::LocalDialect;
pub use self::function::{ADDRESS, rows_of};
use crate::tables::Tables;

pub type SharedTables = Rc<RefCell<Tables>>;

pub struct Local {
    interrupter: Interrupter,
    pub connection: Connection,
    pub tables: SharedTables,
    stop: Stop,
    _spill: SpillFolder,
}

impl Local {
    /// See [`base_config`].
    pub fn open(tables: SharedTables, share: ByteSize, limit: ByteSize, stop: &Stop) -> Result<Self> {
        let spill = SpillFolder::new()?;
        let connection = Connection::open_in_memory_with_flags(base_config(share, limit, &spill)?).map_err(classify)?;
        connection.execute_batch(IN_UTC).map_err(classify)?;
        function::register(&connection)?;
        alluvion_duckdb_client::bulk::register(&connection)?;
        Ok(Self {
            interrupter: Interrupter::watch(&connection, stop.clone()),
            connection,
            tables,
            stop: stop.clone(),
            _spill: spill,
        })
    }

    /// Drops all temporary tables, which belong to a connection.
    fn reconnect(&mut self) -> Result<()> {
        self.connection = self.connection.try_clone().map_err(classify)?;
        self.interrupter = Interrupter::watch(&self.connection, self.stop.clone());
        self.connection.execute_batch(IN_UTC).map_err(classify)
    }

    /// Lets the statements of the work read the lake's tables.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.interrupter.during(|| function::with_tables(&self.tables, work))
    }

    pub fn run_statement(&self, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        trace_sql("DuckDB", '"', sql);
        self.run(|| {
            self.connection.execute(sql, params_from_iter(parameters)).map(|rows| rows as u64).map_err(classify)
        })
    }

    fn stream(
        &self,
        sql: &str,
        parameters: &[Option<&str>],
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        trace_sql("DuckDB", '"', sql);
        self.run(|| {
            let mut statement = self.connection.prepare(sql).map_err(classify)?;
            statement
                .stream_arrow(params_from_iter(parameters))
                .map_err(classify)?
                .try_for_each(|batch| take(batch.map_err(classify)?))
        })
    }

    /// For a query of [addresses](ADDRESS).
    pub fn addresses(&self, sql: &str, parameters: &[Option<&str>]) -> Result<RowSet> {
        let mut rows = RowSet::default();
        self.stream(sql, parameters, |batch| {
            let addresses = batch
                .column(0)
                .as_primitive_opt::<Int64Type>()
                .ok_or_else(|| Error::bug("a row's address is not a number"))?;
            addresses.values().iter().for_each(|address| rows.insert(*address));
            Ok(())
        })?;
        Ok(rows)
    }
}
