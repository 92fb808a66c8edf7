//! Change data capture (CDC) for the tables of one change log: asks the source to keep their changes, copies the tables
//! that need it, and streams the changes.
//!
//! A table's copy is valid while the table has a position and is among the checkpoint's `tables`. One of the two is
//! removed *before* anything that would invalidate the copy, so a crash at any point leads to another copy and never to
//! a gap. A table that fails leaves the log in this way, and the others continue.

use std::collections::HashMap;
use std::time::Duration;

use alluvion_core::{
    Class, Code, CommitOf, Destination, Error, Event, EventKind, Log, LogRead, LogSetup, MISSED_VERSIONS, Outdated,
    Position, Result, SharedCheckpoint, StreamOutput, Table, TableName, TableState,
};
use jiff::Timestamp;

use super::lanes;
use super::stream::{Stream, StreamTables, loader_at_fault};
use super::table::load_table;
use crate::job::context::JobContext;
use crate::job::progress::announce;
use crate::load::loader::Loader;
use crate::load::publish::publish;
use crate::load::rename;
use crate::schema::owner::{forget_position, lock_names};
use crate::schema::roots;
use crate::{Milestone, RunOptions};

/// The logs of a project's sync, or those that `alluvion sync` has made for any of these tables.
pub fn logs_of(
    destination: &mut dyn Destination,
    sync: Option<&str>,
    tables: &[TableName],
) -> Result<Vec<SharedCheckpoint>> {
    let mut logs = destination.state().checkpoints()?;
    logs.retain(|log| {
        !log.is_state && log.sync.as_deref() == sync && (sync.is_some() || tables.iter().any(|table| log.owns(table)))
    });
    Ok(logs)
}

/// Removes a log at the source and in the destination, and returns what the source has dropped. The source goes first:
/// in the other order, a crash in between would leave a slot that nothing refers to.
pub fn release_log(
    checkpoint: &SharedCheckpoint,
    log: &dyn Log,
    destination: &mut dyn Destination,
) -> Result<Vec<String>> {
    let states = destination.state().table_states()?;
    let locks_of = |table| {
        lock_names(
            table,
            roots::state_of(&states, table).and_then(|state| state.sync_state(checkpoint.sync.as_deref())),
        )
    };
    destination.state().lock(&Vec::from_iter(checkpoint.tables.iter().flat_map(locks_of)))?;
    let done = log.remove(&checkpoint.id, checkpoint.position.as_ref())?;
    destination.state().remove_checkpoint(checkpoint).map(|()| done)
}

/// One round of a log.
pub struct LogJob<'j, 'c, 'l> {
    pub context: &'j mut JobContext<'c>,
    /// The tables that have not failed.
    loaders: Vec<Loader<'l>>,
    /// The table that caused the last error, if one did.
    culprit: Option<usize>,
    /// The context's table states. Emptied once they have been checked for renamed columns.
    states: &'c [TableState],
    /// The tables that belong to another source, and so must not be used to find this sync's checkpoint.
    foreign: Vec<&'l TableName>,
    /// The preflight has refused a table. If that leaves no table, the checkpoint must not be changed.
    has_refusal: bool,
    /// All tables are to be copied again, and their positions have not been cleared yet.
    starts_anew: bool,
    /// The run refreshes some tables, and leaves the others and the checkpoint where they are.
    only_copies: bool,
}

impl<'j, 'c, 'l> LogJob<'j, 'c, 'l> {
    pub fn new(context: &'j mut JobContext<'c>, loaders: Vec<Loader<'l>>) -> Self {
        let refreshes_all = loaders.iter().all(|loader| context.options.refreshes(loader.table));
        let (is_first_round, states) = (context.rounds.is_first(), context.states);
        let starts_anew = is_first_round && refreshes_all && (context.options.full_refresh || !loaders.is_empty());
        let options = context.options;
        let is_copied = |loader: &Loader<'_>| !options.chooses(loader.table) || options.refreshes(loader.table);
        let only_copies =
            !options.tables.is_empty() && !options.follow && !refreshes_all && loaders.iter().all(is_copied);
        Self {
            context,
            loaders,
            culprit: None,
            states,
            foreign: Vec::new(),
            has_refusal: false,
            starts_anew,
            only_copies,
        }
    }

