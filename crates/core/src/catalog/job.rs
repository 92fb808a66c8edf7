//! The record of a run: jobs, their counts per table, events and rejected records.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Class, Error, Place, TableName, secrets};

/// The job's id and start time, which are written into every row that the job touches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobStamp {
    pub id: String,
    pub started_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Succeeded,
    Failed,
    /// Ended by a signal or a crash.
    Interrupted,
}

/// What has started a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// The command line, or a program that uses the library.
    Command,
    /// The server's scheduler.
    Schedule,
    /// A request to the server's API.
    Request,
}

/// How much of its sync a job runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobScope {
    AllTables,
    SomeTables,
    /// A range of some tables' rows.
    Backfill,
    /// The rows that `verify` has found to differ.
    Repair,
}

/// A job's latest start. A job has several if it continues a first load that it had left unfinished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// None for jobs stored in format 1, as is `scope`.
    pub trigger: Option<Trigger>,
    pub scope: Option<JobScope>,
    /// When the job was resumed. None for the first attempt.
    pub resumed_at: Option<Timestamp>,
    /// How many earlier attempts failed.
    pub earlier_failures: u32,
    /// Its `after` hooks have not run to their end.
    pub awaits_hooks: bool,
}

/// An error as a job keeps it, with no secret in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobError {
    pub class: Class,
    pub message: String,
    pub hint: Option<String>,
    /// The place in the project file.
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The table that caused the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<TableName>,
}

impl From<&Error> for JobError {
    fn from(error: &Error) -> Self {
        let (message, hint) = secrets::shown(error);
        let (file, line) = match &error.place {
            Some(Place::Line(line)) => (Some(line.file.to_string()), Some(line.number)),
            _ => (None, None),
        };
        Self { class: error.class, message, hint, file, line, table: error.table.clone() }
    }
}

/// One run of one sync.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    #[serde(rename = "job_id")]
    pub id: String,
    /// The sync's name in its project; none for `alluvion sync`.
    pub sync: Option<String>,
    pub status: Status,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    #[serde(flatten)]
    pub attempt: Attempt,
    /// Why the job failed or was interrupted.
    #[serde(default)]
    pub errors: Vec<JobError>,
    pub tables: Vec<TableOutcome>,
    pub events: Vec<Event>,
}

impl Job {
    pub fn started(stamp: &JobStamp, sync: Option<String>) -> Self {
        let (id, started_at) = (stamp.id.clone(), stamp.started_at);
        Self {
            id,
            sync,
            status: Status::Running,
            started_at,
            finished_at: None,
            attempt: Attempt::default(),
            errors: Vec::new(),
            tables: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Records the job's errors, and sets its status from them.
    pub fn end_with(&mut self, errors: &[Error]) {
        self.errors = errors.iter().map(JobError::from).collect();
        self.status = match errors {
            [] => Status::Succeeded,
            _ if errors.iter().any(|error| error.class == Class::Stopped) => Status::Interrupted,
            _ => Status::Failed,
        };
    }

    /// The errors that are not already shown in a table's outcome.
    pub fn own_errors(&self) -> impl Iterator<Item = &JobError> {
        let has_error = |name: &TableName| self.tables.iter().any(|table| table.name == *name && table.error.is_some());
        self.errors.iter().filter(move |error| !error.table.as_ref().is_some_and(has_error))
    }

    /// Whether the job ran all tables of its sync. A job with no stored scope is assumed to have.
    pub fn may_be_whole(&self) -> bool {
        self.attempt.scope.is_none_or(|scope| scope == JobScope::AllTables)
    }

    /// When its latest attempt started.
    pub fn attempted_at(&self) -> Timestamp {
        self.attempt.resumed_at.unwrap_or(self.started_at)
    }

    /// Drops the warnings from the job's events, which leaves the schema changes.
    #[must_use]
    pub fn without_warnings(mut self) -> Self {
        self.events.retain(|event| !event.kind.is_warning());
        self
    }

    /// The counts of all the job's tables, added up.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.tables.iter().for_each(|table| counts += table.counts);
        counts
    }

    /// The last job of each table, with only that table's outcome. `jobs` must be sorted newest first.
    pub fn last_of_each_table(jobs: Vec<Self>) -> Vec<Self> {
        let (mut last, mut seen) = (Vec::new(), HashSet::new());
        for mut job in jobs {
            let outcomes = std::mem::take(&mut job.tables).into_iter();
            let new = outcomes.filter(|outcome| seen.insert(outcome.name.clone()));
            last.extend(new.map(|outcome| Self { tables: vec![outcome], ..job.clone() }));
        }
        last
    }

    /// Like `last_of_each_table`, but counts only the outcomes in which a row changed.
    pub fn last_change_of_each_table(mut jobs: Vec<Self>) -> Vec<Self> {
        jobs.iter_mut().for_each(|job| job.tables.retain(|outcome| outcome.counts.has_changes()));
        Self::last_of_each_table(jobs)
    }

    /// The ids of the *landmarks*: the jobs that show a sync's health, and so are kept however old they are. They are
    /// each table's last job and, for each status, the last job that ran all tables.
    pub fn landmarks<'j>(jobs: impl IntoIterator<Item = &'j Self>) -> HashSet<String> {
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by_key(|job| std::cmp::Reverse((job.attempted_at(), &job.id)));
        let (mut tables, mut statuses) = (HashSet::new(), HashSet::new());
        jobs.retain(|job| {
            let new_tables = job.tables.iter().filter(|table| tables.insert((&job.sync, &table.name))).count();
            (job.may_be_whole() && statuses.insert((&job.sync, job.status))) || new_tables > 0
        });
        jobs.into_iter().map(|job| job.id.clone()).collect()
    }

