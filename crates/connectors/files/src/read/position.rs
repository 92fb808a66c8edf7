//! Which files have been loaded, and how a file differs from when it was. The position is stored in the destination, so
//! its format must stay readable.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{BufReader, BufWriter};

use alluvion_core::{Error, LoadTime, Position, Result};
use alluvion_tabular::grid::TableEvidence;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::FileOptions;
use crate::client::StoredFile;
use crate::client::content::Content;

const VERSION: u64 = 1;
/// A longer list of files is stored as one text, since each copy of it as JSON would take a kilobyte a file.
const MOST_UNPACKED: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path as it was written.
    pub path: String,
    pub absolute: String,
    /// The size of the decompressed content, which is also what is hashed.
    pub size: u64,
    pub sha256: String,
    pub records: u64,
    /// The load times of the file's rows. Empty if any of them is unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loaded_at: Vec<LoadTime>,
    /// The load times of records that were added to the file later. Only a merged table needs them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grown_at: Vec<LoadTime>,
    /// For a corrected file: the first load time of its original version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrived_at: Option<LoadTime>,
    /// While the file has this stamp, it has this content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// See [`super::sample::Sample`]. Only a table that appends new files has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<u32>,
    /// Its `key=value` folders have given columns to its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_partitions: bool,
    /// A run has found that the file is no longer there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_gone: bool,
    /// The content ended within one more record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The end of a JSON array: the only part that changes when elements are added.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub closer: String,
    /// The sheet that was read, in lower case. Each sheet of a workbook has an entry of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
    /// The sheet was the default one, rather than named by an option.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub default_sheet: bool,
    /// The `records` option. Each array of a JSON file has an entry of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    Grown,
    /// The file is now empty, which is ignored.
    Emptied,
    Other,
}

impl Entry {
    /// An entry with only paths and a stamp, for a file that another tool loaded. The file is loaded whole once it
    /// changes.
    pub fn unread(file: &StoredFile) -> Self {
        Self { path: file.shown.clone(), absolute: file.absolute(), stamp: file.stamp.clone(), ..Self::default() }
    }

    /// Whether the table may have rows of it.
    pub fn has_rows(&self) -> bool {
        self.records > 0 || self.sha256.is_empty()
    }

    pub fn arrival(&self) -> Option<LoadTime> {
        self.arrived_at.or(self.loaded_at.first().copied())
    }

    /// Each load time, with the time at which its records arrived. A correction does not make a file any newer.
    pub fn ranks(&self) -> impl Iterator<Item = (LoadTime, i64)> {
        let (grown, arrival): (HashSet<&LoadTime>, _) = (self.grown_at.iter().collect(), self.arrival());
        self.loaded_at.iter().map(move |time| (*time, arrival.filter(|_| !grown.contains(time)).unwrap_or(*time)))
    }

    /// The bracket that closes an array, with the white space around it, from the content's last bytes.
    pub fn closer_in(tail: &[u8]) -> String {
        let Some(before) = tail.trim_ascii_end().strip_suffix(b"]") else { return String::new() };
        String::from_utf8_lossy(&tail[before.trim_ascii_end().len()..]).into_owned()
    }

    /// How many of the first bytes stay as they are when the file grows.
    pub fn fixed_size(&self) -> u64 {
        self.size.saturating_sub(self.closer.len() as u64)
    }

    /// Whether the content starts as this entry's did. It needs the [hash](Content::hash_prefix) of the fixed bytes.
    pub fn starts(&self, content: &Content) -> bool {
        content.sha256_of_prefix(self.closer.as_bytes()).is_some_and(|hash| hash == self.sha256)
    }

    /// Reads the content up to [`Entry::fixed_size`], and says whether it starts as this entry's did.
    pub fn read_start(&self, content: &mut Content) -> Result<bool> {
        content.hash_prefix(self.fixed_size());
        content.skip_to(self.fixed_size())?;
        Ok(self.starts(content))
    }

