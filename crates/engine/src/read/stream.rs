//! The engine's side of a stream: gathers the records of all its tables, and commits them together with its position.

use std::time::{Duration, Instant};

use alluvion_core::{
    Block, CommitOf, Deletes, Error, Logged, Lookup, Opened, Position, Rejected, Result, SharedCheckpoint, Stop,
    StreamOutput, Table, TableId, TableName, TextRows,
};
use jiff::Timestamp;

use super::bridge::Reached;
use crate::buffer::gather::Gatherer;
use crate::buffer::pending::Pending;
use crate::job::context::JobContext;
use crate::job::memory::Budget;
use crate::load::loader::Loader;
use crate::load::lookup;
use crate::load::prepare::{LoadEnd, Prepared};
use crate::load::publish::publish;
use crate::load::unchanged::Writes;
use crate::{Milestone, Phase, Progress};

/// A slow source that does not follow a log still gets its position committed this often.
const COMMIT_EVERY: Duration = Duration::from_secs(10);

/// The driver of a stream that names its tables as it goes.
pub trait OpenEnded<'l> {
    /// Adds the table's loader, even if the table is then refused.
    fn open(&mut self, context: &mut JobContext<'_>, loaders: &mut Vec<Loader<'l>>, table: Table) -> Result<Opened>;

    /// Puts the source's position, if there is a new one, in the next checkpoint.
    fn store(&mut self, position: Option<Position>, next: &mut SharedCheckpoint);
}

/// The tables of a stream, and what commits with them.
pub struct StreamTables<'s, 'c, 'l> {
    pub context: &'s mut JobContext<'c>,
    pub loaders: &'s mut Vec<Loader<'l>>,
    /// The loader whose table has caused the last error, if one has.
    pub culprit: &'s mut Option<usize>,
    /// None if the source's position is kept elsewhere, or if the stream is a [bridge](super::bridge).
    pub checkpoint: Option<&'s mut SharedCheckpoint>,
    pub open_ended: Option<&'s mut dyn OpenEnded<'l>>,
}

struct Member {
    loader: usize,
    position: Option<Position>,
    sweeps: bool,
    waits_for_end: bool,
}

pub struct Stream<'s, 'c, 'l: 'g, 'g> {
    pub tables: StreamTables<'s, 'c, 'l>,
    gatherer: Gatherer<'g>,
    /// By [`TableId`].
    members: Vec<Member>,
    /// The tables that leave the log with the next commit, for a new copy.
    leaving: Vec<TableName>,
    /// The last position that the source has asked to commit.
    position: Option<Position>,
    has_failed: bool,
    /// A history has been truncated. A load can hold only one truncate, so a commit is due.
    must_commit: bool,
    last_commit: Instant,
    commit_pause: Option<Duration>,
    /// When the oldest uncommitted change was seen.
    first_change: Option<Timestamp>,
    /// With the next commit, the tables hold every change up to this time.
    whole_as_of: Option<Timestamp>,
    /// When the tables' freshness was last stored.
    last_marked: Option<Instant>,
}

