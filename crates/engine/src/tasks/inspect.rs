//! What commands other than a run ask of the engine: checks, previews, and a change of position.

use std::collections::{BTreeSet, HashMap};

use alluvion_core::names::Namespace;
use alluvion_core::{
    Block, Catalog, Class, Destination, Error, Feed, FilePass, Head, Output, Position, Rejected, Result, Source, Stop,
    Table, TableName,
};

use crate::buffer::pending::Pending;
use crate::job::memory::Budget;
use crate::read::reader::{Reading, Sink};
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
    Ok(roots::assign(sync, &destination.heads()?, &destination.limits()).0)
}

/// The tables of one destination that the syncs checked so far would load.
#[derive(Default)]
pub struct Claims(HashMap<TableName, Vec<Feed>>);

impl Claims {
    /// Refuses a table as a run would after those syncs.
    fn add(&mut self, sync: Option<&str>, table: &Table, name: &TableName) -> Result<()> {
        let feeds = self.0.entry(name.clone()).or_default();
        let head = Head { version: 0, catalog: preflight::new_catalog(table, name), feeds: feeds.clone() };
        preflight::Standing::new(head).check_owner(sync, table, false)?;
        feeds.push(owner::new_feed(sync, table));
        Ok(())
    }
}

/// What a run would refuse before it reads the source.
pub fn check_destination(
    sync: &SyncSpec,
    destination: &mut dyn Destination,
    claims: &mut Claims,
) -> Result<Vec<Error>> {
    let limits = destination.limits();
    let names = match destination_names(sync, destination) {
        Ok(names) => names,
        // A missing right explains why the state cannot be read.
        Err(error) => return Some(destination.check(&[])?).filter(|missing| !missing.is_empty()).ok_or(error),
    };
    let schemas: BTreeSet<&str> = names.iter().map(|name| name.schema.as_str()).collect();
    let mut refusals = destination.check(&Vec::from_iter(schemas))?;
    let heads = destination.heads()?;
    for (table, name) in sync.tables.iter().zip(&names) {
        let admitted = adoption::fitted(table, name, &heads, destination).and_then(|table| {
            preflight::admit(sync.name.as_deref(), &Rules::new(&table, Some(&limits))?, name, false, destination)?;
            let is_new = heads.iter().all(|head| head.name() != *name);
            if is_new { claims.add(sync.name.as_deref(), &table, name) } else { Ok(()) }
        });
        refusals.extend(admitted.err().map(|error| error.in_table(name)));
    }
    Ok(refusals)
}

/// Makes the next run of a sync, or of every sync, read the table's source from its start.
pub fn forget_position(destination: &mut dyn Destination, head: &Head, sync: Option<&str>) -> Result<()> {
    let mut head = Head { version: head.version + 1, ..head.clone() };
    for feed in head.feeds.iter_mut().filter(|feed| sync.is_none() || feed.sync.as_deref() == sync) {
        feed.give_up_position();
    }
    destination.advance(&head)
}

/// The tables and columns that the first records would make.
pub fn preview(table: &Table, source: &dyn Source, stop: &Stop) -> Result<Catalog> {
    let (rules, budget) = (Rules::new(table, None)?, Budget::new(RunOptions::default().memory));
    let ((), mut pending) = Reading {
        rules: &rules,
        budget,
        steps: None,
        takes_over: false,
        keeps_position: false,
        earlier_position: None,
        file_pass: FilePass::Usual,
        stop,
    }
    .run(&mut Unseen, |output| {
        match source.read(table, None, &mut FirstBlocks { output, left: PREVIEW_BLOCKS }) {
            Err(error) if error.class != Class::Stopped => Err(error),
            _ => stop.check(),
        }
    })?;
    let name = TableName::new(table.schema.clone().unwrap_or_default(), roots::wanted_name(table));
    let mut evolution = Evolution {
        rules: &rules,
        catalog: preflight::new_catalog(table, &name),
        events: Vec::new(),
        table_names: &mut Namespace::new(usize::MAX),
        max_name_bytes: usize::MAX,
        reserved_columns: &[],
        cleared: None,
        is_settled: false,
        adopt: &mut |_, _| Ok(None),
    };
    evolution.absorb(&mut pending.shape)?;
    Ok(evolution.catalog)
}

struct Unseen;

impl Sink for Unseen {
    fn step(&mut self, _: Pending, _: Position) -> Result<()> {
        Err(Error::bug("a preview has no steps"))
    }

    fn warn(&mut self, _: String) {}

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

    fn warn(&mut self, _: String) {}

    fn progress(&mut self, _: u64, _: Option<u64>) {}

    fn stop(&self) -> &Stop {
        self.output.stop()
    }
}
