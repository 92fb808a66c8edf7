//! A compact set of row digests: a list while they are few, otherwise a sketch of a fixed size.
//!
//! The sketch is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Subtracting one set from another's
//! sketch leaves their difference, which can be decoded if it has fewer members than about three quarters of the cells.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

/// With digests of this width, the sum of a cell cannot overflow before its count does.
const BITS: u32 = 48;
const CELLS_A_DIGEST: usize = 4;

/// Truncates a hash to the width of a digest.
pub fn shorten(hash: u64) -> u64 {
    hash >> (u64::BITS - BITS)
}

/// The digest of an integer key. Consecutive keys get consecutive digests, so a list stores them as one run.
pub fn digest_of_serial(key: i128) -> u64 {
    const RUN_BITS: u32 = 24;
    let high = shorten(mix(mix((key >> RUN_BITS) as u64, 0) ^ (key >> (RUN_BITS + u64::BITS)) as u64, 0));
    (high + (key as u64 & ((1 << RUN_BITS) - 1))) & ((1 << BITS) - 1)
}

/// Size limits: the most runs in a list, and the number of cells in the sketch that replaces a longer list.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub runs: usize,
    pub cells: usize,
}

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Digests {
    List(List),
    Sketch(Sketch),
}

/// Runs of consecutive digests, as (first digest, length). Identical rows are stored as repeated runs of length one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct List(Vec<(u64, u64)>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sketch(Vec<Cell>);

/// Sums that wrap around.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Cell {
    count: i16,
    digests: i64,
    checks: i32,
}

impl Default for Digests {
    fn default() -> Self {
        Self::List(List::default())
    }
}

impl Digests {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::List(list) if list.0.is_empty())
    }

    pub fn add(&mut self, digest: u64, room: Room) {
        match self {
            Self::Sketch(sketch) => sketch.add(digest, 1),
            Self::List(List(runs)) => {
                match runs.last_mut() {
                    Some((first, length)) if *first + *length == digest => *length += 1,
                    _ => runs.push((digest, 1)),
                }
                if runs.len() > room.runs + room.runs / 4 {
                    self.compact(room);
                }
            }
        }
    }

    /// To be called after the last digest has been added.
    pub fn compact(&mut self, room: Room) {
        let Self::List(List(runs)) = self else { return };
        runs.sort_unstable();
        runs.dedup_by(|(first, length), (earlier_first, earlier_length)| {
            let end = *earlier_first + *earlier_length;
            let joins = *first <= end && (*first, *length, 1) != (*earlier_first, 1, *earlier_length);
            if joins {
                *earlier_length = end.max(*first + *length) - *earlier_first;
            }
            joins
        });
        if runs.len() > room.runs {
            let mut sketch = Sketch(vec![Cell::default(); room.cells]);
            runs.iter().flat_map(|&(first, length)| first..first + length).for_each(|digest| sketch.add(digest, 1));
            *self = Self::Sketch(sketch);
        }
    }
}

impl List {
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    /// The indexes of the runs that contain this digest, and whether those runs have length one.
    pub fn find(&self, digest: u64) -> (std::ops::Range<usize>, bool) {
        let start = self.0.partition_point(|(first, length)| first + length <= digest);
        let end = self.0.partition_point(|(first, _)| *first <= digest);
        (start..end, self.0.get(start).is_some_and(|(_, length)| *length == 1))
    }
}

