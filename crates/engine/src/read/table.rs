//! Reads one table from its source, and commits the records as one load or in steps.

use alluvion_core::{
    ByteSize, Code, Error, Extract, FilePass, Mode, Position, Range, Result, SourceTable, Table, Unchanged,
};
use serde_json::json;

use super::bridge::load_versions_before;
use super::reader::{Reading, StepSink, Steps};
use crate::buffer::pending::Pending;
use crate::job::context::JobContext;
use crate::load::loader::Loader;
use crate::load::narrow::narrow;
use crate::load::prepare::LoadEnd;
use crate::load::publish::commit;
use crate::load::rename;
use crate::load::step_writers::StepWriters;
use crate::value::ids;
use crate::{Phase, Progress};

const SMALL_STEP: ByteSize = ByteSize::mib(8);

struct TableJob<'j, 'c, 'l> {
    context: &'j mut JobContext<'c>,
    loader: &'j mut Loader<'l>,
    /// The digest of the config, if this is a first load that commits in steps.
    unfinished: Option<String>,
    step_writers: StepWriters,
}

/// A digest of the table's config. An unfinished first load resumes only if this has not changed.
pub fn config_digest(table: &Table) -> String {
    let SourceTable { name, key, query, .. } = &table.source;
    let config = json!([name, key, query, table.extract, table.mode, table.key, table.selection, table.settings]);
    hex::encode(ids::digest(&config.to_string()))
}

/// Reads and loads one table, with retries. For a CDC table, this makes its copy.
pub fn load_table(context: &mut JobContext<'_>, loader: &mut Loader<'_>, full_refresh: bool) -> Result<()> {
    context.source.find(loader.table)?;
    let mut is_first_try = true;
    context.options.retrying(|| {
        if !std::mem::take(&mut is_first_try) {
            let states = Vec::from_iter(context.destination.state().table_state(loader.name)?);
            rename::follow(context, loader, &states)?;
        }
        // Steps that were committed before a fault are not refreshed again.
        let has_begun = loader
            .sync_state()
            .is_some_and(|sync_state| sync_state.job_id == context.job.id && sync_state.unfinished.is_some());
        loader.preflight(context, full_refresh && !has_begun)?;
        match read(context, loader, full_refresh && !has_begun, FilePass::Usual) {
            Err(error) if error.is(Code::NeedsReread) => read(context, loader, false, FilePass::Reread),
            result => result,
        }
    })
}

