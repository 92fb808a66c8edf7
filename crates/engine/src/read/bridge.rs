//! A table's new copy includes the log's changes up to its snapshot, and the stream skips those. A history would lose
//! their versions. So after the copy has been read, and before it is written, a *bridge* reads those changes from the
//! log, for this table alone.
//!
//! The log's checkpoint does not move. The versions commit with the copy's position, marked `awaits_copy`. After a
//! crash, the next bridge therefore begins where this one ended.

use alluvion_core::{Class, Error, Extract, LogRead, MISSED_VERSIONS, Position, Result, locked};

use super::log::logs_of;
use super::stream::StreamTables;
use crate::RunOptions;
use crate::job::context::JobContext;
use crate::load::loader::Loader;

/// How far a table's changes have been read.
#[derive(PartialEq)]
pub struct Reached {
    pub table: Position,
    pub log: Position,
}

/// Loads the versions that the log has before a new copy. `copy` is the position of that copy.
pub fn load_versions_before(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    copy: Option<&Position>,
) -> Result<()> {
    let (table, options) = (loader.table, context.options);
    let is_new_copy = table.extract == Extract::Log && loader.is_loaded() && !loader.preconditions.cleanup.starts_over;
    let Some(copy) = copy.filter(|_| table.mode.keeps_history() && is_new_copy && !options.dry_run) else {
        return Ok(());
    };
    let logs = logs_of(context.destination, context.sync, std::slice::from_ref(loader.name))?;
    let log = logs.into_iter().find(|log| log.tables.contains(loader.name)).and_then(|log| log.position);
    // After a change of filter, the log would delete rows without the mass-delete guard seeing them.
    let is_safe = loader.preconditions.new_filter.is_none() || options.allow_mass_delete || table.allow_mass_delete;
    let Some((own, log)) = loader.position().cloned().zip(log).filter(|_| is_safe) else {
        loader.warn(MISSED_VERSIONS.to_owned());
        return Ok(());
    };
    let wants_another = context.rounds.wants_another;
    let result = stream(context, loader, Reached { table: own, log }, copy);
    context.rounds.wants_another = wants_another;
    options.stop.check()?;
    match result {
        // Only warn, since the new copy may be what fixes this error.
        Err(error) if error.class != Class::Transient => loader.warn(format!("{MISSED_VERSIONS} ({error})")),
        result => result?,
    }
    Ok(())
}

fn stream(context: &mut JobContext<'_>, loader: &mut Loader<'_>, mut from: Reached, copy: &Position) -> Result<()> {
    let (table, states, turns) = (loader.table, context.states, context.turns);
    let log = context.source.log().ok_or_else(|| Error::bug("the source has no log"))?;
    let _only_reader = turns.map(|turns| locked(&turns.log));
    let options = &RunOptions { follow: false, ..context.options.clone() };
    let context = &mut JobContext { options, ..context.with_states(states) };
    let mut loaders = vec![std::mem::replace(loader, Loader::new(None, loader.name, loader.rules))];
    let result = loop {
        context.rounds.wants_another = false;
        let tables =
            StreamTables { context, loaders: &mut loaders, culprit: &mut None, checkpoint: None, open_ended: None };
        let next = tables.read(vec![(0, from.table.clone())], |stream| {
            let tables = &[(table, from.table.clone())];
            log.stream(&LogRead { tables, position: &from.log, follow: false, until: Some(copy) }, stream)?;
            // A stream may end early at a change of columns. The next turn of the loop continues from there.
            let next = stream.reached().filter(|_| stream.tables.context.rounds.wants_another);
            stream.commit_bridge(next.is_none().then_some(copy)).map(|()| next)
        });
        match next {
            Ok(Some(next)) if next == from => break Err(Error::data("the table has changed its shape")),
            Ok(Some(next)) => from = next,
            ended => break ended.map(drop),
        }
    };
    loaders.into_iter().for_each(|own| *loader = own);
    result
}
