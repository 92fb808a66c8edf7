//! The commands that open a tap's source.

use std::any::Any;
use std::ops::Bound;
use std::time::{Duration, Instant};

use alluvion::job::{self, Outcome, Work};
use alluvion::{Plan, SyncConfig};
use alluvion_console::report::show_outcome;
use alluvion_console::{Bar, Console, run_options};
use alluvion_core::text::count_of;
use alluvion_core::{Access, Error, Extract, Node, Range, Result, Stop, Table, replace_file, suggest};
use alluvion_engine::RunOptions;

use crate::model::Method;
use crate::runtime::{Pipeline, STATE};
use crate::traces::{Lock, RunLog};
use crate::{Args, Command, checks, listed, required};

/// For a command that somebody is waiting for.
pub fn with_quick_retries(stop: &Stop) -> RunOptions {
    RunOptions { first_wait: Duration::from_millis(20), ..run_options(stop) }
}

fn offered(pipeline: &Pipeline, stop: &Stop) -> Result<Vec<String>> {
    let input = pipeline.pair().sync()?.input;
    let source = input.open(stop)?;
    let tables = source.discover();
    if let Some(tap) = (source.as_ref() as &dyn Any).downcast_ref::<alluvion_singer::Tap>() {
        tap.leftovers().config.map_or(Ok(()), |config| pipeline.store(Some(config)))?;
    }
    Ok(tables?.into_iter().map(|table| table.name).collect())
}