    /// Tells the source to stop keeping the changes of tables that the log can no longer carry. That cannot wait for
    /// their loads, since it may be harming the source's own writers. Errors are ignored, as [`Self::run`] will hit
    /// them again.
    pub fn release_waiting(&mut self) {
        let (sync, rounds) = (self.context.sync, &self.context.rounds);
        let logs = logs_of(self.context.destination, sync, &rounds.log_tables).unwrap_or_default();
        let names = self.names();
        if logs.iter().flat_map(|log| &log.tables).any(|table| !names.contains(table)) {
            drop(self.open());
        }
    }

    pub fn run(&mut self) -> Result<()> {
        let options = self.context.options;
        match self.context.rounds.is_following() {
            true => self.catch_up(),
            // Once streaming has begun, an error is not retried here. It ends the round, and the next round retries.
            false => options.retrying(|| match self.catch_up() {
                Err(error) if self.context.rounds.is_following() => Err(error.into_final()),
                result => result,
            }),
        }
    }

    /// Adds the tables to the job's report. Returns an error only if it ends just the round, and not the job.
    pub fn finish(mut self, result: Result<()>) -> Result<()> {
        let JobContext { options, rounds, progress, .. } = self.context;
        rounds.culprit = self.culprit.map(|at| self.loaders[at].name.clone());
        self.loaders.retain(|loader| {
            let is_untouched =
                is_left_uncopied(loader, options) || (self.only_copies && !options.chooses(loader.table));
            !is_untouched || rounds.culprit.as_ref() == Some(loader.name)
        });
        self.culprit = self.loaders.iter().position(|loader| rounds.culprit.as_ref() == Some(loader.name));
        // Show the warnings now, since a job that follows a log may not end for a long time.
        let untold = self.loaders.iter().flat_map(|loader| &loader.preconditions.events).filter(|_| options.follow);
        for event in untold.filter(|event| event.kind == EventKind::Warning) {
            announce(*progress, &event.table, event.message.clone());
        }
        match result {
            Err(error) if !rounds.survives(&error, options) => {
                rounds.wants_another = false;
                self.context.report(self.loaders, Some((self.culprit, error)));
                Ok(())
            }
            result => {
                self.context.report(self.loaders, None);
                result
            }
        }
    }

