//! Finds each file's entry in the list of loaded files: by its path, or else, as after a rename or a log rotation, by its content.
//!
//! All files are matched before any is loaded. Whether one has moved depends on what its old path now holds, and
//! every checkpoint must have each entry under the path where its content is.

use std::collections::{BTreeMap, HashMap, HashSet};

use alluvion_core::{Class, Context, Result, Stop};
use alluvion_tabular::Notes;

use super::Run;
use super::position::{self, Change, Entry, LoadedFiles};
use crate::client::content::Content;
use crate::client::{AtPath, StoredFile};
use crate::formats::workbook::{contents_of, sheet_key};
use crate::{FileOptions, Format, partitions};

#[derive(Debug, Clone)]
pub enum FileStatus {
    New,
    /// New, but equal to the loaded file at this path.
    CopyOf(String),
    /// The index of the file's entry, and how the file differs from it.
    Known(usize, Change),
}

struct Matcher<'a> {
    entries: &'a mut Vec<Entry>,
    options: &'a FileOptions,
    stop: &'a Stop,
    /// Entries whose content is at their path.
    held: HashSet<usize>,
    notes: &'a mut Notes,
}

/// Entries that have records, by what it takes to look for their content.
#[derive(Default)]
struct ContentIndex {
    by_hash: HashMap<String, Vec<usize>>,
    /// Those that may have moved, by their fixed size and closer, and then by hash.
    by_size: BTreeMap<(u64, String), HashMap<String, Vec<usize>>>,
}

/// Returns each file's status, and updates the entries' paths. An error is kept as that file's status, so that the
/// files before it are still loaded.
pub fn files(run: &mut Run<'_>, files: &[StoredFile]) -> Vec<Result<FileStatus>> {
    let Run { loaded_files: LoadedFiles { entries, .. }, options, output, notes, .. } = run;
    if entries.is_empty() {
        return vec![Ok(FileStatus::New); files.len()];
    }
    let mut matcher = Matcher { entries, options, stop: output.stop(), held: HashSet::new(), notes };
    let mut statuses = matcher.by_path(files);
    let displaced = matcher.by_content(files, &mut statuses);

    // Forget the entries whose files a moved file has overwritten, since a path has only one entry.
    position::forget(entries, &displaced);
    for status in &mut statuses {
        if let Ok(FileStatus::Known(at, _)) = status {
            *at -= displaced.partition_point(|dropped| dropped < at);
        }
    }
    statuses
}

/// The entries that have a file, and how that differs.
pub fn known(statuses: &[Result<FileStatus>]) -> impl Iterator<Item = (usize, Change)> {
    statuses.iter().filter_map(|status| match status {
        Ok(FileStatus::Known(at, change)) => Some((*at, *change)),
        _ => None,
    })
}

/// The `records` option, if it applies to the file.
pub fn array_of<'a>(file: &StoredFile, options: &'a FileOptions) -> Option<&'a String> {
    options.records.as_ref().filter(|_| matches!(options.format_of(file), None | Some(Format::Json | Format::Jsonl)))
}

