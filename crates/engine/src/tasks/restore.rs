//! Copies the tables of a destination that cannot compare rows into an empty one that can.

use alluvion_core::{
    Applied, Batches, Column, Commit, Destination, JobEntries, LoadPlan, Loads, Mode, Part, Result, Sink, TableState,
    TableWriter,
};
use arrow_array::{RecordBatch, new_null_array};

use crate::load::finish::record_batch;
use crate::value;

pub fn restore(state: &TableState, from: &mut dyn TableWriter, destination: &mut dyn Destination) -> Result<()> {
    let empty = LoadPlan::without_rows(TableState { version: 1, ..state.clone() }, Mode::Append);
    let plans = [LoadPlan { keys_are_new: true, parts: vec![Part::Rows], ..empty }];
    destination.tables().commit(Commit { plans: &plans, checkpoint: None, loads: &mut Stored { state, from } })
}

struct Stored<'s> {
    state: &'s TableState,
    from: &'s mut dyn TableWriter,
}

impl Loads for Stored<'_> {
    fn pull(&mut self, _: usize, _: &[Part], sink: &mut dyn Sink) -> Result<()> {
        for (at, table) in self.state.catalog.tables.iter().enumerate() {
            let rows = self.from.rows(&self.state.name(), &self.state.catalog.name_of(at))?;
            let stream = Box::new(rows.map(|batch| with_columns(&batch?, &table.columns)));
            sink.write(Part::Rows, at, Batches { unordered_rows: None, stream })?;
        }
        Ok(())
    }

    fn review(&mut self, _: usize, _: Applied) -> Result<JobEntries> {
        Ok(JobEntries::default())
    }

    fn confirm(&mut self) -> Result<bool> {
        Ok(true)
    }
}

fn with_columns(batch: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    record_batch(columns.iter().map(|column| {
        let values = match batch.column_by_name(&column.name) {
            Some(values) => value::convert(values, column.ty())?,
            None => new_null_array(&column.ty().arrow(), batch.num_rows()),
        };
        Ok((column.name.as_str(), values))
    }))
}
