//! Files of position deletes, one for each partition.

use std::sync::Arc;

use alluvion_core::Result;
use arrow_array::{Int64Array, RecordBatch, StringArray};
use roaring::RoaringBitmap;

use super::file::Files;
use crate::Storage;
use crate::names::FileNames;
use crate::read::position_fields;
use crate::spec::{Content, DataFile, Schema};

const BATCH_ROWS: usize = 8192;

pub fn write_deletes(
    storage: &Storage,
    names: &FileNames,
    mut rows: Vec<(&DataFile, &RoaringBitmap)>,
) -> Result<Vec<DataFile>> {
    // Readers expect position deletes sorted by path and position.
    rows.sort_by_key(|(file, _)| (file.partition_id(), &file.path));
    let mut written = Vec::new();
    for of_partition in rows.chunk_by(|a, b| a.0.partition_id() == b.0.partition_id()) {
        let (spec_id, partition) = of_partition[0].0.partition_id();
        let template = DataFile {
            content: Content::PositionDeletes,
            spec_id,
            partition: partition.clone(),
            ..DataFile::default()
        };
        let mut files =
            Files::new(storage, names, Schema { fields: position_fields().into(), ..Schema::default() }, template);
        for (file, positions) in of_partition {
            let mut positions = positions.iter().map(i64::from);
            while positions.len() > 0 {
                let some = Int64Array::from_iter_values(positions.by_ref().take(BATCH_ROWS));
                let paths = StringArray::new_repeated(&file.path, some.len());
                files.write(&RecordBatch::try_new(Arc::clone(&files.arrow), vec![Arc::new(paths), Arc::new(some)])?)?;
            }
        }
        written.extend(files.finish()?);
    }
    Ok(written)
}
