//! Finds the records that a history keeps beside the last of their key: those that the cursor dates earlier.

use std::hash::BuildHasher;

use alluvion_core::{RecordsPerKey, Result, Stop};
use arrow_array::Array;
use foldhash::quality::FixedState;

use super::prepare::Prepared;
use crate::buffer::buckets::Buckets;
use crate::buffer::pending::Pending;
use crate::buffer::row_set::RowSet;
use crate::shred::Op;

/// A record as bytes that sort by key, time, whether it is its key's last, and row number.
type Entry = [u8; 33];
const KEY: usize = 16;
const KEY_AND_TIME: usize = KEY + 8;

impl Prepared {
    /// Has the load write those records too. It follows the search for unchanged records: if a key's last record is
    /// stored already, its earlier ones cannot be news.
    pub fn keep_earlier_versions(&mut self, stop: &Stop) -> Result<()> {
        let is_one_per_key = self.plan.versioning.records == RecordsPerKey::One;
        if !self.mode.keeps_history() || !is_one_per_key || self.reduced.outdated.is_empty() {
            return Ok(());
        }
        let mut buckets = list_records(&mut self.pending, &self.reduced.outdated, &self.kept.records, stop)?;
        for bucket in 0..=u8::MAX {
            stop.check()?;
            let mut entries: Vec<Entry> = Vec::new();
            buckets.read(bucket, |bytes| {
                entries.extend_from_slice(bytes.as_chunks().0);
                Ok(())
            })?;
            entries.sort_unstable();
            for row in entries.chunk_by(|a, b| a[..KEY] == b[..KEY]).flat_map(earlier_rows) {
                self.reduced.outdated.remove(row);
                self.reduced.earlier_versions.insert(row);
                self.plan.versioning.records = RecordsPerKey::Dated;
            }
        }
        Ok(())
    }
}

/// Lists the outdated records that have a time, and the last records that are to be written.
fn list_records(pending: &mut Pending, outdated: &RowSet, unchanged: &RowSet, stop: &Stop) -> Result<Buckets> {
    let mut buckets = Buckets::new(pending.budget.keys);
    pending.spool.replay(|segment| {
        stop.check()?;
        let layout = &segment.layout;
        let Some(times) = layout.changed_at.map(|slot| segment.large_numbers(slot)) else { return Ok(()) };
        let ids = segment.bytes(layout.ids).as_chunks::<KEY>().0;
        for (at, (id, &op)) in ids.iter().zip(segment.bytes(layout.ops)).enumerate() {
            let row = layout.first_row + at as u64;
            let is_last = !outdated.contains(row);
            let time = times.is_valid(at).then(|| times.value(at)).or(is_last.then_some(i64::MAX));
            let Some(time) = time.filter(|_| op != Op::Protect as u8 && !unchanged.contains(row)) else { continue };
            buckets.add(FixedState::default().hash_one(id) as u8, |entries| {
                entries.extend(id);
                entries.extend((time ^ i64::MIN).to_be_bytes());
                entries.push(is_last.into());
                entries.extend(row.to_be_bytes());
            })?;
        }
        Ok(())
    })?;
    Ok(buckets)
}

/// Of one key's sorted records, one for each time before that of the last record. None if the last record is not listed.
fn earlier_rows(records: &[Entry]) -> impl Iterator<Item = u64> {
    let last = records.iter().position(|record| record[KEY_AND_TIME] == 1).unwrap_or(0);
    let followed = records[..=last].windows(2).filter(|pair| pair[0][..KEY_AND_TIME] != pair[1][..KEY_AND_TIME]);
    followed.filter_map(|pair| pair[0].last_chunk().copied().map(u64::from_be_bytes))
}
