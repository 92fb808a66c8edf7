//! The engine's side of a read: sends blocks to the workers, gathers what they give, and publishes it in steps.

use std::collections::BTreeMap;
use std::thread::Scope;

use alluvion_core::{Block, Error, Output, Position, Rejected, Result, Stop};

use crate::memory::Budget;
use crate::pending::Pending;
use crate::shred::{self, Rules};
use crate::workers::Workers;

/// Gathers a load for each of several tables, which it knows by the places of their rules.
pub struct Gatherer<'a> {
    rules: &'a [&'a Rules<'a>],
    workers: Workers,
    stop: &'a Stop,
    budget: Budget,
    pending: BTreeMap<usize, Pending>,
    /// How much of the source has been gathered since the loads were last taken.
    pub bytes: u64,
    pub rows: u64,
    /// The table whose block was the cause of the last error.
    pub culprit: Option<usize>,
}

impl<'a> Gatherer<'a> {
    pub fn start(scope: &'a Scope<'a, '_>, rules: &'a [&'a Rules<'a>], budget: Budget, stop: &'a Stop) -> Result<Self> {
        let (workers, budget) = (Workers::start(scope, rules, budget.in_flight)?, budget.among(rules.len()));
        Ok(Self { rules, workers, stop, budget, pending: BTreeMap::new(), bytes: 0, rows: 0, culprit: None })
    }

    pub fn block(&mut self, table: usize, block: Block) -> Result<()> {
        self.bytes += block.size_in_bytes() as u64;
        self.workers.submit(table, block)?;
        self.make_room()
    }

    /// The table's load, which is started if there is none. Blocks under way are not in it yet.
    pub fn pending(&mut self, table: usize) -> &mut Pending {
        self.pending.entry(table).or_insert_with(|| Pending::new(self.budget))
    }

    /// Ends the loads that have been started.
    pub fn take(&mut self) -> Result<BTreeMap<usize, Pending>> {
        self.drain()?;
        self.bytes = 0;
        Ok(std::mem::take(&mut self.pending))
    }

    pub fn drain(&mut self) -> Result<()> {
        while self.take_next()? {}
        Ok(())
    }

    fn take_next(&mut self) -> Result<bool> {
        let Some((table, result)) = self.workers.next() else { return Ok(false) };
        let rules = self.rules[table];
        let added = result.and_then(|shredded| {
            self.rows += shredded.read;
            self.pending(table).add(shredded, rules)
        });
        if added.is_err() {
            self.culprit = Some(table);
            self.workers.abandon();
        }
        added.map(|()| true)
    }

    fn make_room(&mut self) -> Result<()> {
        while self.workers.is_full() && self.take_next()? {}
        self.stop.check()
    }
}

/// Where the gathered loads of one table go.
pub trait Sink {
    /// Commits a part of the extract, which ends at this position.
    fn step(&mut self, pending: Pending, position: Position) -> Result<()>;
    fn warn(&mut self, message: String);
    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>);
}

/// The terms on which one table is read.
pub struct Reading<'a> {
    pub rules: &'a Rules<'a>,
    pub budget: Budget,
    /// How much of the source makes a step; none if the extract is published as one.
    pub step_bytes: Option<u64>,
    pub keeps_position: bool,
    pub earlier_position: Option<Position>,
    pub stop: &'a Stop,
}

struct TableOutput<'a, 'g> {
    reading: &'a Reading<'a>,
    gatherer: Gatherer<'g>,
    sink: &'a mut dyn Sink,
}

impl Reading<'_> {
    /// Runs `read` with an output, and gives its result with what has been gathered since the last step.
    pub fn run<T>(&self, sink: &mut dyn Sink, read: impl FnOnce(&mut dyn Output) -> Result<T>) -> Result<(T, Pending)> {
        let rules = [self.rules];
        std::thread::scope(|scope| {
            let gatherer = Gatherer::start(scope, &rules, self.budget, self.stop)?;
            let mut output = TableOutput { reading: self, gatherer, sink };
            let result = read(&mut output);
            // A block that is still under way lies before whatever stopped the source, so its fault comes first.
            let pending = output.take()?;
            Ok((result?, pending))
        })
    }
}

impl TableOutput<'_, '_> {
    fn take(&mut self) -> Result<Pending> {
        self.gatherer.pending(0);
        self.gatherer.take()?.remove(&0).ok_or_else(|| Error::bug("a load is missing"))
    }
}

impl Output for TableOutput<'_, '_> {
    fn block(&mut self, block: Block) -> Result<()> {
        self.gatherer.block(0, block)
    }

    fn bad_record(&mut self, record: Rejected, hint: Option<&str>) -> Result<()> {
        let result = shred::unreadable(record, hint, self.reading.rules);
        let is_fatal = result.is_err();
        self.gatherer.workers.submit_result(0, result)?;
        if is_fatal { self.gatherer.drain() } else { self.gatherer.make_room() }
    }

    fn checkpoint(&mut self, position: &dyn Fn() -> Position) -> Result<()> {
        if self.reading.step_bytes.is_none_or(|step_bytes| self.gatherer.bytes < step_bytes) {
            return Ok(());
        }
        let pending = self.take()?;
        self.sink.step(pending, position())
    }

    fn step_bytes(&self) -> Option<u64> {
        self.reading.step_bytes
    }

    fn keeps_position(&self) -> bool {
        self.reading.keeps_position
    }

    fn earlier_position(&self) -> Option<&Position> {
        self.reading.earlier_position.as_ref()
    }

    fn native_types(&self) -> Option<&'static str> {
        self.reading.rules.native_types
    }

    fn warn(&mut self, message: String) {
        self.sink.warn(message);
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        self.sink.progress(self.gatherer.rows, done, total);
    }

    fn stop(&self) -> &Stop {
        self.reading.stop
    }
}
