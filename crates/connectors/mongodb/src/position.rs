//! What is stored of a table between jobs: its bookmark, or the time from which the log continues its copy.

use alluvion_core::{Error, Position, Result};
use alluvion_source_kit::{Reached, read_position, stored};
use mongodb::bson;
use serde::{Deserialize, Serialize};

use crate::read::cursor::Bookmark;
use crate::types::ids::IdKind;
use crate::types::{Documents, Shape};

/// A table's position. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    #[serde(flatten)]
    pub reached: Reached<Bookmark, Copy>,
    pub usual_ids: Option<IdKind>,
    pub shape: Option<Shape>,
}

impl Progress {
    pub fn position(reached: Reached<Bookmark, Copy>, documents: &Documents) -> Position {
        stored(&Self { reached, usual_ids: documents.usual_ids, shape: Some(documents.shape) })
    }

    /// Rows of two shapes in one table would each lack the other's columns.
    pub fn in_shape(self, shape: Shape) -> Result<Self> {
        if self.shape.is_some_and(|own| own != shape) {
            return Err(Error::config("the table has been loaded with another `mongodb_shape`")
                .hint("restore the earlier `mongodb_shape`, or run once with --full-refresh"));
        }
        Ok(self)
    }

    pub fn read(position: Option<&Position>) -> Result<Self> {
        position.map_or_else(|| Ok(Self::default()), read_position)
    }
}

/// Seconds since 1970, and a count within the second. All changes of a transaction have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u32, pub u32);

impl Time {
    pub fn of(time: bson::Timestamp) -> Self {
        Self(time.time, time.increment)
    }

    /// A resume token starts with a byte for its type, and then its time.
    pub fn of_token(token: &str) -> Option<Self> {
        let part = |at: usize| u32::from_str_radix(token.strip_prefix("82")?.get(at..at + 8)?, 16).ok();
        Some(Self(part(0)?, part(8)?))
    }

    pub fn to_bson(self) -> bson::Timestamp {
        bson::Timestamp { time: self.0, increment: self.1 }
    }

    pub fn following(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |count| Self(self.0, count))
    }
}

/// Where the log takes over from a table's copy. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Copy {
    /// The copy holds every change before this.
    pub next: Time,
    pub uuid: Option<String>,
}
