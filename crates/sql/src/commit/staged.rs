//! The commit for a database in which DDL commits by itself. All DDL runs first, then all rows are staged, then one
//! transaction of DML applies them. Keys and grants come last.

use alluvion_core::{
    Catalog, Class, Commit, Context, JobEntries, LoadPlan, Loads, Result, SharedCheckpoint, StoredColumn,
};

use super::load::SqlLoad;
use super::{Inspected, inspect, pending_ddl};
use crate::database::Database;
use crate::plan::{Statements, Stored, StoredTable, swap};
use crate::state::jobs;
use crate::{Constraints, state};

pub fn commit(database: &mut Database<'_>, Commit { plans, checkpoint, loads }: Commit<'_>) -> Result<()> {
    let shaped = plans.iter().enumerate().map(|(at, plan)| reshape(database, plan, at)).collect::<Result<Vec<_>>>()?;
    let mut staged = Vec::new();
    for (at, inspected) in shaped.iter().enumerate() {
        let mut load = inspected.load(database.dialect, at, at);
        let statements = stage(database, &mut load, loads).map_err(|error| error.in_table(&plans[at].name()))?;
        staged.push((load, statements));
    }
    if !database.try_transaction(|database| apply(database, &mut staged, checkpoint, loads))? {
        return Ok(());
    }
    // Keys are added after the commit, since the earlier rows may violate them.
    for ((load, statements), Inspected { is_unchanged, .. }) in staged.iter_mut().zip(&shaped) {
        let (plan, missing) = (load.planner.load, if *is_unchanged { &[][..] } else { &statements.add_constraints });
        load.run(database, missing).within(|| "the rows are committed, but their keys or grants are not")?;
        if plan.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_none()) {
            database.session.shapes.insert(plan.name(), shapes_of(&plan.state.catalog));
        }
    }
    Ok(())
}

fn reshape<'a>(database: &mut Database<'_>, plan: &'a LoadPlan, at: usize) -> Result<Inspected<'a>> {
    let (catalog, dialect) = (&plan.state.catalog, database.dialect);
    if let Some(shapes) = database.session.shapes.remove(&plan.name()).filter(|shapes| *shapes == shapes_of(catalog)) {
        return Ok(Inspected {
            ddl: Vec::new(),
            is_unchanged: true,
            ..Inspected::new(plan, stored_of(shapes), dialect)
        });
    }
    if plan.dry_run {
        return Ok(Inspected::new(plan, inspect(database, plan, false)?, dialect));
    }
    state::expect(database, &plan.name(), plan.state.version - 1)?;
    let inspected = Inspected::new(plan, inspect(database, plan, true)?, dialect);
    swap::check_names(catalog)?;
    pending_ddl::note(database, catalog, &inspected.stored)?;
    let mut load = inspected.load(dialect, at, at);
    let reshaped = load.run(database, &load.planner.plan().reshape);
    if reshaped.as_ref().is_err_and(|error| error.class != Class::Transient) {
        // Inspecting restores the name of a half-swapped column. If that fails too, the next job does it.
        let _ = inspect(database, plan, true);
    }
    reshaped?;
    // A new table inherits settings from its schema, which the connection may have to refuse.
    if inspected.stored.tables[0].is_none() {
        database.columns(&catalog.name_of(0))?;
    }
    Ok(inspected)
}

fn stage(database: &mut Database<'_>, load: &mut SqlLoad<'_>, loads: &mut dyn Loads) -> Result<Statements> {
    let (plan, statements) = (load.planner.load, load.planner.plan());
    if plan.dry_run {
        load.run(database, &statements.reshape)?;
    }
    load.run(database, &statements.stage)?;
    load.pull(database, &plan.parts, loads)?;
    load.compare(database).map(|()| statements)
}

/// The transaction. Jobs and states are written last, since a statement on one of their tables locks all of it against
/// other writers.
fn apply(
    database: &mut Database<'_>,
    staged: &mut [(SqlLoad<'_>, Statements)],
    checkpoint: Option<&SharedCheckpoint>,
    loads: &mut dyn Loads,
) -> Result<bool> {
    let mut entries = JobEntries::default();
    for (load, statements) in staged.iter_mut() {
        let name = load.planner.load.name();
        let mut apply = || {
            load.clear(database, &statements.clear)?;
            load.run(database, &statements.apply)?;
            load.store_state_parts(database)?;
            load.review(loads)
        };
        entries.add(apply().map_err(|error| error.in_table(&name))?);
    }
    if !loads.confirm()? {
        return Ok(false);
    }
    let plans = || staged.iter().map(|(load, _)| load.planner.load);
    if let Some(first) = plans().next() {
        jobs::save_load(database, &first.job.id, &entries.outcomes, &entries.events)?;
        pending_ddl::clear(database, plans().map(|plan| &plan.state.catalog))?;
    }
    plans().try_for_each(|plan| state::advance(database, &plan.state))?;
    staged.iter().try_for_each(|(load, _)| load.take_census(database))?;
    checkpoint.map_or(Ok(()), |own| state::advance_checkpoint(database, own)).map(|()| true)
}

fn shapes_of(catalog: &Catalog) -> Vec<Vec<StoredColumn>> {
    catalog.tables.iter().map(|table| table.columns.iter().map(StoredColumn::of).collect()).collect()
}

fn stored_of(shapes: Vec<Vec<StoredColumn>>) -> Stored {
    let table = |columns| {
        Some(StoredTable { columns, constraints: Constraints::default(), rows: None, pending_columns: Vec::new() })
    };
    Stored { has_schema: true, tables: shapes.into_iter().map(table).collect() }
}
