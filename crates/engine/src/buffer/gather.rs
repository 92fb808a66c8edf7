//! Sends blocks to the shredding workers, and gathers their results into loads.

use std::collections::BTreeMap;
use std::thread::Scope;

use alluvion_core::{Block, Rejected, Result, Stop};

use super::pending::Pending;
use super::workers::Workers;
use crate::job::memory::Budget;
use crate::shred;
use crate::shred::Rules;

const MOST_SHARES: usize = 256;

/// Gathers a load for each of several tables. A table is identified by its index in `rules`.
pub struct Gatherer<'a> {
    rules: Vec<&'a Rules<'a>>,
    /// How many tables were known at the start.
    known_at_start: usize,
    workers: Workers<'a>,
    stop: &'a Stop,
    budget: Budget,
    pending: BTreeMap<usize, Pending>,
    /// How many bytes of the source have been gathered since the last step.
    pub bytes: u64,
    pub rows: u64,
    /// The table whose block was the cause of the last error.
    pub culprit: Option<usize>,
}

impl<'a> Gatherer<'a> {
    pub fn start(scope: &'a Scope<'a, '_>, rules: &[&'a Rules<'a>], budget: Budget, stop: &'a Stop) -> Result<Self> {
        let (workers, known_at_start) = (Workers::start(scope, budget.in_flight)?, rules.len());
        Ok(Self {
            rules: rules.to_vec(),
            known_at_start,
            workers,
            stop,
            budget,
            pending: BTreeMap::new(),
            bytes: 0,
            rows: 0,
            culprit: None,
        })
    }

    pub fn add_table(&mut self, rules: &'a Rules<'a>) {
        self.rules.push(rules);
    }

    pub fn block(&mut self, table: usize, block: Block) -> Result<()> {
        self.bytes += block.size_in_bytes() as u64;
        self.workers.submit(table, self.rules[table], block)?;
        self.wait_for_workers()
    }

    pub fn bad_record(&mut self, table: usize, record: Rejected, hint: Option<&str>) -> Result<()> {
        let result = shred::unreadable(record, hint, self.rules[table]);
        let is_fatal = result.is_err();
        self.workers.submit_result(table, result)?;
        if is_fatal { self.drain() } else { self.wait_for_workers() }
    }

    /// The table's load, which is started if there is none. It lacks the blocks that are still being shredded.
    pub fn pending(&mut self, table: usize) -> &mut Pending {
        // If the number of tables is unknown, each gets a smaller share of memory than the last: 1/2, 1/6, 1/12...
        let nth = self.pending.len() + 1;
        let shares = if self.known_at_start > 0 { self.known_at_start } else { (nth * (nth + 1)).min(MOST_SHARES) };
        self.pending.entry(table).or_insert_with(|| Pending::new(self.budget.among(shares)))
    }

    /// Ends the load of one table.
    pub fn take(&mut self, table: usize) -> Result<Option<Pending>> {
        self.drain()?;
        Ok(self.pending.remove(&table))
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

    fn wait_for_workers(&mut self) -> Result<()> {
        while self.workers.is_full() && self.take_next()? {}
        self.stop.check()
    }
}
