//! A load as the engine hands it to a destination: a [`LoadPlan`], and rows that the destination pulls in [`Part`]s.

use arrow_array::RecordBatch;

use crate::{
    Column, Counts, Deletes, Error, Event, JobStamp, Mode, Result, SharedCheckpoint, TableName, TableOutcome,
    TableState, Tenant,
};

/// The engine's side of a commit. A `load` is an index into [`Commit::plans`].
pub trait Loads {
    /// Sends these parts of a load to the sink. A part may be pulled more than once.
    fn pull(&mut self, load: usize, parts: &[Part], sink: &mut dyn Sink) -> Result<()>;

    /// Shows the engine what a load has done, before readers can see it. An error refuses the commit.
    fn review(&mut self, load: usize, applied: Applied) -> Result<JobEntries>;

    /// The last call before the commit. Returns false for a dry run, which must be rolled back.
    fn confirm(&mut self) -> Result<bool>;
}

/// For a commit without rows, and outside any job.
impl Loads for () {
    fn pull(&mut self, _: usize, _: &[Part], _: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    fn review(&mut self, _: usize, _: Applied) -> Result<JobEntries> {
        Ok(JobEntries::default())
    }

    fn confirm(&mut self) -> Result<bool> {
        Ok(true)
    }
}

/// What a commit adds to the record of its job.
#[derive(Debug, Default)]
pub struct JobEntries {
    pub outcomes: Vec<TableOutcome>,
    pub events: Vec<Event>,
}

impl JobEntries {
    pub fn add(&mut self, other: Self) {
        self.outcomes.extend(other.outcomes);
        self.events.extend(other.events);
    }
}

/// Takes the rows of one load.
pub trait Sink {
    /// With [`crate::Capabilities::native_types`], any column may come as canonical text.
    fn write(&mut self, part: Part, table: usize, batches: Batches<'_>) -> Result<()>;

    /// For [`crate::RowAccess::AppendOnly`]: these columns of all rows that the root had before this load.
    fn stored_rows(&self, _columns: &[&Column]) -> Result<StoredBatches> {
        Err(Error::bug("the destination cannot read its rows back"))
    }

    /// The numbers of the records in [`Part::Unchanged`] whose stored rows do not add up to their `weight`, up to
    /// `most`.
    fn incomplete_records(&mut self, _most: usize) -> Result<Vec<u64>> {
        Err(Error::bug("the destination cannot search its rows"))
    }
}

/// A record's *weight* counts its stored rows in one number, to detect missing ones. The root adds one of these
/// constants, a live child row adds 1, and a flagged child row adds nothing.
pub mod weight {
    pub const LIVE_ROOT: i64 = 1 << 32;
    pub const FLAGGED_ROOT: i64 = 1 << 48;
    /// The columns of [`super::Part::Unchanged`].
    pub const COLUMNS: [&str; 2] = ["_alluvion_record", "_alluvion_weight"];
}

/// Stored rows, oldest first. Earlier ones may lack columns, and have narrower types or canonical text.
pub type StoredBatches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// How to tell that a stored row is newer than the record with its key.
#[derive(Debug, Clone)]
pub struct NewestWins {
    /// The root's column for the cursor.
    pub column: String,
    /// Whether a soft-deleted row counts too. Its cursor gives the time of the delete only if the source sends deletes.
    pub counts_deleted: bool,
}

/// Identifies a sync's rows in a shared table, by the jobs that wrote them.
#[derive(Debug, Clone)]
pub struct OwnRows {
    pub sync: String,
    /// See [`crate::SyncState::was_exclusive`].
    pub has_forgotten_jobs: bool,
    /// The other syncs that delete their own rows. This sync's delete of a key must spare a row that one of them wrote.
    pub rivals: Vec<String>,
}

/// Everything about a load but its rows.
#[derive(Debug, Clone)]
pub struct LoadPlan {
    /// The state after this load. The stored one must have the version before it.
    pub state: TableState,
    pub job: JobStamp,
    /// What the load does with the rows already there. It is `Replace` also when a refresh starts a table over.
    pub mode: Mode,
    pub deletes: Deletes,
    /// The load is part of a full refresh, and so relies on no stored row.
    pub is_refresh: bool,
    /// The load continues a first load, so none of its keys is in the table.
    pub keys_are_new: bool,
    /// Delete the live rows whose keys are in no part of this load.
    pub sweep: bool,
    /// Keeps the sweep to this range of a root column. In a comparison, no row outside it is extra.
    pub sweep_within: Option<crate::Range>,
    /// Keeps the sweep and the deletes away from the rows of other syncs.
    pub own_rows: Option<OwnRows>,
    /// Limits the sweep, the counts of live rows and a comparison to this tenant's rows.
    pub tenant: Tenant,
    /// The tenant whose rows a replace removes. Empty for all rows.
    pub replaced: Tenant,
    /// The parts for which the load has rows.
    pub parts: Vec<Part>,
    /// About how many rows the load writes to each table of the catalog.
    pub rows: Vec<u64>,
    /// The root's columns that [`Part::UnchangedValues`] refers to.
    pub unsent_columns: Vec<String>,
    /// Columns to set to null in every row, by table and column name.
    pub cleared_columns: Vec<(usize, String)>,
    /// Columns that get a narrower type. A stored value that it cannot hold becomes null.
    pub narrowed_columns: Vec<(usize, String)>,
    /// Child tables to empty.
    pub cleared_tables: Vec<usize>,
    /// Take the content out of the table's earlier rejected records.
    pub clear_rejected: bool,
    /// The roles that may read the tables.
    pub grants: Vec<String>,
    /// The columns of each index that the root table is to have.
    pub indexes: Vec<Vec<String>>,
    /// How the root table is to be partitioned. None leaves that as it is.
    pub partition_by: Option<crate::Partitioning>,
    /// Work on temporary copies, and never commit.
    pub dry_run: bool,
    /// Compare the rows with the live ones, by key under `Merge`. A dry run stops there. Any other load must be a
    /// merge, and writes only what differs.
    pub compare: Option<crate::Compare>,
    /// The root's columns that the source's schema no longer has. They keep their stored values, and are not compared.
    pub lost_columns: Vec<String>,
    /// Set if the rows may be older than the stored ones, which they must then not overwrite.
    pub newest_wins: Option<NewestWins>,
    /// Other syncs have loaded the table, and this one has not yet.
    pub is_newcomer: bool,
    /// Remove the stored blocks of digests from this [place](crate::Layer::places) on.
    pub drops_digests_from: Option<i64>,
    /// The tables match their census, so each live child row has a live root.
    pub matches_census: bool,
    /// Add a census to the state's digests, if the load leaves this many live rows in each table.
    pub expected_live: Option<Vec<u64>>,
    /// The table's previous load may still be open on another connection. That load has committed by the time `review`
    /// returns, so the state is advanced only then. An overlapping load only adds rows.
    pub overlaps: bool,
    pub versioning: crate::Versioning,
}

impl LoadPlan {
    /// The root's columns in [`Part::DeletedKeys`] of a table with a key, each with its index. The key comes first. The
    /// others say when the delete happened.
    pub fn deleted_key_columns(&self) -> Vec<(usize, &Column)> {
        let root = self.state.catalog.root();
        let columns = || root.columns.iter().enumerate();
        let key = root.key_names.iter().filter_map(|name| columns().find(|(_, column)| column.name == *name));
        let load_time = root.load_time().filter(|_| self.parts.contains(&Part::Ranks));
        let cursor =
            self.newest_wins.as_ref().map(|newest| &newest.column).filter(|name| !root.key_names.contains(name));
        let dates = |column: &Column| {
            column.role.is_of_change()
                || Some(&column.name) == cursor
                || load_time.is_some_and(|own| own.name == column.name)
        };
        key.chain(columns().filter(|(_, column)| dates(column))).collect()
    }

