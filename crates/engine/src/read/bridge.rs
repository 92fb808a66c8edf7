//! A table's new copy has the log's changes up to its snapshot, and the stream passes over those. A history would lose their
//! versions. So once the copy has been read, and before it is written, they are read from the log for this table alone.
//!
//! The log's checkpoint does not move. The first of these loads forgets the table's position, so that none is applied twice.

use alluvion_core::{Class, Error, Extract, LogRead, MISSED_VERSIONS, Position, Result, locked};

use super::log::logs_of;
use super::stream::StreamTables;
use crate::RunOptions;
use crate::job::context::JobContext;
use crate::load::loader::Loader;

/// `copy` is the position of the copy that has been read.
pub fn load_versions_before(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    copy: Option<&Position>,
) -> Result<()> {
    let (table, cleanup) = (loader.table, loader.preconditions.cleanup.clone());
    let is_new_copy = table.extract == Extract::Log && loader.is_loaded() && !cleanup.starts_over;
    let Some(copy) = copy.filter(|_| table.mode.keeps_history() && is_new_copy && !context.options.dry_run) else {
        return Ok(());
    };
    let names = std::slice::from_ref(loader.name);
    let logs = logs_of(context.destination, context.sync, names)?;
    let start = logs.into_iter().find(|log| log.tables.contains(loader.name)).and_then(|log| log.position);
    // Under a new filter, the log would delete rows that the guard has not seen.
    let from = loader.position().cloned().zip(start).filter(|_| loader.preconditions.new_filter.is_none());
    let Some(from) = from else {
        loader.warn(MISSED_VERSIONS.to_owned());
        return Ok(());
    };

    loader.set_position(None);
    let wants_another = context.rounds.wants_another;
    let result = stream(context, loader, from, copy);
    context.rounds.wants_another = wants_another;
    loader.set_position(Some(copy.clone()));
    // The copy, too, must not take a cleared value for a change.
    loader.preconditions.cleanup.columns = cleanup.columns;
    match result {
        // The copy may be the remedy for that.
        Err(error) if !matches!(error.class, Class::Transient | Class::Stopped) => {
            loader.warn(format!("{MISSED_VERSIONS} ({error})"));
            Ok(())
        }
        result => result,
    }
}

/// `from` has the table's position, and the log's.
fn stream(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    mut from: (Position, Position),
    copy: &Position,
) -> Result<()> {
    let (table, states, turns) = (loader.table, context.states, context.turns);
    let log = context.source.log().ok_or_else(|| Error::bug("the source has no log"))?;
    let _only_reader = turns.map(|turns| locked(&turns.log));
    let options = &RunOptions { follow: false, ..context.options.clone() };
    let context = &mut JobContext { options, ..context.with_states(states) };
    let mut loaders = vec![std::mem::replace(loader, Loader::new(None, loader.name, loader.rules))];
    // A stream may end at a change of columns, to go on from there.
    let result = loop {
        context.rounds.wants_another = false;
        let tables =
            StreamTables { context, loaders: &mut loaders, culprit: &mut None, checkpoint: None, open_ended: None };
        let reached = tables.read(vec![(0, from.0.clone())], |stream| {
            log.stream(
                &LogRead { tables: &[(table, from.0.clone())], position: &from.1, follow: false, until: Some(copy) },
                stream,
            )?;
            Ok(stream.reached())
        });
        match reached {
            Ok(Some(reached)) if context.rounds.wants_another && reached != from => from = reached,
            Ok(_) if context.rounds.wants_another => break Err(Error::data("the table has changed its shape")),
            other => break other.map(drop),
        }
    };
    loaders.into_iter().for_each(|own| *loader = own);
    result
}
