//! What commands other than a run ask of the engine: checks and previews.

use std::collections::{BTreeSet, HashMap};

use alluvion_core::names::Namespace;
use alluvion_core::{
    Block, Catalog, Class, Destination, Error, Output, Position, Rejected, Result, Source, Stop, SyncState, Table,
    TableName, TableState,
};

use crate::buffer::pending::Pending;
use crate::read::reader::{Reading, StepSink};
use crate::schema::evolution::Evolution;
use crate::schema::{adoption, owner, preflight, roots};
use crate::shred::Rules;
use crate::{RunOptions, SyncSpec};

/// How much of a source a preview reads, at least.
const PREVIEW_BLOCKS: usize = 4;

/// The checks of a table's config that need the engine.
pub fn check_table(table: &Table) -> Result<()> {
    Rules::new(table, None).map(drop)
}

/// The root table of each of the sync's tables.
pub fn destination_names(sync: &SyncSpec, destination: &mut dyn Destination) -> Result<Vec<TableName>> {
    Ok(roots::assign(sync, &destination.state().table_states()?, &destination.capabilities()).0)
}

/// The tables of one destination that the syncs checked so far would load.
#[derive(Default)]
pub struct Claims(HashMap<TableName, Vec<SyncState>>);

impl Claims {
    /// Refuses a table that a job would refuse once the syncs checked so far had run.
    fn add(&mut self, sync: Option<&str>, table: &Table, name: &TableName) -> Result<()> {
        let syncs = self.0.entry(name.clone()).or_default();
        let state = TableState { syncs: syncs.clone(), ..preflight::new_state(table, name) };
        preflight::Preconditions::new(state).check_owner(sync, table, false)?;
        syncs.push(owner::new_sync_state(sync, table));
        Ok(())
    }
}

/// What a run would refuse before it reads the source.
pub fn check_destination(
    sync: &SyncSpec,
    destination: &mut dyn Destination,
    claims: &mut Claims,
) -> Result<Vec<Error>> {
    let capabilities = destination.capabilities();
    let names = match destination_names(sync, destination) {
        Ok(names) => names,
        // If the state cannot be read, a missing privilege is the more useful error.
        Err(error) => return Some(destination.check(&[])?).filter(|missing| !missing.is_empty()).ok_or(error),
    };
    let schemas: BTreeSet<&str> = names.iter().map(|name| name.schema.as_str()).collect();
    let mut refusals = destination.check(&Vec::from_iter(schemas))?;
    let states = destination.state().table_states()?;
    for (table, name) in sync.tables.iter().zip(&names) {
        let checked = adoption::fitted(table, name, &states, destination).and_then(|table| {
            let rules = Rules::new(&table, Some(&capabilities))?;
            preflight::preflight(sync.name.as_deref(), &rules, name, false, destination)?;
            let is_new = roots::state_of(&states, name).is_none();
            if is_new { claims.add(sync.name.as_deref(), &table, name) } else { Ok(()) }
        });
        refusals.extend(checked.err().map(|error| table.with_refresh_hint(error).in_table(name)));
    }
    Ok(refusals)
}

/// The tables and columns that the first records would make.
pub fn preview(table: &Table, source: &dyn Source, stop: &Stop) -> Result<Catalog> {
    let rules = Rules::new(table, None)?;
    let reading = Reading::new(&rules, RunOptions::default().memory, stop);
    let ((), mut pending) = reading.run(&mut NoSteps, |output| {
        match source.read(table, None, &mut FirstBlocks { output, left: PREVIEW_BLOCKS }) {
            Err(error) if error.class != Class::Stopped => Err(error),
            _ => stop.check(),
        }
    })?;
    let name = TableName::new(table.schema.clone().unwrap_or_default(), roots::wanted_name(table));
    let mut evolution = Evolution {
        rules: &rules,
        catalog: preflight::new_state(table, &name).catalog,
        events: Vec::new(),
        table_names: &mut Namespace::new(usize::MAX),
        reserved_columns: &[],
        cleared: None,
        has_had_first_load: false,
        adopt: &mut |_, _| Ok(None),
    };
    evolution.absorb(&mut pending.shape)?;
    Ok(evolution.catalog)
}

struct NoSteps;

impl StepSink for NoSteps {
    fn steps(&mut self, _: Vec<(Pending, Position)>) -> Result<()> {
        Err(Error::bug("a preview has no steps"))
    }

    fn warn_on(&mut self, _: Option<String>, _: String) {}

    fn progress(&mut self, _: u64, _: u64, _: Option<u64>) {}
}

/// Stops the source after a few blocks.
struct FirstBlocks<'a> {
    output: &'a mut dyn Output,
    left: usize,
}

impl Output for FirstBlocks<'_> {
    fn block(&mut self, block: Block) -> Result<()> {
        self.left = self.left.checked_sub(1).ok_or_else(|| Error::new(Class::Stopped, "the preview is complete"))?;
        self.output.block(block)
    }

    fn bad_record(&mut self, record: Rejected, hint: Option<&str>) -> Result<()> {
        self.output.bad_record(record, hint)
    }

    fn checkpoint(&mut self, _: &dyn Fn() -> Position) -> Result<()> {
        Ok(())
    }

    fn is_preview(&self) -> bool {
        true
    }

    fn warn_on(&mut self, _: Option<String>, _: String) {}

    fn progress(&mut self, _: u64, _: Option<u64>) {}

    fn stop(&self) -> &Stop {
        self.output.stop()
    }
}