    /// A plan that belongs to no job, and only stores this state.
    pub fn without_rows(state: TableState, mode: Mode) -> Self {
        Self {
            job: JobStamp { id: String::new(), started_at: jiff::Timestamp::now() },
            mode,
            deletes: Deletes::Ignore,
            is_refresh: false,
            keys_are_new: false,
            sweep: false,
            sweep_within: None,
            own_rows: None,
            tenant: Tenant::default(),
            replaced: Tenant::default(),
            parts: Vec::new(),
            rows: vec![0; state.catalog.tables.len()],
            unsent_columns: Vec::new(),
            cleared_columns: Vec::new(),
            narrowed_columns: Vec::new(),
            cleared_tables: Vec::new(),
            clear_rejected: false,
            grants: Vec::new(),
            indexes: Vec::new(),
            partition_by: None,
            dry_run: false,
            compare: None,
            lost_columns: Vec::new(),
            newest_wins: None,
            is_newcomer: false,
            drops_digests_from: None,
            matches_census: false,
            expected_live: None,
            overlaps: false,
            versioning: crate::Versioning::default(),
            state,
        }
    }

    /// Whether the load removes all stored rows.
    pub fn empties_tables(&self) -> bool {
        self.mode.replaces_all() && self.replaced.is_empty()
    }

