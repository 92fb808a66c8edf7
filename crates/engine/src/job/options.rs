//! The settings of a job as a whole. Each table has its own besides.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use alluvion_core::{
    Attempt, ByteSize, Extract, JobScope, JobStamp, Range, Result, Retry, Stop, SyncState, Table, Trigger,
};
use jiff::Timestamp;

use super::memory::{self, Budget};
use crate::Watchers;

#[derive(Debug, Clone)]
pub struct SyncSpec {
    /// The sync's name in its project; none for `alluvion sync`.
    pub name: Option<String>,
    pub tables: Vec<Table>,
}

#[derive(Debug, Clone)]
pub struct RunOptions {
    /// What started the job, for its record.
    pub trigger: Trigger,
    /// Lets the caller choose the id in advance. A job that continues an unfinished first load keeps the earlier job's
    /// id instead.
    pub job_id: Option<String>,
    /// See [`Attempt::awaits_hooks`].
    pub awaits_hooks: bool,
    pub dry_run: bool,
    pub full_refresh: bool,
    /// The source tables to run; empty for all. Other tables of the same log keep their position in it.
    pub tables: Vec<String>,
    /// The source tables that get a full refresh, if not all do.
    pub refreshed: Vec<String>,
    /// Only the rows in this range of the cursor are read and merged. `fields` is replaced by each table's cursor.
    pub backfill: Option<Range>,
    /// For a catch-up run. A table that appends a full extract is skipped if a job has loaded it since this time.
    pub appended_since: Option<Timestamp>,
    pub allow_mass_delete: bool,
    /// Allows a table to lose its earlier versions.
    pub drop_history: bool,
    /// Follow the change log until a stop is requested.
    pub follow: bool,
    /// Runs only this shard's tables. They get the same names as in a run of all tables.
    pub shard: Option<crate::Shard>,
    pub memory: ByteSize,
    /// The most tables that are loaded at once, and the most connections that read or write one. Default: up to 8 tables,
    /// and what suits the cores.
    pub parallel: Option<NonZeroUsize>,
    pub stop: Stop,
    /// A run that commits in steps does so at the first checkpoint after this much of the source.
    pub step_size: ByteSize,
    /// The wait before the first retry of a transient error.
    pub first_wait: Duration,
    pub watchers: Watchers,
    /// See [`alluvion_core::OpenOptions::helper_program`]. Default: none, so that no helper is started.
    pub helper_program: Option<PathBuf>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            trigger: Trigger::Command,
            job_id: None,
            awaits_hooks: false,
            dry_run: false,
            full_refresh: false,
            tables: Vec::new(),
            refreshed: Vec::new(),
            backfill: None,
            appended_since: None,
            allow_mass_delete: false,
            drop_history: false,
            follow: false,
            shard: None,
            memory: ByteSize::mib(512),
            parallel: None,
            stop: Stop::default(),
            step_size: ByteSize::mib(128),
            first_wait: Duration::from_millis(500),
            watchers: Watchers::default(),
            helper_program: None,
        }
    }
}

impl RunOptions {
    pub const LEAST_MEMORY: ByteSize = ByteSize::mib(128);

    /// The share of the memory for a destination that runs in this process.
    pub fn destination_memory(&self) -> ByteSize {
        Budget::new(self.memory).destination
    }

    /// Repeats work while it fails with a transient error.
    pub fn retrying<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.retry().run(work)
    }

    /// Whether the job runs only some `tables`, or only the `refreshed` ones. A refresh in a followed log runs all
    /// tables.
    pub fn is_partial(&self) -> bool {
        !self.tables.is_empty() || (!self.refreshed.is_empty() && !self.follow)
    }

    /// The stamp of a new job with these options.
    pub fn stamp(&self, started_at: Timestamp) -> JobStamp {
        JobStamp { id: self.job_id.clone().unwrap_or_else(|| crate::value::ids::new_job(started_at)), started_at }
    }

    /// The trigger and scope to record for a job with these options.
    pub fn attempt(&self) -> Attempt {
        let scope = match self.backfill {
            Some(_) => JobScope::Backfill,
            None if self.is_partial() || self.shard.is_some() => JobScope::SomeTables,
            None => JobScope::AllTables,
        };
        Attempt {
            trigger: Some(self.trigger),
            scope: Some(scope),
            awaits_hooks: self.awaits_hooks,
            ..Attempt::default()
        }
    }

    pub(crate) fn chooses(&self, table: &Table) -> bool {
        self.tables.is_empty() || self.tables.contains(&table.source.name)
    }

    pub(crate) fn lanes(&self) -> usize {
        const USUAL: usize = 8;
        self.parallel.map_or(USUAL, usize::from).min(memory::most_lanes(self.memory))
    }

    /// How many steps of a first load may be written at once.
    pub(crate) fn step_writers(&self) -> usize {
        const USUAL: usize = 4;
        const MOST: usize = 8;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.parallel.map_or(cores.min(USUAL), usize::from).min(MOST)
    }

    pub(crate) fn refreshes(&self, table: &Table) -> bool {
        self.full_refresh || self.refreshed.contains(&table.source.name)
    }

    pub(crate) fn reads_whole(&self, table: &Table) -> bool {
        table.extract == Extract::Full || self.refreshes(table)
    }

    pub(crate) fn would_repeat(&self, table: &Table, sync_state: &SyncState) -> bool {
        table.mode.appends()
            && table.extract == Extract::Full
            && sync_state.unfinished.is_none()
            && !self.refreshes(table)
            && self.appended_since.is_some_and(|since| sync_state.extracted_at >= since)
    }

    pub fn retry(&self) -> Retry<'_> {
        Retry { first_wait: self.first_wait, stop: &self.stop }
    }
}
