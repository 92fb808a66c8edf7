//! Loads a range of a table's rows again, and leaves the sync's position as it is.

use alluvion_core::{Destination, Error, Result, Source};

use super::run::{Task, run_task};
use super::verify::keep_sync_state;
use crate::job::context::JobContext;
use crate::load::loader::{LoadEnd, Loader};
use crate::load::publish::commit;
use crate::load::unchanged::Writes;
use crate::read::table::gather_all;
use crate::{OnProgress, Report, RunOptions, SyncSpec};

/// Reloads the [`alluvion_core::Table::range`] of each table. Rows in it that the source lacks follow `deletes`.
pub fn reload(
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut OnProgress<'_>,
) -> Result<Report> {
    run_task(Task::Each(&reload_table), sync, source, destination, options, progress)
}

fn reload_table(context: &mut JobContext<'_>, loader: &mut Loader<'_>) -> Result<()> {
    let table = loader.table;
    if !table.mode.matches_by_key() || !table.source.takes_queries() {
        return Err(Error::config("a range can be reloaded only from a database's table with a key"));
    }
    if table.range.as_ref().is_some_and(|range| table.is_masked(&range.field)) {
        return Err(Error::config("the range's column is masked").hint("choose another"));
    }
    context.options.retrying(|| {
        loader.preflight(context, false)?;
        if !loader.is_loaded() {
            return Err(Error::conflict("the table has not been loaded yet").hint("run its sync first"));
        }
        let (pending, _) = gather_all(context, loader)?;
        let sweep = loader.may_delete_the_rest(true, &pending)?;
        let mut load =
            loader.prepare(context, pending, LoadEnd { sweep, writes: Writes::All, ..LoadEnd::default() })?;
        if load.plan.state.catalog.tables.len() > 1 {
            return Err(Error::config("a range cannot be reloaded in a table with child tables"));
        }
        keep_sync_state(&mut load.plan, loader.sync_state(), None);
        commit(context, loader, load).map(drop)
    })
}
