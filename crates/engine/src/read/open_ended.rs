//! Drives a stream, such as a Singer tap's, that names its tables as it goes and has one state for them all.

use std::collections::BTreeMap;

use alluvion_core::{
    Opened, Position, Result, RowAccess, SharedCheckpoint, Status, StreamRead, Streams, SyncState, Table, TableId,
    TableName, Trigger, read_position,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use typed_arena::Arena;

use super::stream::{OpenEnded, StreamTables, loader_at_fault};
use crate::SyncSpec;
use crate::job::context::JobContext;
use crate::load::loader::Loader;
use crate::schema::{adoption, preflight, roots};
use crate::shred::Rules;

/// The position that the tables share. It is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Shared {
    /// The source's state, kept as text so that its numbers lose no digits.
    state: Option<String>,
    /// Where each source table has been loaded.
    tables: BTreeMap<String, TableName>,
    /// The start of the last job that has read all tables to the stream's end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    completed_by: Option<Timestamp>,
    /// The source tables that the job of `completed_by` asked for, whether or not they appeared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    completed: Vec<String>,
}

/// The position with which the source commits.
#[derive(Default, Deserialize)]
struct Reached {
    /// The source's state. None if it has sent no new one.
    state: Option<String>,
    /// The stream has ended successfully.
    is_last: bool,
}

struct Driver<'l, 't> {
    sync: Option<&'l str>,
    /// These three are arenas, because loaders borrow from them while more tables are added.
    tables: &'t Arena<Table>,
    names: &'t Arena<TableName>,
    rules: &'l Arena<Rules<'t>>,
    opened: SyncSpec,
    locked: Vec<TableName>,
    /// See [`Streams::is_resumable`]. Only then is there a checkpoint.
    is_resumable: bool,
    shared: Shared,
    /// The job's start and its source tables. None if the job runs only some tables.
    whole_job: Option<(Timestamp, Vec<String>)>,
}

pub fn run(context: &mut JobContext<'_>, sync: &SyncSpec, streams: &dyn Streams) {
    let (tables, names) = (Arena::new(), Arena::new());
    let rules = Arena::new();
    let mut driver = Driver {
        sync: sync.name.as_deref(),
        tables: &tables,
        names: &names,
        rules: &rules,
        opened: SyncSpec { name: sync.name.clone(), tables: Vec::new() },
        locked: Vec::new(),
        is_resumable: streams.is_resumable(),
        shared: Shared::default(),
        whole_job: (!context.options.is_partial())
            .then(|| (context.job.started_at, sync.tables.iter().map(|table| table.source.name.clone()).collect())),
    };
    let (mut loaders, mut culprit) = (Vec::new(), None);
    let mut read = || {
        let mut checkpoint = driver.is_resumable.then(|| driver.read_checkpoint(context)).transpose()?;
        let (anew, is_all_anew) =
            if driver.is_resumable { driver.read_anew(context, sync)? } else { Default::default() };
        if driver.would_repeat(context, sync) && !is_after_command(context)? {
            return Ok(());
        }
        let state = driver.shared.state.clone();
        let read = StreamRead { tables: &sync.tables, state: state.as_deref(), anew: &anew, is_all_anew };
        let (loaders, culprit, checkpoint) = (&mut loaders, &mut culprit, checkpoint.as_mut());
        StreamTables { context, loaders, culprit, checkpoint, open_ended: Some(&mut driver) }
            .read(Vec::new(), |stream| streams.read_all(&read, stream))
    };
    let failure = read().err().map(|error| (culprit.or(loader_at_fault(&loaders, &error)), error));
    loaders.iter().filter(|_| failure.is_none()).for_each(|loader| context.note_synced(loader));
    context.report(loaders, failure);
}

/// Whether the sync's previous job was a successful one from the command line. The next job is then no catch-up run.
fn is_after_command(context: &mut JobContext<'_>) -> Result<bool> {
    let sync = context.sync.unwrap_or_default();
    let jobs = context.options.retrying(|| context.destination.history().jobs_of_sync(sync, 2))?;
    let previous = jobs.iter().find(|job| job.id != context.job.id);
    Ok(previous.is_some_and(|job| job.status == Status::Succeeded && job.attempt.trigger == Some(Trigger::Command)))
}

/// Whether a merged table needs its earlier records again, because other rows or fields are chosen now.
fn has_new_scope(sync_state: &SyncState, table: &Table) -> bool {
    sync_state.mode.matches_by_key() && sync_state.scope != preflight::scope(table, &table.selection)
}

impl Driver<'_, '_> {
    fn read_checkpoint(&mut self, context: &mut JobContext<'_>) -> Result<SharedCheckpoint> {
        let mut stored = context.destination.state().checkpoints()?.into_iter();
        let stored = stored.find(|own| own.is_state && own.sync.as_deref() == self.sync);
        let checkpoint =
            stored.unwrap_or_else(|| SharedCheckpoint { is_state: true, ..SharedCheckpoint::new(self.sync) });
        self.shared = match checkpoint.position.as_ref().map(read_position) {
            Some(Err(_)) if context.options.full_refresh => Shared::default(),
            stored => stored.transpose()?.unwrap_or_default(),
        };
        Ok(checkpoint)
    }

