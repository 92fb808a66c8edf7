//! What the engine has to know of a destination.

use std::time::Duration;

use crate::{NativeType, Type};

/// What a destination can do with the rows that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowAccess {
    /// The destination finds, changes and removes single rows.
    Update,
    /// The destination adds rows, replaces all of them, and reads them back.
    AppendOnly,
    /// The destination passes changes on to another program, and so can neither look rows up nor compare them.
    Forward,
}

/// What readers see of a commit that has several tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitScope {
    AllTables,
    /// A crash can leave some tables ahead of the others, until the next run.
    OneTable,
}

#[derive(Debug, Clone)]
pub struct Capabilities {
    pub default_schema: String,
    pub max_name_bytes: usize,
    pub max_columns: usize,
    /// Names that the database keeps for columns of its own.
    pub reserved_columns: &'static [&'static str],
    /// How the destination spells the name of a schema, a table or a column.
    pub stored_name: fn(&str) -> String,
    /// Maps a type that the destination lacks to the one that it stores instead.
    pub stored_type: fn(Type) -> Type,
    /// The kind of source, if any, whose columns keep their [`NativeType`] here.
    pub native_types: Option<&'static str>,
    /// The destination's type for numbers of any size, if it has one.
    pub any_number: Option<NativeType>,
    pub rows: RowAccess,
    pub commits: CommitScope,
    /// The destination takes all values as their canonical text.
    pub takes_only_text: bool,
    /// A column's type can change in the same commit as its rows, so a reloaded table may get narrower types.
    pub narrows_types: bool,
    /// The hidden column that tells equal rows apart, if it has one.
    pub row_address: Option<&'static str>,
    pub has_grants: bool,
    pub has_indexes: bool,
    pub has_partitions: bool,
    /// The destination has locks, which show whether a writer is alive. Without them, only the fence keeps two writers
    /// apart.
    pub has_locks: bool,
    /// The destination is another process and commits are cheap, so a first load is faster if it starts to write early.
    pub takes_small_steps: bool,
    /// While a job follows a log, it gathers changes for this long between commits.
    pub commit_pause: Duration,
    /// While a followed log has no changes for a job's tables, the job stores its position and their freshness this
    /// often.
    pub idle_pause: Duration,
}

impl Capabilities {
    /// The capabilities of a plain database. The column limit stops a map of ids from becoming an unusable table.
    pub fn usual(default_schema: &str) -> Self {
        Self {
            default_schema: default_schema.to_owned(),
            max_name_bytes: 255,
            max_columns: 2000,
            reserved_columns: &[],
            stored_name: str::to_owned,
            stored_type: |ty| ty,
            native_types: None,
            any_number: None,
            rows: RowAccess::Update,
            commits: CommitScope::AllTables,
            takes_only_text: false,
            narrows_types: true,
            row_address: None,
            has_grants: false,
            has_indexes: false,
            has_partitions: false,
            has_locks: true,
            takes_small_steps: false,
            commit_pause: Duration::from_millis(300),
            idle_pause: Duration::from_secs(10),
        }
    }

    /// For a hosted destination that has no locks, and where each commit costs money.
    pub fn of_service(default_schema: &str, commit_pause: Option<Duration>) -> Self {
        Self {
            has_locks: false,
            commit_pause: commit_pause.unwrap_or(Duration::from_secs(5)),
            idle_pause: Duration::from_secs(3600),
            ..Self::usual(default_schema)
        }
    }
}
