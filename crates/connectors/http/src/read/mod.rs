//! One read of a table. A child table reads its parent's list for itself, so neither bookmark can get ahead of the
//! other's rows.

mod blocks;
mod csv;
mod header;
mod lengths;
mod lists;
mod page;
mod paging;
mod pass;
mod records;
mod shared_keys;
pub mod signs;
mod walk;
mod windows;

use std::ops::ControlFlow;
use std::sync::Mutex;

use alluvion_core::{Class, Error, Extract, Extracted, Output, Position, Result, Table, locked};
use alluvion_source_kit::{Bookmarks, Bounds, CursorSpec};

use self::blocks::Blocks;
use self::csv::Findings;
use self::lists::{Lists, Progress};
use self::shared_keys::SharedKeys;
use self::walk::Ending;
use self::windows::Windows;
use crate::HttpSource;
use crate::catalog::Endpoint;

pub fn run(
    source: &HttpSource,
    table: &Table,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let mut findings = Findings::new(output.earlier_position());
    loop {
        match attempt(source, table, position, findings, output)? {
            ControlFlow::Break(extracted) => return Ok(extracted),
            ControlFlow::Continue(learnt) => findings = learnt,
        }
    }
}

/// One attempt at the read. It must be repeated if a later response shows how to read the cells of an earlier one.
fn attempt(
    source: &HttpSource,
    table: &Table,
    position: Option<&Position>,
    findings: Findings,
    output: &mut dyn Output,
) -> Result<ControlFlow<Extracted, Findings>> {
    let (endpoint, is_incremental) = (source.endpoint(&table.source.name)?, table.extract == Extract::Incremental);
    let cursor_owner = match &endpoint.options.parent {
        Some(parent) if endpoint.follows_parents_cursor() => source.endpoint(parent)?,
        _ => endpoint,
    };
    let earlier = output.earlier_position().cloned();
    let bounds_of = |range| Bounds::new(range, endpoint.format.as_ref(), earlier.as_ref(), endpoint.start());
    let bounds = table.range.as_ref().map(bounds_of).transpose()?;
    let position = position.and_then(lengths::bookmark_in).filter(|_| is_incremental);
    let mut lists = Lists {
        source,
        table,
        cursor_owner,
        progress: progress(table, cursor_owner, bounds.as_ref(), position, output)?,
        bounds,
        findings: Mutex::new(findings),
        is_preview: output.is_preview(),
        lengths: Default::default(),
        parents: Default::default(),
        has_records: Default::default(),
        has_cursors: Default::default(),
    };
    let Some((ending, has_committed)) = load(&lists, endpoint, earlier.as_ref(), output)? else {
        return Ok(ControlFlow::Continue(locked(&lists.findings).for_second_read()));
    };
    if *lists.has_records.get_mut() && !*lists.has_cursors.get_mut() {
        output.warn(format!("no record has a value for the cursor `{}`", cursor_owner.table.cursor.concat()));
    }
    let is_sure = ending == Ending::Whole;
    if !is_sure {
        output.warn("the list was cut short by `max_pages`, so its bookmark has not moved".to_owned());
    }
    let (is_whole, reached) = match lists.progress {
        Progress::ByCursor(bookmarks) => {
            bookmarks.warning().into_iter().for_each(|warning| output.warn(warning));
            (bookmarks.is_whole && table.range.is_none(), bookmarks.finish(is_sure))
        }
        Progress::ByWindow(windows) => (windows.is_whole && !has_committed, windows.position(is_sure)),
    };
    let mut position = is_incremental.then_some(reached);
    // A full read adds to an appended table, whose bookmark still holds for the incremental ones.
    if !is_incremental && !table.replay_is_safe() {
        position = earlier.clone().filter(Position::is_object);
    }
    if !lists.is_preview {
        lists.lengths.check(source, earlier.as_ref(), &mut position)?;
    }
    locked(&lists.findings).add_to(&mut position);
    Ok(ControlFlow::Break(Extracted { position, complete: is_whole && is_sure }))
}

fn progress<'r>(
    table: &'r Table,
    cursor_owner: &'r Endpoint,
    bounds: Option<&Bounds>,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Progress<'r>> {
    match (cursor_owner.window.as_ref().map(|window| Windows::all(window, table)), bounds) {
        (Some(windows), Some(bounds)) => Ok(Progress::ByWindow(windows.within(bounds))),
        (Some(windows), None) => windows.after(position, output).map(Progress::ByWindow),
        (None, _) => {
            let spec = CursorSpec {
                table,
                source: format!("{} {}", table.source.origin, cursor_owner.table.source.origin),
                cursor: cursor_owner.table.cursor.concat(),
                start: cursor_owner.start(),
                lookback: table.lookback.or(cursor_owner.table.lookback),
                format: cursor_owner.format.as_ref(),
            };
            Bookmarks::new(spec, position, output).map(Progress::ByCursor)
        }
    }
}

/// Gives all records to the engine, and returns whether some windows were committed on the way. None if the read has to
/// start over.
fn load(
    lists: &Lists<'_>,
    endpoint: &Endpoint,
    earlier: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Option<(Ending, bool)>> {
    let (mut blocks, stop) = (Blocks::new(&lists.table.source.name), output.stop().clone());
    let (mut shared_keys, mut has_committed) = (SharedKeys::new(endpoint, lists.table), false);
    loop {
        let ending = lists.all(endpoint, &stop, &mut |records, _| {
            records.iter().try_for_each(|record| shared_keys.note(&record.json))?;
            records.iter().try_for_each(|record| blocks.push(record, output))?;
            output.count_records(blocks.count);
            if lists.is_preview && blocks.count > 0 {
                Err(Error::new(Class::Stopped, "the preview is complete"))
            } else {
                Ok(())
            }
        });
        let (ending, is_over) = match ending {
            Err(error) if lists.is_preview && error.class == Class::Stopped => (Ending::Whole, true),
            ending => (ending?, false),
        };
        if locked(&lists.findings).has_resolved_a_doubt() && output.start_over()? {
            return Ok(None);
        }
        blocks.flush(output)?;
        locked(&lists.findings).tell(blocks.count > 0, output)?;
        let windows = match &lists.progress {
            Progress::ByWindow(windows) if ending == Ending::Whole && !is_over => windows,
            _ => return Ok(Some((ending, has_committed))),
        };
        if windows.are_read() {
            windows.range_to_sweep().into_iter().for_each(|range| output.sweep_range(range));
            return Ok(Some((ending, has_committed)));
        }
        // Do not commit a window that may have been cut off, until a longer one shows that it was not.
        let mut learnt = None;
        if windows.may_commit() && lists.lengths.check(lists.source, earlier, &mut learnt).is_ok() {
            windows.range_to_sweep().into_iter().for_each(|range| output.sweep_range(range));
            locked(&lists.findings).add_to(&mut learnt);
            let is_in = output.commit(&|| {
                let mut position = windows.position(false);
                learnt
                    .iter()
                    .flat_map(Position::as_object)
                    .flatten()
                    .for_each(|(key, part)| position[key] = part.clone());
                position
            })?;
            if is_in {
                windows.note_commit();
                has_committed = true;
            }
        }
    }
}