    /// Whether this is a catch-up run that would repeat the appends of a completed job. The whole stream is then
    /// skipped: one table's bookmark may also cover another, so no table can be skipped alone.
    fn would_repeat(&self, context: &JobContext<'_>, sync: &SyncSpec) -> bool {
        let (options, Shared { tables, completed_by, completed, .. }) = (context.options, &self.shared);
        let sync_state = |name| roots::state_of(context.states, name).and_then(|state| state.sync_state(self.sync));
        options.appended_since.is_some_and(|since| *completed_by >= Some(since))
            && !options.is_partial()
            && !options.follow
            && tables.values().filter_map(sync_state).any(|sync_state| sync_state.mode.appends())
            && sync.tables.iter().all(|table| completed.contains(&table.source.name))
    }

    /// Returns the source tables that must be read from the start, and whether those are all. Also locks the tables.
    fn read_anew(&mut self, context: &mut JobContext<'_>, sync: &SyncSpec) -> Result<(Vec<String>, bool)> {
        let (options, capabilities) = (context.options, context.destination.capabilities());
        let (roots, _) = roots::assign(sync, context.states, &capabilities);
        let mut known = self.shared.tables.clone();
        known.extend(sync.tables.iter().map(|table| table.source.name.clone()).zip(roots.iter().cloned()));
        let mut anew = Vec::new();
        for (source_table, root) in &known {
            let table = sync.tables.iter().find(|table| table.source.name == *source_table);
            let sync_state = roots::state_of(context.states, root).and_then(|state| state.sync_state(self.sync));
            let is_whole =
                table.map_or(options.full_refresh && sync.tables.is_empty(), |table| options.reads_whole(table));
            let is_forgotten = sync_state.is_some_and(|own| own.position.is_none());
            let is_missing =
                capabilities.rows != RowAccess::Forward && context.destination.tables().columns(root)?.is_none();
            let has_new_scope = sync_state.zip(table).is_some_and(|(own, table)| has_new_scope(own, table));
            anew.extend((is_whole || is_forgotten || is_missing || has_new_scope).then(|| source_table.clone()));
        }
        // Lock before reading, since two jobs of one source would spoil each other's bookmarks before either commits.
        self.locked = roots;
        context.lock(&self.locked)?;
        let is_all_anew = anew.len() == known.len() && (!known.is_empty() || options.full_refresh);
        Ok((anew, is_all_anew))
    }
}

impl<'l> OpenEnded<'l> for Driver<'l, '_> {
    fn open(&mut self, context: &mut JobContext<'_>, loaders: &mut Vec<Loader<'l>>, table: Table) -> Result<Opened> {
        let (id, options, capabilities) = (TableId(loaders.len()), context.options, context.destination.capabilities());
        let in_use = loaders.iter().map(|loader| loader.name);
        let name = self.names.alloc(roots::assign_next(&self.opened, &table, context.states, &capabilities, in_use)?);
        context.table_names.of(&name.schema).reserve(&name.table);
        let table = self
            .tables
            .alloc(options.retrying(|| adoption::fitted(&table, name, context.states, context.destination))?);
        let rules = self.rules.alloc(Rules::new(table, Some(&capabilities))?);
        self.opened.tables.push(table.clone());
        self.shared.tables.insert(table.source.name.clone(), name.clone());
        self.locked.extend((!self.locked.contains(name)).then(|| name.clone()));
        let (loader, is_refreshed) = (loaders.push_mut(Loader::new(self.sync, name, rules)), options.refreshes(table));
        context.lock(&self.locked)?;
        loader.preflight(context, is_refreshed)?;

        let sync_state = loader.sync_state().filter(|own| own.source_table == table.source.name);
        let position = sync_state.and_then(|own| own.position.clone());
        let is_read_whole = options.reads_whole(table);
        let goes_on = position.is_some()
            && !is_read_whole
            && !(self.is_resumable && sync_state.is_some_and(|own| has_new_scope(own, table)));
        if let Some(gap) = loader.preconditions.gap.take().filter(|_| goes_on) {
            loader.warn_of_gap(&gap);
        }
        let has_rows = loader.has_values();
        Ok(Opened {
            id,
            position,
            has_rows,
            keeps_rows: has_rows && !table.mode.replaces_all(),
            is_shared: table.is_shared || loader.has_other_syncs(),
            is_refreshed,
            // A dry run has nowhere to keep a step.
            waits_for_end: is_read_whole || options.dry_run,
        })
    }

    fn store(&mut self, position: Option<Position>, next: &mut SharedCheckpoint) {
        let Reached { state, is_last } = position.and_then(|own| read_position(&own).ok()).unwrap_or_default();
        self.shared.state = state.or(self.shared.state.take());
        if let Some((started_at, tables)) = self.whole_job.clone().filter(|_| is_last) {
            (self.shared.completed_by, self.shared.completed) = (Some(started_at), tables);
        }
        (next.position, next.tables) =
            (serde_json::to_value(&self.shared).ok(), self.shared.tables.values().cloned().collect());
    }
}
