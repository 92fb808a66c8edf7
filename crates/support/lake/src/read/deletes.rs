//! The content of a delete file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvion_core::{Error, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use roaring::RoaringBitmap;

use super::parquet::{FileRows, ParquetFile};
use super::stored::all_positions;
use crate::Table;
use crate::spec::{Content, DataFile, Field, FieldType, Primitive, Value};

pub enum Deletes {
    /// By the path of their data file.
    Positions(HashMap<String, RoaringBitmap>),
    /// Equality deletes, which only other writers make: the rows with these values are deleted.
    Equal(Vec<Field>, HashSet<Vec<Option<Value>>>),
}

/// The columns of a file of position deletes, with the ids that Iceberg keeps for them.
pub fn position_fields() -> [Field; 2] {
    [(2_147_483_546, "file_path", Primitive::String), (2_147_483_545, "pos", Primitive::Long)].map(|(id, name, ty)| {
        Field { id, name: name.to_owned(), required: true, ty: FieldType::Primitive(ty), doc: None }
    })
}

fn whole(table: &Table, file: &Arc<DataFile>, fields: &[Field]) -> Result<FileRows> {
    Ok(ParquetFile::open(table, file, false)?.rows(0, fields, all_positions(file)?))
}

fn values_of(batch: &RecordBatch, row: usize) -> Vec<Option<Value>> {
    batch.columns().iter().map(|column| Value::at(column, row)).collect()
}

impl Deletes {
    pub fn read(table: &Table, file: &Arc<DataFile>) -> Result<Self> {
        if file.content == Content::EqualityDeletes {
            let field = |id: &i32| table.metadata.schemas.iter().rev().find_map(|schema| schema.field(*id)).cloned();
            let fields: Option<Vec<Field>> = file.equality_ids.iter().map(field).collect();
            let fields = fields.ok_or_else(|| {
                Error::system(format!("{} deletes by a nested field, which Alluvion cannot follow", file.path))
            })?;
            let mut keys = HashSet::new();
            for rows in whole(table, file, &fields)? {
                let (batch, _) = rows?;
                keys.extend((0..batch.num_rows()).map(|row| values_of(&batch, row)));
            }
            return Ok(Self::Equal(fields, keys));
        }
        let mut positions: HashMap<String, RoaringBitmap> = HashMap::new();
        for rows in whole(table, file, &position_fields())? {
            let (batch, _) = rows?;
            let pairs: Vec<_> =
                batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_primitive::<Int64Type>()).collect();
            for run in pairs.chunk_by(|a, b| a.0 == b.0) {
                let own = run.iter().filter_map(|(_, position)| u32::try_from((*position)?).ok());
                positions.entry(run[0].0.unwrap_or_default().to_owned()).or_default().extend(own);
            }
        }
        Ok(Self::Positions(positions))
    }

    /// The rows that it deletes from a data file to which it applies.
    pub fn in_file(&self, table: &Table, file: &Arc<DataFile>) -> Result<RoaringBitmap> {
        let (fields, keys) = match self {
            Self::Positions(positions) => return Ok(positions.get(&file.path).cloned().unwrap_or_default()),
            Self::Equal(fields, keys) => (fields, keys),
        };
        let mut deleted = RoaringBitmap::new();
        for rows in whole(table, file, fields)? {
            let (batch, addresses) = rows?;
            deleted.extend(
                (0..batch.num_rows())
                    .filter(|row| keys.contains(&values_of(&batch, *row)))
                    .map(|row| addresses.value(row) as u32),
            );
        }
        Ok(deleted)
    }
}
