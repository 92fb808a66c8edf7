//! A Singer target as a destination. It cannot be asked what it holds, so catalogs and positions are kept in a local
//! file, which is written once the target has taken a load. After a crash between the two, it gets that load again.

mod messages;
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use alluvion_core::{
    Access, Capabilities, Commit, CommitScope, Context, Destination, DestinationConfig, Error, Job, JobStore, Location,
    OpenOptions, QueryOutput, Rejected, Result, RowAccess, SharedCheckpoint, StateStore, Status, Stop, StoredColumn,
    TableName, TableState, TableWriter, replace_file,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::client::Program;

const FORMAT: u32 = 1;
const MOST_JOBS: usize = 100;
/// The schema whose tables are streams of their own bare names.
const NO_SCHEMA: &str = "singer";

pub struct TargetConfig {
    pub program: Program,
    /// The path of its [`StateFile`].
    pub state: PathBuf,
}

impl DestinationConfig for TargetConfig {
    fn location(&self) -> Location {
        Location::File(self.state.clone())
    }

    fn row_access(&self) -> RowAccess {
        RowAccess::Forward
    }

    fn open(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Destination>> {
        let (program, path) = (self.program.clone(), self.state.clone());
        let lock = (options.access == Access::Write).then(|| take_lock(&path)).transpose()?;
        let file = StateFile::read(&path)?;
        Ok(Box::new(SingerDestination { program, path, file, stop: options.retry.stop.clone(), _lock: lock }))
    }

    fn query(&self, _: &str, _: &OpenOptions<'_>, _: &mut dyn QueryOutput) -> Result<()> {
        Err(Error::config("a Singer target cannot be queried"))
    }
}

impl fmt::Display for TargetConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.name().fmt(f)
    }
}

fn take_lock(path: &Path) -> Result<File> {
    let path = path.with_added_extension("lock");
    let create = || path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(&path));
    let file = create().within(|| format!("cannot write {}", path.display()))?;
    let busy = |_| {
        Error::conflict(format!("another run holds {}", path.display()))
            .hint("let it finish, or stop it, and try again")
    };
    file.try_lock().map(|()| file).map_err(busy)
}

struct SingerDestination {
    program: Program,
    path: PathBuf,
    file: StateFile,
    stop: Stop,
    /// The state file's lock, which only a writer holds.
    _lock: Option<File>,
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct StateFile {
    format: u32,
    #[serde(rename = "heads")]
    states: Vec<TableState>,
    #[serde(rename = "logs")]
    checkpoints: Vec<SharedCheckpoint>,
    /// The newest first.
    jobs: Vec<Job>,
    /// By stream, how many rows the target has at least. After a full extract, that is all of them.
    #[serde(default)]
    live_rows: BTreeMap<String, u64>,
}

impl SingerDestination {
    fn change(&mut self, change: impl FnOnce(&mut StateFile)) -> Result<()> {
        let mut file = self.file.clone();
        change(&mut file);
        replace_file(&self.path, &serde_json::to_string(&file).map_err(|error| Error::bug(error.to_string()))?)?;
        self.file = file;
        Ok(())
    }
}

impl StateFile {
    fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self { format: FORMAT, ..Self::default() });
        }
        let shown = || format!("the state file {}", path.display());
        let json = std::fs::read(path).within(shown)?;
        serde_json::from_slice::<Self>(&json).ok().filter(|file| file.format == FORMAT).ok_or_else(|| {
            Error::conflict(format!("{} was not written by this release of Alluvion", shown()))
                .hint("name another with `state`")
        })
    }

    fn put_state(&mut self, state: &TableState) {
        self.states.retain(|stored| stored.name() != state.name());
        self.states.push(state.clone());
    }
}

impl Destination for SingerDestination {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            rows: RowAccess::Forward,
            commits: CommitScope::OneTable,
            takes_only_text: true,
            ..Capabilities::usual(NO_SCHEMA)
        }
    }

    fn tables(&mut self) -> &mut dyn TableWriter {
        self
    }

    fn state(&mut self) -> &mut dyn StateStore {
        self
    }

    fn history(&mut self) -> &mut dyn JobStore {
        self
    }
}

impl TableWriter for SingerDestination {
    fn commit(&mut self, commit: Commit<'_>) -> Result<()> {
        transaction::run(self, commit)
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        Ok(self.table_state(table)?.map(|state| state.catalog.root().columns.iter().map(StoredColumn::of).collect()))
    }

    fn remove(&mut self, state: &TableState) -> Result<()> {
        self.change(|file| {
            file.states.retain(|stored| stored.name() != state.name());
            file.live_rows.remove(&messages::stream(state.name()));
        })
    }
}

impl StateStore for SingerDestination {
    fn table_states(&mut self) -> Result<Vec<TableState>> {
        Ok(self.file.states.clone())
    }

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>> {
        Ok(self.file.checkpoints.clone())
    }

    fn advance(&mut self, state: &TableState) -> Result<()> {
        self.change(|file| file.put_state(state))
    }

    fn remove_checkpoint(&mut self, checkpoint: &SharedCheckpoint) -> Result<()> {
        self.change(|file| file.checkpoints.retain(|stored| stored.id != checkpoint.id))
    }
}

impl JobStore for SingerDestination {
    fn save_job(&mut self, job: &Job) -> Result<()> {
        self.change(|file| {
            file.jobs.retain(|stored| stored.id != job.id);
            // This writer has the file's lock, so no other job is running.
            for other in file.jobs.iter_mut().filter(|other| other.status == Status::Running) {
                other.status = Status::Interrupted;
            }
            file.jobs.insert(0, job.clone());
            file.jobs.sort_by_key(|job| std::cmp::Reverse(job.attempted_at()));
            Job::keep_newest(&mut file.jobs, MOST_JOBS);
        })
    }

    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>> {
        Ok(self.file.jobs.iter().take(limit).map(|job| Job { events: Vec::new(), ..job.clone() }).collect())
    }

    fn jobs_of_sync(&mut self, sync: &str, limit: usize) -> Result<Vec<Job>> {
        let own = self.file.jobs.iter().filter(|job| job.sync.as_deref() == Some(sync));
        let mut jobs = own.cloned().map(Job::without_warnings).collect();
        Job::keep_newest(&mut jobs, limit);
        Ok(jobs)
    }

    fn job(&mut self, id: &str) -> Result<Option<Job>> {
        Ok(self.file.jobs.iter().find(|job| job.id == id).cloned())
    }

    fn rejected(&mut self, _: &str, _: usize) -> Result<Vec<(TableName, Rejected)>> {
        Ok(Vec::new())
    }

    /// Nothing to rename: the file keeps only its newest jobs anyway.
    fn rename_sync(&mut self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    fn prune(&mut self, _: &[&str], _: Timestamp) -> Result<()> {
        Ok(())
    }
}
