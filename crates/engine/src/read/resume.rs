//! The tables of a source that gives them in one stream: they begin as it names them, and commit with its state.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use alluvion_core::{
    Block, Extract, Mode, Records, Rejected, Result, SharedCheckpoint, Stop, StreamOutput, StreamRead, Streams,
    SyncState, Table, TableName, TableState, read_position,
};
use serde::{Deserialize, Serialize};
use typed_arena::Arena;

use super::log;
use super::versions::{Stored, Verdict, Versions};
use crate::buffer::gather::Gatherer;
use crate::buffer::pending::Pending;
use crate::job::memory::Budget;
use crate::load::loader::{LoadEnd, Loader, Prepared};
use crate::load::publish::publish;
use crate::schema::{adoption, preflight, roots};
use crate::shred::Rules;
use crate::tasks::run::JobContext;
use crate::{Phase, Progress, SyncSpec};

/// A slow source still gets its state committed this often.
const COMMIT_EVERY: Duration = Duration::from_secs(10);

/// The position that the tables share.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Shared {
    /// As text, so that no digit of it changes.
    state: Option<String>,
    /// Where each source table has been loaded.
    tables: BTreeMap<String, TableName>,
}

/// Loaders borrow these while more are added.
#[derive(Default)]
struct Store {
    tables: Arena<Table>,
    names: Arena<TableName>,
}

struct StreamJob<'j, 'c, 'a, 't> {
    context: &'j mut JobContext<'c>,
    sync: Option<&'a str>,
    states: &'j [TableState],
    locked: Vec<TableName>,
    store: &'t Store,
    rules: &'a Arena<Rules<'t>>,
    opened: SyncSpec,
    loaders: Vec<Loader<'a>>,
    versions: Vec<Versions>,
    /// See [`Streams::is_resumable`]. Only then is there a state.
    is_resumable: bool,
    checkpoint: Option<SharedCheckpoint>,
    shared: Shared,
    culprit: Option<usize>,
    has_failed_to_commit: bool,
    last_commit: Instant,
}

struct Receiver<'r, 'j, 'c, 'a, 't, 'g> {
    job: &'r mut StreamJob<'j, 'c, 'a, 't>,
    gatherer: Gatherer<'g>,
}

pub fn run(context: &mut JobContext<'_>, sync: &SyncSpec, source: &dyn Streams, states: &[TableState]) {
    let (store, options) = (Store::default(), context.options);
    let rules = Arena::new();
    let mut job = StreamJob {
        context,
        sync: sync.name.as_deref(),
        states,
        locked: Vec::new(),
        store: &store,
        rules: &rules,
        opened: SyncSpec { name: sync.name.clone(), tables: Vec::new() },
        loaders: Vec::new(),
        versions: Vec::new(),
        is_resumable: source.is_resumable(),
        checkpoint: None,
        shared: Shared::default(),
        culprit: None,
        has_failed_to_commit: false,
        last_commit: Instant::now(),
    };
    let failure = job.read(sync, source).err().map(|error| (job.culprit, error));
    job.context.results.add(job.loaders, failure, options);
}

/// Whether a merged table needs its earlier records again, because other rows or fields are chosen now.
fn has_new_scope(sync_state: &SyncState, table: &Table) -> bool {
    sync_state.mode == Mode::Merge && sync_state.scope != preflight::scope(table, &table.selection)
}

impl StreamJob<'_, '_, '_, '_> {
    fn read(&mut self, sync: &SyncSpec, source: &dyn Streams) -> Result<()> {
        let options = self.context.options;
        let (anew, is_all_anew) = if self.is_resumable { self.recall(sync)? } else { (Vec::new(), false) };
        let state = self.shared.state.clone();
        let read = StreamRead { tables: &sync.tables, state: state.as_deref(), anew: &anew, is_all_anew };
        std::thread::scope(|scope| {
            let gatherer = Gatherer::start(scope, &[], Budget::new(options.memory), &options.stop)?;
            let mut receiver = Receiver { job: self, gatherer };
            let result = source.read_all(&read, &mut receiver);
            // A block that is still under way lies before whatever stopped the source, so its fault comes first.
            let result = receiver.gatherer.drain().and(result);
            receiver.job.culprit = receiver.gatherer.culprit.or(receiver.job.culprit);
            result
        })
    }

