//! Writes one gathered load to the destination, and commits it with its catalog and position.

use alluvion_core::{Applied, Destination, Error, Event, Load, LoadPlan, Result, TableOutcome};

use crate::finish::Finisher;
use crate::retry::Retry;
use crate::spool::Spool;

/// Finished batches that may wait for the destination.
const QUEUE: usize = 4;

/// What is stored with a load, beside its rows and its head.
#[derive(Clone)]
pub struct Record {
    pub outcomes: Vec<TableOutcome>,
    pub events: Vec<Event>,
    pub ddl: Vec<String>,
}

pub struct Publication<'a> {
    pub plan: &'a LoadPlan,
    pub spool: &'a mut Spool,
    pub finisher: &'a Finisher<'a>,
    pub retry: Retry<'a>,
    /// Told how many root rows have been written, and none when all have.
    pub progress: &'a mut dyn FnMut(Option<u64>),
    /// Sees what the load has done before it commits, and may refuse it.
    pub review: &'a dyn Fn(Applied) -> Result<Record>,
}

impl Publication<'_> {
    pub fn publish(mut self, destination: &mut dyn Destination) -> Result<Record> {
        let mut sent_to_commit = None;
        self.retry.run(|| {
            // The reply to a commit can be lost. The head then says whether the load has landed.
            if let Some(record) = &sent_to_commit
                && destination.head(&self.plan.head.name())?.is_some_and(|head| head.feeds == self.plan.head.feeds)
            {
                return Ok(Record::clone(record));
            }
            let mut load = destination.begin(self.plan)?;
            self.write(load.as_mut())?;
            (self.progress)(None);
            let record = sent_to_commit.insert((self.review)(load.apply()?)?);
            self.retry.stop.check()?;
            if !self.plan.dry_run {
                load.commit(&record.outcomes, &record.events)?;
            }
            Ok(record.clone())
        })
    }

    /// Rows are finished on one thread while the destination takes them on this one.
    fn write(&mut self, load: &mut dyn Load) -> Result<()> {
        let (spool, finisher) = (&mut *self.spool, self.finisher);
        std::thread::scope(|scope| {
            let (sender, batches) = crossbeam_channel::bounded(QUEUE);
            let finishing = scope.spawn(move || {
                let mut send = |part, table, batch| {
                    sender.send((part, table, batch)).map_err(|_| Error::bug("the load has ended"))
                };
                spool.replay(|segment| finisher.finish(segment, &mut send))
            });
            let mut root_rows = 0;
            for (part, table, batch) in batches {
                self.retry.stop.check()?;
                root_rows += if table == 0 { batch.num_rows() as u64 } else { 0 };
                load.write(part, table, batch)?;
                (self.progress)(Some(root_rows));
            }
            finishing.join().unwrap_or_else(|_| Err(Error::bug("the thread that finishes rows ended early")))
        })
    }
}