    pub fn compare(&self, mut content: Content) -> Result<Change> {
        if !self.read_start(&mut content)? {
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
}

/// The files that have been loaded, and the options with which that was last done.
#[derive(Default)]
pub struct LoadedFiles {
    pub entries: Vec<Entry>,
    options: Map<String, Value>,
}

pub fn is_ours(position: &Position) -> bool {
    position["version"] == VERSION && (position["files"].is_array() || position["packed_files"].is_string())
}

impl LoadedFiles {
    pub fn new(position: Option<&Position>) -> Result<Self> {
        let Some(position) = position else { return Ok(Self::default()) };
        let entries = is_ours(position).then(|| match position["packed_files"].as_str() {
            Some(packed) => unpack(packed),
            None => Vec::<Entry>::deserialize(&position["files"]).ok(),
        });
        let entries = entries.flatten().ok_or_else(|| {
            Error::conflict("the table's position was written by another kind of source, or by a newer Alluvion")
                .hint("use that again, or load everything anew with --full-refresh")
        })?;
        Ok(Self { entries, options: position["options"].as_object().cloned().unwrap_or_default() })
    }

    pub fn position(&self, evidence: &TableEvidence) -> Position {
        let packed = if self.entries.len() > MOST_UNPACKED { pack(&self.entries) } else { None };
        let mut position = match packed {
            Some(packed) => serde_json::json!({"version": VERSION, "packed_files": packed}),
            None => serde_json::json!({"version": VERSION, "files": self.entries}),
        };
        for (key, part) in [("options", self.options.clone()), ("readings", evidence.stored())] {
            if !part.is_empty() {
                position[key] = part.into();
            }
        }
        position
    }

    /// Adds the load times that another read has given to the same files.
    pub fn with_load_times_of(mut self, other: &Self) -> Self {
        let times: HashMap<_, _> =
            other.entries.iter().map(|entry| ((&entry.absolute, &entry.sheet), &entry.loaded_at)).collect();
        for entry in self.entries.iter_mut().filter(|entry| !entry.loaded_at.is_empty()) {
            entry.loaded_at.extend(times.get(&(&entry.absolute, &entry.sheet)).copied().into_iter().flatten());
        }
        self
    }

    /// Stores the options, and names those that differ from the stored ones.
    pub fn set_options(&mut self, options: &FileOptions) -> Vec<String> {
        let earlier = std::mem::replace(&mut self.options, options.stored());
        let keys: BTreeSet<&String> = earlier.keys().chain(self.options.keys()).collect();
        keys.into_iter().filter(|key| earlier.get(*key) != self.options.get(*key)).cloned().collect()
    }

    /// Stores a file's entry, in place of its earlier one if it has one.
    pub fn record(&mut self, earlier: Option<usize>, entry: Entry) {
        match earlier {
            Some(at) => self.entries[at] = entry,
            None => self.entries.push(entry),
        }
    }
}

/// Removes the entries at these places, which are in order.
pub fn forget(entries: &mut Vec<Entry>, places: &[usize]) {
    let mut at = 0..;
    entries.retain(|_| at.next().is_some_and(|at| places.binary_search(&at).is_err()));
}

/// The JSON, compressed with zstd, in base64.
fn pack(entries: &[Entry]) -> Option<String> {
    let mut writer = BufWriter::new(zstd::Encoder::new(Vec::new(), 3).ok()?);
    serde_json::to_writer(&mut writer, entries).ok()?;
    Some(BASE64_STANDARD.encode(writer.into_inner().ok()?.finish().ok()?))
}

fn unpack(packed: &str) -> Option<Vec<Entry>> {
    let compressed = BASE64_STANDARD.decode(packed).ok()?;
    serde_json::from_reader(BufReader::new(zstd::Decoder::new(compressed.as_slice()).ok()?)).ok()
}
