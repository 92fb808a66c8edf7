//! The destination's side of the engine. It receives finished rows: typed, flat, one per key, system columns filled.

pub mod capabilities;
pub mod comparison;

use arrow_array::RecordBatch;
use jiff::Timestamp;

use crate::{
    Capabilities, Catalog, Column, Counts, Deletes, Error, Event, Job, JobStamp, Lookup, Mode, NativeType, Rejected,
    Result, SharedCheckpoint, TableName, TableOutcome, TableState, TextRows, Type,
};

/// A column as the destination has it now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredColumn {
    pub name: String,
    /// None for a type that Alluvion does not write.
    pub ty: Option<Type>,
    /// Set if the column has another type than the destination's usual one for `ty`.
    pub native: Option<NativeType>,
}

impl StoredColumn {
    /// A column as a load leaves it.
    pub fn of(column: &Column) -> Self {
        Self { name: column.name.clone(), ty: Some(column.ty()), native: column.native.clone() }
    }

    pub fn has_type_of(&self, column: &Column) -> bool {
        match (&self.native, &column.native) {
            (None, None) => self.ty == Some(column.ty()),
            (Some(stored), Some(wanted)) => stored.is_same(wanted),
            // An id is a varchar(255) where the database has that.
            (Some(_), None) if column.role.system_type().is_some() => self.ty == Some(column.ty()),
            // A database with native arrays does not tell their dimensions apart.
            (Some(NativeType::Array(_)), None) => column.ty().is_array() && self.ty == Some(column.ty().array(1)),
            _ => false,
        }
    }
}

/// Some of the different values in one column.
#[derive(Clone, Copy)]
pub struct StoredValues<'a> {
    pub catalog: &'a Catalog,
    pub table: usize,
    pub column: &'a Column,
    /// Only those of rows that are flagged as deleted.
    pub of_flagged: bool,
    /// Only those that the destination cannot convert to this type.
    pub unlike: Option<Type>,
}

pub trait Destination: JobStore {
    fn capabilities(&self) -> Capabilities;

    /// The states of all root tables.
    fn table_states(&mut self) -> Result<Vec<TableState>>;

    fn table_state(&mut self, table: &TableName) -> Result<Option<TableState>>;

    /// The columns of a table or view, whoever made it; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>>;

    /// The rights and settings that loads into these schemas lack, each with its remedy.
    fn check(&mut self, schemas: &[&str]) -> Result<Vec<Error>>;

    /// Keeps other writers off these root tables, and lets go of those locked before. It fails if one is taken.
    fn lock(&mut self, tables: &[TableName]) -> Result<()>;

    /// Starts the loads that are to commit together. Dropping the transaction abandons them.
    fn begin<'a>(&'a mut self, plans: &'a [LoadPlan]) -> Result<Box<dyn Transaction + 'a>>;

    /// Stores the state that follows the current one, and changes no row.
    fn advance(&mut self, state: &TableState) -> Result<()>;

    /// Like [`Self::advance`], and renames columns of the root, all at once. False if it cannot; nothing has changed then.
    fn rename_columns(&mut self, _head: &TableState, _names: &[(String, String)]) -> Result<bool> {
        Ok(false)
    }

    /// Whether every value of a root's column would stay as it is in the type of `wanted`.
    fn can_retype(&mut self, _catalog: &Catalog, _stored: &Column, _wanted: &Column) -> Result<bool> {
        Ok(false)
    }

    /// Gives the canonical text of each value to `take`, until that says false. False unless all have been taken.
    fn scan_values(&mut self, _values: StoredValues<'_>, _take: &mut dyn FnMut(&str) -> bool) -> Result<bool> {
        Ok(false)
    }

    /// Searches the live rows of a root. Here the lookup names columns, not fields. None if it cannot tell.
    fn find_rows(&mut self, _catalog: &Catalog, _lookup: &Lookup<'_>, _: Option<&OwnRows>) -> Result<Option<TextRows>> {
        Ok(None)
    }

    /// Removes a state with all its tables.
    fn remove(&mut self, state: &TableState) -> Result<()>;

    fn remove_checkpoint(&mut self, log: &SharedCheckpoint) -> Result<()>;

    /// Lets go of whatever would keep readers out, until the next call.
    fn release_file_lock(&mut self) -> Result<()>;

    /// Leaves the destination whole and lets go of it.
    fn close(self: Box<Self>) -> Result<()>;
}

/// The history of jobs, kept in the destination.
pub trait JobStore {
    /// Stores the job with its outcomes and events, in place of what was stored of it.
    fn save_job(&mut self, job: &Job) -> Result<()>;

    /// The newest jobs first, with their outcomes and without their events.
    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>>;

    /// The job with this id, with its events.
    fn job(&mut self, id: &str) -> Result<Option<Job>>;

    /// The first records that a job rejected.
    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>>;

    /// For each table, the last job that worked on it, with that table's outcome alone.
    fn last_jobs(&mut self) -> Result<Vec<Job>> {
        const MOST_READ: usize = 200;
        self.jobs(MOST_READ).map(Job::last_of_each_table)
    }

    /// Removes these syncs' jobs that started before a time, with their events and rejected records. Those that are
    /// running stay, and so does the last one of each table.
    fn prune(&mut self, syncs: &[&str], before: Timestamp) -> Result<()>;
}