    fn log(&self) -> Result<&'c dyn Log> {
        self.context.source.log().ok_or_else(|| Error::bug("the source has no log"))
    }

    fn catch_up(&mut self) -> Result<()> {
        let options = self.context.options;
        let Some(mut checkpoint) = self.open()? else { return self.wait_without_log() };
        let members = self.loaders.len();
        let copied = self.copy_all(&checkpoint)?;
        if self.loaders.len() < members {
            self.prepare(&mut checkpoint)?;
        }
        if self.only_copies {
            self.loaders
                .iter()
                .filter(|loader| copied.contains(&loader.name))
                .for_each(|own| self.context.note_synced(own));
            return Ok(());
        }
        let follows = options.follow && self.context.rounds.has_healthy_table();
        if follows && self.loaders.len() < self.context.rounds.log_tables.len() {
            self.context.save_job(&self.loaders)?;
        }
        self.context.rounds.has_streamed |= follows;
        // A dry run has not stored its copies.
        let unstreamed = if options.dry_run { copied.as_slice() } else { &[] };
        match self.stream(&mut checkpoint, unstreamed, follows) {
            Err(error) => self.handle_stream_error(error, &checkpoint),
            Ok(()) => {
                let is_at_end = !options.follow && !self.context.rounds.wants_another;
                let streamed = self.loaders.iter().filter(|loader| is_at_end && !is_left_uncopied(loader, options));
                streamed.for_each(|loader| self.context.note_synced(loader));
                Ok(())
            }
        }
    }

    /// Brings the checkpoint and the source in line with the tables that may be loaded. None if there is no log to read.
    fn open(&mut self) -> Result<Option<SharedCheckpoint>> {
        if self.context.lock(&self.names()).is_err_and(|error| error.class == Class::Conflict) {
            // The locked table may belong to another sync. The preflight then takes it out, and the others continue.
            self.preflight()?;
        }
        self.context.lock(&self.names())?;
        self.context.rounds.locked = self.names();
        let states = std::mem::take(&mut self.states);
        self.each(|job, at| rename::follow(job.context, &mut job.loaders[at], states))?;
        self.preflight()?;
        let stored = self.stored_checkpoint()?;
        self.each(|job, at| job.refuse_second_copy(at, stored.as_ref()))?;
        let is_refused = self.has_refusal && !self.context.rounds.has_healthy_table();
        if self.loaders.is_empty()
            && (is_refused || stored.as_ref().is_none_or(|checkpoint| checkpoint.position.is_none()))
        {
            return Ok(None);
        }
        let mut checkpoint = stored.unwrap_or_else(|| SharedCheckpoint::new(self.context.sync));
        self.starts_anew |=
            !self.loaders.is_empty() && self.loaders.iter().all(|loader| loader.preconditions.has_new_origin);
        // A history needs the versions that are still in the log, so a refresh starts a new log only if the old one is
        // unreadable.
        let has_versions = |loader: &Loader<'_>| loader.table.mode.keeps_history() && loader.position().is_some();
        if self.starts_anew && self.loaders.iter().any(has_versions) {
            self.starts_anew = false;
            match self.prepare(&mut checkpoint) {
                Err(error) if error.class == Class::Conflict => self.starts_anew = true,
                prepared => return prepared.map(|()| Some(checkpoint)),
            }
        }
        self.prepare(&mut checkpoint)?;
        Ok(Some(checkpoint))
    }

    fn preflight(&mut self) -> Result<()> {
        self.each(|job, at| {
            let loader = &mut job.loaders[at];
            job.context.source.find(loader.table)?;
            let full_refresh = job.context.rounds.needs_refresh(loader.name);
            let checked = loader.preflight(job.context, full_refresh).and_then(|()| loader.check_rollback(job.context));
            checked.inspect_err(|error| {
                job.has_refusal = true;
                job.foreign.extend(error.is(Code::OtherOwner).then_some(loader.name));
            })
        })
    }

    /// Refuses an appended table that has missed changes. A new copy would duplicate its rows, so the user must decide.
    fn refuse_second_copy(&mut self, at: usize, checkpoint: Option<&SharedCheckpoint>) -> Result<()> {
        let (loader, rounds) = (&self.loaders[at], &self.context.rounds);
        let has_missed = rounds.needs_copy(loader.name)
            || checkpoint.is_none_or(|checkpoint| !checkpoint.tables.contains(loader.name));
        let goes_on = loader.position().is_some() && !rounds.needs_refresh(loader.name);
        if !(has_missed && goes_on) || loader.can_copy_again() {
            return Ok(());
        }
        Err(Error::conflict("the table has missed changes, and a new copy would append its rows a second time").hint(format!(
            "to allow that, run `alluvion reset --table {}`; or run once with --full-refresh, which drops the earlier rows",
            loader.name
        )))
    }

    /// Waits for the next round, in a job that follows a log but has only tables that are loaded in full.
    fn wait_without_log(&mut self) -> Result<()> {
        let options = self.context.options;
        if !options.follow || !self.context.rounds.has_healthy_table() {
            return Ok(());
        }
        self.context.save_job(&[])?;
        self.context.destination.release_file_lock()?;
        self.context.rounds.has_streamed = true;
        options.watchers.tell(Milestone::UpToDate(Timestamp::now()));
        while !self.context.rounds.is_over(self.context.source) {
            options.stop.sleep(Duration::from_millis(200))?;
        }
        Ok(())
    }

    fn needs_copy(&mut self, at: usize, checkpoint: &SharedCheckpoint) -> bool {
        let (loader, JobContext { rounds, options, .. }) = (&mut self.loaders[at], &*self.context);
        if is_left_uncopied(loader, options) || (self.only_copies && !options.chooses(loader.table)) {
            return false;
        }
        let has_copy = loader.is_loaded()
            && loader.sync_state().is_some_and(|own| own.position.is_some() && own.awaits_copy.is_none());
        if !has_copy || !checkpoint.tables.contains(loader.name) || rounds.needs_refresh(loader.name) {
            return true;
        }
        match loader.preconditions.gap.take() {
            Some(gap) if loader.can_copy_again() => {
                loader.warn_of_new_copy(&gap);
                return true;
            }
            Some(gap) => loader.warn_of_gap(&gap),
            None => {}
        }
        rounds.needs_copy(loader.name)
    }

    /// Postpones the copy of a table that this job was not asked to run, and returns whether it did. The table loses
    /// its position, and so is not streamed until then. A table that keeps every change would miss some, and so cannot
    /// wait.
    fn put_off_copy(&mut self, at: usize) -> Result<bool> {
        let (table, options) = (self.loaders[at].table, self.context.options);
        let can_wait = !options.chooses(table) && !table.keeps_each_change() && !options.dry_run;
        if can_wait {
            self.forget_copy(at)?;
        }
        Ok(can_wait)
    }

    fn forget_copy(&mut self, at: usize) -> Result<()> {
        let (context, loader) = (&mut *self.context, &mut self.loaders[at]);
        let stored = context.destination.state().table_state(loader.name)?;
        let stored = stored.ok_or_else(|| Error::bug("the state of a table is missing"))?;
        forget_position(context.destination, &stored, context.sync)?;
        let full_refresh = context.rounds.needs_refresh(loader.name);
        loader.preflight(context, full_refresh)
    }

    /// Copies the tables that need it, in parallel, and drops those that fail. Returns the names of the copied tables.
    fn copy_all(&mut self, checkpoint: &SharedCheckpoint) -> Result<Vec<&'l TableName>> {
        let order: HashMap<&TableName, usize> = self.loaders.iter().map(|loader| loader.name).zip(0..).collect();
        let needs = (0..self.loaders.len()).map(|at| Ok(self.needs_copy(at, checkpoint) && !self.put_off_copy(at)?));
        let needs = needs.collect::<Result<Vec<bool>>>()?;
        let (due, mut kept): (Vec<_>, Vec<_>) = self.loaders.drain(..).partition(|loader| needs[order[loader.name]]);
        kept.iter().for_each(|loader| self.context.note_loaded(loader));
        let (mut members, mut copied, mut fault) = (order.len(), Vec::new(), None);
        let left = lanes::run(self.context, due, &copy, &mut |context, loader, result| {
            match result {
                Ok(()) => {
                    context.note_loaded(&loader);
                    copied.push(loader.name);
                    kept.push(loader);
                }
                Err(error)
                    if concerns_all(&error, &loader, members, context.options) || holds_log(&loader, members) =>
                {
                    fault.get_or_insert((loader.name, error));
                    kept.push(loader);
                }
                Err(error) => {
                    members -= 1;
                    context.fail(loader, error);
                }
            }
            fault.is_none()
        });
        self.loaders.extend(kept.into_iter().chain(left));
        self.loaders.sort_by_key(|loader| order[loader.name]);
        self.culprit = fault.as_ref().and_then(|(name, _)| self.loaders.iter().position(|loader| loader.name == *name));
        fault.map_or(Ok(copied), |(_, error)| Err(error))
    }

    /// Streams all tables but those named, to the log's present end or, if it `follows`, until the round is over.
    fn stream(&mut self, checkpoint: &mut SharedCheckpoint, unstreamed: &[&TableName], follows: bool) -> Result<()> {
        let (log, options) = (self.log()?, self.context.options);
        let chosen = self.loaders.iter().enumerate().filter(|(_, loader)| !unstreamed.contains(&loader.name));
        let first: Vec<_> = chosen.filter_map(|(at, loader)| Some((at, loader.position()?.clone()))).collect();
        // Even without tables the position has to move, or the source would keep its log.
        let Some(position) = checkpoint.position.clone().filter(|_| !first.is_empty() || !options.dry_run) else {
            return Ok(());
        };
        let copies: Vec<_> = first.iter().map(|(at, position)| (self.loaders[*at].table, position.clone())).collect();
        options.watchers.tell(Milestone::Streaming(&position));
        if follows {
            self.context.destination.release_file_lock()?;
        }
        let _span = tracing::info_span!("phase", phase = "stream the log").entered();
        let Self { context, loaders, culprit, .. } = self;
        let tables = StreamTables { context, loaders, culprit, checkpoint: Some(checkpoint), open_ended: None };
        tables.read(first, |stream| {
            let outdated =
                log.stream(&LogRead { tables: &copies, position: &position, follow: follows, until: None }, stream)?;
            outdated.into_iter().try_for_each(|outdated| handle_outdated(stream, outdated))
        })
    }

    /// Handles an error of the stream. If one table has caused it, the next round copies that table or does without it.
    fn handle_stream_error(&mut self, error: Error, checkpoint: &SharedCheckpoint) -> Result<()> {
        let options = self.context.options;
        let Some(at) =
            self.culprit.or(loader_at_fault(&self.loaders, &error)).filter(|&at| !self.concerns_all(&error, at))
        else {
            return Err(error);
        };
        let is_incomplete = error.is(Code::IncompleteVersion);
        if (error.source_table.is_none() || is_incomplete) && holds_log(&self.loaders[at], self.loaders.len()) {
            let hint = [error.hint.as_deref(), Some("--full-refresh skips the versions that cannot be loaded")];
            let hint = hint.into_iter().flatten().collect::<Vec<_>>().join("; ");
            return Err(error.hint(hint));
        }
        // A Singer target fails as a whole, and a new copy could not send it the deletes that it missed.
        if self.loaders[at].table.is_forwarded && error.class == Class::System {
            return Err(error);
        }
        // Another job has moved the checkpoint, so this job is stale and the table is not at fault.
        if !options.dry_run && !self.context.destination.state().checkpoints()?.contains(checkpoint) {
            return Err(error);
        }
        self.culprit = None;
        let loader = &mut self.loaders[at];
        let may_copy_now = loader.can_copy_again() && !error.is(Code::TableBusy) && !is_incomplete && !options.dry_run;
        if self.context.rounds.note_stream_failure(loader.name) && may_copy_now {
            loader.warn(format!(
                "the table is copied again if it can be, because its changes could not be applied: {error}"
            ));
            self.context.rounds.copy_again(loader.name);
        } else {
            let error =
                if is_incomplete && loader.table.lists_changes() { with_new_copy_hint(error, loader) } else { error };
            self.context.rounds.wants_another = !options.dry_run;
            self.context.fail(self.loaders.remove(at), error);
        }
        Ok(())
    }

    fn concerns_all(&self, error: &Error, at: usize) -> bool {
        concerns_all(error, &self.loaders[at], self.loaders.len(), self.context.options)
    }

    /// Works on each table, and takes out those that fail.
    fn each(&mut self, mut work: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        let mut at = 0;
        self.culprit = None;
        while at < self.loaders.len() {
            match work(self, at) {
                Ok(()) => at += 1,
                Err(error) if self.concerns_all(&error, at) => {
                    self.culprit = Some(at);
                    return Err(error);
                }
                Err(error) => self.context.fail(self.loaders.remove(at), error),
            }
        }
        Ok(())
    }

    fn names(&self) -> Vec<TableName> {
        self.loaders.iter().map(|loader| loader.name.clone()).collect()
    }

    /// The sync's tables that are configured for CDC, including those that are not streamed now.
    fn own_tables(&self) -> Vec<TableName> {
        self.context.rounds.log_tables.iter().filter(|table| !self.foreign.contains(table)).cloned().collect()
    }

    fn stored_checkpoint(&mut self) -> Result<Option<SharedCheckpoint>> {
        let names = self.own_tables();
        let mut logs = logs_of(self.context.destination, self.context.sync, &names)?;
        if let [one, other, ..] = logs.as_slice() {
            let first = |log: &SharedCheckpoint| names.iter().find(|table| log.owns(table)).map(ToString::to_string);
            let (one, other) = (first(one).unwrap_or_default(), first(other).unwrap_or_default());
            return Err(Error::config(format!(
                "{one} and {other} have been synced separately, each with a log of its own"
            ))
            .hint(format!(
                "continue to sync them separately, or release one log with `alluvion reset --all --table {other}`"
            )));
        }
        Ok(logs.pop())
    }

    fn prepare(&mut self, checkpoint: &mut SharedCheckpoint) -> Result<()> {
        if self.context.options.dry_run {
            return Ok(());
        }
        let starts_anew = self.starts_anew || checkpoint.position.is_none();
        self.each(|job, at| {
            let loader = &job.loaders[at];
            let has_missed_changes = starts_anew || !checkpoint.tables.contains(loader.name);
            if has_missed_changes && loader.position().is_some() {
                job.forget_copy(at)?;
            }
            job.loaders[at].announce_sharing(job.context)
        })?;
        let position = loop {
            self.store_members(checkpoint)?;
            match self.prepare_source(checkpoint, starts_anew) {
                Ok(position) => break Some(position),
                Err(error) => match loader_at_fault(&self.loaders, &error).filter(|&at| !self.concerns_all(&error, at))
                {
                    Some(at) => self.context.fail(self.loaders.remove(at), error),
                    None => return Err(error),
                },
            }
        };
        if position != checkpoint.position {
            self.commit_checkpoint(checkpoint, SharedCheckpoint { position, ..checkpoint.clone() })?;
        }
        self.starts_anew = false;
        Ok(())
    }

    fn store_members(&mut self, checkpoint: &mut SharedCheckpoint) -> Result<()> {
        let (tables, mut waiting) = (self.names(), self.own_tables());
        for left in checkpoint.tables.iter().filter(|table| !waiting.contains(table)) {
            let message = "the table is no longer read from the change log, since the sync or the source no longer has it; its rows stay as they are";
            if self.context.options.follow {
                announce(self.context.progress, left, message.to_owned());
            }
            self.context.results.events.push(Event::new(EventKind::Warning, left.clone(), None, message));
        }
        waiting.retain(|table| !tables.contains(table));
        if (&checkpoint.tables, &checkpoint.waiting) != (&tables, &waiting) {
            self.commit_checkpoint(checkpoint, SharedCheckpoint { tables, waiting, ..checkpoint.clone() })?;
        }
        Ok(())
    }

    fn prepare_source(&mut self, checkpoint: &SharedCheckpoint, may_start_anew: bool) -> Result<Position> {
        let tables: Vec<&Table> = self.loaders.iter().map(|loader| loader.table).collect();
        let is_taken_over =
            |loader: &&Loader<'_>| loader.takes_over() && !self.context.rounds.needs_refresh(loader.name);
        let taken_over: Vec<&Table> = self.loaders.iter().filter(is_taken_over).map(|loader| loader.table).collect();
        let position = checkpoint.position.as_ref();
        let setup = LogSetup { id: &checkpoint.id, tables: &tables, position, may_start_anew, taken_over: &taken_over };
        let _span = tracing::info_span!("phase", phase = "prepare the log").entered();
        self.log()?.prepare(&setup, &mut |message| self.context.warn_of_sync(message))
    }

    fn commit_checkpoint(&mut self, checkpoint: &mut SharedCheckpoint, next: SharedCheckpoint) -> Result<()> {
        let next = SharedCheckpoint { version: checkpoint.version + 1, ..next };
        publish(self.context, &mut self.loaders, &mut [], Some(&next)).map_err(|(_, error)| error)?;
        *checkpoint = next;
        Ok(())
    }
}

