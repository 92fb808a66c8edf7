//! `discover`: the tables that a source offers, and what they would become.

use alluvion::{Input, Plan};
use alluvion_console::layout::{self, TableLayout};
use alluvion_console::{Console, Grid};
use alluvion_core::{Result, Source, SourceTable, Stop};
use serde_json::json;

use crate::args::DiscoverArgs;

struct Found {
    sync: Option<String>,
    table: SourceTable,
    /// Whether the config or `--table` takes it.
    is_selected: bool,
    preview: Option<Vec<TableLayout>>,
}

pub fn discover(args: &DiscoverArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    args.ssh.check_places(args.source.is_some(), args.destination.is_some())?;
    let inputs = match &args.source {
        Some(source) => vec![(None, args.tables.input(args.ssh.source(source)?)?)],
        None => args.tables.load_project(&args.project)?.into_iter().map(|sync| (sync.name, sync.input)).collect(),
    };
    let mut found = Vec::new();
    for (name, input) in &inputs {
        stop.check()?;
        match find(name.as_deref(), input, args.preview, stop, console) {
            Ok(tables) => found.extend(tables),
            Err(failure) => console.fail(failure),
        }
    }
    if !found.is_empty() {
        show(&found, console);
    }
    Ok(())
}

fn find(sync: Option<&str>, input: &Input, previews: bool, stop: &Stop, console: &mut Console) -> Result<Vec<Found>> {
    let plan = Plan::new(sync, input, stop)?;
    let entry = |table, is_selected, preview| Found { sync: sync.map(str::to_owned), table, is_selected, preview };
    let mut found = Vec::new();
    for (at, table) in plan.spec.tables.iter().enumerate() {
        if let Some(fault) = plan.fault_of(table) {
            console.fail(fault.clone());
            continue;
        }
        let preview = previews.then(|| plan.preview(at, stop).map_err(|failure| console.fail(failure)).ok()).flatten();
        found.push(entry(table.source.clone(), true, preview.map(|catalog| layout::of_catalog(&catalog, table.mode))));
    }
    // A source may offer nothing by itself, when each table has a `path`.
    let mut others = plan.discover().unwrap_or_default();
    others.retain(|other| !found.iter().any(|own| own.table.name == other.name || own.table.origin == other.origin));
    found.extend(others.into_iter().map(|table| entry(table, false, None)));
    Ok(found)
}

fn show(found: &[Found], console: &mut Console) {
    let first_column = usize::from(found.iter().all(|found| found.sync.is_none()));
    let mut grid = Grid::new(&["sync", "table", "selected", "from"][first_column..]);
    for Found { sync, table, is_selected, preview } in found {
        let selected = if *is_selected { "yes" } else { "no" };
        let sheet = table.sheet.iter().map(|sheet| format!(" sheet {sheet:?}")).collect::<String>();
        let from = format!("{}{sheet}", table.origin.strip_suffix(&sheet).unwrap_or(&table.origin));
        grid.row(&[sync.as_deref().unwrap_or_default(), &table.name, selected, &from][first_column..]);
        let entry = json!({
            "sync": sync,
            "name": table.name,
            "origin": table.origin,
            "sheet": table.sheet,
            "key": table.key,
            "selected": is_selected,
            "preview": preview,
        });
        console.add("tables", entry);
    }
    console.lines(grid.take_lines());
    for table in found.iter().flat_map(|found| found.preview.iter().flatten()) {
        console.gap();
        console.lines(table.lines());
    }
}
