//! Works on several tables at once. Each *lane* is a thread with a connection of its own to the destination, and takes
//! the next table whenever it is free.
//!
//! The caller's thread is the first lane, so the work never waits for a connection. A lane that gets none takes no table.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread::Builder;
use std::time::Instant;

use alluvion_core::{Code, Destination, JobStamp, Opener, Result, Source, Stop, TableName, TableState, locked};
use jiff::Timestamp;

use crate::job::context::{JobContext, TableNames};
use crate::job::memory;
use crate::job::progress::OnProgress;
use crate::job::report::Results;
use crate::job::rounds::Rounds;
use crate::job::turns::Turns;
use crate::load::loader::Loader;
use crate::{Phase, Progress, RunOptions};

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The work on one table. Its changes to the context's `results` and `rounds` may be lost, since lanes use their own.
pub type Work<'w> = dyn Fn(&mut JobContext<'_>, &mut Loader<'_>) -> Result<()> + Sync + 'w;

/// Called for each table whose work is over, one at a time. Once it returns false, no more tables are started.
pub type OnTableDone<'s, 'l> = dyn FnMut(&mut JobContext<'_>, Loader<'l>, Result<()>) -> bool + Send + 's;

/// Returns the tables that `on_done` was not called for. The job reports the others in the order given here.
pub fn run<'l>(
    context: &mut JobContext<'_>,
    loaders: Vec<Loader<'l>>,
    work: &Work<'_>,
    on_done: &mut OnTableDone<'_, 'l>,
) -> Vec<Loader<'l>> {
    let work = &|context: &mut JobContext<'_>, loader: &mut Loader<'_>| {
        let (began, result) = (Instant::now(), work(context, loader));
        *loader.done.time.get_or_insert_default() += began.elapsed();
        result
    };
    let count = context.options.lanes().min(loaders.len()).min(context.source.most_reads_at_once());
    let Some(opener) = context.destination.opener().filter(|_| count > 1) else {
        return in_turn(context, loaders, work, on_done);
    };
    let order: Vec<&TableName> = loaders.iter().map(|loader| loader.name).collect();
    let (mut left, continues) = side_by_side(context, loaders, (count, &opener), work, on_done);
    context.source.close_spare_connections();
    if continues && !left.is_empty() {
        // The first try of the remaining tables may have committed, so read the states again. If that fails, the fence
        // catches any stale state.
        let states = context.options.retrying(|| context.destination.state().table_states());
        let mut context = context.with_states(states.as_deref().unwrap_or(context.states));
        left = in_turn(&mut context, left, work, on_done);
    }
    context.results.put_in_order(&order);
    left
}

fn in_turn<'l>(
    context: &mut JobContext<'_>,
    loaders: Vec<Loader<'l>>,
    work: &Work<'_>,
    on_done: &mut OnTableDone<'_, 'l>,
) -> Vec<Loader<'l>> {
    let mut loaders = loaders.into_iter();
    for mut loader in loaders.by_ref() {
        let result = work(context, &mut loader);
        if !on_done(context, loader, result) {
            break;
        }
    }
    loaders.collect()
}

/// What the lanes share.
struct Lanes<'a, 'l> {
    count: usize,
    sync: Option<&'a str>,
    job: &'a JobStamp,
    options: &'a RunOptions,
    source: &'a dyn Source,
    states: &'a [TableState],
    table_names: &'a TableNames,
    extracted_at: Timestamp,
    turns: Turns,
    work: &'a Work<'a>,
    progress: Mutex<&'a mut OnProgress<'a>>,
    queue: Mutex<Queue<'l>>,
    shared_results: Mutex<SharedResults<'a, 'l>>,
    /// Requested once no table is left, for the lanes that are still connecting.
    closing: Stop,
}

struct Queue<'l> {
    waiting: VecDeque<Loader<'l>>,
    under_way: usize,
    /// The tables whose records are too large for a lane's share of the memory.
    put_off: Vec<Loader<'l>>,
    continues: bool,
}

struct SharedResults<'a, 'l> {
    results: &'a mut Results,
    rounds: &'a mut Rounds,
    on_done: &'a mut OnTableDone<'a, 'l>,
}