fn copy(context: &mut JobContext<'_>, loader: &mut Loader<'_>) -> Result<()> {
    let full_refresh = context.rounds.needs_refresh(loader.name);
    if !loader.can_copy_again() && loader.sync_state().is_some() && !full_refresh {
        loader.warn("the new copy appends every row once more".to_owned());
    } else if loader.is_loaded() && !loader.may_sweep() {
        loader.warn("the new copy deletes no rows, since it cannot tell them from those of other syncs".to_owned());
    }
    let _span = tracing::info_span!("table", table = %loader.name).entered();
    load_table(context, loader, full_refresh).map(|()| loader.note_first_load())
}

/// No fix at the source completes the changes that are already in the log, so an appended table needs a new copy too.
fn with_new_copy_hint(error: Error, loader: &Loader<'_>) -> Error {
    let next_step = match loader.can_copy_again() {
        true => "the next run appends a new copy".to_owned(),
        false => format!("then run `alluvion reset --table {}`, so that the next run appends a new copy", loader.name),
    };
    let hint = error.hint.iter().cloned().chain([next_step]).collect::<Vec<_>>().join("; ");
    error.hint(hint)
}

/// A job that runs only some tables does not start the copy of any other.
fn is_left_uncopied(loader: &Loader<'_>, options: &RunOptions) -> bool {
    !options.chooses(loader.table) && loader.position().is_none()
}

