//! `after` for a job that follows a log, and so does not end: it runs once, when the log has first caught up.

use std::sync::{Arc, Mutex};

use alluvion_core::{Result, Status, TableOutcome, locked};
use alluvion_engine::{Milestone, RunOptions};

use super::{Hook, JobFacts};

#[derive(Clone, Default)]
pub struct AfterCatchUp(Arc<Mutex<SoFar>>);

#[derive(Default)]
struct SoFar {
    id: String,
    tables: Vec<TableOutcome>,
    has_failure: bool,
    result: Option<Result<()>>,
}

impl AfterCatchUp {
    /// The log waits for the hooks, so that they can open a DuckDB file. If one fails, the job is stopped.
    pub fn watch(hooks: &[Hook], sync: &str, earlier: Vec<TableOutcome>, options: &mut RunOptions) -> Self {
        let (watcher, hooks, sync, of_hooks) = (Self::default(), hooks.to_vec(), sync.to_owned(), options.clone());
        options.stop = options.stop.child();
        let (own, stop) = (watcher.clone(), options.stop.clone());
        options.watchers.add(move |milestone| {
            let so_far = &mut *locked(&own.0);
            match milestone {
                _ if so_far.result.is_some() => {}
                Milestone::Started(job) => so_far.id.clone_from(&job.id),
                Milestone::Committed { outcomes, .. } => {
                    so_far.tables.retain(|earlier| outcomes.iter().all(|outcome| outcome.name != earlier.name));
                    so_far.tables.extend_from_slice(outcomes);
                }
                Milestone::Failed(..) => so_far.has_failure = true,
                Milestone::UpToDate(_) => {
                    let status = if so_far.has_failure { Status::Failed } else { Status::Succeeded };
                    let changed = super::changed(earlier.iter().chain(&so_far.tables));
                    let job = JobFacts { sync: &sync, id: &so_far.id, status, changed };
                    so_far.result = Some(super::run(&hooks, &job, &of_hooks).inspect_err(|_| stop.request()));
                }
                Milestone::Recovered(_) | Milestone::Streaming(_) | Milestone::Retrying(_) => {}
            }
        });
        watcher
    }

    /// None if they have not run.
    pub fn result(&self) -> Option<Result<()>> {
        locked(&self.0).result.clone()
    }
}
