//! `reset`: forget how far a table has been read, or drop it; and give up a change log.

use alluvion_console::{Console, run_options};
use alluvion_core::text::{count_of, first_of};
use alluvion_core::{Access, Destination, Error, Result, Stop, TableName, TableState, names};
use serde_json::json;

use crate::args::ResetArgs;
use crate::logs::KnownLog;
use crate::scope::{Scope, Target, no_such_table};

pub fn reset(args: &ResetArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    console.set("logs", json!([]));
    let scope = Scope::new(&args.scope, &args.scope.places)?;
    // All names are resolved before anything is written, so a mistake changes nothing and makes no database.
    let (mut loaded, mut logs) = (Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        let states = destination.state().table_states()?;
        logs.extend(KnownLog::all(&scope, target, &states, destination)?);
        let own = states.into_iter().filter(|state| {
            scope.has_schema(&state.name())
                && scope.syncs(target, state).iter().any(|sync_state| scope.is_from_source(sync_state))
        });
        loaded.extend(own.map(|state| (target.clone(), state)));
        Ok(())
    });
    if console.has_failed() {
        return Ok(());
    }
    let mut chosen = args.scope.tables.iter().map(|name| find(name, &loaded)).collect::<Result<Vec<_>>>()?;
    if args.all {
        logs.iter().try_for_each(|log| release_log(log, stop, console))?;
        let is_of_log = |state: &TableState| logs.iter().any(|log| log.state.owns(&state.name()));
        chosen.extend((0..loaded.len()).filter(|&at| args.scope.tables.is_empty() || is_of_log(&loaded[at].1)));
        if chosen.is_empty() && logs.is_empty() {
            console.line("nothing has been loaded from there; name a table with --table if the source has moved");
        }
    }
    chosen.sort_unstable();
    chosen.dedup();
    for (target, state) in chosen.into_iter().map(|at| &loaded[at]) {
        let name = state.name();
        let state = target.destination.with(Access::Write, &run_options(stop), |destination| {
            destination.state().lock(&alluvion_engine::lock_names(&name, scope.syncs(target, state)))?;
            let state = current_state(destination, &name)?;
            if args.drop && leaves_tenants(&scope, target, &state) {
                let mut tenants = scope.syncs(target, &state).into_iter();
                tenants.try_for_each(|own| alluvion_engine::remove_tenant(&state, own, destination))?;
            } else if args.drop {
                destination.tables().remove(&state)?;
            } else {
                forget(&scope, target, &state, destination)?;
            }
            Ok(state)
        })?;
        show(&scope, target, &state, args.drop, console);
    }
    if args.drop && !args.all && !logs.is_empty() {
        let syncs: String = args.scope.project.syncs.iter().map(|name| format!(" --sync {name}")).collect();
        console.line(format!(
            "warning: the source still keeps a change log for this sync; `alluvion reset{syncs} --all` releases it"
        ));
    }
    Ok(())
}

fn release_log(log: &KnownLog, stop: &Stop, console: &mut Console) -> Result<()> {
    let done = log.destination.with(Access::Write, &run_options(stop), |destination| {
        log.ask(stop, |source| alluvion_engine::release_log(&log.state, source, destination))
    })?;
    console.lines(&done);
    console.add("logs", json!({"sync": log.state.sync, "destination": log.destination.to_string(), "done": done}));
    Ok(())
}

/// The one table that a name means. Its name in the destination comes before its name in the source.
fn find(name: &str, loaded: &[(Target, TableState)]) -> Result<usize> {
    let is = |other: &str| names::same(other, name);
    let tests: [&dyn Fn(&TableState) -> bool; 3] =
        [&|state| is(&state.name().to_string()), &|state| is(&state.name().table), &|state| {
            state.syncs.iter().any(|sync_state| is(&sync_state.source_table) || is(&sync_state.wanted_name))
        }];
    for test in tests {
        match (0..loaded.len()).filter(|&at| test(&loaded[at].1)).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok(*only),
            several => {
                let describe = |&at: &usize| format!("{} in {}", loaded[at].1.name(), loaded[at].0.destination);
                let places: Vec<String> = several.iter().map(describe).collect();
                let error = Error::config(format!("`{name}` fits several tables: {}", first_of(&places, 5)));
                return Err(error.hint("write it as SCHEMA.TABLE, or name its sync with --sync"));
            }
        }
    }
    Err(no_such_table(name, &loaded.iter().map(|(_, state)| state.clone()).collect::<Vec<_>>()))
}

fn current_state(destination: &mut dyn Destination, name: &TableName) -> Result<TableState> {
    let state = destination.state().table_state(name)?;
    state.ok_or_else(|| Error::conflict(format!("{name} was dropped by another process")))
}

/// Whether the table has other tenants than those in scope, whose rows a drop has to leave.
fn leaves_tenants(scope: &Scope<'_>, target: &Target, state: &TableState) -> bool {
    let own = scope.syncs(target, state);
    let mut others = state.syncs.iter().filter(|other| !own.contains(other));
    own.iter().all(|own| !own.tenant.is_empty()) && others.next().is_some()
}

fn forget(scope: &Scope<'_>, target: &Target, state: &TableState, destination: &mut dyn Destination) -> Result<()> {
    let syncs = scope.syncs(target, state);
    if syncs.len() == state.syncs.len() {
        return alluvion_engine::forget_position(destination, state, None);
    }
    for sync in syncs.iter().filter_map(|sync_state| sync_state.sync.as_deref()) {
        let state = current_state(destination, &state.name())?;
        alluvion_engine::forget_position(destination, &state, Some(sync))?;
    }
    Ok(())
}

fn show(scope: &Scope<'_>, target: &Target, state: &TableState, is_dropped: bool, console: &mut Console) {
    let name = state.name();
    let appends = scope.syncs(target, state).iter().any(|sync_state| sync_state.mode.appends());
    let warning = (appends && !is_dropped).then(|| {
        format!("{name} is appended to, so its next run adds the rows again; to start it over, use --full-refresh")
    });
    let (others, stays) = (state.syncs.len() - scope.syncs(target, state).len(), leaves_tenants(scope, target, state));
    let warning = warning.or((is_dropped && others > 0 && !stays).then(|| {
        format!("{name} also had the rows of {}, whose next run reads everything again", count_of(others, "other sync"))
    }));
    console.line(match (is_dropped, state.catalog.tables.len().saturating_sub(1)) {
        (false, _) => format!("{name}: position forgotten; the next run reads everything again"),
        (true, _) if stays => {
            let tenants: Vec<String> = scope.syncs(target, state).iter().map(|own| own.tenant.to_string()).collect();
            format!("{name}: removed the rows with {}", tenants.join("; "))
        }
        (true, 0) => format!("{name}: dropped"),
        (true, children) => format!("{name}: dropped, with {}", count_of(children, "child table")),
    });
    console.lines(warning.iter().map(|warning| format!("warning: {warning}")));
    let entry = json!({
        "destination": target.destination.to_string(),
        "schema": name.schema,
        "table": name.table,
        "dropped": is_dropped,
        "warning": warning,
    });
    console.add("tables", entry);
}