/// The loader of the source table that the error names.
pub fn loader_at_fault(loaders: &[Loader<'_>], error: &Error) -> Option<usize> {
    let name = error.source_table.as_deref()?;
    loaders.iter().position(|loader| loader.table.source.name == name)
}

impl<'s, 'c, 'l> StreamTables<'s, 'c, 'l> {
    /// Calls `read` with a stream that starts with the tables in `first`: each a loader's index and its position.
    pub fn read<T>(
        self,
        first: Vec<(usize, Position)>,
        read: impl FnOnce(&mut Stream<'s, 'c, 'l, '_>) -> Result<T>,
    ) -> Result<T> {
        let options = self.context.options;
        let last_sequence = self.loaders.iter().map(|loader| loader.preconditions.state.catalog.last_sequence).max();
        self.loaders.iter_mut().for_each(|loader| loader.sequence_base = last_sequence.unwrap_or(0));
        let rules: Vec<_> = first.iter().map(|(at, _)| self.loaders[*at].rules).collect();
        let commit_pause = match self.open_ended {
            Some(_) => Some(COMMIT_EVERY),
            None => options.follow.then(|| self.context.destination.capabilities().commit_pause),
        };
        let member =
            |(loader, position)| Member { loader, position: Some(position), sweeps: false, waits_for_end: false };
        std::thread::scope(|scope| {
            let mut stream = Stream {
                tables: self,
                gatherer: Gatherer::start(scope, &rules, Budget::new(options.memory), &options.stop)?,
                members: first.into_iter().map(member).collect(),
                leaving: Vec::new(),
                position: None,
                has_failed: false,
                must_commit: false,
                last_commit: Instant::now(),
                commit_pause,
                first_change: None,
                whole_as_of: None,
                last_marked: None,
            };
            // A table that enters or leaves `mode: history` is converted by the first commit, even if the log has
            // nothing for it.
            for (table, member) in stream.members.iter().enumerate() {
                if stream.tables.loaders[member.loader].switches_history() {
                    stream.gatherer.pending(table);
                }
            }
            let result = read(&mut stream);
            // Blocks that are still being shredded came before any error of the source, so their errors are reported
            // first.
            let result = stream.gatherer.drain().and(result);
            *stream.tables.culprit =
                stream.gatherer.culprit.map(|at| stream.members[at].loader).or(*stream.tables.culprit);
            result
        })
    }
}

impl<'l> Stream<'_, '_, 'l, '_> {
    pub fn loader(&mut self, TableId(table): TableId) -> &mut Loader<'l> {
        &mut self.tables.loaders[self.members[table].loader]
    }

    /// How far a bridge has read.
    pub fn reached(&self) -> Option<Reached> {
        Some(Reached { table: self.members.first()?.position.clone()?, log: self.position.clone()? })
    }

    /// Commits a bridge's changes, with the position `copy`. No position in between is stored, since the log's
    /// checkpoint does not move.
    pub fn commit_bridge(&mut self, copy: Option<&Position>) -> Result<()> {
        let own = std::mem::replace(&mut self.members[0].position, copy.cloned());
        self.must_commit = false;
        self.publish(None, CommitOf::Step).map(|()| self.members[0].position = own)
    }

    /// A bridge commits as seldom as it can, and never lets the source discard its log.
    fn is_bridge(&self) -> bool {
        self.tables.checkpoint.is_none() && self.tables.open_ended.is_none()
    }

    fn prepare(&mut self, table: usize, pending: Pending, of: CommitOf) -> Result<Prepared> {
        let awaits_copy = self.is_bridge();
        let (member, StreamTables { context, loaders, open_ended, .. }) = (&mut self.members[table], &mut self.tables);
        let (loader, sweeps) = (&mut loaders[member.loader], std::mem::take(&mut member.sweeps));
        // Rows without a key cannot be matched, so a sweep replaces them all.
        let has_no_key_or_mode = loader.table.key.is_empty() && !loader.table.settings.contains_key("mode");
        loader.preconditions.cleanup.starts_over |=
            sweeps && has_no_key_or_mode && !context.options.reads_whole(loader.table);
        let sweep = sweeps && loader.may_delete_the_rest(true, &pending)?;
        // For a log, the table's copy has already made this check.
        if open_ended.is_some() {
            loader.refuse_near_misses(&pending)?;
        }
        if of == CommitOf::End {
            loader.warn_of_unmet_fields(&pending);
        }
        // A log sends only changed rows, so comparing digests would save nothing.
        let writes = if open_ended.is_some() { Writes::Changed } else { Writes::All };
        let end = LoadEnd { position: member.position.clone(), awaits_copy, sweep, writes, ..LoadEnd::default() };
        loader.prepare(context, pending, end)
    }

    fn take_loads(&mut self, of: CommitOf) -> Result<Vec<(usize, Prepared)>> {
        let mut taken = Vec::new();
        for table in 0..self.members.len() {
            let Member { loader, waits_for_end, .. } = self.members[table];
            if of == CommitOf::End && (waits_for_end || !self.tables.loaders[loader].preconditions.events.is_empty()) {
                self.gatherer.pending(table);
            }
            let is_taken = match of {
                CommitOf::Step => !waits_for_end,
                CommitOf::Table(only) => only == TableId(table),
                CommitOf::End => true,
            };
            if is_taken && let Some(pending) = self.gatherer.take(table)? {
                taken.push((table, loader, pending));
            }
        }
        self.tables.context.lock_for_writing(taken.iter().map(|&(_, loader, _)| &self.tables.loaders[loader]))?;
        let prepare = |(table, loader, pending)| {
            let load = self.prepare(table, pending, of).inspect_err(|_| *self.tables.culprit = Some(loader))?;
            Ok((loader, load))
        };
        taken.into_iter().map(prepare).collect()
    }

    fn publish(&mut self, position: Option<Position>, of: CommitOf) -> Result<()> {
        let options = self.tables.context.options;
        if let Some(first) = self.first_change.take().filter(|_| options.follow) {
            self.tables.context.extracted_at = first;
        }
        let mut loads = self.take_loads(of).inspect_err(|_| self.tables.context.release_write_locks())?;
        let StreamTables { context, loaders, culprit, checkpoint, open_ended, .. } = &mut self.tables;
        let next = checkpoint.as_deref().map(|stored| {
            let mut next = SharedCheckpoint { version: stored.version + 1, ..stored.clone() };
            match open_ended {
                Some(driver) => driver.store(position, &mut next),
                None => next.position = position.or(next.position),
            }
            next.waiting.extend(next.tables.extract_if(.., |table| self.leaving.contains(table)));
            next
        });
        if !loads.is_empty() || (next.is_some() && !options.dry_run) {
            publish(context, loaders, &mut loads, next.as_ref()).map_err(|(at, error)| {
                **culprit = at;
                error
            })?;
            checkpoint.iter_mut().zip(next).for_each(|(stored, next)| **stored = next);
        }
        loads.iter().filter(|_| open_ended.is_none()).for_each(|(at, _)| loaders[*at].note_first_load());
        self.release_file_lock()
    }

    /// Notes that the tables hold every change up to this time, and stores that as their freshness if it is due.
    fn note_whole(&mut self, as_of: Timestamp) -> Result<()> {
        let is_due = self.last_marked.is_none_or(|at| at.elapsed() >= self.idle_pause());
        let StreamTables { context, loaders, .. } = &mut self.tables;
        context.options.watchers.tell(Milestone::UpToDate(as_of));
        if !is_due {
            return Ok(());
        }
        self.members.iter().for_each(|member| context.note_synced(&loaders[member.loader]));
        context.mark_synced(as_of)?;
        self.last_marked = Some(Instant::now());
        self.release_file_lock()
    }

    fn release_file_lock(&mut self) -> Result<()> {
        let JobContext { options, destination, .. } = self.tables.context;
        if options.follow { destination.release_file_lock() } else { Ok(()) }
    }
}

