//! A job: every table of a sync in turn, with one failure never in the way of the rest.

use std::time::Duration;

use alluvion_core::{
    ByteSize, Class, Counts, Destination, Error, Job, JobStamp, Result, Source, Status, Stop, Table, TableName,
    TableOutcome,
};
use jiff::Timestamp;

use crate::memory::Budget;
use crate::publish::Record;
use crate::retry::Retry;
use crate::roots;
use crate::shred::Rules;
use crate::table_job::TableJob;

#[derive(Debug, Clone)]
pub struct SyncSpec {
    /// Its name in its project; none for `alluvion sync`.
    pub name: Option<String>,
    pub tables: Vec<Table>,
}

#[derive(Debug, Clone)]
pub struct RunOptions {
    pub dry_run: bool,
    pub full_refresh: bool,
    pub memory: ByteSize,
    pub stop: Stop,
    /// An incremental run commits at the first checkpoint after this much of the source.
    pub step_size: ByteSize,
    /// The wait before a transient fault is first tried again.
    pub first_wait: Duration,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            dry_run: false,
            full_refresh: false,
            memory: ByteSize::mib(512),
            stop: Stop::default(),
            step_size: ByteSize::mib(128),
            first_wait: Duration::from_millis(500),
        }
    }
}

impl RunOptions {
    pub const LEAST_MEMORY: ByteSize = ByteSize::mib(128);

    /// The share of the memory for a destination that runs in this process.
    pub fn destination_memory(&self) -> ByteSize {
        Budget::new(self.memory).destination
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry { first_wait: self.first_wait, stop: &self.stop }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reading,
    Writing,
    Committing,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub table: &'a TableName,
    pub phase: Phase,
    /// Records read, or root rows written.
    pub rows: u64,
    /// How far the phase is, in a unit of its own.
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Report {
    pub job: Job,
    pub ddl: Vec<String>,
    /// One for each table that failed.
    pub errors: Vec<Error>,
}

/// Runs a sync as one job. It fails only if the job cannot start; a table's failure is in the report.
pub fn run(
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let limits = destination.limits();
    let rules = sync.tables.iter().map(|table| Rules::new(table, Some(&limits))).collect::<Result<Vec<_>>>()?;
    let (names, mut taken) = options.retry().run(|| roots::assign(sync, destination))?;
    let stamp = JobStamp { id: uuid::Uuid::now_v7().to_string(), started_at: now() };
    let job = Job {
        id: stamp.id.clone(),
        sync: sync.name.clone(),
        status: Status::Running,
        started_at: stamp.started_at,
        finished_at: None,
        tables: Vec::new(),
        events: Vec::new(),
    };
    let mut report = Report { job, ddl: Vec::new(), errors: Vec::new() };
    save(&report.job, destination, options)?;

    for (rules, name) in rules.iter().zip(&names) {
        let mut done = Record { outcomes: Vec::new(), events: Vec::new(), ddl: Vec::new() };
        let (sync, table_names) = (sync.name.as_deref(), taken.of(&name.schema));
        let table_job =
            TableJob { sync, job: &stamp, name, rules, options, destination, table_names, progress, done: &mut done };
        let result = options.stop.check().and_then(|()| table_job.run(source));
        if let Err(error) = result {
            // A signal makes the destination fail in its own words.
            let error = options.stop.check().err().unwrap_or(error);
            report.errors.push(record_failure(error, name, &mut done.outcomes));
        }
        report.job.tables.extend(done.outcomes);
        report.job.events.extend(done.events);
        report.ddl.extend(done.ddl);
        if report.errors.last().is_some_and(|error| error.class == Class::Stopped) {
            break;
        }
    }

    report.job.finished_at = Some(now());
    report.job.status = report.errors.last().map_or(Status::Succeeded, status_after);
    report
        .errors
        .extend(save(&report.job, destination, options).err().map(|error| error.within("cannot record the job's end")));
    Ok(report)
}

/// The time, as exactly as destinations store it.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}

fn save(job: &Job, destination: &mut dyn Destination, options: &RunOptions) -> Result<()> {
    if options.dry_run { Ok(()) } else { options.retry().run(|| destination.save_job(job)) }
}

fn status_after(error: &Error) -> Status {
    if error.class == Class::Stopped { Status::Interrupted } else { Status::Failed }
}

fn record_failure(mut error: Error, name: &TableName, outcomes: &mut Vec<TableOutcome>) -> Error {
    if let Some(kept) = outcomes.first().map(|outcome| outcome.counts.read) {
        error.message =
            format!("{} (the {kept} records of earlier steps are committed, and are not read again)", error.message);
    }
    let counts = outcomes.first().map_or_else(Counts::default, |outcome| outcome.counts);
    let (status, hint) = (status_after(&error), error.hint.clone());
    let failed = TableOutcome { name: name.clone(), status, counts, error: Some(error.message.clone()), hint };
    outcomes.splice(..outcomes.len().min(1), [failed]);
    error.within(format!("table {name}"))
}
