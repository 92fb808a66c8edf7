//! Finishes a load's rows on one thread, while the destination takes them on another.

use alluvion_core::{Batches, Capabilities, Error, Part, Result, Sink, Stop};
use arrow_array::RecordBatch;

use super::files;
use super::finish::{Finisher, job_ids};
use super::inherit::Inheritance;
use super::passes::Pass;
use super::prepare::Prepared;
use super::tombstones::Tombstones;
use crate::value::ids::FreshIds;

/// Finished batches that may wait for the destination.
const QUEUE: usize = 4;
/// If more unchanged records than this lack rows, all are written again.
const MOST_INCOMPLETE: usize = 200_000;
/// Short runs of rows are gathered up to this size, since each costs the destination a statement.
const MOST_GATHERED: usize = 4 << 20;

pub fn write(
    prepared: &mut Prepared,
    mut parts: Vec<Part>,
    capabilities: &Capabilities,
    sink: &mut dyn Sink,
    stop: &Stop,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut take = |wanted: Part| parts.extract_if(.., |part| *part == wanted).count() > 0;
    if take(Part::Unchanged) {
        write_spool(prepared, vec![Part::Unchanged], capabilities, sink, stop, progress)?;
        let incomplete = sink.incomplete_records(MOST_INCOMPLETE + 1)?;
        prepared.write_again((incomplete.len() <= MOST_INCOMPLETE).then_some(&incomplete));
    }
    if take(Part::Ranks)
        && let Some(ranks) = files::ranks(&prepared.pending, &prepared.plan.state.catalog)?
    {
        sink.write(Part::Ranks, 0, ranks.into())?;
    }
    if take(Part::Digests)
        && let Some(layer) = &mut prepared.kept.layer
    {
        sink.write(Part::Digests, 0, Batches { unordered_rows: None, stream: Box::new(layer.batches()) })?;
    }
    write_spool(prepared, parts, capabilities, sink, stop, progress)
}

fn write_spool(
    prepared: &mut Prepared,
    parts: Vec<Part>,
    capabilities: &Capabilities,
    sink: &mut dyn Sink,
    stop: &Stop,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let Prepared { plan, pending, reduced, placements, mode, lists_changes, unsent_fields, appends_deletes, .. } =
        prepared;
    let (catalog, rows) = (&plan.state.catalog, &plan.rows);
    let finisher = &Finisher {
        catalog,
        placements,
        outdated: &reduced.outdated,
        earlier_versions: &reduced.earlier_versions,
        unmatched: &reduced.unmatched,
        deleted_key_columns: plan.deleted_key_columns(),
        kept: &prepared.kept.records,
        truncated_at: pending.tally.truncated_at,
        mode: *mode,
        lists_changes: *lists_changes,
        numbering: prepared.numbering,
        versioning: &plan.versioning,
        job: &plan.job,
        capabilities,
        job_ids: job_ids(&plan.job),
        fresh_ids: FreshIds::new(),
    };
    let holding = |part: usize| pending.shape.tables[0].fields.iter().position(|field| field.key_part == Some(part));
    let key = (0..).zip(catalog.root().key_columns()).filter_map(|(part, column)| Some((holding(part)?, column)));
    let (key, passes): (Vec<_>, _) = (key.collect(), Pass::all(catalog, parts, rows));
    let (spool, reduced, unsent_fields) = (&mut pending.spool, &*reduced, &*unsent_fields);
    let mut tombstones = appends_deletes.then(|| Tombstones::new(catalog, sink, stop)).transpose()?;
    std::thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded(QUEUE);
        let finishing = scope.spawn(move || {
            passes.iter().try_for_each(|pass| {
                let mut inheritance = Inheritance::new(reduced, key.clone(), unsent_fields);
                let is_long_run = matches!(pass, Pass::Own(..));
                let flush = |gathered: &mut Vec<(Part, usize, RecordBatch)>| {
                    gathered.sort_by_key(|(part, table, _)| (*part, *table));
                    let mut messages = gathered.drain(..).map(|(part, table, batch)| (part, table, is_long_run, batch));
                    messages.try_for_each(|message| sender.send(message).map_err(|_| Error::bug("the load has ended")))
                };
                let (mut gathered, mut bytes) = (Vec::new(), 0);
                let mut send = |part, table, batch: RecordBatch| {
                    if pass.takes(part, table) {
                        bytes += batch.get_array_memory_size();
                        gathered.push((part, table, batch));
                    }
                    if is_long_run || bytes > MOST_GATHERED {
                        bytes = 0;
                        flush(&mut gathered)?;
                    }
                    Ok(())
                };
                spool.replay(|segment| {
                    stop.check()?;
                    finisher.finish(inheritance.fill_unchanged(segment, finisher, &mut send)?.as_ref(), pass, &mut send)
                })?;
                flush(&mut gathered)
            })
        });
        let (mut batches, mut written) = (batches.into_iter().peekable(), 0);
        while let Some((part, table, is_long_run, first)) = batches.next() {
            // Without a key, the order of the rows may carry meaning, so it is kept.
            let unordered_rows = (is_long_run && !catalog.root().key.is_empty()).then(|| rows[table]);
            let mut next = || batches.next_if(|next| (next.0, next.1) == (part, table));
            let stream = std::iter::once(first).chain(std::iter::from_fn(|| Some(next()?.3))).map(|batch| {
                written += if part == Part::Rows { batch.num_rows() as u64 } else { 0 };
                if let Some(tombstones) = tombstones.as_mut().filter(|_| table == 0 && part == Part::Rows) {
                    tombstones.spare(&batch)?;
                }
                progress(written).map(|()| batch)
            });
            sink.write(part, table, Batches { unordered_rows, stream: Box::new(stream) })?;
        }
        finishing.join().unwrap_or_else(|_| Err(Error::bug("the thread that finishes rows ended early")))
    })?;
    tombstones.map_or(Ok(()), |tombstones| tombstones.write(finisher, sink, stop))
}
