//! What the tables of a job share.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use alluvion_core::names::Namespace;
use alluvion_core::{Class, Destination, Job, JobStamp, Result, Source, TableName, TableState};
use jiff::Timestamp;

use super::options::RunOptions;
use super::progress::OnProgress;
use super::report::Results;
use super::rounds::Rounds;
use super::turns::Turns;

pub struct JobContext<'a> {
    pub sync: Option<&'a str>,
    pub job: JobStamp,
    pub options: &'a RunOptions,
    pub source: &'a dyn Source,
    pub destination: &'a mut dyn Destination,
    /// The table states as they were at the start of the round.
    pub states: &'a [TableState],
    pub table_names: TableNames,
    /// When reading began for the records that are now being gathered.
    pub extracted_at: Timestamp,
    pub progress: &'a mut OnProgress<'a>,
    pub results: &'a mut Results,
    pub rounds: &'a mut Rounds,
    /// Set while other tables are loaded in parallel.
    pub turns: Option<&'a Turns>,
}

impl JobContext<'_> {
    pub fn with_states<'s>(&'s mut self, states: &'s [TableState]) -> JobContext<'s> {
        JobContext {
            job: self.job.clone(),
            destination: self.destination,
            states,
            table_names: self.table_names.share(),
            progress: self.progress,
            results: self.results,
            rounds: self.rounds,
            ..*self
        }
    }

    /// How many connections to the destination this table may have now.
    pub fn most_connections(&self) -> usize {
        self.turns.map_or_else(|| self.options.lanes(), |turns| turns.connections_each.load(Ordering::Relaxed))
    }

    pub fn lock(&mut self, tables: &[TableName]) -> Result<()> {
        self.options.stop.check()?;
        let locks: Vec<TableName> = tables.iter().map(|table| self.rounds.lock_name(table)).collect();
        if self.options.dry_run { Ok(()) } else { self.options.retrying(|| self.destination.state().lock(&locks)) }
    }
}

pub fn save_job(job: &Job, destination: &mut dyn Destination, options: &RunOptions) -> Result<()> {
    if options.dry_run {
        return Ok(());
    }
    let mut save = || destination.history().save_job(job);
    // A stopped job does not retry. Try once more anyway, since the failure may just be a connection that was lost long
    // ago.
    options.retrying(&mut save).or_else(|error| if error.class == Class::Stopped { save() } else { Err(error) })
}

/// The table names in use, by schema.
pub struct TableNames {
    pub by_schema: HashMap<String, Namespace>,
    pub max_bytes: usize,
}

impl TableNames {
    /// See [`Namespace::share`]. Only schemas that are already known are shared, which includes those of the round's
    /// tables.
    pub fn share(&self) -> Self {
        let by_schema = self.by_schema.iter().map(|(schema, names)| (schema.clone(), names.share())).collect();
        Self { by_schema, max_bytes: self.max_bytes }
    }

    pub fn of(&mut self, schema: &str) -> &mut Namespace {
        self.by_schema.entry(schema.to_lowercase()).or_insert_with(|| Namespace::new(self.max_bytes))
    }
}
