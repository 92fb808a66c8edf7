//! Loads a range of a table's rows again, and leaves the sync's position as it is.

use alluvion_core::{Destination, Error, Range, Result, Source, Table};

use super::run::{Task, run_task};
use super::verify::keep_sync_state;
use crate::job::context::JobContext;
use crate::load::loader::{LoadEnd, Loader};
use crate::load::publish::commit;
use crate::load::unchanged::Writes;
use crate::read::table::gather_all;
use crate::{OnProgress, Report, RunOptions, SyncSpec};

/// Reloads the [`alluvion_core::Table::range`] of each table.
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
    let range = table.range.as_ref().ok_or_else(|| Error::bug("the table has no range"))?;
    context.source.find(table)?;
    check_range(table, range)?;
    context.options.retrying(|| {
        loader.preflight(context, false)?;
        if !loader.is_loaded() {
            return Err(Error::conflict("the table has not been loaded yet").hint("run its sync first"));
        }
        if loader.preconditions.awaits_whole_read() {
            let error = Error::conflict("the table's source or settings have changed since its last load");
            return Err(error.hint("run its sync first"));
        }
        let (pending, _) = gather_all(context, loader)?;
        let sweep = range.sweeps && loader.may_delete_the_rest(true, &pending)?;
        let mut load =
            loader.prepare(context, pending, LoadEnd { sweep, writes: Writes::All, ..LoadEnd::default() })?;
        if range.sweeps && load.plan.state.catalog.tables.len() > 1 {
            return Err(Error::config("a range cannot be reloaded in a table with child tables"));
        }
        keep_sync_state(&mut load.plan, loader.sync_state(), None);
        commit(context, loader, load).map(drop)
    })
}

fn check_range(table: &Table, range: &Range) -> Result<()> {
    let (message, hint) = if !table.source.takes_cursor() || (range.sweeps && !table.source.takes_queries()) {
        ("this source cannot be asked for a range of rows", "load the whole table again, with --full-refresh")
    } else if range.fields.is_empty() {
        ("the table has no `cursor`, so it has no range to read", "name the column with `cursor`")
    } else if !table.merges_by_key() {
        ("a range is merged, so the table needs a key, and `mode: merge` or `history`", "use --full-refresh")
    } else if range.fields.iter().any(|field| table.is_masked(field)) {
        ("the range's column is masked", "choose another")
    } else if table.mode.keeps_history() && table.wants_log() {
        (
            "rows that are read now would come before the log's earlier versions of them",
            "use --full-refresh, which takes those versions first",
        )
    } else {
        return Ok(());
    };
    Err(Error::config(message).hint(hint))
}
