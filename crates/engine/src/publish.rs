//! Writes gathered loads to the destination, and commits them with their catalogs and positions.

use alluvion_core::{Error, Load, LoadPlan, LogHead, Result};

use crate::finish::{Finisher, Settled};
use crate::inherit::Inheritance;
use crate::loader::{Loader, Prepared, Record};
use crate::run::JobContext;
use crate::{Phase, Progress};

/// Finished batches that may wait for the destination.
const QUEUE: usize = 4;

/// Commits the loads and the log's head together. Each load names its loader by its place, and so does an error that
/// one load alone has caused.
pub fn publish(
    context: &mut JobContext<'_>,
    loaders: &mut [Loader<'_>],
    mut loads: Vec<(usize, Prepared)>,
    log: Option<&LogHead>,
) -> Result<(), (Option<usize>, Error)> {
    let plans: Vec<LoadPlan> = loads.iter().map(|(_, load)| load.plan.clone()).collect();
    let (options, destination, progress) = (context.options, &mut *context.destination, &mut *context.progress);
    let takes_text = destination.limits().native_types.is_some();
    let (mut sent_to_commit, mut culprit): (Option<Vec<Record>>, _) = (None, None);
    let published = options.retry().run(|| {
        // The reply to a commit can be lost. The stored state then says whether the loads have landed.
        if let Some(records) = &sent_to_commit {
            let has_landed = match (log, plans.first()) {
                (Some(log), _) => destination.logs()?.contains(log),
                (None, Some(plan)) => {
                    destination.head(&plan.head.name())?.is_some_and(|head| head.feeds == plan.head.feeds)
                }
                (None, None) => true,
            };
            if has_landed {
                return Ok(records.clone());
            }
        }
        let mut transaction = destination.begin(&plans)?;
        let mut records = Vec::new();
        for (at, (loader, prepared)) in loads.iter_mut().enumerate() {
            culprit = Some(*loader);
            let (table, total) = (loaders[*loader].name, prepared.pending.shape.tables[0].rows);
            let mut report = |phase, rows| {
                progress(Progress { table, phase, rows, done: rows, total: Some(total), events: &[] });
                options.stop.check()
            };
            let mut load = transaction.load(at)?;
            write(prepared, takes_text, load.as_mut(), &mut |rows| report(Phase::Writing, rows))?;
            report(Phase::Committing, total)?;
            let record = loaders[*loader].review(prepared, load.apply()?, options)?;
            load.record(&record.outcomes, &record.events)?;
            records.push(record);
        }
        culprit = None;
        options.stop.check()?;
        sent_to_commit = Some(records.clone());
        if !options.dry_run {
            transaction.commit(log)?;
        }
        Ok(records)
    });
    for ((loader, prepared), record) in loads.into_iter().zip(published.map_err(|error| (culprit, error))?) {
        let table = loaders[loader].name;
        let rows = record.outcomes.first().map_or(0, |outcome| outcome.counts.read);
        progress(Progress { table, phase: Phase::Committed, rows, done: rows, total: None, events: &record.events });
        loaders[loader].settle(prepared.plan.head, record);
    }
    Ok(())
}

/// Rows are finished on one thread while the destination takes them on this one.
pub fn write(
    prepared: &mut Prepared,
    takes_text: bool,
    load: &mut dyn Load,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let Prepared { plan, pending, reduced, placements, mode, unsent_fields, .. } = prepared;
    let catalog = &plan.head.catalog;
    let finisher = Finisher::new(Settled {
        catalog,
        placements,
        outdated: &reduced.outdated,
        truncated_at: pending.tally.truncated_at,
        mode: *mode,
        job: &plan.job,
        takes_text,
    });
    let holding = |part: usize| pending.shape.tables[0].fields.iter().position(|field| field.key_part == Some(part));
    let key = (0..).zip(catalog.root().key_columns()).filter_map(|(part, column)| Some((holding(part)?, column)));
    let mut inheritance = Inheritance::new(reduced, key.collect(), unsent_fields);
    let spool = &mut pending.spool;
    std::thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded(QUEUE);
        let finishing = scope.spawn(move || {
            let mut send =
                |part, table, batch| sender.send((part, table, batch)).map_err(|_| Error::bug("the load has ended"));
            spool.replay(|segment| {
                finisher.finish(inheritance.settle(segment, &finisher, &mut send)?.as_ref(), &mut send)
            })
        });
        let mut root_rows = 0;
        for (part, table, batch) in batches {
            root_rows += if table == 0 { batch.num_rows() as u64 } else { 0 };
            load.write(part, table, batch)?;
            progress(root_rows)?;
        }
        finishing.join().unwrap_or_else(|_| Err(Error::bug("the thread that finishes rows ended early")))
    })
}
