//! Shreds blocks on all cores, and gives the results back in the order of the source.

use std::collections::VecDeque;
use std::thread::{Builder, Scope};

use alluvion_core::{Block, Error, Result};
use crossbeam_channel::{Receiver, Sender};

use crate::shred;
use crate::shred::{Rules, Shredded};

/// Enough for the deepest record that `max_depth` can allow.
pub const STACK_BYTES: usize = 64 << 20;

/// Shredding takes about this many times a block's size, since the block and its columns are in memory together.
const GROWTH: usize = 4;

type Task<'s> = (&'s Rules<'s>, Block, Sender<Result<Shredded>>);

pub struct Workers<'s> {
    tasks: Sender<Task<'s>>,
    /// Each pending result, with its table and the memory reserved for it.
    results: VecDeque<(Receiver<Result<Shredded>>, usize, usize)>,
    bytes_in_flight: usize,
    budget: usize,
    /// With this many blocks under way, no worker is idle.
    enough: usize,
}

/// One thread for each core, as far as the budget has a block's memory for each.
pub fn thread_count(budget: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min(budget / (GROWTH * Block::TARGET_BYTES)).max(1)
}

impl<'s> Workers<'s> {
    pub fn start(scope: &'s Scope<'s, '_>, budget: usize) -> Result<Self> {
        let count = thread_count(budget);
        let (tasks, queue) = crossbeam_channel::unbounded::<Task<'s>>();
        for _ in 0..count {
            let queue = queue.clone();
            Builder::new().name("shred".to_owned()).stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                for (rules, block, result) in queue {
                    // The receiver is gone if an earlier block has failed.
                    drop(result.send(shred::shred(block, rules)));
                }
            })?;
        }
        Ok(Self { tasks, results: VecDeque::new(), bytes_in_flight: 0, budget, enough: 3 * count })
    }

    pub fn submit(&mut self, table: usize, rules: &'s Rules<'s>, block: Block) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let bytes = block.size_in_bytes() * GROWTH;
        self.bytes_in_flight += bytes;
        self.results.push_back((receiver, table, bytes));
        self.tasks.send((rules, block, sender)).map_err(|_| died())
    }

    /// Queues a finished result behind the blocks under way, to keep the source's order.
    pub fn submit_result(&mut self, table: usize, result: Result<Shredded>) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.results.push_back((receiver, table, 0));
        sender.send(result).map_err(|_| died())
    }

    pub fn is_full(&self) -> bool {
        self.bytes_in_flight > self.budget || self.results.len() > self.enough
    }

    /// Waits for the oldest block; none if no block is under way.
    pub fn next(&mut self) -> Option<(usize, Result<Shredded>)> {
        let (receiver, table, bytes) = self.results.pop_front()?;
        self.bytes_in_flight -= bytes;
        Some((table, receiver.recv().unwrap_or_else(|_| Err(died()))))
    }

    /// Forgets the blocks under way.
    pub fn abandon(&mut self) {
        self.results.clear();
        self.bytes_in_flight = 0;
    }
}

fn died() -> Error {
    Error::bug("a worker thread ended early")
}