    /// The root table.
    pub fn name(&self) -> TableName {
        self.state.name()
    }

    /// Whether rows are matched by all their values, for lack of a key. If so, each row of [`Part::SoftDeletes`]
    /// deletes one stored row with the same values, and each of [`Part::DeletedKeys`] removes one that has been
    /// updated. A sweep deletes all live rows before the load's rows are written.
    pub fn matches_whole_rows(&self) -> bool {
        self.state.catalog.matches_whole_rows(self.mode)
    }

    /// The state of the sync that is loading.
    pub fn sync_state(&self) -> Option<&crate::SyncState> {
        self.state.syncs.last()
    }

    /// Whether this load is a step of a first load, and not the last step.
    pub fn leaves_unfinished(&self) -> bool {
        self.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_some())
    }
}

/// The kinds of batch in a load, in the order in which they apply. A key is in each at most once, unless the load
/// appends, or has [the transactions of a history](crate::Versioning).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// Unchanged roots, which are skipped if their rows still exist. Columns: key, id, the record's number and its
    /// [`weight`].
    Unchanged,
    /// New rows and new versions of rows, with all columns of their table.
    Rows,
    /// Only the identifying columns of `Rows`: their ids, their links to the root, and the root's key.
    Keys,
    /// Soft deletes, like `Rows` but flagged. A null stands for a value that the delete does not carry.
    SoftDeletes,
    /// The keys of root rows to flag or remove, as `deletes` says. In a history, also `Version` and `ValidFrom`.
    DeletedKeys,
    /// The key columns of root rows that the sweep must spare.
    KeptKeys,
    /// One row for each value of `Rows` that a log left out, and that must be copied from the stored row. Columns: the
    /// row's key as `key_0`, `key_1`..., its key before the load as `origin_0`..., and an index into `unsent_columns`
    /// as `field`. In a history, also the row's `Version`.
    UnchangedValues,
    /// Load times, each with a `rank`, as in [`crate::Correction::ByLoadTime`]. A withdrawn time has a null rank.
    Ranks,
    /// Text columns `place`, `reason` and `content`.
    Rejected,
    /// The blocks of the state's newest layer of digests: a `place`, and the text `digests`.
    Digests,
}

/// What a load will have done once it commits.
#[derive(Debug, Clone, Default)]
pub struct Applied {
    /// Rows inserted, updated and deleted, per table of the catalog.
    pub counts: Vec<Counts>,
    /// The live root rows before a sweep or a replace.
    pub live_before: u64,
    /// How many of those rows the sweep deleted, or by how many rows the replace shrank the table.
    pub lost: u64,
    /// The statements that change the tables' shape.
    pub ddl: Vec<String>,
    /// Unsent values whose row was not in the table, and which are therefore null.
    pub unfilled: u64,
    /// The root rows that another sync had written, and that the load has overwritten.
    pub taken: u64,
    /// Each adjustment with its table's index in the catalog.
    pub adjusted: Vec<(usize, Adjustment)>,
    pub comparison: Option<crate::Comparison>,
}

/// Values of one column that the destination could not hold as they were.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Adjustment {
    pub column: String,
    pub count: u64,
    /// What was done, to follow "3 of the values in column c".
    pub rule: &'static str,
}

/// A stream of rows for one table. The sink must read it to its end, unless there is an error.
pub struct Batches<'a> {
    /// The approximate number of rows. Set only if these are all of a table's rows, and may be written in any order.
    pub unordered_rows: Option<u64>,
    pub stream: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
}

impl From<RecordBatch> for Batches<'_> {
    fn from(batch: RecordBatch) -> Self {
        Self { unordered_rows: None, stream: Box::new(std::iter::once(Ok(batch))) }
    }
}

/// Loads that commit together, with the checkpoint that they share.
pub struct Commit<'c> {
    pub plans: &'c [LoadPlan],
    pub checkpoint: Option<&'c SharedCheckpoint>,
    pub loads: &'c mut dyn Loads,
}