impl StreamOutput for Stream<'_, '_, '_, '_> {
    fn open(&mut self, table: Table) -> Result<Opened> {
        let StreamTables { context, loaders, culprit, open_ended, .. } = &mut self.tables;
        let (driver, loader) =
            (open_ended.as_mut().ok_or_else(|| Error::bug("a log has begun a table"))?, loaders.len());
        let opened = driver
            .open(context, loaders, table)
            .inspect_err(|_| **culprit = (loader < loaders.len()).then_some(loader))?;
        self.gatherer.add_table(loaders[loader].rules);
        self.members.push(Member { loader, position: None, sweeps: false, waits_for_end: opened.waits_for_end });
        Ok(opened)
    }

    fn block(&mut self, id: TableId, block: Block) -> Result<()> {
        if self.tables.open_ended.is_some() {
            let table = self.loader(id).name;
            (self.tables.context.progress)(Progress::new(table, Phase::Reading, self.gatherer.rows));
        }
        self.gatherer.block(id.0, block)
    }

    fn bad_record(&mut self, TableId(table): TableId, record: Rejected) -> Result<()> {
        self.gatherer.bad_record(table, record, None)
    }

    fn truncate(&mut self, id: TableId, logged: Logged) -> Result<()> {
        let loader = self.loader(id);
        let (table, name) = (loader.table, loader.name);
        if table.appends_deletes {
            loader.warn_of_new_copy("it was truncated");
            self.leaving.push(name.clone());
            self.replan();
        } else if table.mode.appends() {
            loader.warn("the source table was truncated; appended rows stay".to_owned());
        } else if !loader.may_sweep() {
            loader
                .warn("the source table was truncated; its rows stay, since other syncs load the table too".to_owned());
        } else if table.deletes != Deletes::Ignore {
            self.gatherer.drain()?;
            if table.matches_whole_rows() {
                // A table without a key is emptied before the load's rows are written, so drop the rows from before the
                // truncate.
                self.gatherer.take(id.0)?;
            }
            self.gatherer.pending(id.0).truncate(logged);
            self.must_commit |= table.mode.keeps_history();
        }
        Ok(())
    }

