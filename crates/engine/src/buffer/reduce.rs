//! Finds the versions of each key that a load has to write, in bounded memory.

use std::hash::BuildHasher;

use alluvion_core::{Result, Stop};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::buckets::Buckets;
use super::row_set::RowSet;
use super::spill::damaged;
use crate::shred::Version;
use crate::value::Ordered;
use crate::value::ids::RootId;

/// From here on, a version's number is not that of a row: it counts the [unmatched](crate::shred::Unmatched) records.
const UNMATCHED: u64 = 1 << 63;
const NO_ROW: u64 = u64::MAX;

/// Which of a key's versions stay. The last one is that with the greatest cursor, or else the one that came last.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    /// The last upsert, and a delete that comes after it. A soft delete then keeps the upsert's values, as it would in a later load.
    #[default]
    UpsertAndDelete,
    /// The last one, whether it is an upsert or a delete. If a history kept both, each reread would add a version.
    Last,
    /// The last one for each value of the cursor. The values must arrive in order.
    LastOfEachCursor,
}

/// Only one bucket's keys are in memory at a time.
pub struct KeyIndex(Buckets);

#[derive(Debug, Default)]
pub struct Reduced {
    /// The root rows that another version has outdated.
    pub outdated: RowSet,
    /// The outdated rows whose cursor equals that of their key's last version.
    pub tied: RowSet,
    /// The rows that a history keeps although their key has a later version, since their cursor dates them.
    pub earlier_versions: RowSet,
    /// The [unmatched](crate::shred::Unmatched) records that are their key's last version, by their own numbers.
    pub unmatched: RowSet,
    /// The upserts that a delete follows.
    pub deleted_later: RowSet,
    /// For a root row that lacks values: the row of the version before it, if that is in the load.
    pub predecessors: HashMap<u64, u64>,
}

impl Reduced {
    /// Leaves only the rows that end up live.
    pub fn outdate_deleted(&mut self) {
        self.outdated.add_all(&self.deleted_later);
    }
}

/// Ordered by cursor, then by arrival.
#[derive(PartialEq, PartialOrd)]
struct Candidate {
    cursor: Vec<u8>,
    arrival: u64,
    row: u64,
}

/// Adds the version's row, if it has one.
fn note(rows: &mut RowSet, version: Option<Candidate>) {
    if let Some(version) = version.filter(|version| version.row < UNMATCHED) {
        rows.insert(version.row);
    }
}

impl KeyIndex {
    pub fn new(budget: usize) -> Self {
        Self(Buckets::new(budget))
    }

    /// `first_row` is the number, within the load, of the first root row of the versions' block.
    pub fn add(&mut self, versions: &[Version], first_row: u64) -> Result<()> {
        self.add_with_unmatched(versions, first_row, 0)
    }

    /// `first_unmatched` is the number, within the load, of the block's first unmatched record.
    pub fn add_with_unmatched(&mut self, versions: &[Version], first_row: u64, first_unmatched: u64) -> Result<()> {
        versions.iter().try_for_each(|version| {
            let unmatched = version.unmatched.map_or(NO_ROW, |at| UNMATCHED + first_unmatched + u64::from(at));
            // Ids may be consecutive numbers, or multiples of one, so they are scrambled.
            self.0.add(FixedState::default().hash_one(version.id) as u8, |entries| {
                entries.extend(version.id);
                entries.extend(version.row.map_or(unmatched, |row| first_row + u64::from(row)).to_le_bytes());
                entries.extend([u8::from(version.is_delete), u8::from(version.inherits)]);
                entries.extend((version.cursor.len() as u32).to_le_bytes());
                entries.extend(&version.cursor);
            })
        })
    }

    pub fn reduce(mut self, keep: Keep, stop: &Stop) -> Result<Reduced> {
        let mut reducer = Reducer { keep, ..Reducer::default() };
        for bucket in 0..=u8::MAX {
            stop.check()?;
            self.0.read(bucket, |entries| reducer.take(entries))?;
            reducer.end_bucket();
        }
        Ok(reducer.reduced)
    }
}

#[derive(Default)]
struct Reducer {
    keep: Keep,
    /// Each key's best upsert and best delete so far.
    best: HashMap<RootId, [Option<Candidate>; 2]>,
    /// Each key's outdated upserts that have the cursor of its best one.
    tied: HashMap<RootId, Vec<u64>>,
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
        let both = self.best.entry(*id).or_default();
        // A delete often has only its key. It then follows the versions that came before it.
        let is_undated_delete = *is_delete != 0 && self.keep != Keep::LastOfEachCursor && Ordered::are_all_null(cursor);
        let greatest = both.iter().flatten().filter(|_| is_undated_delete).map(|version| &version.cursor[..]).max();
        let (ranked_by, arrival) = (greatest.unwrap_or(cursor).to_vec(), self.arrivals);
        let candidate = Some(Candidate { cursor: ranked_by, arrival, row: u64::from_le_bytes(*row) });
        let previous = both.iter().flatten().max_by_key(|version| version.arrival).map(|version| version.row);
        if let Some(previous) = previous.filter(|&previous| *inherits != 0 && previous < UNMATCHED) {
            self.reduced.predecessors.insert(u64::from_le_bytes(*row), previous);
        }
        let slot = if self.keep == Keep::UpsertAndDelete { usize::from(*is_delete) } else { 0 };
        let best = both.get_mut(slot)?;
        match best.as_ref().filter(|_| slot == 0 && !cursor.is_empty()) {
            Some(best) if best.cursor == cursor && best.row < UNMATCHED && *is_delete == 0 => {
                self.tied.entry(*id).or_default().push(best.row)
            }
            Some(best) if is_undated_delete || best.cursor.as_slice() <= cursor => drop(self.tied.remove(id)),
            _ => {}
        }
        let loser = if candidate > *best { std::mem::replace(best, candidate) } else { candidate };
        let is_outdated = |loser: &Candidate| self.keep != Keep::LastOfEachCursor || loser.cursor == cursor;
        note(&mut self.reduced.outdated, loser.filter(is_outdated));
        Some(rest)
    }

    fn end_bucket(&mut self) {
        self.tied.drain().flat_map(|(_, rows)| rows).for_each(|row| self.reduced.tied.insert(row));
        for (_, [upsert, delete]) in self.best.drain() {
            if delete < upsert {
                note(&mut self.reduced.outdated, delete);
                if let Some(last) = upsert.filter(|last| (UNMATCHED..NO_ROW).contains(&last.row)) {
                    self.reduced.unmatched.insert(last.row - UNMATCHED);
                }
            } else {
                note(&mut self.reduced.deleted_later, upsert);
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
                    cursor: vec![*cursor],
                    ..Version::default()
                };
                index.add(&records.iter().enumerate().map(version).collect::<Vec<_>>(), block as u64 * 500).unwrap();
            }
            let outdated = index.reduce(Keep::UpsertAndDelete, &Stop::default()).unwrap().outdated;
            for (row, (key, cursor)) in records.iter().enumerate() {
                let is_beaten =
                    records.iter().enumerate().any(|(at, other)| other.0 == *key && (other.1, at) > (*cursor, row));
                assert_eq!(outdated.contains(row as u64), is_beaten, "row {row}");
            }
        }
    }
}
