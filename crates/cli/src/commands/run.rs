//! `sync` and `run`: load, then sum up.

use alluvion::job::{self, Outcome};
use alluvion::{DestinationSpec, SyncConfig, load_project, nothing_to_follow};
use alluvion_console::report::show_outcome;
use alluvion_console::{Bar, Console, log_failure, run_options};
use alluvion_core::{ByteSize, Place, Result, Stop};
use alluvion_engine::{Milestone, RunOptions, Shard};
use serde_json::json;

use crate::args::{RunArgs, RunFlags, SyncArgs};

pub fn sync(args: &SyncArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    let syncs = || {
        let input = args.tables.input(&args.source)?;
        Ok(vec![SyncConfig::new(None, input, DestinationSpec::from_argument(&args.destination)?)?])
    };
    run_all(syncs, &args.run, None, stop, console)
}

pub fn run(args: &RunArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    run_all(|| load_project(args.file.config.as_deref(), &args.syncs), &args.run, args.shard, stop, console)
}

fn run_all(
    syncs: impl FnOnce() -> Result<Vec<SyncConfig>>,
    flags: &RunFlags,
    shard: Option<Shard>,
    stop: &Stop,
    console: &mut Console,
) -> Result<()> {
    console.set("dry_run", flags.dry_run);
    console.set("jobs", json!([]));
    let mut syncs = syncs()?;
    let has_log = syncs.iter().any(|sync| sync.input.has_log());
    if let Some(shard) = shard {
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
        shard,
        ..run_options(stop)
    };
    for sync in others {
        if stop.is_requested() && console.has_failed() {
            return Ok(());
        }
        stop.check()?;
        show_outcome(run_one(sync, &options), &sync.destination, flags.dry_run, console);
    }
    // These never end by themselves, so each needs a thread, and a share of the memory.
    let memory = ByteSize(options.memory.0 / followed.len().max(1) as u64).max(RunOptions::LEAST_MEMORY);
    let mut options = RunOptions { follow: true, memory, ..options };
    options.watchers.add(|milestone| {
        if let Milestone::Failed(_, error) = milestone {
            log_failure(error, None);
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
        outcomes
            .into_iter()
            .for_each(|(sync, outcome)| show_outcome(outcome, &sync.destination, flags.dry_run, console));
    });
    Ok(())
}

fn run_one(sync: &SyncConfig, options: &RunOptions) -> Outcome {
    job::run(sync, options, &mut Bar::new(options.follow))
}
