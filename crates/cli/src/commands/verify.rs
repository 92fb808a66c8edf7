//! `verify`: compare each table with its source, show how they differ, and with `--repair` fix that.

use alluvion::job::JobObserver;
use alluvion::registry::read_settings;
use alluvion::{Plan, SyncConfig};
use alluvion_console::{Bar, Console, differences, run_options, summary};
use alluvion_core::text::count_of;
use alluvion_core::{Access, Destination, Error, Node, Result, Stop, SyncState, Table, TableName, TableState, names};
use alluvion_engine::{Progress, Report, RunOptions};
use serde_json::{Value, json};

use crate::args::VerifyArgs;

pub fn verify(args: &VerifyArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    ["tables", "warnings", "jobs"].into_iter().for_each(|list| console.set(list, json!([])));
    args.ssh.check_places(args.source.is_some(), args.destination.is_some())?;
    let syncs = match args.source.as_ref().zip(args.destination.as_ref()) {
        Some((source, destination)) => {
            vec![SyncConfig::new(
                None,
                args.tables.input(args.ssh.source(source)?)?,
                args.ssh.destination(destination)?,
            )?]
        }
        None => args.tables.load_project(&args.project)?,
    };
    let options = RunOptions {
        dry_run: !args.repair,
        allow_mass_delete: args.allow_mass_delete,
        memory: args.memory.memory,
        parallel: args.parallel.parallel,
        ..run_options(stop)
    };
    for sync in &syncs {
        if stop.is_requested() && console.has_failed() {
            break;
        }
        stop.check()?;
        verify_one(sync, args, &options, console).unwrap_or_else(|failure| console.fail(failure));
    }
    Ok(())
}

fn verify_one(sync: &SyncConfig, args: &VerifyArgs, options: &RunOptions, console: &mut Console) -> Result<()> {
    let mut plan = Plan::for_run(sync.name.as_deref(), &sync.input, options)?;
    if let Some(failures) = plan.all_tables_missing() {
        failures.into_iter().for_each(|failure| console.fail(failure));
        return Ok(());
    }
    // Not even a repair creates a database.
    let access = if args.repair && sync.destination.exists() { Access::Write } else { Access::Read };
    let mut finished: Option<(Report, Vec<Error>)> = None;
    let result = sync.destination.with_readable(access, options, |destination| {
        if sync.name.is_none() {
            use_stored_settings(&mut plan, destination)?;
        } else if plan.is_one_stream() {
            add_stored_streams(&mut plan, destination)?;
        }
        if sync.destination.only_appends() {
            plan.spec.tables.iter_mut().try_for_each(Table::do_without_merge)?;
        }
        let (mut bar, limit) = (Bar::new(false), args.limit as usize);
        let on_progress = &mut |progress: Progress<'_>| bar.progress(&progress);
        let spec = plan.spec_in(destination, args.repair)?;
        let options = &RunOptions { parallel: options.parallel.or(sync.parallel), ..options.clone() };
        let mut report = alluvion_engine::verify(&spec, &plan, destination, options, limit, on_progress)?;
        let failures = plan.blame_all(std::mem::take(&mut report.errors), destination);
        finished = Some((report, failures));
        Ok(())
    });
    if let Some((report, failures)) = finished {
        show(&report, sync, args, console);
        console.fail_together(failures);
    }
    result
}

/// Flags that are left out default to the settings of the table's last load.
fn use_stored_settings(plan: &mut Plan, destination: &mut dyn Destination) -> Result<()> {
    let states = destination.state().table_states()?;
    for (at, name) in alluvion_engine::destination_names(&plan.spec, destination)?.iter().enumerate() {
        if let Some(sync_state) = last_sync_state(&states, name, &plan.spec.tables[at]) {
            plan.fall_back_on(at, &read_settings(&Node::from_json(&Value::Object(sync_state.settings.clone())))?)?;
        }
    }
    plan.find_log_obstacles()
}

/// A source may name its tables, and their keys, only as it sends them.
fn add_stored_streams(plan: &mut Plan, destination: &mut dyn Destination) -> Result<()> {
    for state in destination.state().table_states()? {
        if let Some(sync_state) = state.sync_state(plan.spec.name.as_deref()) {
            plan.learn_of_stream(&sync_state.source_table, &state.catalog.root().key)?;
        }
    }
    Ok(())
}

/// `--schema` and `--naming` may be among the flags left out, so the one table loaded from this source will do too.
fn last_sync_state<'h>(states: &'h [TableState], name: &TableName, table: &Table) -> Option<&'h SyncState> {
    if let Some(state) = states.iter().find(|state| state.name() == *name) {
        return state.sync_state(None).or(state.syncs.last());
    }
    let is_in_schema =
        |state: &&TableState| table.schema.as_ref().is_none_or(|own| names::same(own, &state.catalog.schema));
    let syncs = states.iter().filter(is_in_schema).filter_map(|state| state.sync_state(None));
    let mut syncs = syncs.filter(|sync_state| sync_state.source_table == table.source.name);
    syncs.next().filter(|_| syncs.next().is_none())
}

fn show(report: &Report, sync: &SyncConfig, args: &VerifyArgs, console: &mut Console) {
    let Report { job, comparisons, .. } = report;
    if !comparisons.is_empty() {
        console.gap();
        console.line(headline(report, args.repair));
        console.lines(differences::counts(comparisons, args.repair));
    }
    for (table, comparison) in comparisons {
        let mut entry = json!({
            "sync": sync.name,
            "destination": sync.destination.to_string(),
            "schema": table.schema,
            "table": table.table,
            "ok": comparison.remaining() == 0,
        });
        if let (Value::Object(entry), Value::Object(found)) = (&mut entry, json!(comparison)) {
            entry.extend(found);
        }
        console.add("tables", entry);
        if !comparison.differences.is_empty() {
            console.gap();
            console.lines(differences::listing(table, comparison));
        }
        if comparison.differences.len() == args.limit as usize && comparison.total() > args.limit.into() {
            console.line(format!("  the list for {table} ends at {}; --limit raises that", args.limit));
        }
        if comparison.remaining() > 0 {
            console.note_differences();
        }
    }
    job.events.iter().filter(|event| event.kind.is_warning()).for_each(|event| console.add("warnings", event));
    if args.repair {
        alluvion_console::report::show(report, &sync.destination, false, console);
    } else {
        console.lines(summary::warnings(job));
    }
}

fn headline(report: &Report, repairs: bool) -> String {
    let sync = report.job.sync.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let comparisons = || report.comparisons.iter().map(|(_, comparison)| comparison);
    let found: u64 = comparisons().map(|found| found.total()).sum();
    let repaired: u64 = comparisons().map(|found| found.repaired).sum();
    match found {
        0 => format!("{sync}no differences"),
        _ if repairs => format!("{sync}{}, {repaired} repaired", count_of(found as usize, "difference")),
        _ => format!("{sync}{}", count_of(found as usize, "difference")),
    }
}
