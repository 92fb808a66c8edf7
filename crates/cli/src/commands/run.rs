//! `sync` and `run`: load, then sum up.

use std::ops::Bound;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use alluvion::job::{self, Outcome};
use alluvion::{SyncConfig, load_project, nothing_to_follow, selects};
use alluvion_console::report::show_outcome;
use alluvion_console::{Bar, Console, log_failure, run_options, summary};
use alluvion_core::{ByteSize, Error, Place, Range, Result, Stop, locked, suggest};
use alluvion_engine::{Milestone, RunOptions};
use serde_json::json;

use crate::args::{RunArgs, RunFlags, SyncArgs};

pub fn sync(args: &SyncArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    let syncs = || {
        let input = args.tables.input(args.ssh.source(&args.source)?)?;
        Ok(vec![SyncConfig::new(None, input, args.ssh.destination(&args.destination)?)?])
    };
    run_all(syncs, &args.run, run_options(stop), console)
}

pub fn run(args: &RunArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    let end = args.to.clone().map_or(Bound::Unbounded, Bound::Excluded);
    let backfill = args.from.clone().map(|start| Range { fields: Vec::new(), start, end, sweeps: false });
    let options = RunOptions { shard: args.shard, tables: args.tables.clone(), backfill, ..run_options(stop) };
    run_all(|| load_project(args.file.config.as_deref(), &args.syncs), &args.run, options, console)
}

fn run_all(
    syncs: impl FnOnce() -> Result<Vec<SyncConfig>>,
    flags: &RunFlags,
    options: RunOptions,
    console: &mut Console,
) -> Result<()> {
    console.set("dry_run", flags.dry_run);
    console.set("jobs", json!([]));
    let mut syncs = syncs()?;
    syncs.iter().try_for_each(SyncConfig::check_variables)?;
    let has_log = syncs.iter().any(|sync| sync.input.has_log());
    if let Some(shard) = options.shard {
        syncs.iter().try_for_each(|sync| sync.destination.check_shared_by_shards())?;
        syncs.retain(|sync| !sync.input.is_one_stream() || shard.has_sync(sync.name.as_deref()));
    }
    let (followed, others): (Vec<_>, Vec<_>) = syncs.iter().partition(|sync| flags.follow && sync.input.has_log());
    if flags.follow && !has_log {
        return Err(Place::Flag("follow".into()).blame(nothing_to_follow()));
    }
    let options = RunOptions {
        dry_run: flags.dry_run,
        full_refresh: flags.full_refresh,
        allow_mass_delete: flags.allow_mass_delete,
        drop_history: flags.drop_history,
        memory: flags.memory.memory,
        parallel: flags.parallel.parallel,
        ..options
    };
    let (stop, mut table_names) = (options.stop.clone(), Some(Vec::new()));
    let (began, mut jobs, told) = (Instant::now(), Vec::new(), Arc::new(Mutex::new(Vec::new())));
    let mut show = |sync: &SyncConfig, mut outcome: Outcome, console: &mut Console| {
        table_names = table_names.take().zip(outcome.table_names.take()).map(|(known, own)| [known, own].concat());
        jobs.extend(outcome.job().cloned());
        if let Some(name) = sync.name.as_ref().filter(|_| outcome.unstarted.is_some() && syncs.len() > 1) {
            console.gap();
            console.line(format!("{name}: the job could not start"));
        }
        locked(&told).drain(..).for_each(|error| _ = console.note_shown(&error));
        show_outcome(outcome, &sync.destination, flags.dry_run, console);
    };
    for sync in others {
        if stop.is_requested() && console.has_failed() {
            return Ok(());
        }
        stop.check()?;
        show(sync, run_one(sync, &options), console);
    }
    // A followed sync never ends by itself, so each needs its own thread and a share of the memory.
    let memory = ByteSize(options.memory.0 / followed.len().max(1) as u64).max(RunOptions::LEAST_MEMORY);
    let mut options = RunOptions { follow: true, memory, ..options };
    let telling = Arc::clone(&told);
    options.watchers.add(move |milestone| {
        if let Milestone::Failed(_, error) = milestone {
            log_failure(error, None);
            let told = &mut *locked(&telling);
            told.retain(|earlier: &Error| earlier.to_string() != error.to_string());
            told.push(error.clone());
        }
    });
    let options = &options;
    std::thread::scope(|scope| {
        let (sender, outcomes) = std::sync::mpsc::channel();
        for sync in followed {
            let sender = sender.clone();
            scope.spawn(move || sender.send((sync, run_one(sync, options))).is_ok());
        }
        drop(sender);
        outcomes.into_iter().for_each(|(sync, outcome)| show(sync, outcome, console));
    });
    if jobs.len() > 1 && !flags.dry_run {
        console.gap();
        console.line(summary::total(&jobs, began.elapsed()));
    }
    table_names.map_or(Ok(()), |known| check_tables_found(&options.tables, &known))
}

fn check_tables_found(values: &[String], known: &[String]) -> Result<()> {
    let Some(value) = values.iter().find(|value| !known.iter().any(|name| selects(value, name))) else { return Ok(()) };
    let error = Error::config(format!("`{value}` matches no table of the syncs"));
    Err(Place::Flag("table".into()).blame(suggest(error, value, known)))
}

fn run_one(sync: &SyncConfig, options: &RunOptions) -> Outcome {
    job::run(sync, options, &mut Bar::new(options.follow))
}
