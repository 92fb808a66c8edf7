//! The engine's side of a read: sends blocks to the workers, gathers what they give, and publishes it in steps.

use alluvion_core::{Block, Output, Position, Rejected, Result, Stop};

use crate::memory::Budget;
use crate::pending::Pending;
use crate::shred::{self, Rules};
use crate::workers::Workers;

/// Where gathered loads go.
pub trait Sink {
    /// Commits a part of the extract, which ends at this position.
    fn step(&mut self, pending: Pending, position: Position) -> Result<()>;
    fn warn(&mut self, message: String);
    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>);
}

pub struct Gatherer<'a> {
    rules: &'a Rules<'a>,
    workers: Workers,
    sink: &'a mut dyn Sink,
    stop: &'a Stop,
    budget: Budget,
    /// How much of the source makes a step; none if the extract is published as one.
    step_bytes: Option<u64>,
    pending: Pending,
    pending_bytes: u64,
    rows: u64,
}

impl<'a> Gatherer<'a> {
    /// Runs `read` with an output, and gives its result with what has been gathered since the last step.
    pub fn run<T>(
        rules: &Rules<'_>,
        budget: Budget,
        step_bytes: Option<u64>,
        stop: &Stop,
        sink: &mut dyn Sink,
        read: impl FnOnce(&mut dyn Output) -> Result<T>,
    ) -> Result<(T, Pending)> {
        std::thread::scope(|scope| {
            let workers = Workers::start(scope, rules, budget.in_flight)?;
            let pending = Pending::new(budget);
            let mut gatherer =
                Gatherer { rules, workers, sink, stop, budget, step_bytes, pending, pending_bytes: 0, rows: 0 };
            let result = read(&mut gatherer);
            // A block that is still under way lies before whatever stopped the source, so its fault comes first.
            gatherer.drain()?;
            Ok((result?, gatherer.pending))
        })
    }

    fn take_next(&mut self) -> Result<bool> {
        let Some(result) = self.workers.next() else { return Ok(false) };
        let added = result.and_then(|shredded| {
            self.rows += shredded.read;
            self.pending.add(shredded, self.rules)
        });
        added.inspect_err(|_| self.workers.abandon()).map(|()| true)
    }

    fn make_room(&mut self) -> Result<()> {
        while self.workers.is_full() && self.take_next()? {}
        self.stop.check()
    }

    fn drain(&mut self) -> Result<()> {
        while self.take_next()? {}
        Ok(())
    }
}

impl Output for Gatherer<'_> {
    fn block(&mut self, block: Block) -> Result<()> {
        self.pending_bytes += block.size_in_bytes() as u64;
        self.workers.submit(block)?;
        self.make_room()
    }

    fn bad_record(&mut self, record: Rejected, hint: Option<&str>) -> Result<()> {
        let result = shred::unreadable(record, hint, self.rules);
        let is_fatal = result.is_err();
        self.workers.submit_result(result)?;
        if is_fatal { self.drain() } else { self.make_room() }
    }

    fn checkpoint(&mut self, position: &dyn Fn() -> Position) -> Result<()> {
        if self.step_bytes.is_none_or(|step_bytes| self.pending_bytes < step_bytes) {
            return Ok(());
        }
        self.drain()?;
        self.pending_bytes = 0;
        let pending = std::mem::replace(&mut self.pending, Pending::new(self.budget));
        self.sink.step(pending, position())
    }

    fn warn(&mut self, message: String) {
        self.sink.warn(message);
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        self.sink.progress(self.rows, done, total);
    }

    fn stop(&self) -> &Stop {
        self.stop
    }
}
