//! Writes gathered loads to the destination, and commits them with their catalogs and positions.

use std::time::{Duration, Instant};

use alluvion_core::{
    Batches, Capabilities, Class, Error, Load, LoadPlan, Part, Result, SharedCheckpoint, Stop, TableName,
};

use super::files;
use super::finish::{FinishInput, Finisher};
use super::inherit::Inheritance;
use super::loader::{Loader, Prepared, Record};
use super::passes::Pass;
use super::tombstones::Tombstones;
use crate::job::rounds::Rounds;
use crate::tasks::run::{JobContext, announce};
use crate::{Milestone, Phase, Progress};

/// Finished batches that may wait for the destination.
const QUEUE: usize = 4;
/// A try that fails after this long is told of at once.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// Publishes one table's load, and gives it back.
pub fn commit(context: &mut JobContext<'_>, loader: &mut Loader<'_>, load: Prepared) -> Result<Prepared> {
    let mut loads = [(0, load)];
    publish(context, std::slice::from_mut(loader), &mut loads, None).map_err(|(_, error)| error)?;
    let [(_, load)] = loads;
    Ok(load)
}

/// Commits the loads and the checkpoint together. Each load names its loader by its place, and so does an error that
/// one load alone has caused.
pub fn publish(
    context: &mut JobContext<'_>,
    loaders: &mut [Loader<'_>],
    loads: &mut [(usize, Prepared)],
    log: Option<&SharedCheckpoint>,
) -> Result<(), (Option<usize>, Error)> {
    let plans: Vec<LoadPlan> = loads.iter().map(|(_, load)| load.plan.clone()).collect();
    let (options, destination, progress) = (context.options, &mut *context.destination, &mut *context.progress);
    let capabilities = destination.capabilities();
    let (mut sent_to_commit, mut culprit): (Option<Vec<Record>>, _) = (None, None);
    let mut attempt = |progress: &mut dyn FnMut(Progress<'_>), culprit: &mut Option<usize>| -> Result<Vec<Record>> {
        // The reply to a commit can be lost. The stored state then says whether the loads have landed.
        if let Some(records) = &sent_to_commit {
            let has_landed = match (log, plans.first()) {
                (Some(log), _) => destination.checkpoints()?.contains(log),
                (None, Some(plan)) => {
                    destination.table_state(&plan.state.name())?.is_some_and(|state| state.syncs == plan.state.syncs)
                }
                (None, None) => true,
            };
            if has_landed {
                return Ok(records.clone());
            }
        }
        let mut transaction = destination.begin(&plans)?;
        let mut records = Vec::new();
        let rounds: &[_] = if transaction.stages_first() { &[(true, false), (false, true)] } else { &[(true, true)] };
        for &(writes, applies) in rounds {
            for (at, (loader, prepared)) in loads.iter_mut().enumerate() {
                *culprit = Some(*loader);
                let (table, total) = (loaders[*loader].name, prepared.plan.rows.iter().sum());
                let mut report = |phase, rows| {
                    progress(Progress { table, phase, rows, done: rows, total: Some(total), events: &[] });
                    options.stop.check()
                };
                let mut load = transaction.load(at)?;
                if writes {
                    write(prepared, &capabilities, load.as_mut(), &options.stop, &mut |rows| {
                        report(Phase::Writing, rows)
                    })?;
                }
                if applies {
                    report(Phase::Committing, total)?;
                    let record = loaders[*loader].review(prepared, load.apply()?, options)?;
                    load.record(&record.outcomes, &record.events)?;
                    records.push(record);
                }
            }
        }
        *culprit = None;
        options.stop.check()?;
        sent_to_commit = Some(records.clone());
        if !options.dry_run {
            transaction.commit(log)?;
        }
        Ok(records)
    };
    let published = options.retry().run(|| {
        let began = Instant::now();
        attempt(progress, &mut culprit).map_err(|error| match loaders.get(culprit.unwrap_or(0)) {
            Some(loader) => after_failed_try(error, began, loader.name, context.rounds, progress),
            None => error,
        })
    });
    for ((loader, prepared), record) in loads.iter().zip(published.map_err(|error| (culprit, error))?) {
        let (loader, table) = (*loader, loaders[*loader].name);
        let rows = record.outcomes.first().map_or(0, |outcome| outcome.counts.read);
        progress(Progress { table, phase: Phase::Committed, rows, done: rows, total: None, events: &record.events });
        let (Record { outcomes, events, .. }, is_first_load) = (&record, !loaders[loader].has_had_first_load);
        options.watchers.tell(Milestone::Committed {
            outcomes,
            events,
            state: &prepared.plan.state,
            is_first_load,
            extracted_at: context.extracted_at,
        });
        loaders[loader].note_commit(prepared.plan.state.clone(), record);
    }
    Ok(())
}

/// Tells of a try at the destination that has waited long. A table that has failed for being busy gets no further one, since the
/// rest of its log waits meanwhile.
pub fn after_failed_try(
    error: Error,
    began: Instant,
    table: &TableName,
    rounds: &Rounds,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Error {
    if error.is_table_busy && rounds.was_busy(table) {
        return Error { is_final: true, ..error };
    }
    if error.class == Class::Transient && began.elapsed() >= LONG_WAIT {
        let hint = error.hint.iter().map(|hint| format!("; {hint}")).collect::<String>();
        announce(progress, table, format!("waiting for the destination: {error}{hint}"));
    }
    error
}

/// Gives the destination all that it needs before it applies the load.
pub fn write(
    prepared: &mut Prepared,
    capabilities: &Capabilities,
    load: &mut dyn Load,
    stop: &Stop,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut parts = prepared.plan.parts.clone();
    parts.retain(|part| *part != Part::Ranks);
    if let Some(ranks) = files::ranks(&prepared.pending, &prepared.plan.state.catalog)? {
        load.write(Part::Ranks, 0, ranks.into())?;
    }
    if !load.takes_keys_first() {
        return write_parts(prepared, parts, capabilities, load, stop, progress);
    }
    let first = parts.into_iter().map(|part| if part == Part::Rows { Part::Keys } else { part }).collect();
    write_parts(prepared, first, capabilities, load, stop, progress)?;
    load.delete_superseded()?;
    write_parts(prepared, vec![Part::Rows], capabilities, load, stop, progress)
}

/// Rows are finished on one thread while the destination takes them on this one.
fn write_parts(
    prepared: &mut Prepared,
    parts: Vec<Part>,
    capabilities: &Capabilities,
    load: &mut dyn Load,
    stop: &Stop,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let Prepared { plan, pending, reduced, placements, mode, lists_changes, unsent_fields, appends_deletes, .. } =
        prepared;
    let (catalog, rows) = (&plan.state.catalog, &plan.rows);
    let finisher = &Finisher::new(FinishInput {
        catalog,
        placements,
        outdated: &reduced.outdated,
        truncated_at: pending.tally.truncated_at,
        mode: *mode,
        lists_changes: *lists_changes,
        job: &plan.job,
        takes_text: capabilities.native_types.is_some(),
        takes_only_text: capabilities.takes_only_text,
    });
    let holding = |part: usize| pending.shape.tables[0].fields.iter().position(|field| field.key_part == Some(part));
    let key = (0..).zip(catalog.root().key_columns()).filter_map(|(part, column)| Some((holding(part)?, column)));
    let (key, passes): (Vec<_>, _) = (key.collect(), Pass::all(catalog, parts, rows));
    let (spool, reduced, unsent_fields) = (&mut pending.spool, &*reduced, &*unsent_fields);
    let mut tombstones = appends_deletes.then(|| Tombstones::new(catalog, load, stop)).transpose()?;
    std::thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded(QUEUE);
        let finishing = scope.spawn(move || {
            passes.iter().try_for_each(|pass| {
                let mut inheritance = Inheritance::new(reduced, key.clone(), unsent_fields);
                let mut send = |part, table, batch| match pass.takes(part, table) {
                    true => sender
                        .send((part, table, matches!(pass, Pass::Own(..)), batch))
                        .map_err(|_| Error::bug("the load has ended")),
                    false => Ok(()),
                };
                spool.replay(|segment| {
                    finisher.finish(inheritance.fill_unchanged(segment, finisher, &mut send)?.as_ref(), pass, &mut send)
                })
            })
        });
        let (mut batches, mut written) = (batches.into_iter().peekable(), 0);
        while let Some((part, table, is_long_run, first)) = batches.next() {
            // Without a key, the order of its rows may be all that a file has.
            let unordered_rows = (is_long_run && !catalog.root().key.is_empty()).then(|| rows[table]);
            let mut next = || batches.next_if(|next| (next.0, next.1) == (part, table));
            let stream = std::iter::once(first).chain(std::iter::from_fn(|| Some(next()?.3))).map(|batch| {
                written += if part == Part::Rows { batch.num_rows() as u64 } else { 0 };
                if let Some(tombstones) = tombstones.as_mut().filter(|_| table == 0 && part == Part::Rows) {
                    tombstones.spare(&batch)?;
                }
                progress(written).map(|()| batch)
            });
            load.write(part, table, Batches { unordered_rows, stream: Box::new(stream) })?;
        }
        finishing.join().unwrap_or_else(|_| Err(Error::bug("the thread that finishes rows ended early")))
    })?;
    tombstones.map_or(Ok(()), |tombstones| tombstones.write(finisher, load, stop))
}
