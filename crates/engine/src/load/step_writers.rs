//! Writes several steps of a first load at once. A *step writer* is a thread with a connection of its own to the destination.
//!
//! The steps commit in order, so the stored position never passes a row that is missing. Writers are opened only once
//! steps have to wait, and no step waits for a writer: the caller's own connection takes whatever they cannot.

use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

use alluvion_core::{
    Applied, Capabilities, Commit, Destination, Error, JobEntries, LoadPlan, Loads, Part, Result, Sink, Stop, locked,
};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::loader::Loader;
use super::prepare::{LoadEnd, Prepared};
use super::publish;
use super::write::write;
use crate::buffer::pending::Pending;
use crate::buffer::workers::STACK_BYTES;
use crate::job::context::JobContext;
use crate::schema::preflight::Preconditions;

pub struct StepWriters {
    threads: Vec<JoinHandle<()>>,
    /// Each idle writer sends a channel here, through which it can be given a step.
    free: (Sender<Sender<Overlap>>, Receiver<Sender<Overlap>>),
    closing: Stop,
}

/// A writer's side of a step that it writes before the earlier ones have committed.
struct Overlap {
    load: Arc<Mutex<Prepared>>,
    applied: Sender<Applied>,
    /// Receives the job's entries when it is this step's turn to commit.
    entries: Receiver<JobEntries>,
    committed: Sender<()>,
    capabilities: Capabilities,
    stop: Stop,
}

/// The caller's side of an `Overlap`. Dropping this rolls the step back.
struct UnderWay {
    load: Arc<Mutex<Prepared>>,
    applied: Receiver<Applied>,
    entries: Sender<JobEntries>,
    committed: Receiver<()>,
}

struct Step {
    load: Prepared,
    /// Only such steps overlap. A step that alters its table would wait for the locks of later ones.
    only_adds_rows: bool,
}

impl StepWriters {
    pub fn new(stop: &Stop) -> Self {
        Self { threads: Vec::new(), free: unbounded(), closing: stop.child() }
    }

    pub fn commit(
        &mut self,
        context: &mut JobContext<'_>,
        loader: &mut Loader<'_>,
        steps: Vec<(Pending, LoadEnd)>,
    ) -> Result<()> {
        // Other tenants commit between this one's steps, so none can be planned ahead.
        if !loader.table.tenant.is_empty() {
            return steps.into_iter().try_for_each(|(pending, end)| {
                let (is_first_load, load) = (end.unfinished.is_some(), loader.prepare(context, pending, end)?);
                publish::commit(context, loader, load).map(|_| loader.preconditions.keys_are_new = is_first_load)
            });
        }
        self.open(context, steps.len().min(context.most_connections()).saturating_sub(1));
        let mut steps = prepare_in_a_row(context, loader, steps)?.into_iter().peekable();
        while let Some(Step { load, only_adds_rows }) = steps.next() {
            let start_next = || {
                steps.peek().filter(|next| only_adds_rows && next.only_adds_rows)?;
                let writer = self.free.1.try_recv().ok()?;
                Some(self.start(context, &writer, steps.next()?.load))
            };
            let later: Vec<UnderWay> = std::iter::from_fn(start_next).collect();
            publish::commit(context, loader, load)?;
            later.into_iter().try_for_each(|step| step.commit(context, loader))?;
        }
        Ok(())
    }

    /// Starts writers until there are `count`. A writer that has failed is not replaced.
    fn open(&mut self, context: &JobContext<'_>, count: usize) {
        while self.threads.len() < count
            && let Some(opener) = context.destination.opener()
        {
            let (free, closing, span) = (self.free.0.clone(), self.closing.clone(), tracing::Span::current());
            let connect_and_serve = move || {
                let _span = span.entered();
                let served = opener(&closing).and_then(|destination| serve(destination, &free));
                served.unwrap_or_else(|error| tracing::debug!("continuing with one connection less: {error}"));
            };
            let thread = Builder::new().name("stream".to_owned()).stack_size(STACK_BYTES).spawn(connect_and_serve);
            let Ok(thread) = thread else { return };
            self.threads.push(thread);
        }
    }

