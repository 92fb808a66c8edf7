//! A file's first records, by which its next version is told to be a correction and not other data under the same name.

use alluvion_core::{Records, Result};
use arrow_array::StructArray;

use crate::formats::fingerprint;
use crate::formats::sink::RecordFilter;

const SIZE: usize = 8;

#[derive(Default)]
pub struct Sample {
    /// The fingerprints of the first records, cut short.
    pub taken: Vec<u32>,
    /// Those of the file's earlier version, until one of them has been met.
    sought: Vec<u32>,
}

impl Sample {
    /// For a file that has grown.
    pub fn continuing(earlier: &[u32]) -> Self {
        Self { taken: earlier.to_vec(), sought: Vec::new() }
    }

    /// For a file that has changed in another way.
    pub fn seeking(earlier: &[u32]) -> Self {
        Self { taken: Vec::new(), sought: earlier.to_vec() }
    }

    pub fn lacks_earlier_records(&self) -> bool {
        !self.sought.is_empty()
    }

    fn look_at(&mut self, count: usize, fingerprint: impl Fn(usize) -> Result<u64>) -> Result<()> {
        for record in 0..count {
            if self.taken.len() == SIZE && self.sought.is_empty() {
                break;
            }
            let own = fingerprint(record)? as u32;
            self.taken.extend((self.taken.len() < SIZE).then_some(own));
            if self.sought.contains(&own) {
                self.sought.clear();
            }
        }
        Ok(())
    }
}

impl RecordFilter for Sample {
    fn apply(&mut self, records: Records) -> Result<Records> {
        match &records {
            Records::Json(json) => self.look_at(json.spans.len(), |at| {
                Ok(fingerprint::of_json(&json.bytes[json.spans[at].0.clone()], json.strings))
            })?,
            Records::Cells(cells) => self.look_at(cells.numbers().len(), |at| Ok(fingerprint::of_cells(cells, at)))?,
            Records::Arrow { batch, .. } => {
                let rows = StructArray::from(batch.clone());
                // A value that cannot be printed is for the engine to judge.
                self.look_at(batch.num_rows(), |at| fingerprint::of_arrow(&rows, at).or(Ok(0)))?;
            }
            Records::Typed(_) => {}
        }
        Ok(records)
    }
}
