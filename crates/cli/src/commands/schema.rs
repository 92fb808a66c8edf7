//! `schema`: the loaded tables, as the destination's catalog has them.

use alluvion_console::{Console, dbt, layout};
use alluvion_core::{Error, Result, RowAccess, Stop};
use serde_json::json;

use crate::args::{SchemaArgs, SchemaFormat};
use crate::scope::Scope;

pub fn schema(args: &SchemaArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    let scope = Scope::new(&args.scope, &args.scope.places)?;
    let (mut tables, mut destinations, mut known) = (Vec::new(), Vec::new(), Vec::new());
    let (mut for_dbt, mut spellings) = (Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        let (capabilities, earlier) = (destination.capabilities(), tables.len());
        if args.format == SchemaFormat::Dbt && capabilities.rows != RowAccess::Update {
            return Err(Error::config("dbt's sources need a database, and this destination is not one"));
        }
        for state in destination.state().table_states()? {
            if let Some(sync_state) = scope.chosen_syncs(target, &state).first() {
                tables.extend(layout::of_catalog(&state.catalog, sync_state.mode));
                for_dbt.push((state.catalog.clone(), sync_state.mode));
            }
            known.push(state);
        }
        spellings.extend((tables.len() > earlier).then_some(capabilities.stored_name));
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
        SchemaFormat::Dbt => match spellings[..] {
            [stored_name] => console.lines(dbt::sources(&for_dbt, stored_name)),
            [] => return Err(Error::config("no tables have been loaded").hint("run the sync first")),
            _ => {
                return Err(Error::config("the tables are in several destinations, and dbt connects to one")
                    .hint("name the syncs of one with --sync"));
            }
        },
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
