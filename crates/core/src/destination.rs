//! The destination's side of the engine. It receives finished rows: typed, flat, one per key, system columns filled.

use arrow_array::RecordBatch;

use crate::{Counts, Deletes, Event, Head, Job, JobStamp, Mode, Rejected, Result, TableName, TableOutcome, Type};

#[derive(Debug, Clone)]
pub struct Limits {
    pub default_schema: String,
    pub max_name_bytes: usize,
    pub max_columns: usize,
}

/// A column as the destination has it now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredColumn {
    pub name: String,
    /// None for a type that Alluvion does not write.
    pub ty: Option<Type>,
}

pub trait Destination: Journal {
    fn limits(&self) -> Limits;

    /// The heads of all root tables.
    fn heads(&mut self) -> Result<Vec<Head>>;

    fn head(&mut self, table: &TableName) -> Result<Option<Head>>;

    /// The columns of a table or view, whoever made it; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Starts a load. Dropping it abandons it.
    fn begin<'a>(&'a mut self, plan: &'a LoadPlan) -> Result<Box<dyn Load + 'a>>;

    /// Stores the head that follows the current one, and changes no row.
    fn advance(&mut self, head: &Head) -> Result<()>;

    /// Removes a head with all its tables.
    fn remove(&mut self, head: &Head) -> Result<()>;

    /// Leaves the destination whole and lets go of it.
    fn close(self: Box<Self>) -> Result<()>;
}

/// The history of jobs, kept in the destination.
pub trait Journal {
    /// Stores the job with its outcomes and events, in place of what was stored of it.
    fn save_job(&mut self, job: &Job) -> Result<()>;

    /// The newest jobs first, with their outcomes and without their events.
    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>>;

    /// The job with this id, with its events.
    fn job(&mut self, id: &str) -> Result<Option<Job>>;

    /// The first records that a job rejected.
    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>>;

    /// For each table, the last job that worked on it, with that table's outcome alone.
    fn last_jobs(&mut self) -> Result<Vec<Job>>;
}

/// Everything about a load but its rows.
#[derive(Debug, Clone)]
pub struct LoadPlan {
    /// The head after this load. The stored one must have the version before it.
    pub head: Head,
    pub job: JobStamp,
    /// What the load does with the rows already there. It is `Replace` also when a refresh starts a table over.
    pub mode: Mode,
    pub deletes: Deletes,
    /// Delete the live rows whose keys are in no part of this load.
    pub sweep: bool,
    /// The parts that the load has rows for.
    pub parts: Vec<Part>,
    /// Columns to set to null in every row, by table and column name.
    pub cleared_columns: Vec<(usize, String)>,
    /// Child tables to empty.
    pub cleared_tables: Vec<usize>,
    /// Take the content out of the table's earlier rejected records.
    pub clear_rejected: bool,
    /// Work on temporary copies, and never commit.
    pub dry_run: bool,
}

/// The kinds of batch in a load, in the order in which they apply. A key is in each at most once, unless the load
/// appends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// New rows and new versions of rows, with all columns of their table.
    Rows,
    /// Soft deletes, like `Rows` but flagged. A null stands for a value that the delete does not carry.
    Flagged,
    /// The key columns of root rows that follow `deletes` if they exist.
    Gone,
    /// The key columns of root rows that the sweep must spare.
    Protected,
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
}

pub trait Load {
    /// Takes rows for a table of the catalog.
    fn write(&mut self, part: Part, table: usize, batch: RecordBatch) -> Result<()>;

    /// Does all the work, as yet unseen by readers.
    fn apply(&mut self) -> Result<Applied>;

    /// Publishes rows, head, outcomes and events together.
    fn commit(self: Box<Self>, outcomes: &[TableOutcome], events: &[Event]) -> Result<()>;
}