/// Whether one table's error stops the whole log, which has `members` tables.
fn concerns_all(error: &Error, loader: &Loader<'_>, members: usize, options: &RunOptions) -> bool {
    // Wait for a locked table if it is the only one, or if a new copy could not make up for the changes that it would
    // miss.
    let is_worth_waiting_for = members == 1 || !loader.can_copy_again() || !loader.may_sweep();
    match error.class {
        _ if options.stop.is_requested() => true,
        Class::Transient if error.is(Code::TableBusy) && error.is_final => is_worth_waiting_for,
        class => matches!(class, Class::Transient | Class::Stopped),
    }
}

/// Whether the checkpoint must stay put if this table fails. It does for a history that is the log's only table, since
/// moving on would lose versions and help no other table.
fn holds_log(loader: &Loader<'_>, members: usize) -> bool {
    members == 1 && loader.table.mode.keeps_history() && loader.is_loaded() && loader.position().is_some()
}

/// Schedules a new copy of a table for the next round. An appended table continues without a copy, if it can.
fn handle_outdated(stream: &mut Stream<'_, '_, '_, '_>, Outdated { table, reason, position }: Outdated) -> Result<()> {
    let is_dry_run = stream.tables.context.options.dry_run;
    let loader = stream.loader(table);
    if position.is_none() && loader.table.mode.keeps_history() {
        loader.warn(MISSED_VERSIONS.to_owned());
    }
    let Some(position) = position.filter(|_| !loader.can_copy_again()) else {
        loader.warn_of_new_copy(&reason);
        let name = loader.name;
        if !is_dry_run {
            stream.tables.context.rounds.copy_again(name);
        }
        return Ok(());
    };
    loader.warn(format!("earlier rows stay as they were appended, although {reason}"));
    if !is_dry_run {
        stream.move_table(table, position);
        stream.commit(None, CommitOf::Step)?;
        stream.replan();
    }
    Ok(())
}
