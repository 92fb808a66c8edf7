//! A job: every table of a sync in turn, with one failure never in the way of the rest.

use std::time::Duration;

use alluvion_core::{
    ByteSize, Class, Comparison, Counts, Destination, Error, Event, EventKind, Extract, Feed, Head, Job, JobStamp, Log,
    Mode, Result, Retry, Source, Status, Stop, Table, TableName, TableOutcome,
};
use jiff::Timestamp;

use crate::loader::Loader;
use crate::log_job::{LogJob, logs_of};
use crate::memory::Budget;
use crate::reload::reload_table;
use crate::roots::{self, TableNames};
use crate::shred::Rules;
use crate::table_job::{config_digest, load_table};
use crate::verify::verify_table;
use crate::{Milestone, Watchers, adopted, ids, stream_job};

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
    /// The source tables that get a full refresh, if not all do.
    pub refreshed: Vec<String>,
    /// For a run that makes up for another: a table that appends a full extract is left out if a job since this time has loaded it.
    pub appended_since: Option<Timestamp>,
    pub allow_mass_delete: bool,
    /// Go on streaming a log until a stop is requested.
    pub follow: bool,
    /// Only these of the tables are run. Their names are those that they get in a run of all.
    pub shard: Option<crate::Shard>,
    pub memory: ByteSize,
    pub stop: Stop,
    /// A run that commits in steps does so at the first checkpoint after this much of the source.
    pub step_size: ByteSize,
    /// The wait before a transient fault is first tried again.
    pub first_wait: Duration,
    pub watchers: Watchers,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            dry_run: false,
            full_refresh: false,
            refreshed: Vec::new(),
            appended_since: None,
            allow_mass_delete: false,
            follow: false,
            shard: None,
            memory: ByteSize::mib(512),
            stop: Stop::default(),
            step_size: ByteSize::mib(128),
            first_wait: Duration::from_millis(500),
            watchers: Watchers::default(),
        }
    }
}

impl RunOptions {
    pub const LEAST_MEMORY: ByteSize = ByteSize::mib(128);

    /// The share of the memory for a destination that runs in this process.
    pub fn destination_memory(&self) -> ByteSize {
        Budget::new(self.memory).destination
    }

    /// Repeats work that comes before a run while it fails with a transient error.
    pub fn retrying<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.retry().run(work)
    }

    /// Whether the run is only for the `refreshed` tables. One that follows a log needs all the others too.
    pub fn is_partial(&self) -> bool {
        !self.refreshed.is_empty() && !self.follow
    }

    pub(crate) fn refreshes(&self, table: &Table) -> bool {
        self.full_refresh || self.refreshed.contains(&table.source.name)
    }

    fn would_repeat(&self, table: &Table, feed: &Feed) -> bool {
        (table.mode, table.extract) == (Mode::Append, Extract::Full)
            && feed.unfinished.is_none()
            && !self.refreshes(table)
            && self.appended_since.is_some_and(|since| feed.extracted_at >= since)
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry { first_wait: self.first_wait, stop: &self.stop }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// For the reason in the events.
    Waiting,
    Reading,
    Writing,
    Comparing,
    Committing,
    Committed,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub table: &'a TableName,
    pub phase: Phase,
    /// Records read, or rows written.
    pub rows: u64,
    /// How far the phase is, in a unit of its own.
    pub done: u64,
    pub total: Option<u64>,
    /// What has just happened, for a job that does not end soon.
    pub events: &'a [Event],
}

/// What the tables of a job share.
pub(crate) struct JobContext<'a> {
    pub sync: Option<&'a str>,
    pub job: JobStamp,
    pub options: &'a RunOptions,
    pub destination: &'a mut dyn Destination,
    pub table_names: TableNames,
    /// When the reading of what is now being gathered began.
    pub extracted_at: Timestamp,
    pub progress: &'a mut dyn FnMut(Progress<'_>),
}

#[derive(Debug, Clone)]
pub struct Report {
    pub job: Job,
    pub ddl: Vec<String>,
    /// One for each table that failed.
    pub errors: Vec<Error>,
    /// What [`crate::verify`] has found, by root table.
    pub comparisons: Vec<(TableName, Comparison)>,
}

/// Runs a sync as one job. It fails only if the job cannot start; a table's failure is in the report.
pub fn run(
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    run_task(Task::Load, sync, source, destination, options, progress)
}

/// What a job does with each table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Load,
    Verify { limit: usize },
    Reload,
}

