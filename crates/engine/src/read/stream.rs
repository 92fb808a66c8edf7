//! The engine's side of a log's stream: gathers the changes of all its tables, and commits them together.

use std::time::{Duration, Instant};

use alluvion_core::{
    Block, Capabilities, Deletes, Log, LogOutput, LogRead, Lookup, Mode, Outdated, Position, Result, SharedCheckpoint,
    Stop, Table, TableName, TextRows,
};

use jiff::Timestamp;

use super::log::LogJob;
use crate::Milestone;
use crate::buffer::gather::Gatherer;
use crate::job::memory::Budget;
use crate::load::loader::{LoadEnd, Loader};
use crate::load::lookup;
use crate::load::publish::publish;
use crate::shred::Rules;

struct Stream<'s, 'j, 'c, 'l, 'g> {
    job: &'s mut LogJob<'j, 'c, 'l>,
    checkpoint: &'s mut SharedCheckpoint,
    gatherer: Gatherer<'g>,
    /// Of each table of the stream: its place among the job's loaders, and its position.
    tables: Vec<(usize, Option<Position>)>,
    /// The tables that leave the log with the next commit, for a new copy.
    leaving: Vec<TableName>,
    last_commit: Instant,
    capabilities: Capabilities,
    /// When the first change that is not committed was seen.
    first_change: Option<Timestamp>,
    /// With the next commit, the tables hold every change up to this time.
    whole_as_of: Option<Timestamp>,
}

/// Streams all tables but those named, to the log's present end or, if it `follows`, until the round is over.
pub fn stream(
    job: &mut LogJob<'_, '_, '_>,
    log: &dyn Log,
    checkpoint: &mut SharedCheckpoint,
    unstreamed: &[&TableName],
    follows: bool,
) -> Result<()> {
    let options = job.context.options;
    let chosen = (0..job.loaders.len()).filter(|&at| !unstreamed.contains(&job.loaders[at].name));
    let tables: Vec<(usize, Position)> =
        chosen.filter_map(|at| Some((at, job.loaders[at].sync_state()?.position.clone()?))).collect();
    // Even without tables the position has to move, or the source would keep its log.
    let Some(position) = checkpoint.position.clone().filter(|_| !tables.is_empty() || !options.dry_run) else {
        return Ok(());
    };
    let rules: Vec<&Rules<'_>> = tables.iter().map(|(at, _)| job.loaders[*at].rules).collect();
    let copies: Vec<(&Table, Position)> =
        tables.iter().map(|(at, position)| (job.loaders[*at].table, position.clone())).collect();
    let read = LogRead { tables: &copies, position: &position, follow: follows };
    options.watchers.tell(Milestone::Streaming(&position));
    if follows {
        job.context.destination.release_file_lock()?;
    }
    std::thread::scope(|scope| {
        let gatherer = Gatherer::start(scope, &rules, Budget::new(options.memory), &options.stop)?;
        let tables = tables.into_iter().map(|(at, position)| (at, Some(position))).collect();
        let capabilities = job.context.destination.capabilities();
        let mut stream = Stream {
            job,
            checkpoint,
            gatherer,
            tables,
            leaving: Vec::new(),
            last_commit: Instant::now(),
            capabilities,
            first_change: None,
            whole_as_of: None,
        };
        let result = log.stream(&read, &mut stream);
        if let Some(table) = stream.gatherer.culprit {
            stream.job.culprit = Some(stream.tables[table].0);
        }
        for Outdated { table, reason, position } in result? {
            let loader = &mut stream.job.loaders[stream.tables[table].0];
            match position.filter(|_| !loader.bears_new_copy()) {
                Some(position) => {
                    loader.warn(format!("earlier rows stay as they were appended, although {reason}"));
                    if !options.dry_run {
                        stream.move_table(table, position);
                        stream.commit(stream.checkpoint.position.clone().unwrap_or_default())?;
                        stream.replan();
                    }
                }
                None => {
                    loader.warn_of_new_copy(&reason);
                    if !options.dry_run {
                        stream.job.context.rounds.copy_again(loader.name);
                    }
                }
            }
        }
        Ok(())
    })
}

