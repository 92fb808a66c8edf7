//! `schema`: the loaded tables, as the destination's catalog has them.

use alluvion_console::{Console, layout};
use alluvion_core::{Result, Stop};
use serde_json::json;

use crate::args::{SchemaArgs, SchemaFormat};
use crate::scope::Scope;

pub fn schema(args: &SchemaArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    let scope = Scope::new(&args.scope, &args.scope.places)?;
    let (mut tables, mut destinations, mut known) = (Vec::new(), Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        for state in destination.state().table_states()? {
            if let Some(sync_state) = scope.chosen_syncs(target, &state).first() {
                tables.extend(layout::of_catalog(&state.catalog, sync_state.mode));
            }
            known.push(state);
        }
        destinations.resize(tables.len(), target.destination.to_string());
        Ok(())
    });
    if tables.is_empty() {
        if console.has_failed() {
            return Ok(());
        }
        scope.check_nothing_named(&known)?;
    }
    for (table, destination) in tables.iter().zip(destinations) {
        let mut entry = json!(table);
        entry["destination"] = json!(destination);
        console.add("tables", entry);
    }
    match args.format {
        SchemaFormat::Mermaid => console.lines(layout::mermaid(&tables)),
        SchemaFormat::Table if tables.is_empty() => console.line("no tables have been loaded"),
        SchemaFormat::Table => {
            for table in &tables {
                console.gap();
                console.lines(table.lines());
            }
        }
    }
    Ok(())
}