pub(crate) fn run_task(
    task: Task,
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let limits = destination.limits();
    let heads = options.retry().run(|| destination.heads())?;
    let (names, table_names) = roots::assign(sync, &heads, &limits);
    // Such a source names its tables as it goes.
    let streams = source.streams().filter(|_| task == Task::Load);
    let fitted = sync
        .tables
        .iter()
        .zip(&names)
        .filter(|_| streams.is_none())
        .map(|(table, name)| options.retry().run(|| adopted::fitted(table, name, &heads, destination)));
    let tables = fitted.collect::<Result<Vec<_>>>()?;
    let rules = tables.iter().map(|table| Rules::new(table, Some(&limits))).collect::<Result<Vec<_>>>()?;
    let mut loaders: Vec<Loader<'_>> =
        names.iter().zip(&rules).map(|(name, rules)| Loader::new(sync.name.as_deref(), name, rules)).collect();
    let has_log = tables.iter().any(|table| table.extract == Extract::Log);
    loaders.retain(|loader| {
        let feed =
            heads.iter().find(|head| head.name() == *loader.name).and_then(|head| head.feed(sync.name.as_deref()));
        options.shard.is_none_or(|shard| shard.has_table(sync.name.as_deref(), loader.table, loader.name))
            && feed.is_none_or(|feed| !options.would_repeat(loader.table, feed))
    });
    let resumable = if task == Task::Load { heads.as_slice() } else { &[] };
    let stamp = options.retry().run(|| resume(sync, resumable, &mut loaders, destination, options))?;
    let started_at = now();
    let stamp = stamp.unwrap_or_else(|| JobStamp { id: ids::new_job(started_at), started_at });
    let job = Job::started(&stamp, sync.name.clone());
    let so_far = Job {
        tables: loaders.iter().flat_map(|loader| loader.done.outcomes.clone()).collect(),
        events: loaders.iter().flat_map(|loader| loader.done.events.clone()).collect(),
        ..job.clone()
    };
    save(&so_far, destination, options)?;
    options.watchers.tell(Milestone::Started(&stamp));

    let mut report = Report { job, ddl: Vec::new(), errors: Vec::new(), comparisons: Vec::new() };
    let mut context = JobContext {
        sync: sync.name.as_deref(),
        job: stamp,
        options,
        destination,
        table_names,
        extracted_at: started_at,
        progress,
    };
    let (mut by_log, others): (Vec<_>, Vec<_>) =
        loaders.into_iter().partition(|loader| task == Task::Load && loader.table.extract == Extract::Log);
    let is_stopped = |report: &Report| report.errors.last().is_some_and(|error| error.class == Class::Stopped);
    for mut loader in others {
        let result = context.lock(&[loader.name.clone()]).and_then(|()| match task {
            Task::Load => {
                let full_refresh = options.refreshes(loader.table);
                load_table(&mut context, &mut loader, source, full_refresh)
            }
            Task::Reload => reload_table(&mut context, &mut loader, source),
            Task::Verify { limit } => verify_table(&mut context, &mut loader, source, limit),
        });
        let (table, has_failed) = (loader.name, result.is_err());
        report.add(vec![loader], result.err().map(|error| (Some(0), error)), options);
        if is_stopped(&report) {
            break;
        }
        if let Some(error) = report.errors.last().filter(|_| has_failed && options.follow) {
            options.watchers.tell(Milestone::Failed(table, error));
        }
    }
    if let Some(streams) = streams {
        stream_job::run(&mut context, sync, streams, &heads, &mut report);
    } else if by_log.is_empty() {
        report.job.events.extend(
            (task == Task::Load
                && !has_log
                && options.refreshed.is_empty()
                && source.log().is_none_or(Log::is_kept_for_us))
            .then(|| unread_log(&mut context, &names))
            .flatten(),
        );
    } else if !is_stopped(&report) {
        let locked = context.lock(&by_log.iter().map(|loader| loader.name.clone()).collect::<Vec<_>>());
        let mut log_job = LogJob::new(&mut context, &mut by_log);
        let failure = locked.and_then(|()| log_job.run(source)).err().map(|error| (log_job.culprit, error));
        report.add(by_log, failure, options);
    }

    report.job.finished_at = Some(now());
    report.job.status = report.errors.last().map_or(Status::Succeeded, status_after);
    let saved = save(&report.job, context.destination, options);
    report.errors.extend(saved.err().map(|error| error.within("cannot record the job's end")));
    Ok(report)
}

impl JobContext<'_> {
    pub fn lock(&mut self, tables: &[TableName]) -> Result<()> {
        self.options.stop.check()?;
        if self.options.dry_run { Ok(()) } else { self.options.retry().run(|| self.destination.lock(tables)) }
    }
}

