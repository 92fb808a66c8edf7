//! `status`: for each table, how fresh it is and how its last job went.

use alluvion_core::{Counts, Destination, Feed, Head, Job, Mode, Status, Stop, TableName, TableOutcome};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::args::StatusArgs;
use crate::failure::Result;
use crate::output::{Console, Grid, summary, time, time_between, word};
use crate::plan::Plan;
use crate::scope::{Scope, Target};

/// One sync's use of one root table.
#[derive(Debug, Default, Serialize)]
struct Row {
    sync: Option<String>,
    destination: String,
    schema: Option<String>,
    table: Option<String>,
    source_table: Option<String>,
    origin: Option<String>,
    mode: Option<Mode>,
    /// Of the last job that committed.
    extracted_at: Option<Timestamp>,
    loaded_at: Option<Timestamp>,
    age_seconds: Option<i64>,
    /// Of the last job that tried.
    status: String,
    job_id: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    error: Option<String>,
    hint: Option<String>,
}

impl Row {
    fn new(target: &Target, sync: Option<&str>, name: Option<&TableName>) -> Self {
        Self {
            sync: sync.map(str::to_owned),
            destination: target.destination.to_string(),
            schema: name.map(|name| name.schema.clone()),
            table: name.map(|name| name.table.clone()),
            status: "never_run".to_owned(),
            ..Self::default()
        }
    }

    fn fed_by(self, feed: &Feed) -> Self {
        Self {
            source_table: Some(feed.source_table.clone()),
            origin: Some(feed.origin.clone()),
            mode: Some(feed.mode),
            extracted_at: Some(feed.extracted_at),
            loaded_at: Some(feed.loaded_at),
            age_seconds: Some((Timestamp::now().as_second() - feed.loaded_at.as_second()).max(0)),
            status: word(Status::Succeeded),
            job_id: Some(feed.job_id.clone()),
            ..self
        }
    }

    fn set_outcome(&mut self, job: &Job, outcome: &TableOutcome) {
        self.status = word(outcome.status);
        self.job_id = Some(job.id.clone());
        self.counts = outcome.counts;
        self.error.clone_from(&outcome.error);
        self.hint.clone_from(&outcome.hint);
    }

    fn name(&self) -> Option<TableName> {
        Some(TableName::new(self.schema.as_ref()?, self.table.as_ref()?))
    }

    fn is_for(&self, sync: Option<&str>, name: &TableName) -> bool {
        self.sync.as_deref() == sync && self.name().as_ref() == Some(name)
    }
}

pub fn status(args: &StatusArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    let scope = Scope::new(&args.scope, &args.scope.places)?;
    let (mut rows, mut known) = (Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        let heads = destination.heads()?;
        rows.extend(rows_of(&scope, target, &heads, destination)?);
        known.extend(heads);
        Ok(())
    });
    console.set("tables", &rows);
    if !rows.is_empty() {
        show(&rows, console);
    } else if !console.has_failed() {
        scope.check_nothing_named(&known)?;
        console.line("no tables have been loaded");
    }
    Ok(())
}

fn rows_of(scope: &Scope<'_>, target: &Target, heads: &[Head], destination: &mut dyn Destination) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for head in heads {
        let row = |feed: &Feed| Row::new(target, feed.sync.as_deref(), Some(&head.name())).fed_by(feed);
        rows.extend(scope.chosen_feeds(target, head).into_iter().map(row));
    }
    for sync in &target.syncs {
        let name = sync.name.as_deref();
        // What is configured but not loaded yet. The state of the rest is worth showing even if the source is away.
        let Ok(plan) = Plan::new(name, &sync.input) else { continue };
        for (table, wanted) in plan.spec.tables.iter().zip(alluvion_engine::destination_names(&plan.spec, destination)?)
        {
            if scope.has_table(&wanted, &[&table.source.name]) && !rows.iter().any(|row| row.is_for(name, &wanted)) {
                let row = Row::new(target, name, Some(&wanted));
                rows.push(Row { source_table: Some(table.source.name.clone()), mode: Some(table.mode), ..row });
            }
        }
    }
    add_outcomes(scope, target, heads, &destination.last_jobs()?, &mut rows);
    for sync in target.syncs.iter().filter(|_| !scope.names_tables()) {
        if !rows.iter().any(|row| row.sync == sync.name) {
            rows.push(Row::new(target, sync.name.as_deref(), None));
        }
    }
    rows.sort_by_key(|row| target.syncs.iter().position(|sync| sync.name == row.sync));
    Ok(rows)
}

fn add_outcomes(scope: &Scope<'_>, target: &Target, heads: &[Head], last_jobs: &[Job], rows: &mut Vec<Row>) {
    let is_child = |name: &TableName| {
        heads.iter().any(|head| (1..head.catalog.tables.len()).any(|table| head.catalog.name_of(table) == *name))
    };
    for (job, outcome) in last_jobs.iter().flat_map(|job| job.tables.iter().map(move |outcome| (job, outcome))) {
        let (sync, name) = (job.sync.as_deref(), &outcome.name);
        let has_failed = outcome.status != Status::Succeeded;
        match rows.iter_mut().find(|row| row.is_for(sync, name)) {
            // A success of a table that is not there is from before it was dropped.
            Some(row) if has_failed || row.loaded_at.is_some() => row.set_outcome(job, outcome),
            // A table whose first load failed has no head.
            None if has_failed && !is_child(name) && scope.has_sync(target, sync) && scope.has_table(name, &[]) => {
                let mut row = Row::new(target, sync, Some(name));
                row.set_outcome(job, outcome);
                rows.push(row);
            }
            _ => {}
        }
    }
}

fn show(rows: &[Row], console: &mut Console) {
    let first_column = usize::from(rows.iter().all(|row| row.sync.is_none()));
    let header = ["sync", "table", "mode", "last job", "loaded at", "age"];
    let first_count = header.len() - first_column;
    let mut grid = Grid::new(header.into_iter().chain(summary::COUNT_NAMES).skip(first_column))
        .right_aligned(first_count..first_count + summary::COUNT_NAMES.len());
    for row in rows {
        let cells = [
            row.sync.clone(),
            row.name().map(|name| name.to_string()),
            row.mode.map(word),
            Some(row.status.replace('_', " ")),
            row.loaded_at.map(time),
            row.loaded_at.map(|at| time_between(at, Timestamp::now())),
        ];
        let counts = row.job_id.iter().flat_map(|_| summary::count_cells(row.counts));
        grid.row(cells.into_iter().map(Option::unwrap_or_default).chain(counts).skip(first_column));
    }
    console.lines(grid.take_lines());
    for row in rows {
        console
            .lines(row.name().iter().flat_map(|name| summary::fault(name, row.error.as_deref(), row.hint.as_deref())));
    }
}
