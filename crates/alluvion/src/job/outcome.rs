//! What has become of a run, and the record of one that has failed.

use alluvion_core::{Access, Destination, Error, Job, Result, Trigger};
use alluvion_engine::{Report, RunOptions};
use jiff::Timestamp;

use crate::{SyncConfig, panics};

/// What became of one sync.
#[derive(Default)]
pub struct Outcome {
    /// None if no job could start.
    pub report: Option<Report>,
    /// The record of a job that has failed before it could start.
    pub unstarted: Option<Job>,
    /// The destination lacks the job's end, as when it cannot be reached.
    pub is_unrecorded: bool,
    pub errors: Vec<Error>,
    /// For a run of some tables: the names by which the sync's tables can be chosen. None if the source could not say.
    pub table_names: Option<Vec<String>>,
}

impl Outcome {
    pub(super) fn of_errors(errors: Vec<Error>) -> Self {
        Self { errors, ..Self::default() }
    }

    /// None if there was nothing to run.
    pub fn job(&self) -> Option<&Job> {
        self.report.as_ref().map(|report| &report.job).or(self.unstarted.as_ref())
    }

    /// Puts the errors into the job's record, which it makes if there is none. It gives the record if that has changed.
    pub(super) fn note_errors(&mut self, sync: Option<&str>, options: &RunOptions) -> Option<&Job> {
        if self.errors.is_empty() || options.dry_run {
            return None;
        }
        self.errors.iter_mut().for_each(panics::explain);
        let now = Timestamp::now();
        let unstarted = || {
            let job = Job::started(&options.stamp(now), sync.map(str::to_owned));
            Job { attempt: options.attempt(), finished_at: Some(now), ..job }
        };
        let job = match &mut self.report {
            Some(report) => &mut report.job,
            None => self.unstarted.get_or_insert_with(unstarted),
        };
        let recorded = std::mem::take(&mut job.errors);
        job.end_with(&self.errors);
        (job.errors != recorded).then_some(job)
    }
}

/// The outcome of the work, whose failure is stored.
pub(super) fn recorded(sync: &SyncConfig, options: &RunOptions, work: impl FnOnce() -> Result<Outcome>) -> Outcome {
    let mut outcome = panics::contain(work).unwrap_or_else(|error| Outcome::of_errors(vec![error]));
    record_failure(sync, options, &mut outcome);
    outcome
}

/// Stores the job as failed, with the outcome's `errors`, whether it has ended already or could not start. It does nothing
/// if there are no errors, or if the record has them all. The destination must be closed.
pub(super) fn record_failure(sync: &SyncConfig, options: &RunOptions, outcome: &mut Outcome) {
    // A destination that has just failed would make the run wait again.
    let may_store = !outcome.is_unrecorded && (outcome.report.is_some() || is_in_use(sync, options));
    if let Some(job) = outcome.note_errors(sync.name.as_deref(), options) {
        let store = |destination: &mut dyn Destination| destination.history().save_job(job);
        outcome.is_unrecorded = !may_store || sync.destination.with(Access::Write, options, store).is_err();
    }
}

/// Whether a run that finds no source is recorded. A typo must leave no trace, but when the source of a project in use
/// vanishes, its history should say so.
pub(super) fn is_in_use(sync: &SyncConfig, options: &RunOptions) -> bool {
    options.trigger != Trigger::Command || (sync.name.is_some() && sync.destination.exists())
}