    /// Reads the state, and gives the source tables for which it does not hold, and whether those are all.
    fn recall(&mut self, sync: &SyncSpec) -> Result<(Vec<String>, bool)> {
        let (name, options, destination) = (self.context.sync, self.context.options, &mut *self.context.destination);
        let stored = destination.checkpoints()?.into_iter().find(|log| log.is_state && log.sync.as_deref() == name);
        let checkpoint = self
            .checkpoint
            .insert(stored.unwrap_or_else(|| SharedCheckpoint { is_state: true, ..log::new_checkpoint(name) }));
        self.shared = match checkpoint.position.as_ref().map(read_position) {
            Some(Err(_)) if options.full_refresh => Shared::default(),
            stored => stored.transpose()?.unwrap_or_default(),
        };
        let (roots, _) = roots::assign(sync, self.states, &destination.capabilities());
        let mut known = self.shared.tables.clone();
        known.extend(sync.tables.iter().map(|table| table.source.name.clone()).zip(roots.iter().cloned()));
        let mut anew = Vec::new();
        for (source_table, root) in &known {
            let table = sync.tables.iter().find(|table| table.source.name == *source_table);
            let sync_state = self
                .states
                .iter()
                .find(|checkpoint| checkpoint.name() == *root)
                .and_then(|checkpoint| checkpoint.sync_state(name));
            let is_whole = table.map_or(options.full_refresh && sync.tables.is_empty(), |table| {
                table.extract == Extract::Full || options.refreshes(table)
            });
            let is_forgotten = sync_state.is_some_and(|sync_state| sync_state.position.is_none());
            let is_missing = !destination.capabilities().is_relay && destination.columns(root)?.is_none();
            let has_new_scope =
                sync_state.zip(table).is_some_and(|(sync_state, table)| has_new_scope(sync_state, table));
            anew.extend((is_whole || is_forgotten || is_missing || has_new_scope).then(|| source_table.clone()));
        }
        // Two runs of one tap would spoil each other's bookmarks before either commits.
        self.locked = roots;
        self.context.lock(&self.locked)?;
        let is_all_anew = anew.len() == known.len() && (!known.is_empty() || options.full_refresh);
        Ok((anew, is_all_anew))
    }

    fn is_read_whole(&self, table: usize) -> bool {
        let table = self.loaders[table].table;
        table.extract == Extract::Full || self.context.options.refreshes(table)
    }

    /// Whether a commit now would publish part of what has to be one load.
    fn is_held(&self) -> bool {
        let is_held = |(table, versions): (usize, &Versions)| {
            let waits_for_the_end = self.is_resumable || !versions.is_complete();
            (self.is_read_whole(table) && versions.has_gathered()) || (versions.is_open() && waits_for_the_end)
        };
        self.context.options.dry_run || self.versions.iter().enumerate().any(is_held)
    }

