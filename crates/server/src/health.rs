//! A sync's health, derived from its jobs. The same rule applies while the server runs and after a restart.

use alluvion_core::{Class, Job, JobError, JobScope, Status, TableName, TableOutcome, Trigger};
use indexmap::IndexMap;
use jiff::Timestamp;

use crate::history::changed_rows;

#[derive(Default)]
pub struct SyncHealth {
    /// The runs that have failed since the sync was last free of errors.
    pub failures: u32,
    /// The errors that no later job has cleared.
    pub errors: Vec<JobError>,
    pub has_failing_table: bool,
    /// When its tables were last all up to date.
    pub fresh_at: Option<Timestamp>,
    /// The last job of all tables that has ended and that counts for the schedule.
    pub last_run: Option<Run>,
    /// The start of a later job of all tables that was interrupted.
    pub interrupted_start: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub started_at: Timestamp,
    /// None if it has succeeded.
    pub failed_at: Option<Timestamp>,
    pub has_changed_rows: bool,
}

/// The state that is built up while going through a sync's jobs.
#[derive(Default)]
struct Review {
    health: SyncHealth,
    tables: IndexMap<TableName, TableHealth>,
    /// A job has got through all of the sync's tables, so `tables` lacks none.
    knows_tables: bool,
    /// Errors that belong to no table: those of the last job of all tables, with its time, and those of a later job of
    /// only some.
    errors_of_all: Option<(Timestamp, Vec<JobError>)>,
    errors_of_some: Vec<JobError>,
}

#[derive(Default)]
struct TableHealth {
    fresh_at: Option<Timestamp>,
    error: Option<JobError>,
    /// The error only says that the table has failed along with others.
    is_side_effect: bool,
}

impl SyncHealth {
    /// A job from the command line moves the schedule only if it has started before `known_since`.
    pub fn of<'j>(jobs: impl Iterator<Item = &'j Job>, follows: bool, known_since: Timestamp) -> Self {
        let (mut jobs, mut review) = (Vec::from_iter(jobs), Review::default());
        jobs.sort_by_key(|job| job.finished_at.unwrap_or(job.attempted_at()));
        for job in jobs {
            let is_of_all = match job.attempt.scope {
                Some(JobScope::AllTables) => true,
                Some(JobScope::SomeTables) => false,
                // Backfills and repairs say nothing about whether a table is up to date.
                Some(JobScope::Backfill | JobScope::Repair) => continue,
                // State format 1 stored no scope, so infer it from the job's tables.
                None => job.tables.is_empty() || review.has_only_tables_of(job),
            };
            if is_of_all {
                review.note_run(job, known_since);
            }
            // A followed log may have been behind, or lost, when its job was stopped.
            let time = job.finished_at.filter(|_| !follows).unwrap_or(job.attempted_at());
            review.note_outcome(job, is_of_all, time);
        }
        let has_failing_table = review.tables.values().any(|table| table.error.is_some());
        Self { errors: review.errors(), has_failing_table, ..review.health }
    }
}

fn has_ended(job: &Job) -> bool {
    matches!(job.status, Status::Succeeded | Status::Failed)
}

fn plain_error(message: String, hint: Option<String>) -> JobError {
    JobError { class: Class::System, message, hint, file: None, line: None, table: None }
}

impl Review {
    /// A root that has failed has no outcomes for its children, so a failed job may lack any table.
    fn has_only_tables_of(&self, job: &Job) -> bool {
        let names = Vec::from_iter(job.tables.iter().map(|outcome| &outcome.name));
        job.status != Status::Succeeded || self.tables.keys().all(|name| names.contains(&name))
    }

    fn note_run(&mut self, job: &Job, known_since: Timestamp) {
        let (health, started_at) = (&mut self.health, job.attempted_at());
        let is_command = job.attempt.trigger == Some(Trigger::Command);
        if has_ended(job) && (!is_command || started_at < known_since) {
            let failed_at = job.finished_at.filter(|_| job.status == Status::Failed);
            health.last_run = Some(Run { started_at, failed_at, has_changed_rows: changed_rows(&job.tables) > 0 });
            health.interrupted_start = None;
        } else if !is_command {
            health.interrupted_start = Some(started_at);
        }
    }

    fn note_outcome(&mut self, job: &Job, is_of_all: bool, time: Timestamp) {
        let failed = || job.tables.iter().filter(|outcome| outcome.status == Status::Failed);
        if has_ended(job) {
            self.note_end(job, is_of_all, time);
        }
        failed().for_each(|outcome| self.note_failed_table(job, outcome));

        let whole_at = self.tables.values().map(|table| table.fresh_at).min().flatten().filter(|_| self.knows_tables);
        self.errors_of_all.take_if(|(failed_at, _)| whole_at > Some(*failed_at));
        let succeeded_at = (is_of_all && job.status == Status::Succeeded).then_some(time);
        self.health.fresh_at = self.health.fresh_at.max(whole_at).max(succeeded_at);

        let failures = job.attempt.earlier_failures.saturating_add((job.status == Status::Failed).into());
        let failures = self.health.failures.saturating_add(failures).max(1);
        self.health.failures = if self.errors().is_empty() { 0 } else { failures };
    }

    fn note_end(&mut self, job: &Job, is_of_all: bool, time: Timestamp) {
        let mut errors = Vec::from_iter(job.own_errors().cloned());
        if job.status == Status::Failed && errors.is_empty() && job.tables.iter().all(|table| table.error.is_none()) {
            errors.push(plain_error(format!("job {} has failed, and has not recorded why", job.id), None));
        }
        if is_of_all && !job.tables.is_empty() {
            self.knows_tables = true;
            // A table that the job lacks has left the sync.
            self.tables.values_mut().for_each(|table| table.error = None);
        }
        if is_of_all && job.status == Status::Succeeded {
            self.tables.clear();
        }
        for outcome in job.tables.iter().filter(|outcome| outcome.status == Status::Succeeded) {
            let table = self.tables.entry(outcome.name.clone()).or_default();
            table.error = None;
            table.fresh_at = if errors.is_empty() { Some(time) } else { table.fresh_at };
        }
        if is_of_all {
            self.errors_of_all = Some((time, std::mem::take(&mut errors)));
        }
        self.errors_of_some = errors;
    }

    fn note_failed_table(&mut self, job: &Job, outcome: &TableOutcome) {
        let recorded = job.errors.iter().find(|error| error.table.as_ref() == Some(&outcome.name));
        let of_outcome = || {
            let message = format!("table {}: {}", outcome.name, outcome.error.as_deref().unwrap_or("it has failed"));
            plain_error(message, outcome.hint.clone())
        };
        let table = self.tables.entry(outcome.name.clone()).or_default();
        table.error = Some(recorded.cloned().unwrap_or_else(of_outcome));
        table.is_side_effect = recorded.is_none() && !job.errors.is_empty();
    }

    fn errors(&self) -> Vec<JobError> {
        let of_tables = |is_side_effect: bool| {
            let tables = self.tables.values().filter(move |table| table.is_side_effect == is_side_effect);
            tables.flat_map(|table| &table.error)
        };
        let mut errors = Vec::from_iter(self.errors_of_all.iter().flat_map(|(_, errors)| errors).cloned());
        errors.extend(self.errors_of_some.iter().chain(of_tables(false)).cloned());
        errors.dedup();
        if errors.is_empty() { of_tables(true).cloned().collect() } else { errors }
    }
}