fn read(context: &mut JobContext<'_>, loader: &mut Loader<'_>, full_refresh: bool, file_pass: FilePass) -> Result<()> {
    let (source, options, table) = (context.source, context.options, loader.table);
    let digest = config_digest(table);
    let left_unfinished = loader.sync_state().and_then(|sync_state| sync_state.unfinished.as_ref());
    let resumes = left_unfinished == Some(&digest) && !full_refresh && !loader.preconditions.cleanup.starts_over;
    // A history's CDC copy is never resumed. Its rest would be newer than the log's changes, which would then be stored
    // as later versions.
    let resumes = resumes && !(table.mode.keeps_history() && table.extract == Extract::Log);
    let is_full = table.extract != Extract::Incremental
        || full_refresh
        || left_unfinished.is_some()
        || loader.preconditions.awaits_whole_read();
    if !is_full {
        refuse_append_without_bookmark(loader)?;
    }
    let earlier_position = loader.position().filter(|_| !full_refresh).cloned();
    let mut position = earlier_position.clone().filter(|_| resumes || !is_full);

    if let Some(gap) = loader.preconditions.gap.clone().filter(|_| position.is_some()) {
        if table.mode.matches_by_key() && table.source.takes_cursor() && !resumes {
            loader.warn(format!("the table is read in full, because {gap}"));
            position = None;
        } else {
            loader.warn_of_gap(&gap);
        }
    }

    // A first load stores its progress as a key value, which would reveal a masked key.
    let has_masked_key = table.key.iter().any(|field| table.is_masked(field));
    // Only a source that gives each key once, in order, can say how far a first load has come.
    let is_first =
        resumes || (loader.sync_state().is_none() && loader.preconditions.state.catalog.root().columns.is_empty());
    let first_in_steps = is_first && table.has_unique_key() && !table.mode.appends() && !has_masked_key;
    let takes_over = loader.takes_over() && !full_refresh;
    // The greatest cursor must win across the whole job, and a dry run has nowhere to keep a step.
    let in_steps = (first_in_steps || (!is_full && table.cursor.is_empty())) && !options.dry_run;
    loader.preconditions.keys_are_new = resumes;
    // A step of a first load merges nothing, so small steps are cheap.
    let (most, starts_early) =
        (options.step_size.0, first_in_steps && context.destination.capabilities().takes_small_steps);
    let least = if starts_early { most.min(SMALL_STEP.0) } else { most };
    let at_once = if starts_early { options.step_writers() } else { 1 };

    let digests = &loader.preconditions.state.digests;
    let may_keep = table.unchanged == Unchanged::Keep && !digests.is_empty() && !digests.are_outdated;
    let file_pass = if may_keep && table.finds_load_times { FilePass::Compared } else { file_pass };

    let reading = Reading {
        steps: in_steps.then_some(Steps { least, most, at_once }),
        // A sweep has to see all keys in one load.
        takes_commits: !is_full && !table.reconciles() && !options.dry_run,
        needs_columns: table.named_columns().next().is_some() && !loader.has_values(),
        takes_over,
        keeps_position: !options.dry_run,
        earlier_position,
        file_pass,
        ..Reading::in_job(loader.rules, context)
    };
    let mut job = TableJob::new(context, loader, first_in_steps.then_some(digest));
    let (extracted, mut pending) = reading.run(&mut job, |output| source.read(table, position.as_ref(), output))?;
    // A full read sweeps the whole table, not only the range.
    if is_full && std::mem::take(&mut pending.sweeps_range) {
        pending.range = None;
    }
    if !options.dry_run && rename::is_pending(job.context, job.loader)? {
        return Err(Error::transient("the source has renamed a column during the read"));
    }
    // A drop folder that has had no file yet gives its table no columns.
    let has_no_file = table.source.is_files() && !extracted.complete && pending.tally.read == 0;
    if has_no_file && job.loader.preconditions.state.version == 0 && !is_full && !takes_over {
        return Ok(());
    }
    // Reconcile only if no other sync loads the table, since that sync's rows would be missing from this source's keys.
    let may_reconcile = table.source.reconciles_unasked && job.loader.syncs_of_share() <= 1;
    let has_listed_keys = may_reconcile && position.is_some() && extracted.complete && table.mode.sweeps();
    let is_reloaded = job.loader.check_correction(&pending)?;
    if pending.range.is_some() && !extracted.complete && job.loader.preconditions.cleanup.starts_over {
        let error = Error::conflict("the table has to be reloaded, which would delete its rows before `start_from`");
        return Err(error.hint("allow that with `delete_earlier: true`, or remove `start_from`"));
    }
    let is_complete = extracted.complete || pending.range.is_some();
    // A source that takes over from another tool reads only what that tool had not loaded.
    let is_whole = (is_full && (is_complete || !takes_over)) || table.reconciles() || has_listed_keys || is_reloaded;
    let sweep =
        sweeps_range(job.loader, &pending)? || (is_whole && job.loader.may_delete_the_rest(is_complete, &pending)?);
    job.loader.warn_of_unmet_fields(&pending);
    let end = LoadEnd { position: extracted.position, sweep, is_whole: extracted.complete, ..LoadEnd::default() };
    drop(job.step_writers);
    loader.refuse_near_misses(&pending)?;
    load_versions_before(context, loader, end.position.as_ref())?;
    let load = loader.prepare(context, pending, end)?;
    let load = commit(context, loader, load)?;
    // The steps from before the interruption may be out of date, so a full extract reads the table once more.
    if resumes && table.extract == Extract::Full && !options.dry_run {
        drop(load);
        loader.preflight(context, false)?;
        return read(context, loader, false, FilePass::Usual);
    }
    if full_refresh && extracted.complete { narrow(context, loader, load) } else { Ok(()) }
}

