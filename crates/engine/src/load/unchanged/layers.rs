//! Stores a table's digests by key, in layers. A load adds a layer with the digests that changed, and merges the newest
//! layers into it once there are many. So its cost depends on its number of records, not on the table's size.

use std::sync::Arc;

use alluvion_core::{Error, Layer, Result, STATE_SCHEMA};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use crate::buffer::buckets::Buckets;
use crate::load::finish::record_batch;

/// The average number of digests in a block. Such a block is small enough for Postgres to store it inline.
const BLOCK_SIZE: u64 = 64;
/// The most blocks in one query or one batch.
const MOST_BLOCKS: usize = 2048;
const MOST_LAYERS: usize = 8;
/// Limits a merge to this many digests for each new one, or `MERGED_BY_ANY` if that is more. With `FAR_TOO_MANY`
/// layers, there is no limit.
const MERGED_FOR_EACH: u64 = 32;
const MERGED_BY_ANY: u64 = 250_000;
const FAR_TOO_MANY: usize = 32;

/// Fetches the stored blocks with these numbers, which `Layer::places` defines.
pub type Fetch<'a> = dyn FnMut(&[i64]) -> Result<Vec<(i64, String)>> + 'a;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// A hash of the root's id.
    pub key: u64,
    /// The version of the entry's layer, or the number of its record in the load.
    pub order: u64,
    /// Odd for a flagged row.
    pub digest: u64,
}

impl Entry {
    /// In place of a digest: the row is gone, or its values are not known.
    pub const NONE: u64 = 0;

    pub fn is_live(&self) -> bool {
        self.digest != Self::NONE && self.digest.is_multiple_of(2)
    }
}

/// Any number of entries, which are read back in the order of their keys.
pub struct Entries {
    buckets: Buckets,
    pub count: u64,
}

impl Entries {
    pub fn new(budget: usize) -> Self {
        Self { buckets: Buckets::new(budget), count: 0 }
    }

    #[inline]
    pub fn add(&mut self, Entry { key, order, digest }: Entry) -> Result<()> {
        self.count += 1;
        let words = [key, order, digest].map(u64::to_le_bytes);
        self.buckets.add(key.to_be_bytes()[0], |bytes| bytes.extend_from_slice(words.as_flattened()))
    }

    /// The entries whose keys start with this byte, sorted by key and then by `order`.
    pub fn sorted(&mut self, first_byte: u8) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.buckets.read(first_byte, |bytes| {
            entries.extend(words(bytes).map(|[key, order, digest]| Entry { key, order, digest }));
            Ok(())
        })?;
        entries.sort_unstable_by_key(|entry| u128::from(entry.key) << 64 | u128::from(entry.order));
        Ok(entries)
    }

    /// Like `sorted`, but only the last entry of each key.
    pub fn newest(&mut self, first_byte: u8) -> Result<Vec<Entry>> {
        let sorted = self.sorted(first_byte)?;
        Ok(sorted.chunk_by(|a, b| a.key == b.key).filter_map(<[_]>::last).copied().collect())
    }

    /// The keys in order, or none if there are more than `most`.
    pub fn keys(&mut self, most: u64) -> Result<Option<Vec<u64>>> {
        if self.count > most {
            return Ok(None);
        }
        let buckets = (0..=u8::MAX).map(|first_byte| self.sorted(first_byte)).collect::<Result<Vec<_>>>()?;
        Ok(Some(buckets.into_iter().flatten().map(|entry| entry.key).collect()))
    }

    /// Adds the entries of stored layers: all, or at least those with these ascending keys.
    pub fn fetch(&mut self, layers: &[Layer], keys: Option<&[u64]>, fetch: &mut Fetch<'_>) -> Result<()> {
        let mut places = Vec::new();
        for layer in layers {
            match (&layer.inline, keys) {
                (Some(block), _) => self.add_block(layer.places().start, block)?,
                (None, Some(keys)) => places.extend(keys.iter().map(|key| place_of(*key, layer))),
                (None, None) => places.extend(layer.places()),
            }
            places.dedup();
        }
        for places in places.chunks(MOST_BLOCKS) {
            fetch(places)?.iter().try_for_each(|(place, block)| self.add_block(*place, block))?;
        }
        Ok(())
    }

    fn add_block(&mut self, place: i64, block: &str) -> Result<()> {
        let bytes = BASE64.decode(block).map_err(|_| {
            Error::system(format!("the table's digests in {STATE_SCHEMA} cannot be read"))
                .hint("only Alluvion should write to that schema; run once with --full-refresh")
        })?;
        words(&bytes).try_for_each(|[key, digest]| self.add(Entry { key, order: place.unsigned_abs() >> 32, digest }))
    }
}

fn words<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = [u64; N]> {
    bytes.as_chunks().0.as_chunks::<N>().0.iter().map(|words| words.map(u64::from_le_bytes))
}

fn place_of(key: u64, layer: &Layer) -> i64 {
    layer.places().start + ((u128::from(key) * u128::from(layer.blocks)) >> 64) as i64
}

