//! Finds the versions of each key that a load has to write, in bounded memory.
//!
//! Of a key's upserts the last wins, or the one with the greatest cursor. A delete that comes after it is kept
//! beside it, so that a soft delete keeps the winner's values just as it would in a later load.

use std::hash::BuildHasher;

use alluvion_core::{Result, Stop};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::spill::{Span, SpillFile, damaged};
use crate::shred::Version;
use crate::value::ids::RootId;

/// Only one bucket's keys are in memory at a time.
const BUCKETS: usize = 256;
const NO_ROW: u64 = u64::MAX;

pub struct KeyIndex {
    buckets: Vec<Bucket>,
    budget: usize,
    in_memory: usize,
    file: SpillFile,
}

#[derive(Default, Clone)]
struct Bucket {
    /// Where earlier entries lie in the file.
    runs: Vec<Span>,
    entries: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Reduced {
    pub outdated: Outdated,
    /// The upserts that a delete follows.
    deleted_later: Outdated,
    /// For a root row that lacks values: the row of the version before it, if that is in the load.
    pub predecessors: HashMap<u64, u64>,
}

impl Reduced {
    /// Leaves only the rows that end up live.
    pub fn outdate_deleted(&mut self) {
        let (outdated, deleted) = (&mut self.outdated.0, &self.deleted_later.0);
        outdated.resize(outdated.len().max(deleted.len()), 0);
        outdated.iter_mut().zip(deleted).for_each(|(word, deleted)| *word |= deleted);
    }
}

/// The root rows that another version has outdated.
#[derive(Debug, Default)]
pub struct Outdated(Vec<u64>);

impl Outdated {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, row: u64) -> bool {
        self.0.get((row / 64) as usize).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    fn insert(&mut self, row: u64) {
        if row != NO_ROW {
            let word = (row / 64) as usize;
            self.0.resize(self.0.len().max(word + 1), 0);
            self.0[word] |= 1 << (row % 64);
        }
    }
}

/// Ordered by cursor, then by arrival.
#[derive(PartialEq, PartialOrd)]
struct Candidate {
    cursor: Vec<u8>,
    arrival: u64,
    row: u64,
}

/// Ids may be consecutive numbers, or multiples of one, so they are scrambled.
fn bucket_of(id: RootId) -> usize {
    FixedState::default().hash_one(id) as usize % BUCKETS
}

impl KeyIndex {
    pub fn new(budget: usize) -> Self {
        Self { buckets: vec![Bucket::default(); BUCKETS], budget, in_memory: 0, file: SpillFile::default() }
    }

    /// `first_row` is the number, within the load, of the first root row of the versions' block.
    pub fn add(&mut self, versions: &[Version], first_row: u64) -> Result<()> {
        for version in versions {
            let entries = &mut self.buckets[bucket_of(version.id)].entries;
            let before = entries.capacity();
            entries.extend(version.id);
            entries.extend(version.row.map_or(NO_ROW, |row| first_row + u64::from(row)).to_le_bytes());
            entries.extend([u8::from(version.is_delete), u8::from(version.inherits)]);
            entries.extend((version.cursor.len() as u32).to_le_bytes());
            entries.extend(&version.cursor);
            self.in_memory += entries.capacity() - before;
        }
        if self.in_memory > self.budget { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        self.in_memory = 0;
        for bucket in &mut self.buckets {
            bucket.runs.push(self.file.append(&std::mem::take(&mut bucket.entries))?);
        }
        Ok(())
    }

    pub fn reduce(mut self, stop: &Stop) -> Result<Reduced> {
        let mut reducer = Reducer::default();
        let mut run = Vec::new();
        for bucket in self.buckets {
            stop.check()?;
            for span in bucket.runs {
                self.file.read(span, &mut run)?;
                reducer.take(&run)?;
            }
            reducer.take(&bucket.entries)?;
            reducer.end_bucket();
        }
        Ok(reducer.reduced)
    }
}

#[derive(Default)]
struct Reducer {
    /// Each key's best upsert and best delete so far.
    best: HashMap<RootId, [Option<Candidate>; 2]>,
    arrivals: u64,
    reduced: Reduced,
}

impl Reducer {
    fn take(&mut self, mut entries: &[u8]) -> Result<()> {
        while !entries.is_empty() {
            entries = self.take_one(entries).ok_or_else(damaged)?;
        }
        Ok(())
    }

    fn take_one<'e>(&mut self, entries: &'e [u8]) -> Option<&'e [u8]> {
        let (id, rest) = entries.split_first_chunk()?;
        let (row, rest) = rest.split_first_chunk()?;
        let ([is_delete, inherits], rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (cursor, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.arrivals += 1;
        let candidate =
            Some(Candidate { cursor: cursor.to_vec(), arrival: self.arrivals, row: u64::from_le_bytes(*row) });
        let both = self.best.entry(*id).or_default();
        let previous = both.iter().flatten().max_by_key(|version| version.arrival).map(|version| version.row);
        if let Some(previous) = previous.filter(|&previous| *inherits != 0 && previous != NO_ROW) {
            self.reduced.predecessors.insert(u64::from_le_bytes(*row), previous);
        }
        let best = both.get_mut(usize::from(*is_delete))?;
        let loser = if candidate > *best { std::mem::replace(best, candidate) } else { candidate };
        self.reduced.outdated.insert(loser.map_or(NO_ROW, |loser| loser.row));
        Some(rest)
    }

    fn end_bucket(&mut self) {
        for (_, [upsert, delete]) in self.best.drain() {
            if delete < upsert {
                self.reduced.outdated.insert(delete.map_or(NO_ROW, |delete| delete.row));
            } else {
                self.reduced.deleted_later.insert(upsert.map_or(NO_ROW, |upsert| upsert.row));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_versions_win_with_and_without_spilling() {
        let mut random = fastrand::Rng::with_seed(7);
        let records: Vec<(u16, u8)> = (0..5000).map(|_| (random.u16(..900), random.u8(..3))).collect();
        for budget in [0, usize::MAX] {
            let mut index = KeyIndex::new(budget);
            for (block, records) in records.chunks(500).enumerate() {
                let version = |(row, (key, cursor)): (usize, &(u16, u8))| Version {
                    id: crate::value::ids::digest(&key.to_string()),
                    row: Some(row as u32),
                    is_delete: false,
                    inherits: false,
                    cursor: vec![*cursor],
                };
                index.add(&records.iter().enumerate().map(version).collect::<Vec<_>>(), block as u64 * 500).unwrap();
            }
            assert_eq!(index.buckets.iter().any(|bucket| !bucket.runs.is_empty()), budget == 0);
            let outdated = index.reduce(&Stop::default()).unwrap().outdated;
            for (row, (key, cursor)) in records.iter().enumerate() {
                let is_beaten =
                    records.iter().enumerate().any(|(at, other)| other.0 == *key && (other.1, at) > (*cursor, row));
                assert_eq!(outdated.contains(row as u64), is_beaten, "row {row}");
            }
        }
    }
}