/// The finaliser of SplitMix64, on the `nth` number after a seed.
fn mix(seed: u64, nth: usize) -> u64 {
    let state = seed.wrapping_add(0x9E37_79B9_7F4A_7C15_u64.wrapping_mul(nth as u64 + 1));
    let state = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let state = (state ^ state >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ state >> 31
}

fn check_of(digest: u64, times: i16) -> i32 {
    (mix(digest, CELLS_A_DIGEST) as i32).wrapping_mul(times.into())
}

impl Sketch {
    /// The digest's cells: one in each quarter of the sketch.
    fn places(&self, digest: u64) -> [usize; CELLS_A_DIGEST] {
        let share = self.0.len() / CELLS_A_DIGEST;
        std::array::from_fn(|nth| nth * share + (mix(digest, nth) % share as u64) as usize)
    }

    /// A negative `times` subtracts the digest.
    pub fn add(&mut self, digest: u64, times: i16) {
        for place in self.places(digest) {
            let cell = &mut self.0[place];
            cell.count = cell.count.wrapping_add(times);
            cell.digests = cell.digests.wrapping_add(digest.cast_signed().wrapping_mul(times.into()));
            cell.checks = cell.checks.wrapping_add(check_of(digest, times));
        }
    }

    /// Decodes the remaining digests with their counts, which are negative for those subtracted more often than added.
    /// None if too many remain to decode.
    pub fn remainder(mut self) -> Option<HashMap<u64, i16>> {
        let (mut found, mut waiting) = (HashMap::new(), Vec::from_iter(0..self.0.len()));
        while let Some(place) = waiting.pop() {
            let Cell { count, digests, checks } = self.0[place];
            let only = digests.checked_div(count.into()).and_then(|digest| u64::try_from(digest).ok());
            let is_alone = |digest: &u64| check_of(*digest, count) == checks && self.places(*digest).contains(&place);
            let Some(digest) = only.filter(is_alone) else { continue };
            if found.insert(digest, count).is_some() {
                return None;
            }
            self.add(digest, count.wrapping_neg());
            waiting.extend(self.places(digest));
        }
        self.0.iter().all(|cell| *cell == Cell::default()).then_some(found)
    }
}

/// Writes a varint: seven bits to a byte, the lowest first.
fn write_number(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn read_number(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut number = 0;
    for shift in (0..=BITS + 1).step_by(7) {
        let byte = bytes.next()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

const DAMAGED: &str = "its digests are damaged";

/// Encodes each run as a varint: twice its distance from the previous run, plus one if a length follows.
impl From<List> for String {
    fn from(list: List) -> Self {
        let (mut bytes, mut previous) = (Vec::new(), 0);
        for (first, length) in list.0 {
            write_number((first - std::mem::replace(&mut previous, first)) << 1 | u64::from(length > 1), &mut bytes);
            if length > 1 {
                write_number(length, &mut bytes);
            }
        }
        BASE64.encode(bytes)
    }
}

impl TryFrom<String> for List {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut bytes = BASE64.decode(text).map_err(|_| DAMAGED)?.into_iter().peekable();
        let (mut runs, mut first) = (Vec::new(), 0);
        while bytes.peek().is_some() {
            let step = read_number(&mut bytes).ok_or(DAMAGED)?;
            first = Some(first + (step >> 1)).filter(|first| first >> BITS == 0).ok_or(DAMAGED)?;
            runs.push((first, if step & 1 == 1 { read_number(&mut bytes).ok_or(DAMAGED)? } else { 1 }));
        }
        Ok(Self(runs))
    }
}

impl From<Sketch> for String {
    fn from(sketch: Sketch) -> Self {
        let bytes = |cell: Cell| {
            cell.count.to_le_bytes().into_iter().chain(cell.digests.to_le_bytes()).chain(cell.checks.to_le_bytes())
        };
        BASE64.encode(sketch.0.into_iter().flat_map(bytes).collect::<Vec<u8>>())
    }
}

impl TryFrom<String> for Sketch {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64.decode(text).map_err(|_| DAMAGED)?;
        let cell = |&[c0, c1, digests @ .., k0, k1, k2, k3]: &[u8; 14]| Cell {
            count: i16::from_le_bytes([c0, c1]),
            digests: i64::from_le_bytes(digests),
            checks: i32::from_le_bytes([k0, k1, k2, k3]),
        };
        match bytes.as_chunks::<14>() {
            (cells, []) if cells.len() >= CELLS_A_DIGEST => Ok(Self(cells.iter().map(cell).collect())),
            _ => Err(DAMAGED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(digests: impl Iterator<Item = u64>) -> (Digests, usize) {
        let (mut set, room) = (Digests::default(), Room { runs: 100, cells: 1024 });
        digests.for_each(|digest| set.add(digest, room));
        set.compact(room);
        let text = serde_json::to_string(&set).unwrap();
        (serde_json::from_str(&text).unwrap(), text.len())
    }

    #[test]
    fn a_serial_with_few_gaps_is_listed_in_a_few_bytes() {
        let keys = (-5..50_000).filter(|key| key % 10_000 != 7);
        let (Digests::List(list), size) = stored(keys.map(digest_of_serial).chain([9, 9])) else { unreachable!() };
        let found = |digest| list.find(digest).0.len();
        assert_eq!([-6, -5, 6, 7, 8, 49_999, 50_000].map(|key| found(digest_of_serial(key))), [0, 1, 1, 0, 1, 1, 0]);
        assert!(found(9) == 2 && size < 100, "{size}");
    }

    #[test]
    fn a_sketch_gives_a_small_difference_exactly_and_a_large_one_not_at_all() {
        let digests = |range: std::ops::Range<u64>| range.map(|row| shorten(mix(row, 9)));
        let difference = |later: Vec<u64>| {
            let (Digests::Sketch(mut sketch), _) = stored(digests(0..40_000)) else { unreachable!() };
            later.into_iter().for_each(|digest| sketch.add(digest, -1));
            sketch.remainder()
        };
        let expected = digests(0..300).map(|gone| (gone, 1)).chain(digests(40_000..40_300).map(|new| (new, -1)));
        let found = difference(digests(300..40_300).chain([5, 5, 5]).collect());
        assert_eq!(found, Some(expected.chain([(5, -3)]).collect()));
        assert_eq!(difference(digests(2000..40_000).collect()), None);
    }
}
