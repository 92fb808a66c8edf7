//! What the engine has to know of a source that reads files.
//!
//! No column says which file a row is from. Instead the source gives each file's rows a load time that no other file's rows
//! have, and keeps those times in its position. They lead back to the rows when the file is corrected.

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
    /// A correction for which all files have to be read again, since they share keys.
    Reread,
    /// A whole read of which only the rows that differ are written, so the others keep their load times.
    Repair,
    /// A whole read whose unchanged rows keep their load times, which may be those of any earlier file.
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

/// Why the records may not be all that the source has. The error refuses a load that would rely on that.
#[derive(Debug, Clone)]
pub enum Doubt {
    /// A file has grown during the read, so the load must not leave fewer rows.
    StillWritten(Error),
    /// Nothing shows that a pipe is whole, or that a file is a correction, so the load must not delete a row.
    Unproven(Error),
}

/// How the rows of files that have changed are taken back.
#[derive(Debug, Clone)]
pub enum Correction {
    ByLoadTime {
        /// Rows with these times go, unless the load has a new version of them.
        withdrawn: Vec<LoadTime>,
        /// When the records of each time first arrived. A row does not overwrite one that arrived later.
        ranks: Vec<(LoadTime, i64)>,
        unread: Option<Unread>,
    },
    /// The rows cannot be told apart, so every file has been read again. That is refused if the table has more rows than
    /// the files had records.
    Reload { records_before: u64, refusal: Error },
}

/// The files of a merged table that a correction has not read again. If files share keys, they may have to be.
#[derive(Debug, Clone, Copy)]
pub struct Unread {
    /// How many records all files had. With another number of rows than that, they may share keys.
    pub records_before: u64,
    /// Otherwise shared keys matter only if the load loses one.
    pub always_matters: bool,
}
