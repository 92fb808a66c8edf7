//! Tells which of a window's records have been given before: by an earlier run, or by a neighbouring window, if the API
//! includes a window's end. That goes by their content and not by their times, since the API may filter by another field or
//! in another zone.

use std::collections::HashMap;

use alluvion_core::Result;
use jiff::Timestamp;

use super::position::Seen;

/// How many equal records each digest stands for.
#[derive(Default)]
pub struct Counts(HashMap<u64, u32>);

impl Counts {
    pub fn add(&mut self, digest: u64) {
        *self.0.entry(digest).or_default() += 1;
    }

    /// Uses up one record with this digest. False if none is left.
    pub fn take(&mut self, digest: u64) -> bool {
        self.0.get_mut(&digest).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    /// A record that several windows have had counts once.
    fn of<'s>(windows: impl Iterator<Item = &'s Seen>) -> Self {
        let mut all = Self::default();
        for window in windows {
            let mut own = Self::default();
            window.digests.iter().for_each(|digest| own.add(*digest));
            for (digest, count) in own.0 {
                let most = all.0.entry(digest).or_default();
                *most = count.max(*most);
            }
        }
        all
    }
}

pub struct Repeats {
    /// The records that earlier jobs saw in this window's time.
    within: Counts,
    /// The records of the previous and the next window, each with the boundary to this one.
    beside: [(Timestamp, Counts); 2],
}

impl Repeats {
    pub fn new(seen: &[Seen], start: Timestamp, end: Timestamp) -> Self {
        let of = |is_chosen: &dyn Fn(&&Seen) -> bool| Counts::of(seen.iter().filter(is_chosen));
        Self {
            within: of(&|other| other.start < end && other.end > start),
            beside: [(start, of(&|other| other.end == start)), (end, of(&|other| other.start == end))],
        }
    }

    /// Whether an earlier run has had a record in this time that has not come again.
    pub fn misses_any(&self) -> bool {
        self.within.0.values().any(|count| *count > 0)
    }

    /// `is_shared` says whether the equal record of a neighbour, across this edge, is the same one.
    pub fn has(&mut self, digest: u64, mut is_shared: impl FnMut(Timestamp) -> Result<bool>) -> Result<bool> {
        let mut is_known = self.within.take(digest);
        for (edge, counts) in &mut self.beside {
            is_known |= counts.take(digest) && !is_known && is_shared(*edge)?;
        }
        Ok(is_known)
    }
}
