//! What has become of each table of a job.

use alluvion_core::{Class, Comparison, Counts, Error, Event, Job, Status, TableName, TableOutcome};
use indexmap::IndexMap;

use crate::RunOptions;
use crate::load::loader::{Loader, Record};

#[derive(Debug, Clone)]
pub struct Report {
    pub job: Job,
    pub ddl: Vec<String>,
    /// One for each table that failed.
    pub errors: Vec<Error>,
    /// What [`crate::tasks::verify`] has found, by root table.
    pub comparisons: Vec<(TableName, Comparison)>,
}

/// The report while it grows. A table that runs again in a later round goes on with its entry.
#[derive(Default)]
pub struct Results {
    tables: IndexMap<TableName, TableResult>,
    /// These two belong to no table's load.
    errors: Vec<Error>,
    pub events: Vec<Event>,
}

#[derive(Default)]
struct TableResult {
    record: Record,
    error: Option<Error>,
    /// False if it has only failed along with others.
    is_culprit: bool,
}

impl Results {
    /// Adds tables that succeed or fail together. A failure may name the one that caused it.
    pub fn add(&mut self, loaders: Vec<Loader<'_>>, failure: Option<(Option<usize>, Error)>, options: &RunOptions) {
        // A signal makes the destination fail in its own words.
        let failure = failure.map(|(culprit, error)| (culprit, options.stop.check().err().unwrap_or(error)));
        let is_alone = loaders.len() == 1;
        let failure =
            failure.map(|(culprit, error)| (culprit.or(is_alone.then_some(0)).map(|at| loaders[at].name), error));
        for loader in loaders {
            let (name, catalog) = (loader.name, loader.preconditions.state.catalog.clone());
            let entry = self.tables.entry(name.clone()).or_default();
            entry.record = loader.into_record();
            let outcomes = &mut entry.record.outcomes;
            let Some((culprit, error)) = &failure else {
                if outcomes.is_empty() {
                    outcomes.extend((0..catalog.tables.len()).map(|at| idle(catalog.name_of(at))));
                }
                continue;
            };
            entry.is_culprit = *culprit == Some(name);
            entry.error = Some(match (culprit, outcomes.first().map(|outcome| outcome.counts.read)) {
                (Some(other), _) if *other != name => {
                    error.clone().within(format!("table {other}, which commits with it"))
                }
                (_, Some(read @ 1..)) => {
                    let message = format!("{error} (the {read} records of earlier steps are committed)");
                    Error { message, ..error.clone() }
                }
                _ => error.clone(),
            });
        }
        self.errors.extend(failure.filter(|(culprit, _)| culprit.is_none()).map(|(_, error)| error));
    }

    /// Gives a loader the record that its table has from earlier rounds.
    pub fn hand_back(&mut self, loader: &mut Loader<'_>) {
        if let Some(entry) = self.tables.get(loader.name) {
            loader.done = entry.record.clone();
        }
    }

    /// Gives the tables that had failed, of those chosen.
    pub fn forget_failures(&mut self, is_chosen: impl Fn(&TableName) -> bool) -> Vec<TableName> {
        let chosen = self.tables.iter_mut().filter(|(name, _)| is_chosen(name));
        chosen.filter_map(|(name, entry)| entry.error.take().map(|_| name.clone())).collect()
    }

    /// The job with all outcomes and events so far, also those of the tables that are under way.
    pub fn so_far(&self, mut job: Job, loaders: &[Loader<'_>]) -> Job {
        for (name, entry) in self.tables.iter().filter(|(name, _)| !loaders.iter().any(|loader| loader.name == *name)) {
            let mut outcomes = entry.record.outcomes.clone();
            if let Some(error) = &entry.error {
                let root = outcomes.first().cloned().unwrap_or_else(|| idle(name.clone()));
                let (message, hint) = (Some(error.message.clone()), error.hint.clone());
                let failed = TableOutcome { status: status_after(error), error: message, hint, ..root };
                outcomes.splice(..outcomes.len().min(1), [failed]);
            }
            job.tables.extend(outcomes);
            job.events.extend_from_slice(&entry.record.events);
        }
        for loader in loaders {
            job.tables.extend_from_slice(&loader.done.outcomes);
            job.events.extend_from_slice(&loader.done.events);
        }
        job.events.extend_from_slice(&self.events);
        job
    }

    pub fn report(self, job: Job) -> Report {
        let job = self.so_far(job, &[]);
        let mut report = Report { job, ddl: Vec::new(), errors: Vec::new(), comparisons: Vec::new() };
        for (name, TableResult { record, error, is_culprit }) in self.tables {
            report.errors.extend(error.filter(|_| is_culprit).map(|error| error.in_table(&name)));
            report.ddl.extend(record.ddl);
            report.comparisons.extend(record.comparison.map(|comparison| (name, comparison)));
        }
        report.errors.extend(self.errors);
        let stopped = report.errors.iter().find(|error| error.class == Class::Stopped);
        report.job.status = stopped.or(report.errors.last()).map_or(Status::Succeeded, status_after);
        report
    }
}

fn idle(name: TableName) -> TableOutcome {
    TableOutcome { name, status: Status::Succeeded, counts: Counts::default(), error: None, hint: None }
}

fn status_after(error: &Error) -> Status {
    if error.class == Class::Stopped { Status::Interrupted } else { Status::Failed }
}