/// A table that was replaced on every run has no bookmark, so appending would duplicate its rows. Replacing it once
/// more is not safe either, since the source may now give only new rows.
fn refuse_append_without_bookmark(loader: &Loader<'_>) -> Result<()> {
    let was_replaced = loader.sync_state().is_some_and(|sync_state| sync_state.mode == Mode::Replace);
    if was_replaced && loader.has_values() && loader.table.mode == Mode::Append && !loader.table.cursor.is_empty() {
        return Err(Error::config("the table was loaded without a bookmark, and append would store its rows again")
            .hint("run once with --full-refresh, which reloads the table")
            .at_key("cursor"));
    }
    Ok(())
}

/// See [`alluvion_core::Output::sweep_range`].
fn sweeps_range(loader: &mut Loader<'_>, pending: &Pending) -> Result<bool> {
    Ok(pending.sweeps_range && loader.may_delete_the_rest(true, pending)?)
}

/// Reads all records of the table or of a range, whatever its `extract`, without committing them. For a CDC table the
/// rows are ahead of the log, so they come with the position of a copy. For files, the position has their load times.
pub fn gather_all(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    range: Option<Range>,
) -> Result<(Pending, Option<Position>)> {
    let (source, options) = (context.source, context.options);
    // Reading a CDC table makes a copy, which is complete and has exactly the columns that the log has.
    let extract = if loader.table.extract == Extract::Log { Extract::Log } else { Extract::Full };
    let whole = Table { extract, range, ..loader.table.clone() };
    let reading = Reading {
        keeps_position: (extract == Extract::Log || whole.source.is_files())
            && !options.dry_run
            && whole.range.is_none(),
        earlier_position: loader.position().cloned(),
        file_pass: FilePass::Repair,
        ..Reading::in_job(loader.rules, context)
    };
    let mut job = TableJob::new(context, loader, None);
    let (extracted, pending) = reading.run(&mut job, |output| source.read(&whole, None, output))?;
    if !extracted.complete && pending.range.is_none() && whole.range.as_ref().is_none_or(|range| range.sweeps) {
        return Err(Error::data("the source did not confirm that the extract is complete").hint("run it again"));
    }
    if rename::is_pending(job.context, job.loader)? {
        return Err(Error::conflict("the source has renamed a column since the last run").hint("run the sync first"));
    }
    job.loader.warn_of_unmet_fields(&pending);
    job.loader.refuse_near_misses(&pending)?;
    let position = extracted.position.filter(|_| reading.keeps_position);
    load_versions_before(job.context, job.loader, position.as_ref())?;
    Ok((pending, position))
}

impl<'j, 'c, 'l> TableJob<'j, 'c, 'l> {
    fn new(context: &'j mut JobContext<'c>, loader: &'j mut Loader<'l>, unfinished: Option<String>) -> Self {
        Self { step_writers: StepWriters::new(&context.options.stop), context, loader, unfinished }
    }
}

impl StepSink for TableJob<'_, '_, '_> {
    fn steps(&mut self, steps: Vec<(Pending, Position)>) -> Result<()> {
        let with_end = |(pending, position)| {
            let (sweep, unfinished) = (sweeps_range(self.loader, &pending)?, self.unfinished.clone());
            Ok((pending, LoadEnd { position: Some(position), sweep, unfinished, ..LoadEnd::default() }))
        };
        let steps = steps.into_iter().map(with_end).collect::<Result<_>>()?;
        self.step_writers.commit(self.context, self.loader, steps)?;
        self.loader.preconditions.keys_are_new = self.unfinished.is_some();
        Ok(())
    }

    fn warn_on(&mut self, topic: Option<String>, message: String) {
        self.loader.warn_on(topic, message);
    }

    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>) {
        (self.context.progress)(Progress { done, total, ..Progress::new(self.loader.name, Phase::Reading, rows) });
    }
}
