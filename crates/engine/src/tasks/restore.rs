//! Gives an empty destination the tables that another holds, so that it can compare them in that one's place.

use alluvion_core::{
    Batches, Column, Deletes, Destination, JobStamp, LoadPlan, Mode, Part, Result, TableName, TableState,
};
use arrow_array::{RecordBatch, new_null_array};
use jiff::Timestamp;

use crate::load::finish::record_batch;
use crate::value;

/// A table's rows. Earlier ones may lack columns, and have narrower types.
pub type Rows<'r> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'r>;

pub fn restore<'r>(
    state: &TableState,
    rows_of: &dyn Fn(&TableName) -> Result<Rows<'r>>,
    destination: &mut dyn Destination,
) -> Result<()> {
    let plans = [LoadPlan {
        state: TableState { version: 1, ..state.clone() },
        job: JobStamp { id: String::new(), started_at: Timestamp::now() },
        mode: Mode::Append,
        deletes: Deletes::Ignore,
        keys_are_new: true,
        sweep: false,
        sweep_within: None,
        own_rows: None,
        parts: vec![Part::Rows],
        rows: vec![0; state.catalog.tables.len()],
        unsent_columns: Vec::new(),
        cleared_columns: Vec::new(),
        narrowed_columns: Vec::new(),
        cleared_tables: Vec::new(),
        clear_rejected: false,
        grants: Vec::new(),
        indexes: Vec::new(),
        dry_run: false,
        compare: None,
        lost_columns: Vec::new(),
        is_newcomer: false,
    }];
    let mut transaction = destination.begin(&plans)?;
    let mut load = transaction.load(0)?;
    for (at, table) in state.catalog.tables.iter().enumerate() {
        let stream = Box::new(rows_of(&state.catalog.name_of(at))?.map(|batch| with_columns(&batch?, &table.columns)));
        load.write(Part::Rows, at, Batches { unordered_rows: None, stream })?;
    }
    load.apply()?;
    drop(load);
    transaction.commit(None)
}

fn with_columns(batch: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    record_batch(columns.iter().map(|column| {
        let absent = || Ok(new_null_array(&column.ty().arrow(), batch.num_rows()));
        Ok((
            column.name.as_str(),
            batch.column_by_name(&column.name).map_or_else(absent, |values| value::convert(values, column.ty()))?,
        ))
    }))
}