impl Matcher<'_> {
    fn open(&self, file: &StoredFile) -> Result<Content> {
        Content::open(file, self.options.compression, self.stop)
    }

    fn compare(&self, at: usize, file: &StoredFile) -> Result<Change> {
        if file.stamp.is_some() && file.stamp == self.entries[at].stamp {
            return Ok(Change::None);
        }
        self.entries[at].compare(self.open(file)?).within(|| &file.shown)
    }

    /// Whether the entry is of the sheet or array that is now read from the file.
    fn is_same_part(&self, at: usize, file: &StoredFile) -> bool {
        let entry = &self.entries[at];
        let is_same_sheet = match (&entry.sheet, &file.sheet) {
            (None, _) => true,
            (Some(_), None) => entry.default_sheet,
            (Some(sheet), Some(wanted)) => *sheet == sheet_key(wanted),
        };
        is_same_sheet && entry.array.as_ref() == array_of(file, self.options)
    }

    fn choose(&self, candidates: Option<&Vec<usize>>, file: &StoredFile) -> Option<usize> {
        let mut candidates = candidates?.iter().rev().copied();
        candidates.clone().find(|at| self.is_same_part(*at, file)).or_else(|| {
            // A sheet that an option used to name may also be the default sheet.
            candidates.clone().find(|at| file.sheet.is_none() && self.entries[*at].sheet.is_some())?;
            let sheet = sheet_key(&contents_of(file, self.options, self.stop).ok()?.first?);
            candidates.find(|at| self.entries[*at].sheet.as_ref() == Some(&sheet))
        })
    }

    fn set_path(&mut self, at: usize, file: &StoredFile) {
        (self.entries[at].path, self.entries[at].absolute) = (file.shown.clone(), file.absolute());
    }

    fn by_path(&mut self, files: &[StoredFile]) -> Vec<Result<FileStatus>> {
        let (mut by_absolute, mut by_path) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (at, entry) in self.entries.iter().enumerate() {
            by_absolute.entry(entry.absolute.clone()).or_default().push(at);
            by_path.entry(entry.path.clone()).or_default().push(at);
        }
        let mut taken = HashSet::new();
        let status_of = |file: &StoredFile| {
            if !file.can_reopen() {
                return Ok(FileStatus::New);
            }
            let absolute = file.absolute();
            let found = self.choose(by_absolute.get(&absolute), file);
            let Some(mut at) = found.or_else(|| self.choose(by_path.get(&file.shown), file)) else {
                return Ok(FileStatus::New);
            };
            // In a copy of the project, the original keeps its own entry.
            let is_elsewhere = found.is_none() && !matches!(file.look_at(&self.entries[at].absolute), AtPath::Nothing);
            if is_elsewhere || !taken.insert(at) {
                // A different file with the same name is new, not a correction.
                if self.compare(at, file)? == Change::Other {
                    return Ok(FileStatus::New);
                }
                self.entries.push(self.entries[at].clone());
                at = self.entries.len() - 1;
            }
            self.set_path(at, file);
            let change = self.compare(at, file);
            if !matches!(change, Ok(Change::Other)) {
                self.held.insert(at);
            }
            Ok(FileStatus::Known(at, change?))
        };
        files.iter().map(status_of).collect()
    }

    /// Matches new and changed files to other entries by content. Returns, in order, the entries that lost their path
    /// to a moved file.
    fn by_content(&mut self, files: &[StoredFile], statuses: &mut [Result<FileStatus>]) -> Vec<usize> {
        let mut contents = ContentIndex::default();
        for (at, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.records > 0) {
            contents.by_hash.entry(entry.sha256.clone()).or_default().push(at);
            if !self.held.contains(&at) {
                let hashes = contents.by_size.entry((entry.fixed_size(), entry.closer.clone())).or_default();
                hashes.entry(entry.sha256.clone()).or_default().push(at);
            }
        }
        let (mut displaced, mut moved) = (Vec::new(), HashSet::new());
        for (file, status) in files.iter().zip(&mut *statuses) {
            let own = match status {
                Ok(FileStatus::New) if file.can_reopen() => None,
                Ok(FileStatus::Known(at, Change::Other)) => Some(*at),
                _ => continue,
            };
            match self.search(file, &contents) {
                Ok(FileStatus::Known(at, change)) => {
                    let Entry { path, records, .. } = &self.entries[at];
                    let message = format!(
                        "taken for {path} under another name, so {records} of its records are not loaded again"
                    );
                    self.notes.add("renamed", &file.shown, &file.shown, message);
                    self.set_path(at, file);
                    self.held.insert(at);
                    moved.insert(at);
                    displaced.extend(own);
                    *status = Ok(FileStatus::Known(at, change));
                }
                Ok(found) if own.is_none() => *status = Ok(found),
                Err(error) if error.class != Class::Data => *status = Err(error),
                // Ignore a data error here: loading the file reports it, with its line.
                _ => {}
            }
        }
        for status in statuses {
            if matches!(status, Ok(FileStatus::Known(at, Change::Other)) if moved.contains(at)) {
                *status = Ok(FileStatus::New);
            }
        }
        displaced.retain(|at| !moved.contains(at));
        displaced.sort_unstable();
        displaced
    }

    fn search(&self, file: &StoredFile, contents: &ContentIndex) -> Result<FileStatus> {
        let (mut content, mut beginnings) = (self.open(file)?, Vec::<usize>::new());
        for ((size, closer), hashes) in &contents.by_size {
            content.skip_to(*size).within(|| &file.shown)?;
            if content.size() < *size {
                break;
            }
            beginnings.extend(hashes.get(&content.sha256_with(closer.as_bytes())).into_iter().flatten());
        }
        // Partition folders add columns to the rows, so they must match too.
        let is_alike = |at: usize| {
            self.is_same_part(at, file) && partitions::fields(&self.entries[at].path) == partitions::fields(&file.shown)
        };
        // The longest first, which leaves the least to load.
        for at in beginnings.into_iter().rev().filter(|at| is_alike(*at) && self.has_left(*at, file)) {
            match self.compare(at, file)? {
                Change::Other => {}
                // A file already known to be gone cannot have grown, so this one merely starts the same way.
                Change::Grown if self.entries[at].is_gone => {}
                change => return Ok(FileStatus::Known(at, change)),
            }
        }
        content.skip_to(u64::MAX).within(|| &file.shown)?;
        let mut equal = contents.by_hash.get(&content.sha256()).into_iter().flatten();
        let original = equal.find(|at| is_alike(**at));
        Ok(original.map_or(FileStatus::New, |at| FileStatus::CopyOf(self.entries[*at].path.clone())))
    }

    /// Whether the entry's path is gone or holds something else. That path need not be among the table's files.
    fn has_left(&self, at: usize, beside: &StoredFile) -> bool {
        !self.held.contains(&at)
            && match beside.look_at(&self.entries[at].absolute) {
                AtPath::Nothing => true,
                AtPath::File(file) => matches!(self.compare(at, &file), Ok(Change::Other)),
                AtPath::Unknown => false,
            }
    }
}
