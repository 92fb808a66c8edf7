//! Runs a job: loads every table of a sync. A table that fails does not stop the others.

use std::time::Duration;

use alluvion_core::{
    Destination, Error, Extract, Job, JobScope, JobStamp, Log, Reopened, Result, Source, Status, Table, TableName,
    TableState,
};
use jiff::Timestamp;

use crate::job::context::{JobContext, save_job};
use crate::job::progress::announce;
use crate::job::report::{Report, Results};
use crate::job::rounds::Rounds;
use crate::load::loader::Loader;
use crate::load::rename;
use crate::read::log::{LogJob, logs_of};
use crate::read::table::{config_digest, load_table};
use crate::read::{lanes, open_ended};
use crate::schema::{adoption, roots};
use crate::shred::Rules;
use crate::{Milestone, OnProgress, RunOptions, SyncSpec};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Runs a sync as one job. It fails only if the job cannot start; a table's failure is in the report.
pub fn run(
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut OnProgress<'_>,
) -> Result<Report> {
    run_task(Task::Sync, sync, source, destination, options, progress)
}

/// What a job does with each table.
#[derive(Clone, Copy)]
pub enum Task<'t> {
    Sync,
    /// Runs this work on each table separately, whatever its `extract`.
    Each(&'t lanes::Work<'t>),
}

/// What lasts from one of a job's [rounds](crate::job::rounds) to the next.
struct Run<'a> {
    task: Task<'a>,
    /// The first round's sync, source and options. Later rounds may use others.
    sync: &'a SyncSpec,
    source: &'a dyn Source,
    options: &'a RunOptions,
    destination: &'a mut dyn Destination,
    progress: &'a mut OnProgress<'a>,
    /// None until the job has been recorded.
    stamp: Option<JobStamp>,
    results: Results,
    rounds: Rounds,
}

pub(crate) fn run_task(
    task: Task<'_>,
    sync: &SyncSpec,
    source: &dyn Source,
    destination: &mut dyn Destination,
    options: &RunOptions,
    progress: &mut OnProgress<'_>,
) -> Result<Report> {
    let (mut results, rounds) = (Results::default(), Rounds::new(options));
    results.attempt = options.attempt();
    if matches!(task, Task::Each(_)) {
        let has_range = sync.tables.iter().any(|table| table.range.is_some());
        results.attempt.scope = Some(if has_range { JobScope::Backfill } else { JobScope::Repair });
    }
    let mut run = Run { task, sync, source, options, destination, progress, stamp: None, results, rounds };
    let first = run.round(sync, source, options);
    let Some(stamp) = run.stamp.clone() else {
        return Err(first.err().unwrap_or_else(|| Error::bug("the job has not started")));
    };
    let ended = run.later_rounds(first);
    run.results.add(Vec::new(), ended.err().map(|error| (None, error)), options);

    let marked = run.results.mark_synced(now(), run.destination, options);
    run.results.add(
        Vec::new(),
        marked.err().map(|error| (None, error.within("cannot record the tables' freshness"))),
        options,
    );

    let mut report = run.results.report(Job { finished_at: Some(now()), ..Job::started(&stamp, sync.name.clone()) });
    let saved = save_job(&report.job, run.destination, options);
    report.errors.extend(saved.err().map(|error| error.within("cannot record the job's end")));
    Ok(report)
}