/// A sync's rows in a shared table, which are known by the jobs that have written them.
#[derive(Debug, Clone)]
pub struct OwnRows {
    pub sync: String,
    /// See [`crate::SyncState::was_exclusive`].
    pub has_forgotten_jobs: bool,
    /// The syncs that answer for their rows themselves, so that this one's delete of the same key is not meant for those.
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
    /// The load continues a first load, so none of its keys is in the table.
    pub keys_are_new: bool,
    /// Delete the live rows whose keys are in no part of this load.
    pub sweep: bool,
    /// Keeps the sweep to this range of a root column.
    pub sweep_within: Option<crate::Range>,
    /// Keeps the sweep and the deletes away from the rows of other syncs.
    pub own_rows: Option<OwnRows>,
    /// The parts that the load has rows for.
    pub parts: Vec<Part>,
    /// How many rows it has gathered for each table of the catalog, outdated versions included.
    pub rows: Vec<u64>,
    /// The root's columns of which [`Part::UnchangedValues`] speaks.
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
    /// Work on temporary copies, and never commit.
    pub dry_run: bool,
    /// Compare the rows with the live ones, by key under `Merge`. A dry run does no more; any other load must be a
    /// merge, and writes only what differs.
    pub compare: Option<crate::Compare>,
    /// The root's columns that the source's schema no longer has. They keep their stored values, and are not compared.
    pub lost_columns: Vec<String>,
    /// Other syncs have loaded the table, and this one has not yet.
    pub is_newcomer: bool,
}

impl LoadPlan {
    /// If so, each row of [`Part::SoftDeletes`] deletes one stored row with the same values, and each of [`Part::DeletedKeys`]
    /// removes one that has been updated. A sweep takes all live rows, before the load's own arrive.
    pub fn matches_whole_rows(&self) -> bool {
        self.state.catalog.matches_whole_rows(self.mode)
    }

    /// The sync state of the sync that is loading.
    pub fn sync_state(&self) -> Option<&crate::SyncState> {
        self.state.syncs.last()
    }
}

/// The kinds of batch in a load, in the order in which they apply. A key is in each at most once, unless the load
/// appends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// New rows and new versions of rows, with all columns of their table.
    Rows,
    /// What tells the rows of `Rows` apart: their ids, their links to the root, and the root's key.
    Keys,
    /// Soft deletes, like `Rows` but flagged. A null stands for a value that the delete does not carry.
    SoftDeletes,
    /// The key columns of root rows that follow `deletes` if they exist.
    DeletedKeys,
    /// The key columns of root rows that the sweep must spare.
    KeptKeys,
    /// One row for each value of `Rows` that is to be taken from the table as it was before the load: the row's key as
    /// `key_0`, `key_1`..., the key that it had then as `origin_0`..., and a place in `unsent_columns` as `field`.
    UnchangedValues,
    /// The root's load time, and a `rank`, as in [`crate::Correction::ByLoadTime`]. A withdrawn time has none.
    Ranks,
    /// Text columns `place`, `reason` and `content`.
    Rejected,
}

/// What a load will have done once it commits.
#[derive(Debug, Clone, Default)]
pub struct Applied {
    /// Rows inserted, updated and deleted, per table of the catalog.
    pub counts: Vec<Counts>,
    /// The live root rows before a sweep or a replace.
    pub live_before: u64,
    /// How many of them the sweep took, or how many fewer the replace left.
    pub lost: u64,
    /// The statements that change the tables' shape.
    pub ddl: Vec<String>,
    /// Unsent values whose row was not in the table, and which are therefore null.
    pub unfilled: u64,
    /// The root rows that another sync had written, and that the load has overwritten.
    pub taken: u64,
    /// By table of the catalog.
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

/// A run of rows for one table. It is taken to its end, unless there is an error.
pub struct Batches<'a> {
    /// Set for all of a table's rows at once, if their order means nothing. There are no more, and usually as many.
    pub unordered_rows: Option<u64>,
    pub stream: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
}

impl From<RecordBatch> for Batches<'_> {
    fn from(batch: RecordBatch) -> Self {
        Self { unordered_rows: None, stream: Box::new(std::iter::once(Ok(batch))) }
    }
}

pub trait Transaction {
    /// If so, all loads are written before the first is applied, and each is therefore asked for twice.
    fn stages_first(&self) -> bool {
        false
    }

    /// Starts the load of the plan with this index. One load ends before the next starts.
    fn load(&mut self, plan: usize) -> Result<Box<dyn Load + '_>>;

    /// Publishes the loads, and with them the state that follows the log's stored one.
    fn commit(self: Box<Self>, log: Option<&SharedCheckpoint>) -> Result<()>;
}

pub trait Load {
    /// Takes rows for a table of the catalog. With [`Capabilities::native_types`], any column may come as canonical text.
    fn write(&mut self, part: Part, table: usize, batches: Batches<'_>) -> Result<()>;

    /// If so, it takes [`Part::Keys`] and the other parts, then [makes room](Self::delete_superseded), and only then takes
    /// [`Part::Rows`].
    fn takes_keys_first(&self) -> bool {
        false
    }

    /// Takes out the rows that the load outdates.
    fn delete_superseded(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where rows are only ever appended: these columns of all rows that the root had before this load, oldest first.
    /// Earlier rows may lack columns, and have narrower types or canonical text.
    fn stored_rows(&self, _columns: &[&Column]) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>>>> {
        Err(Error::bug("the destination cannot read its rows back"))
    }

    /// Does the rest of the work, as yet unseen by readers.
    fn apply(&mut self) -> Result<Applied>;

    /// Adds the job's outcomes so far, and the load's events.
    fn record(&mut self, outcomes: &[TableOutcome], events: &[Event]) -> Result<()>;
}