    fn sweep(&mut self, TableId(table): TableId) {
        self.members[table].sweeps = true;
        self.gatherer.pending(table);
    }

    fn move_table(&mut self, TableId(table): TableId, position: Position) {
        self.members[table].position = Some(position);
        self.gatherer.pending(table);
    }

    fn reach_end(&mut self, as_of: Timestamp, has_changes: bool) -> Result<()> {
        match has_changes {
            _ if !self.tables.context.options.follow => {}
            true => self.whole_as_of = Some(as_of),
            false => self.note_whole(as_of)?,
        }
        Ok(())
    }

    fn is_commit_due(&mut self) -> bool {
        self.first_change.get_or_insert_with(Timestamp::now);
        let options = self.tables.context.options;
        let is_late = self.commit_pause.is_some_and(|pause| self.last_commit.elapsed() >= pause);
        let is_full = self.gatherer.bytes >= options.step_size.0 && !self.is_bridge();
        (is_late || is_full || self.must_commit) && !options.dry_run
    }

    fn idle_pause(&self) -> Duration {
        self.tables.context.destination.capabilities().idle_pause
    }

    fn commit(&mut self, position: Option<Position>, of: CommitOf) -> Result<bool> {
        if self.has_failed || self.tables.culprit.or(self.gatherer.culprit).is_some() {
            return Ok(false);
        }
        if self.is_bridge() {
            self.position = position;
            return if self.must_commit { self.commit_bridge(None).map(|()| false) } else { Ok(false) };
        }
        self.publish(position, of).inspect_err(|_| self.has_failed = true)?;
        self.whole_as_of.take().into_iter().try_for_each(|as_of| self.note_whole(as_of))?;
        let options = self.tables.context.options;
        self.tables.context.rounds.has_committed = true;
        if !matches!(of, CommitOf::Table(_)) {
            (self.gatherer.bytes, self.last_commit, self.must_commit) = (0, Instant::now(), false);
        }
        Ok(!options.dry_run)
    }

    fn replan(&mut self) {
        self.tables.context.rounds.wants_another = !self.tables.context.options.dry_run;
    }

    fn is_round_over(&mut self) -> bool {
        self.tables.context.rounds.is_over(self.tables.context.source)
    }

    fn stored_rows(&mut self, TableId(table): TableId, lookup: &Lookup<'_>) -> Result<Option<TextRows>> {
        let (at, StreamTables { context, loaders, culprit, .. }) = (self.members[table].loader, &mut self.tables);
        let found = lookup::stored_rows(context, loaders[at].table, &loaders[at].preconditions.state, lookup);
        let found = found.inspect_err(|_| **culprit = Some(at))?;
        self.release_file_lock().map(|()| found)
    }

    fn warn(&mut self, table: TableId, message: String) {
        self.loader(table).warn(message);
    }

    fn warn_of_sync(&mut self, message: String) {
        self.tables.context.warn_of_sync(message);
    }

    fn native_types(&self) -> Option<&'static str> {
        self.tables.context.destination.capabilities().native_types
    }

    fn stop(&self) -> &Stop {
        &self.tables.context.options.stop
    }
}
