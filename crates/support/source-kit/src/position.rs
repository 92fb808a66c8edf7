//! A table's position. Stored in the destination, so its format must stay readable.

pub use alluvion_core::read_position;
use alluvion_core::{Position, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reached<Bookmark, Copy> {
    /// The last key read by an unfinished first load. `bookmark` and `copy` then date from that load's first attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Vec<String>>,
    /// How far the table's cursor has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<Bookmark>,
    /// Which of the log's changes the table's copy already contains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<Copy>,
}

impl<Bookmark, Copy> Default for Reached<Bookmark, Copy> {
    fn default() -> Self {
        Self { after: None, bookmark: None, copy: None }
    }
}

impl<Bookmark: Clone + Serialize + DeserializeOwned, Copy: Clone + Serialize + DeserializeOwned>
    Reached<Bookmark, Copy>
{
    pub fn read(position: Option<&Position>) -> Result<Self> {
        position.map_or_else(|| Ok(Self::default()), read_position)
    }

    pub fn of_copy(copy: Copy) -> Position {
        stored(&Self { copy: Some(copy), ..Self::default() })
    }

    /// The position after the whole read.
    pub fn at_end(&self) -> Option<Position> {
        (self.bookmark.is_some() || self.copy.is_some()).then(|| stored(self))
    }
}

pub fn stored(position: &impl Serialize) -> Position {
    serde_json::to_value(position).unwrap_or_default()
}
