//! A Singer target as a destination. It cannot be asked what it holds, so catalogs and positions are kept in a local
//! file, which is written once the target has taken a load. After a crash between the two, it gets that load again.

mod messages;
mod transaction;

use std::fs::File;
use std::path::PathBuf;

use alluvion_core::{
    Context, Destination, Error, Head, Job, Journal, Limits, LoadPlan, LogHead, Rejected, Result, Stop, StoredColumn,
    TableName, Transaction,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::client::{Program, replace_file};

const FORMAT: u32 = 1;
const MOST_JOBS: usize = 100;
/// The schema whose tables are streams of their own bare names.
const NO_SCHEMA: &str = "singer";

pub struct Relay {
    program: Program,
    path: PathBuf,
    state: State,
    stop: Stop,
    /// Held by a writer.
    _lock: Option<File>,
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct State {
    format: u32,
    heads: Vec<Head>,
    logs: Vec<LogHead>,
    /// The newest first.
    jobs: Vec<Job>,
}

impl Relay {
    pub fn open(program: Program, path: PathBuf, writes: bool, stop: Stop) -> Result<Self> {
        let lock = writes.then(|| Self::take_lock(&path)).transpose()?;
        let shown = || format!("the state file {}", path.display());
        let state = match path.exists().then(|| std::fs::read(&path)).transpose().within(shown)? {
            None => State { format: FORMAT, ..State::default() },
            Some(json) => {
                serde_json::from_slice(&json).ok().filter(|state: &State| state.format == FORMAT).ok_or_else(|| {
                    Error::conflict(format!("{} was not written by this release of Alluvion", shown()))
                        .hint("name another with `state`")
                })?
            }
        };
        Ok(Self { program, path, state, stop, _lock: lock })
    }

    fn take_lock(path: &std::path::Path) -> Result<File> {
        let path = path.with_added_extension("lock");
        let file = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| File::create(&path))
            .within(|| format!("cannot write {}", path.display()))?;
        let busy = |_| {
            Error::conflict(format!("another run holds {}", path.display()))
                .hint("let it finish, or stop it, and try again")
        };
        file.try_lock().map(|()| file).map_err(busy)
    }

    fn change(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state.clone();
        change(&mut state);
        replace_file(&self.path, &serde_json::to_string(&state).map_err(|error| Error::bug(error.to_string()))?)?;
        self.state = state;
        Ok(())
    }
}

impl State {
    fn put_head(&mut self, head: &Head) {
        self.heads.retain(|stored| stored.name() != head.name());
        self.heads.push(head.clone());
    }
}

impl Destination for Relay {
    fn limits(&self) -> Limits {
        Limits { is_relay: true, takes_only_text: true, ..Limits::usual(NO_SCHEMA) }
    }

    fn heads(&mut self) -> Result<Vec<Head>> {
        Ok(self.state.heads.clone())
    }

    fn head(&mut self, table: &TableName) -> Result<Option<Head>> {
        Ok(self.state.heads.iter().find(|head| head.name() == *table).cloned())
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        Ok(self.head(table)?.map(|head| head.catalog.root().columns.iter().map(StoredColumn::of).collect()))
    }

    fn logs(&mut self) -> Result<Vec<LogHead>> {
        Ok(self.state.logs.clone())
    }

    fn check(&mut self, _: &[&str]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    fn lock(&mut self, _: &[TableName]) -> Result<()> {
        Ok(())
    }

    fn begin<'a>(&'a mut self, plans: &'a [LoadPlan]) -> Result<Box<dyn Transaction + 'a>> {
        Ok(Box::new(transaction::Delivery::new(self, plans)))
    }

    fn advance(&mut self, head: &Head) -> Result<()> {
        self.change(|state| state.put_head(head))
    }

    fn remove(&mut self, head: &Head) -> Result<()> {
        self.change(|state| state.heads.retain(|stored| stored.name() != head.name()))
    }

    fn remove_log(&mut self, log: &LogHead) -> Result<()> {
        self.change(|state| state.logs.retain(|stored| stored.id != log.id))
    }

    fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Journal for Relay {
    fn save_job(&mut self, job: &Job) -> Result<()> {
        self.change(|state| {
            state.jobs.retain(|stored| stored.id != job.id);
            state.jobs.insert(0, job.clone());
            state.jobs.truncate(MOST_JOBS);
        })
    }

    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>> {
        Ok(self.state.jobs.iter().take(limit).map(|job| Job { events: Vec::new(), ..job.clone() }).collect())
    }

    fn job(&mut self, id: &str) -> Result<Option<Job>> {
        Ok(self.state.jobs.iter().find(|job| job.id == id).cloned())
    }

    fn rejected(&mut self, _: &str, _: usize) -> Result<Vec<(TableName, Rejected)>> {
        Ok(Vec::new())
    }

    /// It keeps only its newest jobs in any case.
    fn prune(&mut self, _: &[&str], _: Timestamp) -> Result<()> {
        Ok(())
    }
}
