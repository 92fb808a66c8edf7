//! The part of a table's state that describes its digests, by which a load recognises unchanged records.
//! These types are a stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A stored row has the values of its digest. Whether the row is still there is for a [`Census`] or a query to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    /// Random, so that nobody can make up a change that leaves a digest as it is.
    pub seed: u64,
    /// The digests by key, oldest first. A later layer's take the place of an earlier one's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// For a table whose rows are replaced all at once: one digest of them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<u64>,
    /// The tables as they were when every digest had its rows, and every live row its digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// The tables have changed in a way that the digests do not show, so the next load discards the digests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub are_outdated: bool,
}

/// The digests that one load has stored, in blocks that share the range of the keys' hashes evenly.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The version of the table state that added this layer.
    pub version: i64,
    /// An upper bound on the number of its digests.
    pub size: u64,
    pub blocks: u32,
    /// Its block, if it has only one. That is not stored apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
}

/// Which rows the tables of a catalog have, whatever their values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// The number of live rows in each table.
    pub live: Vec<u64>,
    /// Of the rows' keys and flags, by the database's own hash function.
    pub checksum: String,
    /// When each table's newest live row was extracted. A table that is restored from a backup has an earlier time.
    pub latest: Vec<Option<String>>,
}

impl Digests {
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.whole.is_none()
    }
}

impl Layer {
    /// The numbers under which its blocks are stored. Those of later layers are greater.
    pub fn places(&self) -> Range<i64> {
        let first = self.version << 32;
        first..first + i64::from(self.blocks)
    }
}
