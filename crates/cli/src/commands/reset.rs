//! `reset`: forget how far a table has been read, or drop it; and give up a change log.

use alluvion_core::{Destination, Error, Head, Mode, Stop, TableName, names};
use alluvion_duckdb::Access;
use serde_json::json;

use crate::args::ResetArgs;
use crate::config::idle_options;
use crate::failure::Result;
use crate::logs::KnownLog;
use crate::output::{Console, count_of, first_of};
use crate::scope::{Scope, Target, no_such_table};

pub fn reset(args: &ResetArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    console.set("logs", json!([]));
    let scope = Scope::new(&args.scope, &args.scope.places)?;
    // Every name is settled on a reading visit, so a mistake changes nothing and makes no database.
    let (mut loaded, mut logs) = (Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        let heads = destination.heads()?;
        logs.extend(KnownLog::all(&scope, target, &heads, destination)?.into_iter().map(|log| (target.clone(), log)));
        let own = heads.into_iter().filter(|head| {
            scope.has_schema(&head.name()) && scope.feeds(target, head).iter().any(|feed| scope.is_from_source(feed))
        });
        loaded.extend(own.map(|head| (target.clone(), head)));
        Ok(())
    });
    if console.has_failed() {
        return Ok(());
    }
    let mut chosen = args.scope.tables.iter().map(|name| find(name, &loaded)).collect::<Result<Vec<_>>>()?;
    if args.all {
        logs.iter().try_for_each(|(target, log)| give_up(target, log, stop, console))?;
        let is_of_log = |head: &Head| logs.iter().any(|(_, log)| log.head.owns(&head.name()));
        chosen.extend((0..loaded.len()).filter(|&at| args.scope.tables.is_empty() || is_of_log(&loaded[at].1)));
        if chosen.is_empty() && logs.is_empty() {
            console.line("nothing has been loaded from there; name a table with --table if the source has moved");
        }
    }
    chosen.sort_unstable();
    chosen.dedup();
    for (target, head) in chosen.into_iter().map(|at| &loaded[at]) {
        let name = head.name();
        let head = target.destination.with(Access::Write, &idle_options(stop), |destination| {
            destination.lock(std::slice::from_ref(&name))?;
            let head = current_head(destination, &name)?;
            if args.drop {
                destination.remove(&head)?;
            } else {
                forget(&scope, target, &head, destination)?;
            }
            Ok(head)
        })?;
        show(&scope, target, &head, args.drop, console);
    }
    if args.drop && !args.all && !logs.is_empty() {
        console.line("warning: the source still keeps a change log for this sync; `alluvion reset --all` gives it up");
    }
    Ok(())
}

fn give_up(target: &Target, log: &KnownLog, stop: &Stop, console: &mut Console) -> Result<()> {
    let done = target.destination.with(Access::Write, &idle_options(stop), |destination| {
        log.ask(stop, |source| alluvion_engine::give_up(&log.head, source, destination))
    })?;
    console.lines(&done);
    console.add("logs", json!({"sync": log.head.sync, "destination": target.destination.to_string(), "done": done}));
    Ok(())
}

/// The one table that a name means. Its name in the destination comes before its name in the source.
fn find(name: &str, loaded: &[(Target, Head)]) -> Result<usize> {
    let is = |other: &str| names::same(other, name);
    let tests: [&dyn Fn(&Head) -> bool; 3] =
        [&|head| is(&head.name().to_string()), &|head| is(&head.name().table), &|head| {
            head.feeds.iter().any(|feed| is(&feed.source_table) || is(&feed.wanted_name))
        }];
    for test in tests {
        match (0..loaded.len()).filter(|&at| test(&loaded[at].1)).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok(*only),
            several => {
                let describe = |&at: &usize| format!("{} in {}", loaded[at].1.name(), loaded[at].0.destination);
                let places: Vec<String> = several.iter().map(describe).collect();
                let error = Error::config(format!("`{name}` fits several tables: {}", first_of(&places, 5)));
                return Err(error.hint("write it as SCHEMA.TABLE, or name its sync with --sync").into());
            }
        }
    }
    Err(no_such_table(name, &loaded.iter().map(|(_, head)| head.clone()).collect::<Vec<_>>()))
}

fn current_head(destination: &mut dyn Destination, name: &TableName) -> Result<Head, Error> {
    destination.head(name)?.ok_or_else(|| Error::conflict(format!("{name} was dropped by another process")))
}

fn forget(scope: &Scope<'_>, target: &Target, head: &Head, destination: &mut dyn Destination) -> Result<(), Error> {
    let feeds = scope.feeds(target, head);
    if feeds.len() == head.feeds.len() {
        return alluvion_engine::forget_position(destination, head, None);
    }
    for sync in feeds.iter().filter_map(|feed| feed.sync.as_deref()) {
        let head = current_head(destination, &head.name())?;
        alluvion_engine::forget_position(destination, &head, Some(sync))?;
    }
    Ok(())
}

fn show(scope: &Scope<'_>, target: &Target, head: &Head, is_dropped: bool, console: &mut Console) {
    let name = head.name();
    let appends = scope.feeds(target, head).iter().any(|feed| feed.mode == Mode::Append);
    let warning = (appends && !is_dropped).then(|| {
        format!("{name} is appended to, so its next run adds the rows again; to start it over, use --full-refresh")
    });
    let others = head.feeds.len() - scope.feeds(target, head).len();
    let warning = warning.or((is_dropped && others > 0).then(|| {
        format!("{name} also had the rows of {}, whose next run reads everything again", count_of(others, "other sync"))
    }));
    console.line(match (is_dropped, head.catalog.tables.len().saturating_sub(1)) {
        (false, _) => format!("{name}: position forgotten; the next run reads everything again"),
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
