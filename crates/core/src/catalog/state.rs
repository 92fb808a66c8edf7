//! What a destination remembers of its tables and their syncs. These types are a stored format, kept as JSON.

use serde::{Deserialize, Serialize};

use crate::{Catalog, Digests, Mode, TableName, Tenant};

/// How far a source has been read. Only that source understands it; it is stored with the rows.
pub type Position = serde_json::Value;

/// The state that commits together with a table's rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// Counts commits. A writer names the version that it expects, so a stale one cannot commit.
    pub version: i64,
    pub catalog: Catalog,
    #[serde(rename = "feeds")]
    pub syncs: Vec<SyncState>,
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    pub digests: Digests,
}

impl TableState {
    pub fn name(&self) -> TableName {
        self.catalog.name_of(0)
    }

    pub fn sync_state(&self, sync: Option<&str>) -> Option<&SyncState> {
        self.syncs.iter().find(|sync_state| sync_state.sync.as_deref() == sync)
    }
}

/// The position that the tables of one stream share. It commits together with their rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedCheckpoint {
    /// Random. It is stored before the source creates anything with this name, so a crash cannot orphan a replication
    /// slot.
    pub id: String,
    /// Counts commits, and fences off a stale writer, as in a [`TableState`].
    pub version: i64,
    pub sync: Option<String>,
    /// The root tables that have had every change up to the position.
    pub tables: Vec<TableName>,
    /// The tables that have failed, or that the log cannot carry. They need a new copy to rejoin `tables`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<TableName>,
    /// None until the source has been told to keep its changes.
    pub position: Option<Position>,
    /// The position is a tap's state (see [`crate::Streams`]) and not a place in a log, so the source has nothing to
    /// release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_state: bool,
}

impl SharedCheckpoint {
    pub fn new(sync: Option<&str>) -> Self {
        let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        let (tables, waiting) = Default::default();
        Self { id, version: 0, sync: sync.map(str::to_owned), tables, waiting, position: None, is_state: false }
    }

    /// Whether the table belongs to this log, even if it is out of it for now.
    pub fn owns(&self, table: &TableName) -> bool {
        self.tables.contains(table) || self.waiting.contains(table)
    }
}

/// One sync's use of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SyncState {
    /// The sync's name in its project; none for `alluvion sync`.
    pub sync: Option<String>,
    pub source_table: String,
    /// The table name that the sync asked for. The real name differs if this one was taken.
    pub wanted_name: String,
    /// See [`crate::SourceTable::is_named_by_files`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_named_by_files: bool,
    pub origin: String,
    /// See [`crate::SourceTable::identity`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identity: Vec<String>,
    /// The sync's config has `shared`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
    /// The tenant whose rows the sync loads.
    #[serde(default, skip_serializing_if = "Tenant::is_empty")]
    pub tenant: Tenant,
    /// The sync's config has `adopt`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopts: bool,
    pub mode: Mode,
    /// The sync sweeps or replaces rows, so it can share the table only with other tenants.
    pub exclusive: bool,
    /// The sync was `exclusive` before the table became shared, so rows from pruned jobs count as its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_exclusive: bool,
    pub position: Option<Position>,
    /// A position that was given up, kept until the next load. It is still needed to detect renamed columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_position: Option<Position>,
    /// The names of a database table's columns in their order, if the config excludes or masks any. For files,
    /// all names that their headers have had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub column_order: Vec<String>,
    /// See [`crate::TableOptions::to_remember`].
    #[serde(default)]
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// A digest of the settings that say which rows and fields are loaded.
    #[serde(default)]
    pub scope: String,
    /// A digest of [`crate::SourceTable::query`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// `where` or the query has changed since the last sweep, so the table may have rows that no longer match it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_filter: bool,
    /// Set while a first load has committed only some of its steps: a digest of its config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    /// Set while a history has loaded the log's versions up to a new copy, but not the copy itself. It lists the
    /// columns that were cleared for that copy, by table and name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits_copy: Option<Vec<(usize, String)>>,
    /// The last job that committed, and when it started and committed.
    pub job_id: String,
    pub extracted_at: jiff::Timestamp,
    pub loaded_at: jiff::Timestamp,
}

impl SyncState {
    /// Forgets the position, so that the next job reads the table in full.
    pub fn give_up_position(&mut self) {
        (self.former_position, self.unfinished) = (self.position.take().or(self.former_position.take()), None);
    }
}
