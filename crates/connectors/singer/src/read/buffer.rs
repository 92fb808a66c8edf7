//! One stream's records on their way into blocks. Those that no state covers yet are held back, so that a tap that fails
//! still leaves all that it has sent up to its last state.

use std::sync::Arc;

use alluvion_core::{Block, Declared, Envelope, JsonRecords, Records};

pub struct Buffer {
    place: Arc<str>,
    declared: Arc<Declared>,
    records: JsonRecords,
    read_at: Vec<i64>,
    /// How many of those records a state covers.
    covered: usize,
    /// Blocks that are full, in order: first the covered ones, then the others.
    ready: Vec<Block>,
    held: Vec<Block>,
}

impl Buffer {
    pub fn new(place: Arc<str>) -> Self {
        let (records, read_at, ready, held) = Default::default();
        Self { place, declared: Arc::new(Declared::Any), records, read_at, covered: 0, ready, held }
    }

    /// Applies to the records that follow. It gives a block without records, which makes the columns exist.
    pub fn declare(&mut self, declared: Declared) -> Block {
        self.close();
        self.declared = Arc::new(declared);
        self.block(Records::Json(JsonRecords::default()), Vec::new())
    }

    pub fn block(&self, records: Records, read_at: Vec<i64>) -> Block {
        let envelope = Some(Envelope { declared: Arc::clone(&self.declared), read_at });
        Block { envelope, ..Block::new(Arc::clone(&self.place), records) }
    }

    pub fn push(&mut self, record: &[u8], line: u64, read_at: i64) {
        let JsonRecords { bytes, spans, .. } = &mut self.records;
        spans.push((bytes.len()..bytes.len() + record.len(), line));
        bytes.extend(record);
        self.read_at.push(read_at);
        if Block::is_full_at(spans.len(), bytes.len()) {
            self.close();
        }
    }

    fn close(&mut self) {
        self.close_covered();
        let rest = self.take_first(self.read_at.len());
        self.held.extend(rest);
    }

    /// Makes the covered records ready, although their block is not full.
    pub fn close_covered(&mut self) {
        let covered = std::mem::take(&mut self.covered);
        let block = self.take_first(covered);
        self.ready.extend(block);
    }

    fn take_first(&mut self, count: usize) -> Option<Block> {
        let end = self.records.spans.get(count.checked_sub(1)?)?.0.end;
        let later =
            self.records.spans.drain(count..).map(|(span, line)| (span.start - end..span.end - end, line)).collect();
        let rest = JsonRecords { bytes: self.records.bytes.split_off(end), spans: later, ..JsonRecords::default() };
        let (records, later) = (std::mem::replace(&mut self.records, rest), self.read_at.split_off(count));
        let read_at = std::mem::replace(&mut self.read_at, later);
        Some(self.block(Records::Json(records), read_at))
    }

    /// Takes all records so far as covered, and says whether any were not.
    pub fn cover(&mut self) -> bool {
        let had_others = !self.held.is_empty() || self.covered < self.read_at.len();
        self.ready.append(&mut self.held);
        self.covered = self.read_at.len();
        had_others
    }

    pub fn take_ready(&mut self) -> Vec<Block> {
        std::mem::take(&mut self.ready)
    }
}