    /// Keeps the newest `count` jobs, and any older landmarks. `jobs` must be sorted newest first.
    pub fn keep_newest(jobs: &mut Vec<Self>, count: usize) {
        let (landmarks, older) = (Self::landmarks(&*jobs), jobs.split_off(count.min(jobs.len())));
        jobs.extend(older.into_iter().filter(|job| landmarks.contains(&job.id)));
    }

    /// Whether [`crate::JobStore::prune`] removes this job, unless it is a landmark.
    pub fn has_expired(&self, syncs: &[&str], before: Timestamp) -> bool {
        self.status != Status::Running
            && self.started_at < before
            && self.sync.as_deref().is_some_and(|sync| syncs.contains(&sync))
    }
}

/// What a job did to one table, root or child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableOutcome {
    #[serde(flatten)]
    pub name: TableName,
    pub status: Status,
    #[serde(flatten)]
    pub counts: Counts,
    pub error: Option<String>,
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub rejected: u64,
    /// Rows that matched the stored ones, and so were not written.
    #[serde(default)]
    pub unchanged: u64,
}

impl Counts {
    pub fn has_changes(self) -> bool {
        self.inserted + self.updated + self.deleted > 0
    }

    /// The difference from an earlier count.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            read: self.read.saturating_sub(earlier.read),
            inserted: self.inserted.saturating_sub(earlier.inserted),
            updated: self.updated.saturating_sub(earlier.updated),
            deleted: self.deleted.saturating_sub(earlier.deleted),
            rejected: self.rejected.saturating_sub(earlier.rejected),
            unchanged: self.unchanged.saturating_sub(earlier.unchanged),
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
        self.unchanged += other.unchanged;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    TableCreated,
    TableAdopted,
    ColumnAdded,
    ColumnRenamed,
    TypeChanged,
    /// `--full-refresh` took the values of an excluded field out of the table.
    ValuesCleared,
    /// `drift: ignore` left a new field out.
    FieldIgnored,
    /// The destination could not hold values exactly.
    ValuesAdjusted,
    Warning,
}

impl EventKind {
    pub const WARNINGS: [Self; 3] = [Self::FieldIgnored, Self::ValuesAdjusted, Self::Warning];

    pub fn is_warning(self) -> bool {
        Self::WARNINGS.contains(&self)
    }
}

/// A schema change or a warning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Timestamp,
    pub kind: EventKind,
    #[serde(flatten)]
    pub table: TableName,
    pub column: Option<String>,
    pub message: String,
    /// Warnings with the same topic differ only in their location, so a job's summary shows one of them. Not stored.
    #[serde(skip)]
    pub topic: Option<String>,
}

impl Event {
    pub fn new(kind: EventKind, table: TableName, column: Option<&str>, message: impl Into<String>) -> Self {
        let (column, message) = (column.map(str::to_owned), message.into());
        Self { at: Timestamp::now(), kind, table, column, message, topic: None }
    }
}

/// A record that cannot be loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// Where it is: `orders.jsonl line 7`.
    pub place: String,
    pub reason: String,
    pub content: Option<String>,
}
