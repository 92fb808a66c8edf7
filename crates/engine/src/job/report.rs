//! What has become of each table of a job.

use std::time::Duration;

use alluvion_core::{
    Attempt, Class, Comparison, Counts, Destination, Error, Event, Job, JobEntries, Result, Status, TableName,
    TableOutcome,
};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use crate::RunOptions;

#[derive(Debug, Clone)]
pub struct Report {
    pub job: Job,
    pub ddl: Vec<String>,
    /// One for each table that failed.
    pub errors: Vec<Error>,
    /// What [`crate::verify()`] has found, by root table.
    pub comparisons: Vec<(TableName, Comparison)>,
    /// How long each root table took. Tables that were read from a shared stream have only the job's time.
    pub times: Vec<(TableName, Duration)>,
}

/// An error, with the index of the table that caused it, if a single table did.
pub type Fault = (Option<usize>, Error);

/// What is stored with a load, beside its rows and its state.
#[derive(Clone, Default)]
pub struct LoadReport {
    pub outcomes: Vec<TableOutcome>,
    pub events: Vec<Event>,
    pub ddl: Vec<String>,
    pub comparison: Option<Comparison>,
    /// How long the load took. Unlike the other fields, this is not stored.
    pub time: Option<Duration>,
}

impl LoadReport {
    pub fn entries(&self) -> JobEntries {
        JobEntries { outcomes: self.outcomes.clone(), events: self.events.clone() }
    }
}

/// What a job has done to one root table.
pub struct TableReport {
    /// The root first.
    pub tables: Vec<TableName>,
    pub record: LoadReport,
}

/// The report while it grows. A table that runs again in a later round keeps its entry.
#[derive(Default)]
pub struct Results {
    pub attempt: Attempt,
    tables: IndexMap<TableName, TableResult>,
    /// Errors that belong to no table's load. The same holds for `events`.
    errors: Vec<Error>,
    pub events: Vec<Event>,
    /// The tables that now match their sources, and whose freshness is not yet stored.
    pub synced: IndexSet<TableName>,
}

#[derive(Default)]
struct TableResult {
    record: LoadReport,
    error: Option<Error>,
    /// False if the table failed only because it commits together with others.
    is_culprit: bool,
}

impl Results {
    /// Adds tables that succeed or fail together. A failure may name the one that caused it.
    pub fn add(&mut self, tables: Vec<TableReport>, failure: Option<Fault>, options: &RunOptions) {
        let failure = failure.map(|(culprit, error)| {
            let culprit = culprit.or((tables.len() == 1).then_some(0)).map(|at| tables[at].tables[0].clone());
            // After a signal, report the stop instead of whatever error it caused in the destination.
            (culprit, options.stop.check().err().unwrap_or(error))
        });
        for TableReport { tables, record } in tables {
            let name = &tables[0];
            let entry = self.tables.entry(name.clone()).or_default();
            entry.record = record;
            let outcomes = &mut entry.record.outcomes;
            let Some((culprit, error)) = &failure else {
                if outcomes.is_empty() {
                    outcomes.extend(tables.iter().cloned().map(idle));
                }
                continue;
            };
            entry.is_culprit = culprit.as_ref() == Some(name);
            let (error, read) = (error.clone(), outcomes.first().map_or(0, |outcome| outcome.counts.read));
            entry.error = Some(match culprit {
                Some(other) if other != name => error.within(format!("table {other}, which commits with it")),
                _ if read > 0 => {
                    let message = format!("{} (the {read} records of earlier steps are committed)", error.message);
                    error.with_message(message)
                }
                _ => error,
            });
        }
        self.errors.extend(failure.filter(|(culprit, _)| culprit.is_none()).map(|(_, error)| error));
    }

    /// Puts these tables in the given order, without moving any others.
    pub fn put_in_order(&mut self, tables: &[&TableName]) {
        let present: Vec<&TableName> = tables.iter().copied().filter(|name| self.tables.contains_key(*name)).collect();
        let mut places: Vec<usize> = present.iter().filter_map(|name| self.tables.get_index_of(*name)).collect();
        places.sort_unstable();
        for (name, place) in present.into_iter().zip(places) {
            self.tables.swap_indices(self.tables.get_index_of(name).unwrap_or(place), place);
        }
    }

    /// The record that a table has from earlier rounds.
    pub fn record_of(&self, table: &TableName) -> LoadReport {
        self.tables.get(table).map(|entry| entry.record.clone()).unwrap_or_default()
    }

    /// Clears the errors of the chosen tables, and returns those that had one.
    pub fn forget_failures(&mut self, is_chosen: impl Fn(&TableName) -> bool) -> Vec<TableName> {
        let chosen = self.tables.iter_mut().filter(|(name, _)| is_chosen(name));
        chosen.filter_map(|(name, entry)| entry.error.take().map(|_| name.clone())).collect()
    }

    /// The job with all outcomes and events so far, also those of the tables that are under way.
    pub fn so_far(&self, mut job: Job, under_way: &[(&TableName, &LoadReport)]) -> Job {
        job.attempt = self.attempt;
        for (name, entry) in self.tables.iter().filter(|(name, _)| !under_way.iter().any(|(own, _)| own == name)) {
            let mut outcomes = entry.record.outcomes.clone();
            if let Some(error) = &entry.error {
                let root = outcomes.first().cloned().unwrap_or_else(|| idle(name.clone()));
                let (message, hint) = (Some(error.description()), error.hint.clone());
                let failed = TableOutcome { status: status_after(error), error: message, hint, ..root };
                outcomes.splice(..outcomes.len().min(1), [failed]);
            }
            job.tables.extend(outcomes);
            job.events.extend_from_slice(&entry.record.events);
        }
        for (_, record) in under_way {
            job.tables.extend_from_slice(&record.outcomes);
            job.events.extend_from_slice(&record.events);
        }
        job.events.extend_from_slice(&self.events);
        job
    }

    /// Stores the freshness of the tables that are `synced`.
    pub fn mark_synced(
        &mut self,
        at: Timestamp,
        destination: &mut dyn Destination,
        options: &RunOptions,
    ) -> Result<()> {
        let tables = Vec::from_iter(std::mem::take(&mut self.synced));
        if tables.is_empty() || options.dry_run {
            return Ok(());
        }
        options.retrying(|| destination.state().mark_synced(&tables, at))
    }

    pub fn report(self, job: Job) -> Report {
        let job = self.so_far(job, &[]);
        let mut report =
            Report { job, ddl: Vec::new(), errors: Vec::new(), comparisons: Vec::new(), times: Vec::new() };
        for (name, TableResult { record, error, is_culprit }) in self.tables {
            report.errors.extend(error.filter(|_| is_culprit).map(|error| error.in_table(&name)));
            report.ddl.extend(record.ddl);
            report.times.extend(record.time.map(|time| (name.clone(), time)));
            report.comparisons.extend(record.comparison.map(|comparison| (name, comparison)));
        }
        report.errors.extend(self.errors);
        report.job.end_with(&report.errors);
        report
    }
}

fn idle(name: TableName) -> TableOutcome {
    TableOutcome { name, status: Status::Succeeded, counts: Counts::default(), error: None, hint: None }
}

fn status_after(error: &Error) -> Status {
    if error.class == Class::Stopped { Status::Interrupted } else { Status::Failed }
}