    /// Without `may_sweep`, the source has yet to show that it ends well.
    fn prepare(&mut self, table: usize, pending: Pending, is_last: bool, may_sweep: bool) -> Result<Prepared> {
        let is_read_whole = self.is_read_whole(table);
        let (loader, versions) = (&mut self.loaders[table], &mut self.versions[table]);
        let is_shared = loader.table.is_shared
            || loader.preconditions.state.syncs.len() > usize::from(loader.sync_state().is_some());
        let verdict = match versions.verdict(is_last && self.is_resumable) {
            _ if loader.table.extract == Extract::Full => Verdict::Sweep,
            Verdict::Sweep if !may_sweep => Verdict::Keep,
            Verdict::Sweep if is_shared => Verdict::Doubt("other syncs load the table too"),
            verdict => verdict,
        };
        if let Verdict::Doubt(reason) = verdict {
            loader.warn(format!("ACTIVATE_VERSION deleted no rows, because {reason}"));
        }
        // Rows without a key cannot be matched, so a new version takes their place.
        let replaces = !is_read_whole && loader.table.key.is_empty() && loader.table.settings.get("mode").is_none();
        loader.preconditions.cleanup.starts_over |= verdict == Verdict::Sweep && replaces;
        let sweep = verdict == Verdict::Sweep && loader.may_delete_the_rest(true, &pending)?;
        loader.refuse_near_misses(&pending)?;
        if is_last {
            loader.warn_of_unmet_fields(&pending);
        }
        let position = serde_json::to_value(versions.close(verdict == Verdict::Sweep)).ok();
        loader.prepare(self.context, pending, LoadEnd { position, sweep, ..LoadEnd::default() })
    }

    fn publish(&mut self, pending: BTreeMap<usize, Pending>, is_last: bool, may_sweep: bool) -> Result<()> {
        let mut loads = Vec::new();
        for (table, pending) in pending {
            loads.push((
                table,
                self.prepare(table, pending, is_last, may_sweep).inspect_err(|_| self.culprit = Some(table))?,
            ));
        }
        let position = serde_json::to_value(&self.shared).ok();
        let tables = self.shared.tables.values().cloned().collect();
        let next = self.checkpoint.clone().map(|checkpoint| SharedCheckpoint {
            version: checkpoint.version + 1,
            position,
            tables,
            ..checkpoint
        });
        if !loads.is_empty() || (next.is_some() && !self.context.options.dry_run) {
            publish(self.context, &mut self.loaders, &mut loads, next.as_ref()).map_err(|(culprit, error)| {
                (self.culprit, self.has_failed_to_commit) = (culprit, true);
                error
            })?;
        }
        self.checkpoint = next;
        Ok(())
    }
}