/// The job that left one of the tables' first load unfinished, if it can go on. Its record so far goes to the loaders.
fn resume(
    sync: &SyncSpec,
    heads: &[Head],
    loaders: &mut [Loader<'_>],
    destination: &mut dyn Destination,
    options: &RunOptions,
) -> Result<Option<JobStamp>> {
    let (mut stamp, has_locks): (Option<JobStamp>, _) = (None, destination.limits().has_locks);
    for head in heads.iter().filter(|_| !options.dry_run) {
        let Some(feed) = head.feed(sync.name.as_deref()).filter(|feed| feed.unfinished.is_some()) else { continue };
        let is_resumed = |loader: &&mut Loader<'_>| {
            *loader.name == head.name()
                && !options.refreshes(loader.table)
                && feed.unfinished == Some(config_digest(loader.table))
        };
        let Some(loader) = loaders.iter_mut().find(is_resumed) else { continue };
        let Some(job) = destination.job(&feed.job_id)?.filter(|job| job.status != Status::Running || !has_locks) else {
            continue;
        };
        if stamp.get_or_insert(JobStamp { id: job.id.clone(), started_at: job.started_at }).id == job.id {
            let names: Vec<TableName> = (0..head.catalog.tables.len()).map(|at| head.catalog.name_of(at)).collect();
            let outcome_of = |name: &TableName| job.tables.iter().find(|outcome| outcome.name == *name).cloned();
            loader.done.outcomes = names.iter().map_while(outcome_of).collect();
            loader.done.events = job.events.iter().filter(|event| names.contains(&event.table)).cloned().collect();
        }
    }
    Ok(stamp)
}

/// A log that nobody reads fills its source's disk.
fn unread_log(context: &mut JobContext<'_>, tables: &[TableName]) -> Option<Event> {
    let logs = logs_of(context.destination, context.sync, tables).ok()?;
    let message =
        "the source still keeps a change log for this table, which nothing reads; `alluvion reset --all` gives it up";
    Some(Event::new(EventKind::Warning, logs.first()?.tables.first()?.clone(), None, message))
}

impl Report {
    /// Adds tables that succeed or fail together. A failure may name the one that caused it.
    pub(crate) fn add(
        &mut self,
        loaders: Vec<Loader<'_>>,
        failure: Option<(Option<usize>, Error)>,
        options: &RunOptions,
    ) {
        // A signal makes the destination fail in its own words.
        let failure = failure.map(|(culprit, error)| (culprit, options.stop.check().err().unwrap_or(error)));
        let is_alone = loaders.len() == 1;
        let failure =
            failure.map(|(culprit, error)| (culprit.or(is_alone.then_some(0)).map(|at| loaders[at].name), error));
        for loader in loaders {
            let (name, catalog) = (loader.name, loader.standing.head.catalog.clone());
            let mut record = loader.into_record();
            let outcome =
                |name, status| TableOutcome { name, status, counts: Counts::default(), error: None, hint: None };
            match &failure {
                None if record.outcomes.is_empty() => {
                    record
                        .outcomes
                        .extend((0..catalog.tables.len()).map(|at| outcome(catalog.name_of(at), Status::Succeeded)));
                }
                None => {}
                Some((culprit, error)) => {
                    let kept = record.outcomes.first().map(|outcome| outcome.counts);
                    let error = match (culprit, kept) {
                        (Some(other), _) if *other != name => {
                            error.clone().within(format!("table {other}, which commits with it"))
                        }
                        (_, Some(Counts { read: read @ 1.., .. })) => Error {
                            message: format!(
                                "{error} (the {read} records of earlier steps are committed, and are not read again)"
                            ),
                            ..error.clone()
                        },
                        _ => error.clone(),
                    };
                    let failed = TableOutcome {
                        counts: kept.unwrap_or_default(),
                        error: Some(error.message.clone()),
                        hint: error.hint.clone(),
                        ..outcome(name.clone(), status_after(&error))
                    };
                    record.outcomes.splice(..record.outcomes.len().min(1), [failed]);
                    if *culprit == Some(name) {
                        self.errors.push(error.in_table(name));
                    }
                }
            }
            self.job.tables.extend(record.outcomes);
            self.job.events.extend(record.events);
            self.ddl.extend(record.ddl);
            self.comparisons.extend(record.comparison.map(|comparison| (name.clone(), comparison)));
        }
        self.errors.extend(failure.filter(|(culprit, _)| culprit.is_none()).map(|(_, error)| error));
    }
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
