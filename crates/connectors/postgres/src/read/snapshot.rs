//! Postgres's snapshots and log positions, in the forms in which they are stored.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Which transactions a read saw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// All transactions below this id had ended.
    pub xmin: u64,
    /// No transaction with this id or a later one had ended.
    pub xmax: u64,
    /// The transactions below `xmax` that were still open.
    pub open: Vec<u64>,
}

/// The columns of a [`Snapshot`], for the current one.
pub const CURRENT: &str = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS xmin, \
    pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax, \
    ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS open";

impl Snapshot {
    /// The log has only the low 32 bits of an id, so the transaction must be from around the snapshot's time.
    pub fn sees(&self, xid: u32) -> bool {
        let is_older = xid.wrapping_sub(self.xmax as u32).cast_signed() < 0;
        is_older && !self.open.iter().any(|&open| open as u32 == xid)
    }
}

/// A place in the write-ahead log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self).ok_or_else(|| format!("`{text}` is not a log position"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_read_across_the_wrap_of_ids() {
        let snapshot = Snapshot { xmin: (1 << 32) - 2, xmax: (1 << 32) + 5, open: vec![(1 << 32) + 3] };
        assert_eq!([u32::MAX, 3, 4, 5, 900].map(|xid| snapshot.sees(xid)), [true, false, true, false, false]);
    }
}