/// How many of the oldest layers are left unmerged when a layer of this size is added. Once there are `MOST_LAYERS`, a
/// layer stays only if it is larger than all later ones together, or too large for this load to merge.
pub fn staying(layers: &[Layer], size: u64) -> usize {
    let later = |at: usize| size + layers[at + 1..].iter().map(|layer| layer.size).sum::<u64>();
    let is_outweighed = |at: &usize| layers.len() >= MOST_LAYERS && layers[*at].size <= later(*at);
    let is_affordable = |at: &usize| {
        layers.len() >= FAR_TOO_MANY || layers[*at].size + later(*at) <= MERGED_BY_ANY.max(size * MERGED_FOR_EACH)
    };
    (0..layers.len()).filter(is_affordable).find(is_outweighed).unwrap_or(layers.len())
}

/// A layer that a load is about to store.
pub struct NewLayer {
    pub layer: Layer,
    entries: Entries,
    /// There is no older layer to override, so keys without a digest are left out.
    is_first: bool,
}

impl NewLayer {
    pub fn new(version: i64, entries: Entries, is_first: bool) -> Result<Self> {
        let (size, blocks) = (entries.count, entries.count.div_ceil(BLOCK_SIZE).try_into().unwrap_or(u32::MAX));
        let mut new = Self { layer: Layer { version, size, blocks, inline: None }, entries, is_first };
        if blocks == 1 {
            let (_, block) = new.blocks().next().transpose()?.unwrap_or_default();
            new.layer.inline = Some(block);
        }
        Ok(new)
    }

    /// The rows of [`alluvion_core::Part::Digests`].
    pub fn batches(&mut self) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut blocks = self.blocks().peekable();
        std::iter::from_fn(move || {
            blocks.peek()?;
            let some: Result<(Vec<i64>, Vec<String>)> = blocks.by_ref().take(MOST_BLOCKS).collect();
            Some(some.and_then(|(places, blocks)| {
                let columns: [(_, ArrayRef); 2] =
                    [("place", Arc::new(Int64Array::from(places))), ("digests", Arc::new(StringArray::from(blocks)))];
                record_batch(columns.into_iter().map(Ok))
            }))
        })
    }

    /// The blocks that are not empty, each with its number.
    fn blocks(&mut self) -> impl Iterator<Item = Result<(i64, String)>> {
        let Self { layer, entries, is_first } = self;
        let (mut first_bytes, mut bucket) = (0..=u8::MAX, Vec::<Entry>::new().into_iter().peekable());
        std::iter::from_fn(move || {
            let (mut place, mut bytes) = (None, Vec::new());
            loop {
                let is_in_block = |entry: &Entry| {
                    let own = place_of(entry.key, layer);
                    own == *place.get_or_insert(own)
                };
                if let Some(Entry { key, digest, .. }) = bucket.next_if(is_in_block) {
                    bytes.extend_from_slice([key, digest].map(u64::to_le_bytes).as_flattened());
                    continue;
                }
                let Some(first_byte) = bucket.peek().is_none().then(|| first_bytes.next()).flatten() else {
                    return place.map(|place| Ok((place, BASE64.encode(bytes))));
                };
                match entries.newest(first_byte) {
                    Ok(mut next) => {
                        next.retain(|entry| !*is_first || entry.digest != Entry::NONE);
                        bucket = next.into_iter().peekable();
                    }
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_small_load_leaves_the_steps_of_a_large_one_unless_they_are_far_too_many() {
        let steps = |count| {
            Vec::from_iter((0..count).map(|version| Layer { version, size: 1_000_000, blocks: 1, inline: None }))
        };
        assert_eq!(
            [(10, 1000), (10, 1_000_000), (40, 1000)].map(|(count, size)| staying(&steps(count), size)),
            [10, 0, 0]
        );
    }

    #[test]
    fn the_newest_digest_of_a_key_is_found_in_few_layers() {
        let mut random = fastrand::Rng::with_seed(3);
        let keys: Vec<u64> = (0..600).map(|_| random.u64(..)).collect();
        let (mut layers, mut table, mut expected) = (Vec::new(), BTreeMap::<i64, String>::new(), BTreeMap::new());
        for version in 1..60 {
            let (mut entries, count) = (Entries::new(random.usize(..5000)), if version % 9 == 1 { 300 } else { 5 });
            for key in random.choose_multiple(&keys, count).into_iter().copied() {
                let digest = random.u64(..4);
                entries.add(Entry { key, order: u64::MAX, digest }).unwrap();
                expected.insert(key, digest);
            }
            let read = |table: &BTreeMap<i64, String>, places: &[i64]| {
                Ok(places.iter().filter_map(|place| Some((*place, table.get(place)?.clone()))).collect())
            };
            let merged = layers.split_off(staying(&layers, entries.count));
            entries.fetch(&merged, None, &mut |places| read(&table, places)).unwrap();
            let mut new = NewLayer::new(version, entries, layers.is_empty()).unwrap();
            table.extend(new.blocks().map(Result::unwrap));
            layers.push(new.layer);
            assert!(layers.len() <= MOST_LAYERS + 1, "{layers:?}");

            let (key, mut found) = (keys[random.usize(..keys.len())], Entries::new(usize::MAX));
            found.fetch(&layers, Some(&[key]), &mut |places| read(&table, places)).unwrap();
            let found = found.newest(key.to_be_bytes()[0]).unwrap().into_iter().find(|entry| entry.key == key);
            assert_eq!(found.map_or(Entry::NONE, |entry| entry.digest), expected.get(&key).copied().unwrap_or(0));
        }
    }
}