impl LogOutput for Stream<'_, '_, '_, '_, '_> {
    fn block(&mut self, table: usize, block: Block) -> Result<()> {
        self.gatherer.block(table, block)
    }

    fn truncate(&mut self, table: usize) -> Result<()> {
        let Loader { table: own, name, .. } = self.job.loaders[self.tables[table].0];
        let Table { mode, deletes, .. } = own;
        if own.appends_deletes {
            self.job.loaders[self.tables[table].0].warn_of_new_copy("it was truncated");
            self.leaving.push(name.clone());
            self.replan();
        } else if *mode == Mode::Append {
            self.warn(table, "the source table was truncated; appended rows stay".to_owned());
        } else if !self.job.loaders[self.tables[table].0].may_sweep() {
            self.warn(
                table,
                "the source table was truncated; its rows stay, since other syncs load the table too".to_owned(),
            );
        } else if *deletes != Deletes::Ignore {
            self.gatherer.drain()?;
            if own.matches_whole_rows() {
                // Such a table is emptied before the load's rows arrive.
                self.gatherer.take_one(table)?;
            }
            self.gatherer.pending(table).truncate();
        }
        Ok(())
    }

    fn move_table(&mut self, table: usize, position: Position) {
        self.tables[table].1 = Some(position);
        self.gatherer.pending(table);
    }

    fn reach_end(&mut self, as_of: Timestamp, has_changes: bool) {
        match has_changes {
            _ if !self.job.context.options.follow => {}
            true => self.whole_as_of = Some(as_of),
            false => self.job.context.options.watchers.tell(Milestone::Whole(as_of)),
        }
    }

    fn is_commit_due(&mut self) -> bool {
        self.first_change.get_or_insert_with(Timestamp::now);
        let options = self.job.context.options;
        let is_due = self.gatherer.bytes >= options.step_size.0
            || (options.follow && self.last_commit.elapsed() >= self.capabilities.commit_pause);
        is_due && !options.dry_run
    }

    fn idle_pause(&self) -> Duration {
        self.capabilities.idle_pause
    }

    fn commit(&mut self, position: Position) -> Result<bool> {
        let LogJob { context, loaders, culprit, .. } = &mut *self.job;
        if let Some(first) = self.first_change.take().filter(|_| context.options.follow) {
            context.extracted_at = first;
        }
        let mut loads = Vec::new();
        for (table, pending) in self.gatherer.take()? {
            let (at, position) = self.tables[table].clone();
            let prepared = loaders[at].prepare(context, pending, LoadEnd { position, ..LoadEnd::default() });
            loads.push((at, prepared.inspect_err(|_| *culprit = Some(at))?));
        }
        let (options, has_loads) = (context.options, !loads.is_empty());
        let mut next = SharedCheckpoint {
            version: self.checkpoint.version + 1,
            position: Some(position),
            ..self.checkpoint.clone()
        };
        next.waiting.extend(next.tables.extract_if(.., |table| self.leaving.contains(table)));
        if has_loads || !options.dry_run {
            publish(context, loaders, &mut loads, Some(&next)).map_err(|(at, error)| {
                *culprit = at;
                error
            })?;
            *self.checkpoint = next;
        }
        if options.follow {
            context.destination.release_file_lock()?;
        }
        self.whole_as_of.take().into_iter().for_each(|as_of| options.watchers.tell(Milestone::Whole(as_of)));
        context.rounds.has_committed = true;
        self.last_commit = Instant::now();
        Ok(!options.dry_run)
    }

    fn replan(&mut self) {
        self.job.context.rounds.wants_another = !self.job.context.options.dry_run;
    }

    fn is_round_over(&mut self) -> bool {
        self.job.context.rounds.is_over(self.job.source)
    }

    fn stored_rows(&mut self, table: usize, lookup: &Lookup<'_>) -> Result<Option<TextRows>> {
        let at = self.tables[table].0;
        let LogJob { context, loaders, culprit, .. } = &mut *self.job;
        let Loader { table, preconditions, .. } = &loaders[at];
        let found = lookup::stored_rows(context, table, &preconditions.state, lookup);
        let found = found.inspect_err(|_| *culprit = Some(at))?;
        if context.options.follow {
            context.destination.release_file_lock()?;
        }
        Ok(found)
    }

    fn warn(&mut self, table: usize, message: String) {
        self.job.loaders[self.tables[table].0].warn(message);
    }

    fn native_types(&self) -> Option<&'static str> {
        self.capabilities.native_types
    }

    fn stop(&self) -> &Stop {
        &self.job.context.options.stop
    }
}
