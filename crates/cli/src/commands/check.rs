//! `check`: everything that a run would trip over before its first row, found without changing anything.

use alluvion_core::Stop;
use alluvion_duckdb::Access;
use serde_json::json;

use crate::args::CheckArgs;
use crate::config::{DestinationConfig, Input, idle_options, load_project};
use crate::failure::{Failure, Result};
use crate::output::{Console, count_of};
use crate::plan::Plan;

pub fn check(args: &CheckArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("syncs", json!([]));
    if let Some(source) = &args.source {
        let input = args.tables.input(source)?;
        let destination = args.destination.as_deref().map(DestinationConfig::from_argument).transpose()?;
        destination.iter().try_for_each(|destination| destination.check_apart_from(&input.source))?;
        check_one(None, &input, destination.as_ref(), stop, console);
        return Ok(());
    }
    args.tables.refuse_any()?;
    for sync in load_project(args.project.file.config.as_deref(), &args.project.syncs)? {
        stop.check()?;
        check_one(sync.name.as_deref(), &sync.input, Some(&sync.destination), stop, console);
    }
    Ok(())
}

fn check_one(
    name: Option<&str>,
    input: &Input,
    destination: Option<&DestinationConfig>,
    stop: &Stop,
    console: &mut Console,
) {
    let (tables, failures) = match Plan::new(name, input) {
        Ok(plan) => {
            let mut failures = check_source(&plan, input, stop);
            failures
                .extend(destination.into_iter().flat_map(|destination| check_destination(&plan, destination, stop)));
            (plan.spec.tables.into_iter().map(|table| table.source.name).collect(), failures)
        }
        Err(failure) => (Vec::new(), vec![failure]),
    };
    let verdict = match failures.len() {
        0 => format!("ok, {}", count_of(tables.len(), "table")),
        count => count_of(count, "problem"),
    };
    console.line(name.map_or(verdict.clone(), |name| format!("{name}: {verdict}")));
    let destination = destination.map(ToString::to_string);
    console
        .add("syncs", json!({"sync": name, "ok": failures.is_empty(), "destination": destination, "tables": tables}));
    failures.into_iter().for_each(|failure| console.fail(failure));
}

fn check_source(plan: &Plan, input: &Input, stop: &Stop) -> Vec<Failure> {
    if input.source.is_read_once() {
        return Vec::new();
    }
    (0..plan.spec.tables.len()).filter_map(|table| plan.preview(table, stop).err()).collect()
}

fn check_destination(plan: &Plan, destination: &DestinationConfig, stop: &Stop) -> Vec<Failure> {
    let refusals = destination.with(Access::Preview, &idle_options(stop), |destination| {
        let errors = alluvion_engine::check_destination(&plan.spec, destination)?;
        Ok(plan.blame_all(errors, destination))
    });
    refusals.unwrap_or_else(|failure| vec![failure])
}
