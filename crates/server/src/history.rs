//! A sync's recent past, in a bounded amount of memory: its jobs, its tables, and the points of its chart.

use std::collections::VecDeque;

use alluvion_console::layout::{self, TableLayout};
use alluvion_core::{Destination, Event, Job, Rejected, Result, Status, TableName, TableOutcome, TableState};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub const MOST_JOBS: usize = 100;
pub const MOST_EVENTS: usize = 200;
const MOST_REJECTED: usize = 20;
const LONGEST_CONTENT: usize = 1000;
const MOST_CHANGES: usize = 20;
const MOST_POINTS: usize = 120;
/// The commits of a followed log share a point for this long.
const POINT_SPAN: SignedDuration = SignedDuration::from_secs(15);

#[derive(Default)]
pub struct History {
    /// The newest first.
    pub jobs: Vec<PastJob>,
    pub roots: Vec<Root>,
    /// The chart's points for a followed log. Other syncs take theirs from their jobs.
    stream_points: VecDeque<Point>,
    pub pruned_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct PastJob {
    pub job: Job,
    pub details: Details,
    /// The destination could not be reached, so only this server knows how the job has ended.
    pub is_unrecorded: bool,
}

/// A list of jobs comes without their warnings and rejected records.
#[derive(Clone)]
pub enum Details {
    Unread,
    BeingRead,
    Read(Vec<(TableName, Rejected)>),
}

#[derive(Serialize)]
pub struct Root {
    pub source_table: String,
    #[serde(flatten)]
    pub name: TableName,
    pub mode: alluvion_core::Mode,
    pub extracted_at: Timestamp,
    pub loaded_at: Timestamp,
    /// The layouts of the root table and its child tables.
    pub layouts: Vec<TableLayout>,
    #[serde(skip)]
    names: Vec<TableName>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    pub at: Timestamp,
    /// Inserted, updated and deleted.
    pub rows: u64,
    pub latency_seconds: f64,
}

impl Point {
    pub fn new(extracted_at: Timestamp, loaded_at: Timestamp, rows: u64) -> Self {
        Self { at: loaded_at, rows, latency_seconds: loaded_at.duration_since(extracted_at).as_secs_f64().max(0.0) }
    }

    fn of_job(job: &Job) -> Option<Self> {
        let has_loaded = job.tables.iter().any(|table| table.status == Status::Succeeded);
        Some(Self::new(job.attempted_at(), job.finished_at.filter(|_| has_loaded)?, changed_rows(&job.tables)))
    }
}

pub fn changed_rows(outcomes: &[TableOutcome]) -> u64 {
    outcomes.iter().map(|outcome| outcome.counts.inserted + outcome.counts.updated + outcome.counts.deleted).sum()
}

pub fn roots_of(states: &[TableState], sync: &str) -> Vec<Root> {
    let root = |state: &TableState| {
        let sync_state = state.sync_state(Some(sync))?;
        Some(Root {
            source_table: sync_state.source_table.clone(),
            name: state.name(),
            mode: sync_state.mode,
            extracted_at: sync_state.extracted_at,
            loaded_at: sync_state.loaded_at,
            layouts: layout::of_catalog(&state.catalog, sync_state.mode),
            names: state.catalog.names().collect(),
        })
    };
    states.iter().filter_map(root).collect()
}

pub fn read_details(job: &Job, destination: &mut dyn Destination) -> Result<Details> {
    let has_rejected = job.counts().rejected > 0;
    let mut records = if has_rejected { destination.history().rejected(&job.id, MOST_REJECTED)? } else { Vec::new() };
    for content in records.iter_mut().filter_map(|(_, record)| record.content.as_mut()) {
        *content = content.chars().take(LONGEST_CONTENT).collect();
    }
    Ok(Details::Read(records))
}

impl Root {
    /// The latest schema changes of this table and its children, newest first. `jobs` must be newest first too.
    pub fn changes<'j>(&self, jobs: impl Iterator<Item = &'j Job>) -> Vec<&'j Event> {
        let events = jobs.flat_map(|job| job.events.iter().rev());
        events
            .filter(|event| !event.kind.is_warning() && self.names.contains(&event.table))
            .take(MOST_CHANGES)
            .collect()
    }
}

impl History {
    /// Replaces any job with the same id.
    pub fn add(&mut self, past: PastJob) {
        self.insert(past);
        self.trim();
    }

    fn insert(&mut self, mut past: PastJob) {
        past.job.events.drain(..past.job.events.len().saturating_sub(MOST_EVENTS));
        self.jobs.retain(|own| own.job.id != past.job.id);
        let at = self.jobs.partition_point(|own| own.job.attempted_at() > past.job.attempted_at());
        self.jobs.insert(at, past);
    }

    fn trim(&mut self) {
        let landmarks = Job::landmarks(self.jobs.iter().map(|past| &past.job));
        let older = self.jobs.split_off(MOST_JOBS.min(self.jobs.len()));
        self.jobs.extend(older.into_iter().filter(|past| landmarks.contains(&past.job.id)));
    }

    /// Whether a stored job is unknown here, or has got further.
    pub fn lacks(&self, stored: &Job) -> bool {
        let Some(PastJob { job, .. }) = self.jobs.iter().find(|own| own.job.id == stored.id) else { return true };
        let stage = |job: &Job| (job.attempted_at(), job.finished_at, job.status != Status::Running, job.errors.len());
        stage(stored) > stage(job) || (job.status == Status::Running && stored.counts() != job.counts())
    }

    /// Replaces the history with the destination's. Keeps the jobs that a read begun at `began` could not have seen.
    pub fn replace(&mut self, jobs: Vec<Job>, mut roots: Vec<Root>, began: Timestamp) {
        let is_later = |job: &Job| job.finished_at.is_some_and(|end| end >= began);
        self.jobs.retain(|own| own.is_unrecorded || is_later(&own.job) || jobs.iter().any(|job| job.id == own.job.id));
        for job in jobs {
            if self.lacks(&job) {
                self.insert(PastJob { job, details: Details::Unread, is_unrecorded: false });
            }
        }
        self.trim();
        std::mem::swap(&mut self.roots, &mut roots);
        roots.into_iter().filter(|root| root.loaded_at >= began).for_each(|root| self.add_root(root));
    }

    pub fn add_root(&mut self, root: Root) {
        match self.roots.iter_mut().find(|own| own.name == root.name) {
            Some(own) => *own = root,
            None => self.roots.push(root),
        }
    }

    pub fn add_stream_point(&mut self, point: Point) {
        match self.stream_points.back_mut().filter(|last| point.at < last.at + POINT_SPAN) {
            Some(last) => {
                last.rows += point.rows;
                last.latency_seconds = last.latency_seconds.max(point.latency_seconds);
            }
            None => self.stream_points.push_back(point),
        }
        self.stream_points.drain(..self.stream_points.len().saturating_sub(MOST_POINTS));
    }

    /// The oldest first.
    pub fn points(&self, follows: bool) -> Vec<Point> {
        if follows {
            return self.stream_points.iter().copied().collect();
        }
        self.jobs.iter().take(MOST_JOBS).rev().filter_map(|past| Point::of_job(&past.job)).collect()
    }
}