impl<'a: 'g, 'g> StreamOutput for Receiver<'_, '_, '_, 'a, '_, 'g> {
    fn open(&mut self, table: Table) -> Result<usize> {
        let StreamJob {
            context,
            sync,
            locked,
            culprit,
            states,
            store,
            rules,
            opened,
            loaders,
            versions,
            shared,
            is_resumable,
            ..
        } = &mut *self.job;
        let (at, options, capabilities) = (loaders.len(), context.options, context.destination.capabilities());
        let name = store.names.alloc(roots::assign_next(
            opened,
            &table,
            states,
            &capabilities,
            loaders.iter().map(|loader| loader.name),
        )?);
        context.table_names.of(&name.schema).reserve(&name.table);
        let table =
            store.tables.alloc(options.retrying(|| adoption::fitted(&table, name, states, context.destination))?);
        let rules = rules.alloc(Rules::new(table, Some(&capabilities))?);
        opened.tables.push(table.clone());
        shared.tables.insert(table.source.name.clone(), name.clone());
        self.gatherer.add_table(rules);
        loaders.push(Loader::new(*sync, name, rules));
        locked.extend((!locked.contains(name)).then(|| name.clone()));
        let loader = &mut loaders[at];
        let admitted = context.lock(locked).and_then(|()| loader.preflight(context, options.refreshes(table)));
        admitted.inspect_err(|_| *culprit = Some(at))?;

        let sync_state = loader.sync_state().filter(|sync_state| sync_state.source_table == table.source.name);
        let has_rows = loader.preconditions.state.catalog.root().columns.iter().any(|column| column.has_values);
        let stored: Option<Stored> =
            match sync_state.and_then(|sync_state| sync_state.position.as_ref()).map(read_position) {
                Some(Err(_)) if options.refreshes(table) => None,
                stored => stored.transpose().inspect_err(|_| *culprit = Some(at))?,
            };
        let is_read_anew = *is_resumable && sync_state.is_some_and(|sync_state| has_new_scope(sync_state, table));
        if let Some(gap) = loader.preconditions.gap.take().filter(|_| {
            stored.is_some() && table.extract != Extract::Full && !options.refreshes(table) && !is_read_anew
        }) {
            loader.warn_of_gap(&gap);
        }
        let has_adopted_rows = has_rows && table.mode != Mode::Replace;
        versions.push(Versions::new(stored.unwrap_or(Stored { version: None, has_adopted_rows }), has_rows));
        Ok(at)
    }

    fn block(&mut self, table: usize, block: Block) -> Result<()> {
        if !matches!(&block.records, Records::Json(records) if records.spans.is_empty()) {
            self.job.versions[table].note_records();
        }
        let (name, rows) = (self.job.loaders[table].name, self.gatherer.rows);
        (self.job.context.progress)(Progress {
            table: name,
            phase: Phase::Reading,
            rows,
            done: rows,
            total: None,
            events: &[],
        });
        self.gatherer.block(table, block)
    }

    fn bad_record(&mut self, table: usize, record: Rejected) -> Result<()> {
        self.gatherer.bad_record(table, record, None)
    }

    fn version(&mut self, table: usize, version: i64) -> Result<()> {
        let may_commit = !self.job.is_read_whole(table) && !self.job.context.options.dry_run;
        if may_commit && self.job.versions[table].is_ended_by(version) {
            let pending = self.gatherer.take_one(table)?.map(|pending| (table, pending));
            self.job.publish(pending.into_iter().collect(), false, false)?;
        }
        self.job.versions[table].meet(version);
        Ok(())
    }

    fn activate(&mut self, table: usize, version: i64, has_bookmark: bool) -> Result<()> {
        if self.job.versions[table].is_ended_by(version) {
            self.version(table, version)?;
        }
        let own = self.job.loaders[table].table;
        self.job.versions[table]
            .activate(version, has_bookmark || !own.cursor.is_empty() || own.extract == Extract::Log);
        self.gatherer.pending(table);
        Ok(())
    }

    fn is_commit_due(&self) -> bool {
        let is_due = self.gatherer.bytes >= self.job.context.options.step_size.0
            || self.job.last_commit.elapsed() >= COMMIT_EVERY;
        is_due && !self.job.is_held()
    }

    fn commit(&mut self, state: Option<&str>, is_last: bool) -> Result<bool> {
        let has_failed = self.job.has_failed_to_commit || self.job.culprit.or(self.gatherer.culprit).is_some();
        if has_failed || (!is_last && self.job.is_held()) {
            return Ok(false);
        }
        let whole: Vec<usize> = (0..self.job.loaders.len()).filter(|&table| self.job.is_read_whole(table)).collect();
        let mut pending = BTreeMap::new();
        for table in 0..self.job.loaders.len() {
            let has_news = whole.contains(&table) || !self.job.loaders[table].preconditions.events.is_empty();
            if is_last && has_news {
                self.gatherer.pending(table);
            }
            if is_last || !whole.contains(&table) {
                pending.extend(self.gatherer.take_one(table)?.map(|load| (table, load)));
            }
        }
        self.gatherer.bytes = 0;
        self.job.shared.state = state.map(str::to_owned).or(self.job.shared.state.take());
        self.job.publish(pending, is_last, true)?;
        self.job.last_commit = Instant::now();
        Ok(!self.job.context.options.dry_run)
    }

    fn warn(&mut self, table: usize, message: String) {
        self.job.loaders[table].warn(message);
    }

    fn native_types(&self) -> Option<&'static str> {
        self.job.context.destination.capabilities().native_types
    }

    fn stop(&self) -> &Stop {
        &self.job.context.options.stop
    }
}