impl Run<'_> {
    /// A job that follows a log tries again after transient faults, however long they last.
    fn later_rounds(&mut self, mut result: Result<()>) -> Result<()> {
        let Self { sync, source, options, .. } = *self;
        let mut wait = options.first_wait;
        loop {
            match result {
                Err(error) if !self.rounds.survives(&error, options) => return Err(error),
                _ if self.rounds.is_following() && options.stop.is_requested() => return Ok(()),
                Err(error) => {
                    let has_moved = std::mem::take(&mut self.rounds.has_committed);
                    wait = if has_moved { options.first_wait } else { LONGEST_WAIT.min(wait * 2) };
                    options.watchers.tell(Milestone::Retrying(&error));
                    let message = format!("{error}; trying again in {:.1} s", wait.as_secs_f32());
                    announce(self.progress, &self.rounds.culprit.take().unwrap_or_default(), message);
                    if options.stop.sleep(wait).is_err() {
                        return Ok(());
                    }
                }
                Ok(()) if !self.rounds.goes_on()? => return Ok(()),
                Ok(()) => {}
            }
            let options = &RunOptions { full_refresh: false, refreshed: self.rounds.unrefreshed(), ..options.clone() };
            let reopened =
                if self.rounds.is_following() { source.reopen() } else { options.retrying(|| source.reopen()) };
            result = reopened.and_then(|reopened| match reopened {
                Some(Reopened { source, tables }) => {
                    self.round(&SyncSpec { name: sync.name.clone(), tables }, source.as_ref(), options)
                }
                None => self.round(sync, source, options),
            });
        }
    }

    fn round(&mut self, sync: &SyncSpec, source: &dyn Source, options: &RunOptions) -> Result<()> {
        let (task, name, capabilities) = (self.task, sync.name.as_deref(), self.destination.capabilities());
        let states = options.retrying(|| self.destination.state().table_states())?;
        let (names, table_names) = roots::assign(sync, &states, &capabilities);
        let is_sync = matches!(task, Task::Sync);
        // Such a source names its tables as it goes.
        let streams = source.streams().filter(|_| is_sync);
        let planned = sync.tables.iter().zip(&names).filter(|_| streams.is_none());
        let fitted =
            planned.map(|(table, name)| options.retrying(|| adoption::fitted(table, name, &states, self.destination)));
        let tables = fitted.collect::<Result<Vec<_>>>()?;
        let rules = tables.iter().map(|table| Rules::new(table, Some(&capabilities))).collect::<Result<Vec<_>>>()?;
        let mut loaders: Vec<Loader<'_>> =
            names.iter().zip(&rules).map(|(root, rules)| Loader::new(name, root, rules)).collect();
        let takes_log = is_sync && tables.iter().any(|table| options.chooses(table) && table.extract == Extract::Log);
        loaders.retain(|loader| options.chooses(loader.table) || (takes_log && loader.table.extract == Extract::Log));
        loaders.retain(|loader| {
            let sync_state = roots::state_of(&states, loader.name).and_then(|state| state.sync_state(name));
            options.shard.is_none_or(|shard| shard.has_table(name, loader.table, loader.name))
                && sync_state.is_none_or(|sync_state| !options.would_repeat(loader.table, sync_state))
        });
        let mut due = loaders.iter().map(|loader| (loader.name, loader.table)).collect();
        self.rounds.begin(&sync.tables, &mut due, options);
        loaders.retain(|loader| due.iter().any(|(name, _)| *name == loader.name));
        for gone in self.results.forget_failures(|table| !self.rounds.is_first() && !names.contains(table)) {
            options.watchers.tell(Milestone::Recovered(&gone));
        }
        loaders.iter_mut().for_each(|loader| loader.done = self.results.record_of(loader.name));
        let (stamp, extracted_at) = match self.stamp.clone() {
            Some(stamp) => (stamp, now()),
            None => self.start(&states, &mut loaders)?,
        };

        let mut context = JobContext {
            sync: name,
            job: stamp,
            options,
            source,
            destination: &mut *self.destination,
            states: &states,
            table_names,
            extracted_at,
            progress: &mut *self.progress,
            results: &mut self.results,
            rounds: &mut self.rounds,
            turns: None,
        };
        if let Some(streams) = streams {
            open_ended::run(&mut context, sync, streams);
            return Ok(());
        }
        let (by_log, others): (Vec<_>, Vec<_>) =
            loaders.into_iter().partition(|loader| is_sync && loader.table.extract == Extract::Log);
        let has_log = is_sync && !context.rounds.log_tables.is_empty() && (takes_log || options.tables.is_empty());
        let mut log_job = LogJob::new(&mut context, by_log);
        if has_log && others.iter().any(|loader| loader.table.wants_log()) {
            log_job.release_waiting();
        }
        let mut is_stopped = false;
        lanes::run(
            log_job.context,
            others,
            &|context, loader| run_alone(task, context, loader),
            &mut |context, loader, result| {
                if is_sync && result.is_ok() {
                    context.note_synced(&loader);
                }
                is_stopped |= !report_table(context, loader, result);
                !is_stopped
            },
        );
        if is_stopped {
            return log_job.finish(Ok(()));
        }
        if has_log {
            let marked = if options.follow { log_job.context.mark_synced(now()) } else { Ok(()) };
            let result = marked.and_then(|()| log_job.run());
            return log_job.finish(result);
        }
        let is_unread =
            is_sync && !options.is_partial() && options.refreshed.is_empty() && !tables.iter().any(Table::wants_log);
        if is_unread && source.log().is_none_or(Log::is_kept_for_us) {
            warn_of_unread_log(&mut context, &names);
        }
        Ok(())
    }

    /// Records the job's start. Returns its stamp and the current time, which differ if it continues an earlier job.
    fn start(&mut self, states: &[TableState], loaders: &mut [Loader<'_>]) -> Result<(JobStamp, Timestamp)> {
        let Self { sync, options, .. } = *self;
        let resumable = if matches!(self.task, Task::Sync) && !options.dry_run { states } else { &[] };
        let stamp = options.retrying(|| self.resumed_job(resumable, loaders))?;
        let started_at = now();
        self.results.attempt.resumed_at = stamp.is_some().then_some(started_at);
        let stamp = stamp.unwrap_or_else(|| options.stamp(started_at));
        let under_way: Vec<_> = loaders.iter().map(|loader| (loader.name, &loader.done)).collect();
        save_job(&self.results.so_far(Job::started(&stamp, sync.name.clone()), &under_way), self.destination, options)?;
        options.watchers.tell(Milestone::Started(&stamp));
        Ok((self.stamp.insert(stamp).clone(), started_at))
    }

    /// The job that left a table's first load unfinished, if it can continue. Its report so far goes to the loaders.
    fn resumed_job(&mut self, states: &[TableState], loaders: &mut [Loader<'_>]) -> Result<Option<JobStamp>> {
        let (mut stamp, has_locks): (Option<JobStamp>, _) = (None, self.destination.capabilities().has_locks);
        for state in states {
            let Some(sync_state) = state.sync_state(self.sync.name.as_deref()) else { continue };
            let Some(digest) = &sync_state.unfinished else { continue };
            let is_resumed = |loader: &&mut Loader<'_>| {
                *loader.name == state.name()
                    && !self.options.refreshes(loader.table)
                    && *digest == config_digest(loader.table)
            };
            let Some(loader) = loaders.iter_mut().find(is_resumed) else { continue };
            let job = self.destination.history().job(&sync_state.job_id)?;
            let Some(job) = job.filter(|job| job.status != Status::Running || !has_locks) else { continue };
            if stamp.get_or_insert(JobStamp { id: job.id.clone(), started_at: job.started_at }).id == job.id {
                self.results.attempt.earlier_failures =
                    job.attempt.earlier_failures.saturating_add((job.status == Status::Failed).into());
                let names: Vec<TableName> = state.catalog.names().collect();
                let outcome_of = |name: &TableName| job.tables.iter().find(|outcome| outcome.name == *name).cloned();
                loader.done.outcomes = names.iter().map_while(outcome_of).collect();
                loader.done.events = job.events.iter().filter(|event| names.contains(&event.table)).cloned().collect();
            }
        }
        Ok(stamp)
    }
}

