//! `check`: everything that a run would trip over before its first row, found without changing anything.

use std::collections::HashMap;

use alluvion::{DestinationSpec, Input, Plan, SyncConfig};
use alluvion_console::{Console, run_options};
use alluvion_core::text::count_of;
use alluvion_core::{Access, Delivery, Error, Position, Result, Source, Stop};
use alluvion_engine::Claims;
use serde_json::json;

use crate::args::CheckArgs;

pub fn check(args: &CheckArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("syncs", json!([]));
    args.ssh.check_places(args.source.is_some(), args.destination.is_some())?;
    if let Some(source) = &args.source {
        let input = args.tables.input(args.ssh.source(source)?)?;
        let destination = args.destination.as_deref().map(|text| args.ssh.destination(text)).transpose()?;
        destination.iter().try_for_each(|destination| destination.check_fit(&input))?;
        check_one(None, &input, destination.as_ref(), Vec::new(), &mut Claims::default(), stop, console);
        return Ok(());
    }
    let mut claims: HashMap<String, Claims> = HashMap::new();
    let syncs = args.tables.load_project(&args.project)?;
    syncs.iter().try_for_each(SyncConfig::check_variables)?;
    for sync in syncs {
        stop.check()?;
        let claims = claims.entry(sync.destination.to_string()).or_default();
        check_one(
            sync.name.as_deref(),
            &sync.input,
            Some(&sync.destination),
            sync.hooks.check(),
            claims,
            stop,
            console,
        );
    }
    Ok(())
}

fn check_one(
    name: Option<&str>,
    input: &Input,
    destination: Option<&DestinationSpec>,
    of_hooks: Vec<Error>,
    claims: &mut Claims,
    stop: &Stop,
    console: &mut Console,
) {
    let (tables, mut failures) = match Plan::new(name, input, stop) {
        Ok(plan) => {
            let (has_log, of_destination) =
                destination.map(|destination| check_destination(&plan, destination, claims, stop)).unwrap_or_default();
            let mut failures = check_source(&plan, input, has_log, stop);
            failures.extend(of_destination);
            for table in &plan.spec.tables {
                let note = |obstacle| {
                    format!("note: {} is loaded in full, not from the log, because {obstacle}", table.source.name)
                };
                console.lines(table.log_obstacle.iter().map(note));
            }
            console.lines(plan.unmatched_rules().iter().map(|note| format!("note: {note}")));
            (plan.spec.tables.into_iter().map(|table| table.source.name).collect(), failures)
        }
        Err(failure) => (Vec::new(), vec![failure]),
    };
    failures.extend(of_hooks);
    let verdict = match failures.len() {
        0 => format!("ok, {}", count_of(tables.len(), "table")),
        count => count_of(count, "problem"),
    };
    console.line(name.map_or(verdict.clone(), |name| format!("{name}: {verdict}")));
    let destination = destination.map(ToString::to_string);
    console
        .add("syncs", json!({"sync": name, "ok": failures.is_empty(), "destination": destination, "tables": tables}));
    console.fail_together(failures);
}

fn check_source(plan: &Plan, input: &Input, has_log: bool, stop: &Stop) -> Vec<Error> {
    let lacking = plan.check(&plan.spec.tables.iter().collect::<Vec<_>>(), has_log).unwrap_or_else(|error| vec![error]);
    // Skip the test read if rights are lacking, since it would fail for the same reason.
    let is_read = |&at: &usize| {
        (lacking.is_empty() && input.source.config.delivery() != Delivery::Once)
            || plan.fault_of(&plan.spec.tables[at]).is_some()
    };
    let unreadable: Vec<Error> =
        (0..plan.spec.tables.len()).filter(is_read).filter_map(|at| plan.preview(at, stop).err()).collect();
    lacking.into_iter().chain(unreadable).collect()
}

/// Checks the destination. Also returns whether the sync already has a log, and tests that log.
fn check_destination(
    plan: &Plan,
    destination: &DestinationSpec,
    claims: &mut Claims,
    stop: &Stop,
) -> (bool, Vec<Error>) {
    let checked = destination.with(Access::Preview, &run_options(stop), |destination| {
        // A state that cannot be read is explained by the next call.
        let spec = &plan.spec_in(destination, false).unwrap_or_else(|_| plan.spec.clone());
        let errors = alluvion_engine::check_destination(spec, destination, claims)?;
        let mut failures = plan.blame_all(errors, destination);
        let names = alluvion_engine::destination_names(spec, destination).unwrap_or_default();
        let logs = alluvion_engine::logs_of(destination, spec.name.as_deref(), &names).unwrap_or_default();
        let positions: Vec<Position> = logs.into_iter().filter_map(|log| log.position).collect();
        failures.extend(positions.iter().filter_map(|position| plan.log()?.status(position).err()));
        Ok((!positions.is_empty(), failures))
    });
    checked.unwrap_or_else(|failure| (false, vec![failure]))
}
