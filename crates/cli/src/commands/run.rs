//! `sync` and `run`: load, then sum up.

use alluvion_core::{Error, Stop};
use alluvion_duckdb::Access;
use alluvion_engine::{Report, RunOptions};
use serde_json::json;

use crate::args::{RunArgs, RunFlags, SyncArgs};
use crate::config::{DestinationConfig, SyncConfig, load_project};
use crate::failure::{Failure, Place, Result};
use crate::output::{Bar, Console, summary};
use crate::plan::Plan;

pub fn sync(args: &SyncArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    let syncs = || {
        let input = args.tables.input(&args.source)?;
        Ok(vec![SyncConfig::new(None, input, DestinationConfig::from_argument(&args.destination)?)?])
    };
    run_all(syncs, &args.run, stop, console)
}

pub fn run(args: &RunArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    run_all(|| load_project(args.file.config.as_deref(), &args.syncs), &args.run, stop, console)
}

fn run_all(
    syncs: impl FnOnce() -> Result<Vec<SyncConfig>>,
    flags: &RunFlags,
    stop: &Stop,
    console: &mut Console,
) -> Result<()> {
    console.set("dry_run", flags.dry_run);
    console.set("jobs", json!([]));
    let syncs = syncs()?;
    if flags.follow {
        let error = Error::config("files have no change log to follow");
        let hint = "run it on a schedule, with `extract: incremental` (--extract incremental) to load only what is new";
        return Err(Place::Flag("follow".into()).blame(error.hint(hint)));
    }
    let options = RunOptions {
        dry_run: flags.dry_run,
        full_refresh: flags.full_refresh,
        memory: flags.memory.memory,
        stop: stop.clone(),
        ..Default::default()
    };
    for sync in &syncs {
        if stop.is_requested() && console.has_failed() {
            break;
        }
        stop.check()?;
        run_one(sync, flags, &options, console).unwrap_or_else(|failure| console.fail(failure));
    }
    Ok(())
}

fn run_one(sync: &SyncConfig, flags: &RunFlags, options: &RunOptions, console: &mut Console) -> Result<()> {
    let mut plan = Plan::new(sync.name.as_deref(), &sync.input)?;
    for table in &mut plan.spec.tables {
        table.allow_mass_delete |= flags.allow_mass_delete;
    }
    // A typo must leave no trace. But when the files of a project in use vanish, `status` should say so.
    let is_in_use = sync.name.is_some() && sync.destination.exists();
    if let Some(failures) = plan.hopeless().filter(|_| !is_in_use) {
        failures.into_iter().for_each(|failure| console.fail(failure));
        return Ok(());
    }
    let access = if options.dry_run { Access::Preview } else { Access::Write };
    // The job is reported once the destination is closed, and even if closing fails.
    let mut finished: Option<(Report, Vec<Failure>)> = None;
    let result = sync.destination.with(access, options, |destination| {
        let mut bar = Bar::new(options.follow);
        let mut report =
            alluvion_engine::run(&plan.spec, &plan, destination, options, &mut |progress| bar.show(&progress))?;
        let failures = plan.blame_all(std::mem::take(&mut report.errors), destination);
        finished = Some((report, failures));
        Ok(())
    });
    if let Some((report, failures)) = finished {
        show(&report, sync, options.dry_run, console);
        failures.into_iter().for_each(|failure| console.fail(failure));
    }
    result
}

fn show(report: &Report, sync: &SyncConfig, dry_run: bool, console: &mut Console) {
    let job = &report.job;
    let mut entry = json!(job);
    entry["destination"] = json!(sync.destination.to_string());
    entry["ddl"] = json!(report.ddl);
    console.add("jobs", entry);

    console.gap();
    if dry_run && !report.ddl.is_empty() {
        console.lines(report.ddl.iter().map(|statement| format!("{statement};")));
        console.gap();
    }
    console.line(summary::headline(job, dry_run));
    console.lines(summary::tables(job));
    console.lines(summary::changes(job, true));
    console.lines(summary::warnings(job));
}
