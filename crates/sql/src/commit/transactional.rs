//! The commit of a database whose DDL is transactional: one transaction, in which each load is finished before the next.

use alluvion_core::{Commit, Loads, Part, Result};

use super::load::SqlLoad;
use super::{Inspected, inspect};
use crate::database::Database;
use crate::plan::Strategy;
use crate::state;
use crate::state::jobs;

pub fn commit(database: &mut Database<'_>, Commit { plans, checkpoint, loads }: Commit<'_>) -> Result<()> {
    let dialect = database.dialect;
    let inspected = plans.iter().map(|plan| Ok(Inspected::new(plan, inspect(database, plan, false)?, dialect)));
    let inspected = inspected.collect::<Result<Vec<_>>>()?;
    let committed = database.try_transaction(|database| {
        for (at, own) in inspected.iter().enumerate() {
            write(database, own.load(dialect, at, 0), loads).map_err(|error| error.in_table(&own.plan.name()))?;
        }
        Ok(loads.confirm()?
            && checkpoint.map_or(Ok(()), |own| state::advance_checkpoint(database, own)).map(|()| true)?)
    });
    committed.map(drop)
}

fn write(database: &mut Database<'_>, mut load: SqlLoad<'_>, loads: &mut dyn Loads) -> Result<()> {
    let (plan, statements) = (load.planner.load, load.planner.plan());
    if !plan.dry_run && !plan.overlaps {
        // The state comes first, since it fences off a stale writer.
        state::advance(database, &plan.state)?;
        let retyped = load.planner.retyped();
        if !retyped.is_empty() {
            database.with(|connection| connection.set_views_aside(&retyped))?;
        }
    }
    load.queue(database, &[statements.reshape, statements.stage].concat())?;
    load.clear(database, &statements.clear)?;
    match load.planner.strategy {
        Strategy::Direct | Strategy::Staged => load.pull(database, &plan.parts, loads)?,
        Strategy::KeysFirst => {
            let first = plan.parts.iter().map(|&part| if part == Part::Rows { Part::Keys } else { part });
            load.pull(database, &first.collect::<Vec<_>>(), loads)?;
            load.run(database, &statements.delete_superseded)?;
            load.pull(database, &[Part::Rows], loads)?;
        }
    }
    load.compare(database)?;
    if plan.expected_live.is_some() && !plan.dry_run {
        // The census comes before the grants, for which other loads may have to wait.
        load.queue(database, &[statements.apply, statements.tidy].concat())?;
        load.take_census(database)?;
        load.run(database, &statements.add_constraints)?;
    } else {
        load.run(database, &[statements.apply, statements.add_constraints, statements.tidy].concat())?;
    }
    database.with(|connection| connection.restore_views())?;
    let entries = load.review(loads)?;
    if plan.overlaps {
        state::advance(database, &plan.state)?;
    }
    if plan.dry_run { Ok(()) } else { jobs::save_load(database, &plan.job.id, &entries.outcomes, &entries.events) }
}
