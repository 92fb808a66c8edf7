//! What a job tells its watchers as it happens, since a job that follows a log may never reach its final report.

use std::fmt;
use std::sync::Arc;

use alluvion_core::{Error, Event, JobStamp, Position, TableName, TableOutcome, TableState};
use jiff::Timestamp;

#[derive(Debug, Clone, Copy)]
pub enum Milestone<'a> {
    Started(&'a JobStamp),
    /// A load of one root table has committed.
    Committed {
        /// The outcomes of the root and its child tables, for the whole job so far.
        outcomes: &'a [TableOutcome],
        events: &'a [Event],
        state: &'a TableState,
        /// Schema changes in a first load do not count as drift.
        is_first_load: bool,
        /// When reading began for the load's records.
        extracted_at: Timestamp,
    },
    /// A table has failed in a job that follows a log. The job continues without it.
    Failed(&'a TableName, &'a Error),
    /// A table that had failed has been loaded, or has left the sync.
    Recovered(&'a TableName),
    /// The log's stream begins here.
    Streaming(&'a Position),
    /// The followed tables hold every change up to this time.
    UpToDate(Timestamp),
    /// A followed log has had a transient error, and will be retried.
    Retrying(&'a Error),
}

type Watcher = Arc<dyn Fn(Milestone<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Watchers(Vec<Watcher>);

impl Watchers {
    pub fn add(&mut self, watcher: impl Fn(Milestone<'_>) + Send + Sync + 'static) {
        self.0.push(Arc::new(watcher));
    }

    pub(crate) fn tell(&self, milestone: Milestone<'_>) {
        self.0.iter().for_each(|watcher| watcher(milestone));
    }
}

impl fmt::Debug for Watchers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} watchers", self.0.len())
    }
}
