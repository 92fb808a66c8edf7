//! Detects a table that somebody has rolled back, whose position is therefore ahead of its rows.

use alluvion_core::{Error, LoadPlan, Result, TableName, TableState};

use crate::database::Database;
use crate::edit::Target;
use crate::plan::Stored;
use crate::{Action, Kind};

/// Refuses a load of a rolled-back table, unless the load restores all rows.
pub fn check(database: &mut Database<'_>, plan: &LoadPlan, stored: &Stored) -> Result<()> {
    let is_rolled_back =
        |table: &usize| stored.tables[*table].as_ref().is_some_and(|own| own.constraints.is_rolled_back);
    let is_alone = plan.state.syncs.len() == 1;
    let has_all_rows = plan.is_refresh || (plan.compare.is_some() && plan.sweep_within.is_none());
    let is_mended = plan.empties_tables() || (is_alone && has_all_rows);
    for name in (0..stored.tables.len()).filter(is_rolled_back).map(|table| plan.state.catalog.name_of(table)) {
        if !is_mended {
            return Err(refusal(&name, &plan.state));
        }
        let table = Target::stored(database.dialect, &name);
        database
            .run(Kind::Alter, table.doing(Action::AcceptRollback, format!("-- {} is loaded anew", table.name())))?;
    }
    Ok(())
}

/// Refuses a rolled-back table outside a load, since an idle CDC table may get none.
pub fn check_idle(database: &mut Database<'_>, state: &TableState) -> Result<()> {
    for name in state.catalog.names() {
        if database.with(|connection| connection.is_rolled_back(&name))? {
            return Err(refusal(&name, state));
        }
    }
    Ok(())
}

fn refusal(name: &TableName, state: &TableState) -> Error {
    let remedy =
        if state.syncs.len() == 1 { "run once with --full-refresh" } else { "reload it after `alluvion reset --drop`" };
    let message = format!(
        "somebody has rolled {name} back to before its last load, or has expired the snapshots that would tell"
    );
    Error::conflict(message).hint(format!("make the later snapshot the current one again, or {remedy}"))
}
