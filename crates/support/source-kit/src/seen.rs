//! Tells an API's new records from those that the last run has read, by their digests.

use std::collections::HashMap;

use alluvion_core::{Error, Result, Table};
use sha2::{Digest, Sha256};

/// The most rows that a bookmark lists.
pub const MOST_LISTED: usize = 5000;

pub fn digest(content: &[u8]) -> u64 {
    Sha256::digest(content).iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
}

pub struct Seen {
    /// How many equal rows each digest stands for.
    earlier: HashMap<u64, u32>,
    now: Vec<u64>,
    has_overflowed: bool,
}

impl Seen {
    pub fn new<'d>(digests: impl Iterator<Item = &'d u64>) -> Self {
        let mut earlier = HashMap::new();
        digests.for_each(|digest| *earlier.entry(*digest).or_default() += 1);
        Self { earlier, now: Vec::new(), has_overflowed: false }
    }

    pub fn was_read(&mut self, digest: u64) -> bool {
        self.earlier.get_mut(&digest).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    pub fn list(&mut self, digest: u64) {
        self.has_overflowed |= self.now.len() == MOST_LISTED;
        self.now.extend((!self.has_overflowed).then_some(digest));
    }

    /// The digests for the next run. Rows that are not among them will be read again, which append would store twice.
    pub fn finish(self, table: &Table) -> Result<Vec<u64>> {
        if self.has_overflowed && !table.replay_is_safe() {
            return Err(Error::config(format!(
                "over {MOST_LISTED} rows lie at the cursor's bookmark or have a null cursor, and append would store them twice"
            ))
            .hint("name the columns that identify a row with `key` (--key), and merge")
            .at_key("cursor"));
        }
        Ok(self.now)
    }
}
