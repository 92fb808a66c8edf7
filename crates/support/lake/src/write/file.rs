//! Parquet files of a good size, one after another.

use std::sync::Arc;

use alluvion_core::{Error, Result};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::encoder::Encoder;
use super::metrics::Tally;
use crate::Storage;
use crate::names::FileNames;
use crate::spec::{Content, DataFile, PartitionKey, Schema};
use crate::storage::NewFile;

/// A file is ended once it has this size.
pub const FILE_BYTES: u64 = 128 << 20;
/// The most bytes of a text that the statistics keep.
const BOUND_BYTES: usize = 64;

pub struct Files {
    storage: Storage,
    names: FileNames,
    schema: Schema,
    pub arrow: SchemaRef,
    /// The fields that all the files share, with the current file's partition.
    template: DataFile,
    open: Option<(Encoder<NewFile>, Tally)>,
    done: Vec<DataFile>,
}

impl Files {
    pub fn new(storage: &Storage, names: &FileNames, schema: Schema, template: DataFile) -> Self {
        let arrow = Arc::new(arrow_schema::Schema::new(
            schema.fields.iter().map(|field| field.arrow(true)).collect::<Vec<_>>(),
        ));
        Self { storage: storage.clone(), names: names.clone(), schema, arrow, template, open: None, done: Vec::new() }
    }

    /// The rows that follow are of this partition.
    pub fn start(&mut self, partition: &PartitionKey) -> Result<()> {
        if self.template.partition != *partition {
            self.close()?;
            self.template.partition.clone_from(partition);
        }
        Ok(())
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let open = self.open.take().map_or_else(|| Ok((self.create()?, Tally::default())), Ok::<_, Error>)?;
        let (encoder, tally) = self.open.insert(open);
        tally.add(&self.schema, batch);
        encoder.write(batch)?;
        if encoder.bytes_written() >= FILE_BYTES { self.close() } else { Ok(()) }
    }

    fn create(&self) -> Result<Encoder<NewFile>> {
        let is_data = self.template.content == Content::Data;
        let file = self.storage.create(self.names.data(if is_data { "" } else { "-deletes" }))?;
        // Readers tell by a delete file's bounds which data files it is about.
        Encoder::new(file, &self.arrow, is_data.then_some(BOUND_BYTES))
    }

    fn close(&mut self) -> Result<()> {
        let Some((mut encoder, tally)) = self.open.take() else { return Ok(()) };
        let footer = encoder.finish()?;
        let path = self.storage.complete(encoder.output())?;
        let start = |group: &parquet::file::metadata::RowGroupMetaData| {
            Some(group.columns().first()?.byte_range().0.cast_signed())
        };
        self.done.push(DataFile {
            path,
            format: "PARQUET".to_owned(),
            rows: footer.file_metadata().num_rows().cast_unsigned(),
            size: encoder.bytes_written(),
            metrics: tally.metrics(&self.schema, &footer),
            split_offsets: footer.row_groups().iter().filter_map(start).collect(),
            ..self.template.clone()
        });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<DataFile>> {
        self.close().map(|()| self.done)
    }
}