/// Works on a table that commits by itself.
fn run_alone(task: Task<'_>, context: &mut JobContext<'_>, loader: &mut Loader<'_>) -> Result<()> {
    let _span = tracing::info_span!("table", table = %loader.name).entered();
    let locked = [context.rounds.locked.as_slice(), std::slice::from_ref(loader.name)].concat();
    context.lock(&locked)?;
    match task {
        Task::Sync => {
            rename::follow(context, loader, context.states)?;
            if let Some(obstacle) = &loader.table.log_obstacle {
                let when = if context.options.follow { "every hour" } else { "on each run" };
                loader.warn(format!("the table is loaded in full {when}, not from the log, because {obstacle}"));
            }
            let full_refresh = context.options.refreshes(loader.table);
            load_table(context, loader, full_refresh)
        }
        Task::Each(work) => work(context, loader),
    }
}

/// Reports the result of a table that commits by itself. Returns false if a signal has ended the job.
fn report_table(context: &mut JobContext<'_>, loader: Loader<'_>, result: Result<()>) -> bool {
    let _span = tracing::info_span!("table", table = %loader.name).entered();
    let is_stopped = result.is_err() && context.options.stop.is_requested();
    match result {
        Ok(()) => {
            context.note_loaded(&loader);
            context.report(vec![loader], None);
        }
        // A signal is the normal way to end a job that follows a log, so it is no failure.
        Err(_) if is_stopped && context.rounds.is_following() => context.report(vec![loader], None),
        Err(error) => context.fail(loader, error),
    }
    !is_stopped
}

/// A log that nobody reads fills its source's disk.
fn warn_of_unread_log(context: &mut JobContext<'_>, tables: &[TableName]) {
    if logs_of(context.destination, context.sync, tables).is_ok_and(|logs| !logs.is_empty()) {
        let message = "the source still keeps a change log for this sync, which nothing reads; `alluvion reset --all` releases it";
        context.warn_of_sync(message.to_owned());
    }
}

/// The current time, cut to the microseconds that destinations store.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