    fn start(&self, context: &JobContext<'_>, writer: &Sender<Overlap>, load: Prepared) -> UnderWay {
        let (load, applied, entries, committed) = (Arc::new(Mutex::new(load)), bounded(1), bounded(1), bounded(1));
        drop(writer.send(Overlap {
            load: Arc::clone(&load),
            applied: applied.0,
            entries: entries.1,
            committed: committed.0,
            capabilities: context.destination.capabilities(),
            stop: self.closing.clone(),
        }));
        UnderWay { load, applied: applied.1, entries: entries.0, committed: committed.1 }
    }
}

impl Drop for StepWriters {
    fn drop(&mut self) {
        self.closing.request();
        // Dropping the idle writers' channels ends their threads.
        self.free = unbounded();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn serve(mut destination: Box<dyn Destination>, free: &Sender<Sender<Overlap>>) -> Result<()> {
    let announce = || {
        let (address, inbox) = bounded(1);
        drop(free.send(address));
        inbox
    };
    let mut inbox = announce();
    while let Ok(mut step) = inbox.recv() {
        let plans = [LoadPlan { overlaps: true, ..locked(&step.load).plan.clone() }];
        destination.tables().commit(Commit { plans: &plans, checkpoint: None, loads: &mut step })?;
        inbox = announce();
        let _ = step.committed.send(());
    }
    destination.close()
}

/// Prepares each step as if those before it had committed, and leaves the loader as it was.
fn prepare_in_a_row(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    steps: Vec<(Pending, LoadEnd)>,
) -> Result<Vec<Step>> {
    let (mut stored, told, has_committed) = (None, loader.done.events.len(), !loader.done.outcomes.is_empty());
    let prepare = |(pending, end): (Pending, LoadEnd)| {
        loader.refuse_near_misses(&pending)?;
        let load = loader.prepare(context, pending, end)?;
        let LoadPlan { state, cleared_columns, .. } = &load.plan;
        let keeps_shape = loader.preconditions.state.catalog.is_like(&state.catalog) && cleared_columns.is_empty();
        let next = Preconditions { keys_are_new: load.plan.leaves_unfinished(), ..Preconditions::new(state.clone()) };
        stored.get_or_insert(std::mem::replace(&mut loader.preconditions, next));
        loader.done.events.extend(load.events.iter().cloned());
        Ok(Step { only_adds_rows: has_committed && load.plan.keys_are_new && keeps_shape, load })
    };
    let steps = steps.into_iter().map(prepare).collect();
    loader.done.events.truncate(told);
    if let Some(stored) = stored {
        loader.preconditions = stored;
    }
    steps
}

impl UnderWay {
    /// Lets the writer commit. If it fails, the step is written again on the caller's connection, with the usual
    /// retries.
    fn commit(self, context: &mut JobContext<'_>, loader: &mut Loader<'_>) -> Result<()> {
        let review = |applied| loader.review(&locked(&self.load), applied, context.options);
        let record = self.applied.recv().ok().map(review).transpose()?;
        record.iter().for_each(|record| drop(self.entries.send(record.entries())));
        let (has_committed, load) = (self.committed.recv().is_ok(), &mut *locked(&self.load));
        match record {
            Some(record) if has_committed => publish::note(context, loader, load, record),
            unconfirmed => publish::commit_again(context, loader, load, unconfirmed)?,
        }
        Ok(())
    }
}

impl Loads for Overlap {
    fn pull(&mut self, _: usize, parts: &[Part], sink: &mut dyn Sink) -> Result<()> {
        let Self { load, capabilities, stop, .. } = self;
        write(&mut locked(load), parts.to_vec(), capabilities, sink, stop, &mut |_| stop.check())
    }

    fn review(&mut self, _: usize, applied: Applied) -> Result<JobEntries> {
        drop(self.applied.send(applied));
        self.entries.recv().map_err(|_| Error::system("an earlier step has failed"))
    }

    fn confirm(&mut self) -> Result<bool> {
        self.stop.check().map(|()| true)
    }
}
