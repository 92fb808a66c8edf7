//! Loads a range of a table's rows again, and leaves the sync's position as it is.

use std::ops::Bound;

use alluvion_core::{Catalog, Destination, Error, Range, Result, Source, Table, Type};
use jiff::Timestamp;
use jiff::tz::Offset;

use super::run::{Task, run_task};
use super::verify::keep_sync_state;
use crate::job::context::JobContext;
use crate::load::loader::Loader;
use crate::load::prepare::LoadEnd;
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
        if !range.sweeps {
            check_bounds(table, range, &loader.preconditions.state.catalog)?;
        }
        let read =
            if range.sweeps { range.clone() } else { as_read(table, range, &loader.preconditions.state.catalog) };
        let (pending, _) = gather_all(context, loader, Some(read))?;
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

/// Checks the bounds first, since a database may just return no rows for invalid or reversed ones. An API has its own
/// formats, so its connector checks those.
fn check_bounds(table: &Table, range: &Range, catalog: &Catalog) -> Result<()> {
    for field in range.fields.iter().filter(|_| table.source.takes_queries()) {
        let ty = type_of(field, catalog);
        for (_, bound) in range.bounds() {
            let wanted = match ty {
                Some(Type::Date) if time(bound).is_none() || bound.contains(':') => "a date like 2024-01-31",
                Some(Type::Timestamp | Type::TimestampTz) if time(bound).is_none() => {
                    "a date like 2024-01-31, or a time like 2024-01-31T12:00:00Z"
                }
                Some(ty) if ty.is_number() && number(bound).is_none() => "a number",
                _ => continue,
            };
            return Err(
                Error::config(format!("`{bound}` is not a valid value of `{field}`")).hint(format!("give {wanted}"))
            );
        }
        if matches!(&range.end, Bound::Excluded(end) if is_reversed(&range.start, end, ty)) {
            return Err(range.reversed());
        }
    }
    Ok(())
}

fn type_of(field: &str, catalog: &Catalog) -> Option<Type> {
    let mut columns = catalog.root().columns.iter().filter(|column| column.has_values);
    columns
        .find(|column| column.field().is_some_and(|path| catalog.dotted_path(0, path) == field))
        .map(|column| column.ty())
}

/// Converts the bounds to UTC for a column without a time zone, since some databases would drop their offset.
fn as_read(table: &Table, range: &Range, catalog: &Catalog) -> Range {
    let lacks_zone = range.fields.iter().any(|field| type_of(field, catalog) == Some(Type::Timestamp));
    let in_utc = |bound: String| match bound.parse::<Timestamp>() {
        Ok(instant) if lacks_zone && table.source.takes_queries() => instant.to_string(),
        _ => bound,
    };
    Range { start: in_utc(range.start.clone()), end: range.end.clone().map(in_utc), ..range.clone() }
}

/// The source's collation is unknown, so text bounds count as reversed only if they are in every usual order.
fn is_reversed(start: &str, end: &str, ty: Option<Type>) -> bool {
    let as_numbers = number(start).zip(number(end)).map(|(start, end)| start >= end);
    match (time(start), time(end)) {
        (Some(start), Some(end)) => start >= end,
        (None, None) if ty == Some(Type::Text) => {
            start >= end && start.to_lowercase() >= end.to_lowercase() && as_numbers != Some(false)
        }
        _ => as_numbers == Some(true),
    }
}

/// A time without an offset counts as UTC.
fn time(text: &str) -> Option<Timestamp> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(in_utc).filter(|_| text.contains('-'))
}

/// Also returns the number as an integer, to order large values that are equal as doubles.
fn number(text: &str) -> Option<(f64, i128)> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite())?;
    Some((number, text.parse().unwrap_or(number as i128)))
}
