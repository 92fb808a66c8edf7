//! Writes rows into new Parquet files.

mod deletes;
mod encoder;
mod file;
mod metrics;
mod partitions;

use std::sync::Arc;

use alluvion_core::{Error, Result, names};
use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{Field, SchemaRef};

pub use self::deletes::write_deletes;
pub use self::file::FILE_BYTES;
use self::file::Files;
use self::partitions::Partitions;
use crate::Storage;
use crate::names::FileNames;
use crate::read::conform;
use crate::spec::{DataFile, PartitionSpec, Schema};

/// Takes rows for one table. They are the table's once its files are [added](crate::Draft::add) to a draft.
pub struct RowWriter {
    files: Files,
    /// None if the table is not partitioned.
    partitions: Option<Partitions>,
}

impl RowWriter {
    pub(crate) fn new(storage: &Storage, names: &FileNames, schema: &Schema, spec: &PartitionSpec) -> Result<Self> {
        let files =
            Files::new(storage, names, schema.clone(), DataFile { spec_id: spec.spec_id, ..DataFile::default() });
        Ok(Self { files, partitions: (!spec.fields.is_empty()).then(|| Partitions::new(spec, schema)).transpose()? })
    }

    /// Columns are matched by their names. Those that the batch lacks are null.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = arranged(batch, &self.files.arrow)?;
        match &mut self.partitions {
            Some(partitions) => partitions.add(batch),
            None => self.files.write(&batch),
        }
    }

    pub fn finish(mut self) -> Result<Vec<DataFile>> {
        if let Some(partitions) = self.partitions {
            partitions.replay(|key, batch| self.files.start(key).and_then(|()| self.files.write(&batch)))?;
        }
        self.files.finish()
    }
}

fn arranged(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let given = batch.schema_ref().fields();
    let column = |(at, field): (usize, &Arc<Field>)| {
        let is_named = |own: &Arc<Field>| names::same(own.name(), field.name());
        // The columns are mostly in the table's order.
        let place = given.get(at).filter(|own| is_named(own)).map(|_| at).or_else(|| given.iter().position(is_named));
        let values = place.map_or_else(
            || Ok(new_null_array(field.data_type(), batch.num_rows())),
            |at| conform(batch.column(at), field),
        )?;
        if values.null_count() > 0 && !field.is_nullable() {
            let error = Error::data(format!("column {} is required, and a row has no value for it", field.name()));
            return Err(error.hint("give every record that field, or make the column optional in the table"));
        }
        Ok(values)
    };
    Ok(RecordBatch::try_new(
        Arc::clone(schema),
        schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?,
    )?)
}
