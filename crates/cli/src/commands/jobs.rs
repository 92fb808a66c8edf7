//! `jobs`: the history of runs, and one job in full.

use std::path::Path;

use alluvion::DestinationSpec;
use alluvion_console::{Console, Grid, document, run_options, summary};
use alluvion_core::text::{first_of, time, time_between, word};
use alluvion_core::{Access, Class, Destination, Error, Job, Result, Stop};
use serde_json::json;

use crate::args::JobsArgs;
use crate::scope::{Scope, Target};

/// A limit that takes in the whole history.
pub const ALL_JOBS: usize = u32::MAX as usize;

/// The most characters of a rejected record that are shown to people.
const LONGEST_CONTENT: usize = 200;

type Found = (DestinationSpec, Job);

pub fn jobs(args: &JobsArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("jobs", json!([]));
    let (places, id) = match args.scope.places.split_last() {
        Some((last, places)) if places.len() == 2 || !is_place(last) => (places, Some(last)),
        _ => (args.scope.places.as_slice(), None),
    };
    let limit = args.limit as usize;
    let scope = Scope::new(&args.scope, places)?;
    let mut found = Vec::new();
    scope.read(stop, console, |target, destination| {
        let jobs = newest(&scope, target, destination, if id.is_some() { ALL_JOBS } else { limit })?;
        found.extend(jobs.into_iter().map(|job| (target.destination.clone(), job)));
        Ok(())
    });
    if found.is_empty() && console.has_failed() {
        return Ok(());
    }
    if let Some(id) = id {
        return show_one(pick(&found, id)?, limit, stop, console);
    }
    found.sort_by_key(|(_, job)| std::cmp::Reverse(job.started_at));
    found.truncate(limit);
    list(&found, console);
    Ok(())
}

/// Whether an argument is a source or destination rather than a job id, which has no dots or slashes and names no file.
fn is_place(argument: &str) -> bool {
    argument.contains(['.', '/']) || Path::new(argument).exists()
}

fn newest(scope: &Scope<'_>, target: &Target, destination: &mut dyn Destination, limit: usize) -> Result<Vec<Job>> {
    let states = if scope.names_tables() { destination.state().table_states()? } else { Vec::new() };
    let chosen: Vec<_> =
        states.iter().filter(|state| !scope.chosen_syncs(target, state).is_empty()).map(|state| state.name()).collect();
    let is_wanted = |job: &Job| {
        let mut tables = job.tables.iter().map(|table| &table.name);
        scope.has_sync(target, job.sync.as_deref())
            && (!scope.names_tables() || tables.any(|name| chosen.contains(name) || scope.has_table(name, &[])))
    };
    let mut jobs = destination.history().jobs(limit)?;
    // The history may be long, so all of it is read only if the newest jobs are not the ones wanted.
    if jobs.len() == limit && !jobs.iter().all(is_wanted) {
        jobs = destination.history().jobs(ALL_JOBS)?;
    }
    jobs.retain(is_wanted);
    Ok(jobs)
}

fn pick<'a>(found: &'a [Found], id: &str) -> Result<&'a Found> {
    let matches: Vec<&Found> = found.iter().filter(|(_, job)| job.id.starts_with(id) || job.id.ends_with(id)).collect();
    match matches.as_slice() {
        [only] => Ok(only),
        [] => Err(no_job(id)),
        several => {
            let ids: Vec<&String> = several.iter().map(|(_, job)| &job.id).collect();
            Err(Error::config(format!("`{id}` fits several jobs: {}", first_of(&ids, 3))).hint("give more of the id"))
        }
    }
}

fn no_job(id: &str) -> Error {
    Error::config(format!("no job's id starts or ends with `{id}`")).hint("leave the id out to list the jobs")
}

fn list(found: &[Found], console: &mut Console) {
    if found.is_empty() {
        return console.line("no jobs have run");
    }
    let header = ["job", "sync", "status", "started at", "took"];
    let mut grid = Grid::new(header.into_iter().chain(summary::COUNT_NAMES).chain(["tables"]))
        .right_aligned(header.len() - 1..header.len() + summary::COUNT_NAMES.len());
    for (destination, job) in found {
        let tables: Vec<String> = job.tables.iter().map(|table| table.name.to_string()).collect();
        let cells = [
            job.id.clone(),
            job.sync.clone().unwrap_or_else(|| "-".to_owned()),
            word(job.status),
            time(job.started_at),
            job.finished_at.map(|end| time_between(job.started_at, end)).unwrap_or_default(),
        ];
        grid.row(cells.into_iter().chain(summary::count_cells(job.counts())).chain([first_of(&tables, 1)]));
        console.add("jobs", document::listed_job(job, destination));
    }
    console.lines(grid.take_lines());
}

fn show_one((config, listed): &Found, limit: usize, stop: &Stop, console: &mut Console) -> Result<()> {
    let (job, rejected) = config.with(Access::Read, &run_options(stop), |destination| {
        let job = destination.history().job(&listed.id)?.ok_or_else(|| no_job(&listed.id))?;
        Ok((job, destination.history().rejected(&listed.id, limit)?))
    })?;
    let mut entry = document::job(&job, config);
    entry["rejected_records"] = document::rejected(&rejected);
    console.add("jobs", entry);

    console.line(format!("{}, started at {}", summary::headline(&job, false), time(job.started_at)));
    console.lines(summary::tables(&job));
    console.lines(summary::changes(&job, false));
    console.lines(summary::warnings(&job));
    for table in &job.tables {
        console.lines(summary::fault(&table.name, table.error.as_deref(), table.hint.as_deref()));
    }
    for error in job.own_errors().filter(|error| error.class != Class::Stopped) {
        console.line(format!("the job failed: {}", error.message));
        console.lines(error.hint.iter().map(|hint| format!("  hint: {hint}")).collect::<Vec<_>>());
    }
    if !rejected.is_empty() {
        console.line(format!("rejected records ({} of {}):", rejected.len(), job.counts().rejected));
    }
    for (name, record) in &rejected {
        console.line(format!("  {name}: {}: {}", record.place, record.reason));
        if let Some(content) = &record.content {
            let shown: String = content.chars().take(LONGEST_CONTENT).collect();
            console.line(format!("    {shown}{}", if shown.len() < content.len() { "..." } else { "" }));
        }
    }
    Ok(())
}
