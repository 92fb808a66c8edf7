//! Adds the outcome of each table to its job's report.

use alluvion_core::{Error, Event, EventKind, Job, Result, TableName};
use jiff::Timestamp;

use super::loader::Loader;
use crate::Milestone;
use crate::job::context::{JobContext, save_job};
use crate::job::progress::announce;
use crate::job::report::{Fault, TableReport};

impl JobContext<'_> {
    /// Reports tables that succeed or fail together. A failure may name the one that caused it.
    pub fn report(&mut self, loaders: Vec<Loader<'_>>, failure: Option<Fault>) {
        let failure = failure.map(|(culprit, error)| match culprit.and_then(|at| loaders.get(at)) {
            Some(loader) => (culprit, loader.table.with_refresh_hint(error)),
            None => (culprit, error),
        });
        self.results.add(loaders.into_iter().map(record_of).collect(), failure, self.options);
    }

    /// Reports the failure of a single table. A job that follows a log announces it at once, and retries the table
    /// later.
    pub fn fail(&mut self, loader: Loader<'_>, error: Error) {
        let (name, is_told) = (loader.name, self.options.follow && !self.options.stop.is_requested());
        let error = loader.table.with_refresh_hint(error);
        self.rounds.note_failure(name, &error);
        if is_told {
            self.options.watchers.tell(Milestone::Failed(name, &error.clone().in_table(name)));
        }
        self.report(vec![loader], Some((Some(0), error)));
    }

    /// Adds a warning about no particular table. A job that follows a log shows it at once.
    pub fn warn_of_sync(&mut self, message: String) {
        if self.results.events.iter().any(|event| event.message == message) {
            return;
        }
        if self.options.follow {
            announce(self.progress, &TableName::default(), message.clone());
        }
        self.results.events.push(Event::new(EventKind::Warning, TableName::default(), None, message));
    }

    /// Notes that the table has been loaded, which clears any failure from an earlier round.
    pub fn note_loaded(&mut self, loader: &Loader<'_>) {
        self.rounds.note_loaded(loader.name, loader.table);
        if !self.results.forget_failures(|table| table == loader.name).is_empty() {
            self.options.watchers.tell(Milestone::Recovered(loader.name));
        }
    }

    /// Notes that the table and its child tables now match their source, for their freshness.
    pub fn note_synced(&mut self, loader: &Loader<'_>) {
        let state = &loader.preconditions.state;
        self.results.synced.extend(state.catalog.names().filter(|_| state.version > 0));
    }

    /// Stores the tables' freshness now, for a job that follows a log. Other jobs do this when they end.
    pub fn mark_synced(&mut self, at: Timestamp) -> Result<()> {
        self.results.mark_synced(at, self.destination, self.options)
    }

    /// Records the job as it stands, with the tables that are under way.
    pub fn save_job(&mut self, loaders: &[Loader<'_>]) -> Result<()> {
        let under_way: Vec<_> = loaders.iter().map(|loader| (loader.name, &loader.done)).collect();
        let job = self.results.so_far(Job::started(&self.job, self.sync.map(str::to_owned)), &under_way);
        save_job(&job, self.destination, self.options)
    }
}

/// The table's report. It includes the warnings that no load has stored, since they may explain a failure.
fn record_of(loader: Loader<'_>) -> TableReport {
    let (mut record, catalog) = (loader.done, loader.preconditions.state.catalog);
    record.events.extend(loader.preconditions.events.into_iter().filter(|event| event.kind == EventKind::Warning));
    TableReport { tables: [loader.name.clone()].into_iter().chain(catalog.names().skip(1)).collect(), record }
}
