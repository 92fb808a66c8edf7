//! What the tables of a job share.

use std::collections::HashMap;

use alluvion_core::names::Namespace;
use alluvion_core::{Destination, Job, JobStamp, Result, Source, TableName, TableState};
use jiff::Timestamp;

use super::options::RunOptions;
use super::progress::Progress;
use super::report::Results;
use super::rounds::Rounds;

pub struct JobContext<'a> {
    pub sync: Option<&'a str>,
    pub job: JobStamp,
    pub options: &'a RunOptions,
    pub source: &'a dyn Source,
    pub destination: &'a mut dyn Destination,
    /// As they were at the round's start.
    pub states: &'a [TableState],
    pub table_names: TableNames,
    /// When the reading of what is now being gathered began.
    pub extracted_at: Timestamp,
    pub progress: &'a mut dyn FnMut(Progress<'_>),
    pub results: &'a mut Results,
    pub rounds: &'a mut Rounds,
}

impl JobContext<'_> {
    pub fn lock(&mut self, tables: &[TableName]) -> Result<()> {
        self.options.stop.check()?;
        if self.options.dry_run { Ok(()) } else { self.options.retrying(|| self.destination.state().lock(tables)) }
    }
}

pub fn save_job(job: &Job, destination: &mut dyn Destination, options: &RunOptions) -> Result<()> {
    if options.dry_run { Ok(()) } else { options.retrying(|| destination.history().save_job(job)) }
}

/// The table names in use, by schema.
pub struct TableNames {
    pub by_schema: HashMap<String, Namespace>,
    pub max_bytes: usize,
}

impl TableNames {
    pub fn of(&mut self, schema: &str) -> &mut Namespace {
        self.by_schema.entry(schema.to_lowercase()).or_insert_with(|| Namespace::new(self.max_bytes))
    }
}