/// Runs the lanes. Returns the tables that are left, and whether work on them should continue.
fn side_by_side<'l>(
    context: &mut JobContext<'_>,
    loaders: Vec<Loader<'l>>,
    (count, opener): (usize, &Opener<Box<dyn Destination>>),
    work: &Work<'_>,
    on_done: &mut OnTableDone<'_, 'l>,
) -> (Vec<Loader<'l>>, bool) {
    let own_rounds = context.rounds.clone();
    let lanes = Lanes {
        count,
        sync: context.sync,
        job: &context.job,
        options: context.options,
        source: context.source,
        states: context.states,
        table_names: &context.table_names,
        extracted_at: context.extracted_at,
        turns: Turns::new(context.states, context.destination.capabilities().default_schema),
        work,
        progress: Mutex::new(&mut *context.progress),
        queue: Mutex::new(Queue { waiting: loaders.into(), under_way: 0, put_off: Vec::new(), continues: true }),
        shared_results: Mutex::new(SharedResults { results: context.results, rounds: context.rounds, on_done }),
        closing: context.options.stop.child(),
    };
    std::thread::scope(|scope| {
        for lane in 1..count {
            let (lanes, mut rounds, span) = (&lanes, own_rounds.clone(), tracing::Span::current());
            // The first lane's connection holds these locks.
            rounds.locked.clear();
            let connect_and_drive = move || {
                let _span = span.entered();
                let driven = lanes.closing.check().and_then(|()| opener(&lanes.closing)).and_then(|mut destination| {
                    lanes.drive(lane, destination.as_mut(), rounds);
                    destination.close()
                });
                driven.unwrap_or_else(|error| tracing::debug!("continuing without one more connection: {error}"));
            };
            // If the thread cannot start, the job continues with one lane fewer.
            drop(Builder::new().name("lane".to_owned()).stack_size(STACK_BYTES).spawn_scoped(scope, connect_and_drive));
        }
        lanes.drive(0, context.destination, own_rounds);
    });
    let mut queue = locked(&lanes.queue);
    let mut left = std::mem::take(&mut queue.put_off);
    left.extend(queue.waiting.drain(..));
    (left, queue.continues)
}

impl<'l> Lanes<'_, 'l> {
    fn drive(&self, lane: usize, destination: &mut dyn Destination, mut rounds: Rounds) {
        let mut progress = |progress: Progress<'_>| locked(&self.progress)(Progress { lane, ..progress });
        while let Some((mut loader, sharers)) = self.next() {
            let options = RunOptions { memory: memory::of_lane(self.options.memory, sharers), ..self.options.clone() };
            let mut context = JobContext {
                sync: self.sync,
                job: self.job.clone(),
                options: &options,
                source: self.source,
                destination: &mut *destination,
                states: self.states,
                table_names: self.table_names.share(),
                extracted_at: self.extracted_at,
                progress: &mut progress,
                results: &mut Results::default(),
                rounds: &mut rounds,
                turns: (sharers > 1).then_some(&self.turns),
            };
            let result = (self.work)(&mut context, &mut loader);
            (context.progress)(Progress::new(loader.name, Phase::Ended, 0));
            if result.as_ref().is_err_and(|error| error.is(Code::NeedsRoom)) {
                self.note_end(|queue| queue.put_off.push(loader));
                continue;
            }
            let SharedResults { results, rounds, on_done } = &mut *locked(&self.shared_results);
            let continues = on_done(&mut JobContext { results, rounds, ..context }, loader, result);
            self.note_end(|queue| queue.continues &= continues);
        }
    }

    /// The next table, and the most tables that can be loading at the same time as it, itself included.
    fn next(&self) -> Option<(Loader<'l>, usize)> {
        let mut queue = locked(&self.queue);
        let loader = if queue.continues { queue.waiting.pop_front() } else { None }?;
        queue.under_way += 1;
        Some((loader, self.count.min(queue.under_way + queue.waiting.len())))
    }

    fn note_end(&self, note: impl FnOnce(&mut Queue<'l>)) {
        let mut queue = locked(&self.queue);
        note(&mut queue);
        queue.under_way -= 1;
        let each = self.options.lanes() / (queue.under_way + queue.waiting.len()).max(1);
        self.turns.connections_each.store(each.max(1), Ordering::Relaxed);
        if queue.under_way == 0 && (queue.waiting.is_empty() || !queue.continues) {
            self.closing.request();
        }
    }
}
