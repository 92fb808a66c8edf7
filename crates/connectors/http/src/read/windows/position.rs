//! How far the windows of each list have been read. Stored in the destination, so its format must stay readable.

use std::collections::BTreeMap;

use alluvion_core::{Error, Output, Position, Result, Table, read_position};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub start: Timestamp,
    /// By a digest of the list's parent.
    pub windows: BTreeMap<String, Progress>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    /// Where the next read starts.
    pub from: Timestamp,
    /// When the last read began.
    pub read_at: Option<Timestamp>,
    /// The greatest cursor so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub high: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<Seen>,
}

/// Those of a window's records that another request may give again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seen {
    pub start: Timestamp,
    pub end: Timestamp,
    pub digests: Vec<u64>,
}

impl Stored {
    /// None if the read has to begin at `start`.
    pub fn read(
        position: Option<&Position>,
        start: Timestamp,
        table: &Table,
        output: &mut dyn Output,
    ) -> Result<Option<Self>> {
        let Some(position) = position else { return Ok(None) };
        let stored = position.get("windows").map(|_| read_position::<Self>(position)).transpose()?;
        let (key, change) = match stored {
            Some(stored) if stored.start <= start => return Ok(Some(stored)),
            Some(_) => ("start", "`start` is earlier than it was"),
            None => ("window", "the table has been read without `window`"),
        };
        if !table.replay_is_safe() {
            let error = Error::config(format!("{change}, and append would store its records again"));
            return Err(error.hint("run once with --full-refresh, which loads the table anew").at_key(key));
        }
        output.warn(format!("{change}, so every record is read again"));
        Ok(None)
    }
}
