//! A sync's recent past, in a bounded amount of memory: its jobs, its tables, and the points of its chart.

use std::collections::VecDeque;

use alluvion_console::layout::{self, TableLayout};
use alluvion_core::{Destination, Error, Job, Rejected, Result, Status, TableName, TableOutcome, TableState};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

const MOST_JOBS: usize = 100;
pub const MOST_EVENTS: usize = 200;
const MOST_REJECTED: usize = 20;
const LONGEST_CONTENT: usize = 1000;
const MOST_POINTS: usize = 120;
/// The commits of a followed log share a point for this long.
const POINT_SPAN: SignedDuration = SignedDuration::from_secs(15);

#[derive(Default)]
pub struct History {
    /// The newest first.
    pub jobs: Vec<PastJob>,
    pub roots: Vec<Root>,
    pub points: VecDeque<Point>,
    pub pruned_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct PastJob {
    pub job: Job,
    /// The errors that belong to no table. A run that could not start has only these, and is not in the destination.
    pub faults: Vec<Error>,
    pub details: Details,
}

/// A list of jobs comes without their events and rejected records.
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
    /// Its own, and those of its child tables.
    pub layouts: Vec<TableLayout>,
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

    pub fn of_job(job: &Job) -> Option<Self> {
        let has_loaded = job.tables.iter().any(|table| table.status == Status::Succeeded);
        Some(Self::new(job.started_at, job.finished_at.filter(|_| has_loaded)?, changed_rows(&job.tables)))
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

impl History {
    /// Replaces any job with the same id.
    pub fn add(&mut self, mut past: PastJob) {
        past.job.events.drain(..past.job.events.len().saturating_sub(MOST_EVENTS));
        self.jobs.retain(|own| own.job.id != past.job.id);
        let at = self.jobs.partition_point(|own| own.job.started_at > past.job.started_at);
        self.jobs.insert(at, past);
        self.jobs.truncate(MOST_JOBS);
    }

    /// Adds the jobs that other processes have run.
    pub fn add_stored(&mut self, jobs: impl Iterator<Item = Job>) {
        for job in jobs.take(MOST_JOBS) {
            if !self.jobs.iter().any(|own| own.job.id == job.id && own.job.status == job.status) {
                self.add(PastJob { job, faults: Vec::new(), details: Details::Unread });
            }
        }
    }

    pub fn add_point(&mut self, point: Point, is_of_stream: bool) {
        match self.points.back_mut().filter(|last| is_of_stream && point.at < last.at + POINT_SPAN) {
            Some(last) => {
                last.rows += point.rows;
                last.latency_seconds = last.latency_seconds.max(point.latency_seconds);
            }
            None => self.points.push_back(point),
        }
        self.points.drain(..self.points.len().saturating_sub(MOST_POINTS));
    }

    /// The newest job stays.
    pub fn prune(&mut self, before: Timestamp) {
        self.jobs.truncate(self.jobs.partition_point(|past| past.job.started_at >= before).max(1));
        self.pruned_at = Some(Timestamp::now());
    }
}
