//! Collects an API's records into blocks.

use std::sync::Arc;

use alluvion_core::{Block, Change, Envelope, JsonRecords, Output, Records, Result};

pub struct JsonBlocks {
    place: Arc<str>,
    envelope: Option<Envelope>,
    records: JsonRecords,
    pub count: u64,
}

impl JsonBlocks {
    pub fn new(table: &str, envelope: Option<Envelope>) -> Self {
        Self { place: format!("{table} record").into(), envelope, records: JsonRecords::default(), count: 0 }
    }

    pub fn push(&mut self, record: &str, change: Change, output: &mut dyn Output) -> Result<()> {
        let JsonRecords { bytes, spans, changes, .. } = &mut self.records;
        self.count += 1;
        spans.push((bytes.len()..bytes.len() + record.len(), self.count));
        bytes.extend(record.bytes());
        changes.push(change);
        if Block::is_full_at(spans.len(), bytes.len()) { self.flush(output) } else { Ok(()) }
    }

    /// An empty block still makes the table and its declared columns exist.
    pub fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        let records = Records::Json(std::mem::take(&mut self.records));
        output.block(Block { envelope: self.envelope.clone(), ..Block::new(Arc::clone(&self.place), records) })?;
        output.progress(self.count, None);
        Ok(())
    }
}
