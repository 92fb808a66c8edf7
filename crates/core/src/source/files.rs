//! What the engine has to know of a source that reads files.
//!
//! No column says which file a row is from. Instead the source gives each file a unique load time, and keeps those
//! times in its position. When a file is corrected, its load time identifies its earlier rows.

use crate::Error;

/// A row's load time, in microseconds since 1970.
pub type LoadTime = i64;

/// The file that a block's records are from.
#[derive(Debug, Clone)]
pub struct FromFile {
    pub name: String,
    pub sheet: Option<String>,
    pub loaded_at: LoadTime,
    /// The fields that each record gets, unless it has one of that name.
    pub fields: Vec<(String, AddedValue)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AddedValue {
    Text(Option<String>),
    Number(i64),
    /// The first record's number. Each further record has the next.
    Counter(i64),
}

/// What a read of files is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FilePass {
    #[default]
    Usual,
    /// All files are read again after a correction, because they share keys.
    Reread,
    /// A full read for a repair. Only rows that differ are written, so the others keep their load times.
    Repair,
    /// A full read that skips unchanged rows. Those keep their load times, which may be any earlier file's.
    Compared,
}

/// What a read has found out beside its records.
#[derive(Debug, Clone, Default)]
pub struct FileReport {
    /// The table has been loaded from some of these files before.
    pub are_known: bool,
    /// The table has also been loaded from this file, which is still there but outside the source.
    pub other_file: Option<String>,
    pub doubt: Option<Doubt>,
    pub correction: Option<Correction>,
}

/// Why the records may be incomplete. The error is returned if the load would rely on their being complete.
#[derive(Debug, Clone)]
pub enum Doubt {
    /// A file has grown during the read, so the load must not leave fewer rows.
    StillWritten(Error),
    /// Nothing proves that a pipe is complete, or that a file is a correction, so the load must not delete any row.
    Unproven(Error),
}

/// How the earlier rows of changed files are removed.
#[derive(Debug, Clone)]
pub enum Correction {
    ByLoadTime {
        /// Rows with these load times are deleted, unless the load has a new version of them.
        withdrawn: Vec<LoadTime>,
        /// For each load time, the order in which its records first arrived. A row does not overwrite one that arrived
        /// later.
        ranks: Vec<(LoadTime, i64)>,
        unread: Option<Unread>,
    },
    /// The files' rows cannot be told apart, so every file was read again. That is refused if the table has more rows
    /// than the files had records.
    Reload { records_before: u64, refusal: Error },
}

/// Describes the files of a merged table that a correction did not read again. If files share keys, all may have to be
/// read.
#[derive(Debug, Clone, Copy)]
pub struct Unread {
    /// How many records all files had. If the table has another number of rows, the files may share keys.
    pub records_before: u64,
    /// If false, shared keys matter only when the load deletes a key.
    pub always_matters: bool,
}
