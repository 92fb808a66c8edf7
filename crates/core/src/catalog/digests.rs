//! The part of a table's state that describes its digests, by which a load recognises unchanged records.
//! These types are a stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A row that exists has the values that its digest stands for. A [`Census`] or a query tells whether it exists.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    /// Random, so that nobody can craft a change that keeps the same digest.
    pub seed: u64,
    /// The digests by key, oldest layer first. A later layer overrides an earlier one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// For a table whose rows are replaced all at once: one digest of them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<u64>,
    /// The tables at the last time that the digests and the live rows matched one to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// The tables have changed in a way that the digests do not show, so the next load discards the digests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub are_outdated: bool,
}

/// The digests that one load stored. Each block covers an equal part of the range of key hashes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The version of the table state that added this layer.
    pub version: i64,
    /// An upper bound on the number of its digests.
    pub size: u64,
    pub blocks: u32,
    /// If the layer has only one block, it is kept here instead of in `_alluvion.digests`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
}

/// A summary of which rows a root and its child tables have, whatever their values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// The number of live rows in each table.
    pub live: Vec<u64>,
    /// A checksum of the rows' keys and delete flags, by the database's own hash function.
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
    /// The numbers under which the layer's blocks are stored. Later layers have greater numbers.
    pub fn places(&self) -> Range<i64> {
        let first = self.version << 32;
        first..first + i64::from(self.blocks)
    }
}
