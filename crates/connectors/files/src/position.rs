//! Which files have been loaded, and how a file differs from when it was. The position is a stored format.

use std::collections::{HashMap, HashSet};

use alluvion_core::{Error, Position, Result};
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::store::{self, StoredFile};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path as it was written.
    pub path: String,
    pub absolute: String,
    /// Of the decompressed content, like the hash.
    pub size: u64,
    pub sha256: String,
    pub records: u64,
    /// The content ended within one more record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The end of a JSON array: the only part that changes when elements are added.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub closer: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    Grown,
    Other,
}

impl Entry {
    /// The bracket that closes an array, with the white space around it, from the content's last bytes.
    pub fn closer_in(tail: &[u8]) -> String {
        let Some(before) = tail.trim_ascii_end().strip_suffix(b"]") else { return String::new() };
        String::from_utf8_lossy(&tail[before.trim_ascii_end().len()..]).into_owned()
    }

    /// How many of the first bytes stay as they are when the file grows.
    pub fn fixed_size(&self) -> u64 {
        self.size.saturating_sub(self.closer.len() as u64)
    }

    /// Whether content that was marked at [`Entry::fixed_size`], and read past it, starts as this entry's did.
    pub fn starts(&self, content: &Content) -> bool {
        content.sha256_at_mark(self.closer.as_bytes()).is_some_and(|hash| hash == self.sha256)
    }

    pub fn compare(&self, mut content: Content) -> Result<Change> {
        content.mark(self.fixed_size());
        content.skip_to(self.fixed_size())?;
        if !self.starts(&content) {
            return Ok(Change::Other);
        }
        let ended_a_line = matches!(content.tail(), [] | [.., b'\n' | b'\r'] | [.., b'\n' | b'\r', 0]);
        let next = content.peek(self.closer.len() + 2)?;
        let starts_a_line = matches!(next, [b'\n' | b'\r', ..] | [0, b'\n' | b'\r', ..]);
        // Otherwise a last line that was loaded has become longer, which changes its record.
        let keeps_records = ended_a_line || starts_a_line || self.cut_off || !self.closer.is_empty();
        Ok(match (next == self.closer.as_bytes(), keeps_records || self.records == 0) {
            (true, _) => Change::None,
            (false, true) => Change::Grown,
            (false, false) => Change::Other,
        })
    }

    fn name(&self) -> &str {
        self.absolute.rsplit(std::path::is_separator).next().unwrap_or_default()
    }
}

/// The entries of a position. Look-ups see only what earlier runs loaded.
#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    by_absolute: HashMap<String, usize>,
    by_path: HashMap<String, usize>,
    /// Entries with nothing left at their absolute path, and which no file has taken over.
    gone: HashSet<usize>,
    gone_by_name_and_hash: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl Ledger {
    pub fn new(position: Option<&Position>, files: &[StoredFile]) -> Result<Self> {
        let Some(position) = position else { return Ok(Self::default()) };
        let entries = (position["version"] == VERSION).then(|| Vec::<Entry>::deserialize(&position["files"]).ok());
        let entries = entries.flatten().ok_or_else(|| {
            Error::conflict("the table's position was written by another kind of source, or by a newer Alluvion")
                .hint("use that again, or load everything anew with --full-refresh")
        })?;
        let mut ledger = Self::default();
        let listed: HashSet<&str> = files.iter().map(|file| file.shown.as_str()).collect();
        for (at, entry) in entries.iter().enumerate() {
            ledger.by_absolute.insert(entry.absolute.clone(), at);
            ledger.by_path.insert(entry.path.clone(), at);
            if store::is_gone(&entry.absolute) {
                ledger.gone.insert(at);
                // One whose path as written is still there belongs to that file.
                if !listed.contains(entry.path.as_str()) {
                    let hashes = ledger.gone_by_name_and_hash.entry(entry.name().to_owned()).or_default();
                    hashes.entry(entry.sha256.clone()).or_default().push(at);
                }
            }
        }
        ledger.entries = entries;
        Ok(ledger)
    }

    pub fn position(&self) -> Position {
        serde_json::json!({"version": VERSION, "files": self.entries})
    }

    pub fn entry(&self, at: usize) -> &Entry {
        &self.entries[at]
    }

    pub fn find(&self, file: &StoredFile) -> Option<usize> {
        self.by_absolute.get(&file.absolute()).or_else(|| self.by_path.get(&file.shown)).copied()
    }

    /// The entry of a file that has moved here. The hash is asked for only if a file of this name is gone.
    pub fn find_moved(&mut self, file: &StoredFile, sha256: impl FnOnce() -> Result<String>) -> Result<Option<usize>> {
        let Some(hashes) = self.gone_by_name_and_hash.get_mut(&file.name) else { return Ok(None) };
        Ok(hashes.get_mut(&sha256()?).and_then(Vec::pop))
    }

    /// Stores a file's entry in place of its earlier one, unless that one's file is still somewhere else.
    pub fn record(&mut self, earlier: Option<usize>, entry: Entry) {
        match earlier.filter(|at| self.entries[*at].absolute == entry.absolute || self.gone.remove(at)) {
            Some(at) => self.entries[at] = entry,
            None => self.entries.push(entry),
        }
    }
}
