//! The digests of a load's records, and how they differ from the stored ones.

use alluvion_core::{Result, Stop};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::digest::{Digested, Scheme};
use super::layers::{Entries, Entry};
use crate::buffer::pending::Pending;
use crate::buffer::reduce::Reduced;
use crate::buffer::row_set::RowSet;
use crate::buffer::segment::Segment;
use crate::buffer::workers::thread_count;
use crate::shred::Op;

/// How the digests of a table are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    ByKey,
    /// One digest for all rows.
    Whole {
        has_order: bool,
    },
}

pub struct Records {
    /// Under [`Grain::ByKey`].
    pub entries: Entries,
    /// Under [`Grain::Whole`].
    pub whole: u64,
    /// How many records there are, without the outdated ones.
    pub count: u64,
    /// How many rows end up live, for each table of the load's shape.
    pub live: Vec<u64>,
}

/// Which entries a comparison gives for the new layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    All,
    Changed,
    /// The changed entries, and `Entry::NONE` for each stored key that has no record.
    ChangedAndAbsent,
    /// Only `Entry::NONE`, for each record that differs from its stored digest.
    Outdated,
}

/// What a comparison by key has found.
pub struct Differences {
    /// The numbers of the unchanged records.
    pub unchanged: RowSet,
    /// The entries that the stored layers lack.
    pub changes: Entries,
    /// How many records have a key whose stored digest is that of a live row.
    pub known_live: u64,
    /// How many stored digests have no record.
    pub absent: u64,
}

impl Records {
    pub fn digest(
        pending: &mut Pending,
        reduced: &Reduced,
        scheme: &Scheme,
        grain: Grain,
        stop: &Stop,
    ) -> Result<Self> {
        let (live, entries) = (vec![0; pending.shape.tables.len()], Entries::new(pending.budget.keys / 3));
        let mut all = Self { entries, whole: 0, count: 0, live };
        let of_segment = |segment: &Segment| {
            stop.check()?;
            let Digested { digests, roots } = scheme.digest(segment)?;
            let (layout, ids) = (&segment.layout, segment.bytes(segment.layout.ids).as_chunks::<16>().0);
            let (mut entries, mut is_live) = (Vec::with_capacity(digests.len()), vec![false; digests.len()]);
            for (at, (&op, digest)) in segment.bytes(layout.ops).iter().zip(digests).enumerate() {
                let order = layout.first_row + at as u64;
                if reduced.outdated.contains(order) || op == Op::Protect as u8 || op == Op::Pass as u8 {
                    continue;
                }
                let is_lacking = layout.unsent.binary_search_by_key(&(at as u32), |(row, _)| *row).is_ok();
                is_live[at] = op == Op::Upsert as u8 && !reduced.deleted_later.contains(order);
                let digest = match op {
                    _ if is_lacking => Entry::NONE,
                    _ if op == Op::Upsert as u8 => (digest & !1).max(2),
                    _ if op == Op::Flag as u8 => digest | 1,
                    _ => Entry::NONE,
                };
                entries.push(Entry { key: ids.get(at).map_or(0, |id| xxh3_64(id)), order, digest });
            }
            let count_live = |roots: &Vec<u32>| roots.iter().filter(|&&root| is_live[root as usize]).count() as u64;
            Ok((entries, roots.iter().map(count_live).collect::<Vec<_>>()))
        };
        pending.spool.map(thread_count(pending.budget.in_flight), of_segment, |(entries, live)| {
            all.live.iter_mut().zip(live).for_each(|(all, own)| *all += own);
            entries.into_iter().try_for_each(|entry| all.add(entry, grain))
        })?;
        Ok(all)
    }

    fn add(&mut self, entry: Entry, grain: Grain) -> Result<()> {
        self.count += 1;
        let Grain::Whole { has_order } = grain else { return self.entries.add(entry) };
        // A plain sum of the digests would miss that two rows have swapped values.
        let own = xxh3_64_with_seed(&entry.digest.to_le_bytes(), if has_order { entry.order } else { 0 });
        self.whole = self.whole.wrapping_add(own);
        Ok(())
    }

    pub fn compare(
        mut self,
        stored: &mut Entries,
        listing: Listing,
        budget: usize,
        stop: &Stop,
    ) -> Result<Differences> {
        let changes = Entries::new(budget);
        let mut found = Differences { unchanged: RowSet::default(), changes, known_live: 0, absent: 0 };
        let change = |key, digest| Entry { key, order: u64::MAX, digest };
        for first_byte in 0..=u8::MAX {
            stop.check()?;
            let mut stored = stored.newest(first_byte)?;
            stored.retain(|entry| entry.digest != Entry::NONE);
            let mut next = 0;
            for versions in self.entries.sorted(first_byte)?.chunk_by(|a, b| a.key == b.key) {
                let Entry { key, order, digest } = versions[0];
                // After an upsert and a delete, the row has values from both, so neither digest describes it.
                let digest = if versions.len() == 1 { digest } else { Entry::NONE };
                next += stored[next..].iter().take_while(|entry| entry.key < key).count();
                let earlier = stored.get_mut(next).filter(|entry| entry.key == key);
                found.known_live += u64::from(earlier.as_ref().is_some_and(|earlier| earlier.is_live()));
                let earlier = earlier.map(|earlier| std::mem::replace(&mut earlier.digest, Entry::NONE));
                if earlier == Some(digest) {
                    found.unchanged.insert(order);
                }
                match listing {
                    Listing::All => found.changes.add(change(key, digest))?,
                    _ if earlier == Some(digest) => {}
                    Listing::Outdated => earlier.map_or(Ok(()), |_| found.changes.add(change(key, Entry::NONE)))?,
                    Listing::Changed | Listing::ChangedAndAbsent => found.changes.add(change(key, digest))?,
                }
            }
            for absent in stored.iter().filter(|entry| entry.digest != Entry::NONE) {
                found.absent += 1;
                if listing == Listing::ChangedAndAbsent {
                    found.changes.add(change(absent.key, Entry::NONE))?;
                }
            }
        }
        Ok(found)
    }
}