pub fn test_connection(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<()> {
    offered(pipeline, stop)?;
    console.line(format!("Testing tap connection ({} - {}) PASSED", pipeline.target.id, pipeline.tap.id));
    Ok(())
}

/// Every run discovers its source again, so there is no catalog to refresh.
pub fn discover(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<()> {
    let tables = offered(pipeline, stop)?;
    console.line(format!("tap {} offers {}", pipeline.tap.id, count_of(tables.len(), "table")));
    console.lines(tables);
    Ok(())
}

pub fn run(pipeline: &Pipeline, args: &Args, stop: &Stop, console: &mut Console) -> Result<()> {
    let (engine, range) = match args.command {
        Command::SyncTables => ("fastsync", None),
        Command::PartialSyncTable => {
            required(&args.table, "table")?;
            let field = required(&args.column, "column")?.clone();
            let start = required(&args.start_value, "start_value")?.clone();
            let end = args.end_value.clone().map_or(Bound::Unbounded, Bound::Included);
            ("partialsync", Some(Range { fields: vec![field], start, end, sweeps: true }))
        }
        _ => ("singer", None),
    };
    let _lock = Lock::take(pipeline)?;
    let (log, started) = (RunLog::start(pipeline, engine)?, Instant::now());
    load(pipeline, args, range, stop, console).unwrap_or_else(|failure| console.fail(failure));
    let status = if console.has_failed() { "FAILED" } else { "SUCCESS" };
    console.lines([
        "TAP RUN SUMMARY".to_owned(),
        format!("    Status  : {status}"),
        format!("    Runtime : {:.3} s", started.elapsed().as_secs_f64()),
    ]);
    log.finish(match (console.has_failed(), stop.is_requested()) {
        (false, _) => "success",
        (true, false) => "failed",
        (true, true) => "terminated",
    })
}

fn load(pipeline: &Pipeline, args: &Args, range: Option<Range>, stop: &Stop, console: &mut Console) -> Result<()> {
    if pipeline.tap.tables().next().is_none() {
        console.warn("the tap has no tables");
        return Ok(());
    }
    let sync = pipeline.pair().sync()?;
    let options = RunOptions { allow_mass_delete: args.force, ..run_options(stop) };
    let is_partial = range.is_some() || !args.tables.is_empty() || args.replication_method_only.is_some();
    let outcome = job::with_alerts(&sync, &options, is_partial, |options| {
        load_sync(pipeline, &sync, args, range, options.clone(), console)
    });
    show_outcome(outcome, &sync.destination, false, console);
    Ok(())
}

fn load_sync(
    pipeline: &Pipeline,
    sync: &SyncConfig,
    args: &Args,
    range: Option<Range>,
    mut options: RunOptions,
    console: &mut Console,
) -> Result<Outcome> {
    let mut plan = checks::plan(pipeline, sync, &options, console)?;
    if !pipeline.is_ready {
        checks::transformations(&plan, &options.stop)?;
    }
    let mut work: Work = alluvion_engine::run;
    if range.is_some() {
        let chosen = chosen(&plan, &Vec::from_iter(args.table.as_deref()), None)?;
        plan.retain(|table| chosen.contains(&table.source.name));
        plan.spec.tables.iter_mut().for_each(|table| table.range.clone_from(&range));
        work = alluvion_engine::reload;
    } else if args.command == Command::SyncTables {
        let method = args.replication_method_only.as_ref().filter(|method| *method != "*");
        let method = method.map(|method| Node::argument(&method.to_uppercase()).read());
        options.refreshed = chosen(&plan, &listed(&args.tables), method.transpose()?)?;
        plan.narrow_to(&options.refreshed);
    }
    if plan.spec.tables.is_empty() {
        console.warn("no table has that replication method");
        return Ok(Outcome::default());
    }
    let mut outcome = job::run_plan(&plan, &sync.destination, &options, work, &mut Bar::new(false));
    let leftovers = plan.source_as::<alluvion_singer::Tap>().map(|tap| tap.leftovers()).unwrap_or_default();
    outcome.errors.extend(leftovers.config.and_then(|config| pipeline.store(Some(config)).err()));
    // The real state is in the destination. This copy lets the user go back to PipelineWise.
    let copied = leftovers.state.map(|state| replace_file(&pipeline.folder().join(STATE), &state));
    outcome.errors.extend(copied.and_then(Result::err));
    Ok(outcome)
}

/// The source tables with these names, or all, that have this method.
fn chosen(plan: &Plan, names: &[&str], method: Option<Method>) -> Result<Vec<String>> {
    let loose = |name: &str| name.to_lowercase().replace('-', ".");
    let is_named = |table: &Table, name: &str| {
        let own = loose(&table.source.name);
        own == loose(name)
            || own.ends_with(&format!(".{}", loose(name)))
            || (table.source.schema.is_none() && loose(name).ends_with(&format!(".{own}")))
    };
    let tables = &plan.spec.tables;
    if let Some(name) = names.iter().find(|name| !tables.iter().any(|table| is_named(table, name))) {
        let known: Vec<&String> = tables.iter().map(|table| &table.source.name).collect();
        return Err(suggest(Error::config(format!("the tap has no table `{name}`")), name, &known));
    }
    let extract = method.map(|method| match method {
        Method::FullTable => Extract::Full,
        Method::Incremental => Extract::Incremental,
        Method::LogBased => Extract::Log,
    });
    let has_method = |table: &&Table| extract.is_none_or(|extract| table.extract == extract);
    let named = tables.iter().filter(|table| names.is_empty() || names.iter().any(|name| is_named(table, name)));
    Ok(named.filter(has_method).map(|table| table.source.name.clone()).collect())
}

/// A position on the old server means nothing on the new one, so the next run starts a new log and compares all rows.
pub fn reset_state(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<()> {
    if !pipeline.pair().is_native_database() {
        let error = Error::config(format!("`reset_state` is not supported for {}", pipeline.tap.kind));
        return Err(error.hint("`sync_tables` reloads the tables"));
    }
    give_up_log(pipeline, stop, console)?;
    console.line("the state has been reset; the next run copies the LOG_BASED tables again");
    Ok(())
}

pub fn give_up_log(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<()> {
    if !pipeline.pair().is_native_database() || pipeline.tap.tables().next().is_none() {
        return Ok(());
    }
    let (_lock, sync) = (Lock::take(pipeline)?, pipeline.pair().sync()?);
    if !sync.destination.exists() {
        return Ok(());
    }
    let source = sync.input.open(stop)?;
    sync.destination.with(Access::Write, &with_quick_retries(stop), |destination| {
        for state in alluvion_engine::logs_of(destination, sync.name.as_deref(), &[])? {
            let Some(log) = source.log() else { break };
            console.lines(alluvion_engine::release_log(&state, log, destination)?);
        }
        Ok(())
    })
}
