//! `status`: for each table, how fresh it is and how its last job went.

use alluvion::Plan;
use alluvion_console::{Console, Grid, summary};
use alluvion_core::text::{time, time_between, word};
use alluvion_core::{
    ByteSize, Counts, Destination, Job, LogStatus, Mode, Result, Status, Stop, SyncState, TableName, TableOutcome,
    TableState, secrets,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::jobs::ALL_JOBS;
use crate::args::ScopeArgs;
use crate::logs::KnownLog;
use crate::scope::{Scope, Target};

/// One sync's use of one root table.
#[derive(Debug, Default, Serialize)]
struct Row {
    sync: Option<String>,
    destination: String,
    schema: Option<String>,
    table: Option<String>,
    source_table: Option<String>,
    origin: Option<String>,
    mode: Option<Mode>,
    /// These times are those of the last job that committed.
    extracted_at: Option<Timestamp>,
    loaded_at: Option<Timestamp>,
    age_seconds: Option<i64>,
    /// When the table was last found to be true to its source, and when a job last changed a row.
    checked_at: Option<Timestamp>,
    changed_at: Option<Timestamp>,
    /// False if its sync no longer has it.
    is_synced: bool,
    #[serde(skip)]
    is_tenant: bool,
    /// The job that committed last.
    #[serde(skip)]
    committed_by: Option<String>,
    /// The outcome of the last job that tried to load the table.
    status: String,
    job_id: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    error: Option<String>,
    hint: Option<String>,
}

impl Row {
    fn new(target: &Target, sync: Option<&str>, name: Option<&TableName>) -> Self {
        Self {
            sync: sync.map(str::to_owned),
            destination: target.destination.to_string(),
            schema: name.map(|name| name.schema.clone()),
            table: name.map(|name| name.table.clone()),
            is_synced: true,
            status: "never_run".to_owned(),
            ..Self::default()
        }
    }

    fn with_sync_state(self, sync_state: &SyncState) -> Self {
        Self {
            source_table: Some(sync_state.source_table.clone()),
            origin: Some(sync_state.origin.clone()),
            mode: Some(sync_state.mode),
            extracted_at: Some(sync_state.extracted_at),
            loaded_at: Some(sync_state.loaded_at),
            age_seconds: Some((Timestamp::now().as_second() - sync_state.loaded_at.as_second()).max(0)),
            is_tenant: !sync_state.tenant.is_empty(),
            status: word(Status::Succeeded),
            job_id: Some(sync_state.job_id.clone()),
            committed_by: Some(sync_state.job_id.clone()),
            ..self
        }
    }

    fn set_outcome(&mut self, job: &Job, outcome: &TableOutcome) {
        self.status = word(outcome.status);
        self.job_id = Some(job.id.clone());
        self.counts = outcome.counts;
        self.error.clone_from(&outcome.error);
        self.hint.clone_from(&outcome.hint);
        // A hook can fail a job whose tables have all succeeded.
        if let Some(error) = job.errors.iter().find(|error| error.table.is_none() && outcome.error.is_none()) {
            (self.status, self.error, self.hint) = (word(job.status), Some(error.message.clone()), error.hint.clone());
        }
        let finished_at = job.finished_at.filter(|_| outcome.status == Status::Succeeded);
        self.checked_at = self.checked_at.or(finished_at);
    }

    /// A job that follows a log commits a table only with changes, and may run for long after them.
    fn set_last_change(&mut self, job: &Job) {
        let last_commit = self.loaded_at.filter(|_| self.committed_by.as_ref() == Some(&job.id));
        self.changed_at = last_commit.or(job.finished_at).or(Some(job.started_at));
    }

    fn name(&self) -> Option<TableName> {
        Some(TableName::new(self.schema.as_ref()?, self.table.as_ref()?))
    }

    fn is_for(&self, sync: Option<&str>, name: &TableName) -> bool {
        self.sync.as_deref() == sync && self.is_about(name)
    }

    fn is_about(&self, name: &TableName) -> bool {
        self.table.as_ref() == Some(&name.table) && self.schema.as_ref() == Some(&name.schema)
    }
}

pub fn status(args: &ScopeArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    console.set("tables", json!([]));
    console.set("logs", json!([]));
    let scope = Scope::new(args, &args.places)?;
    let (mut rows, mut known, mut logs, mut strays) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    scope.read(stop, console, |target, destination| {
        let states = destination.state().table_states()?;
        rows.extend(rows_of(&scope, target, &states, destination, stop)?);
        logs.extend(KnownLog::all(&scope, target, &states, destination)?);
        known.extend(states);
        if !target.syncs.is_empty() && args.project.syncs.is_empty() {
            let others =
                destination.state().checkpoints()?.into_iter().filter(|log| !log.is_state).filter_map(|log| log.sync);
            strays.extend(others.filter(|sync| !scope.has_sync(target, Some(sync))));
        }
        Ok(())
    });
    console.set("tables", &rows);
    if !rows.is_empty() {
        show(&rows, console);
    } else if !console.has_failed() {
        scope.check_nothing_named(&known)?;
        console.line("no tables have been loaded");
    }
    logs.iter().for_each(|log| show_log(log, stop, console));
    console.lines(strays.iter().map(|sync| {
        format!(
            "warning: a source keeps a change log for the sync `{sync}`, which is not in this project; if that sync no longer runs, release \
             the log with `alluvion reset SOURCE DESTINATION --sync {sync} --all`"
        )
    }));
    Ok(())
}

/// An unreachable source or a lost log is shown as status, and does not fail the command.
fn show_log(log: &KnownLog, stop: &Stop, console: &mut Console) {
    let Some(position) = &log.state.position else { return };
    let answer = log.ask(stop, |source| source.status(position));
    let (status, fault) = (answer.as_ref().ok(), answer.as_ref().err());
    console.gap();
    let sync = log.state.sync.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    console.line(format!("{sync}{}:", log.title()));
    console.lines(status.map(log_line));
    let error = fault.map(|fault| secrets::in_message(&fault.description()));
    let hint = fault.and_then(|fault| fault.hint.clone());
    console.lines(error.iter().chain(&hint).map(|line| format!("  {line}")));
    let entry = json!({
        "sync": log.state.sync,
        "destination": log.destination.to_string(),
        "tables": log.state.tables,
        "slot": status.map(|status| &status.name),
        "active": status.and_then(|status| status.is_active),
        "lag_bytes": status.and_then(|status| status.lag_bytes),
        "retained_bytes": status.and_then(|status| status.retained_bytes),
        "as_of": status.and_then(|status| status.as_of),
        "error": error,
        "hint": hint,
    });
    console.add("logs", entry);
}

fn log_line(LogStatus { kind, name, is_active, lag_bytes, retained_bytes, as_of }: &LogStatus) -> String {
    let age =
        as_of.map(|at| format!("; has all changes up to {} ({} ago)", time(at), time_between(at, Timestamp::now())));
    let size = |label: &str, bytes: &Option<u64>| bytes.map(|bytes| format!("{label} {}", ByteSize(bytes).rounded()));
    let sizes = [size("lag", lag_bytes), size("retained", retained_bytes)];
    let sizes = sizes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let state = is_active.map_or("", |is_active| if is_active { ", streaming" } else { ", idle" });
    format!("  {kind} {name}{state}{}{sizes}{}", if sizes.is_empty() { "" } else { ": " }, age.unwrap_or_default())
}

fn rows_of(
    scope: &Scope<'_>,
    target: &Target,
    states: &[TableState],
    destination: &mut dyn Destination,
    stop: &Stop,
) -> Result<Vec<Row>> {
    let (mut rows, logs, synced_at) =
        (Vec::new(), destination.state().checkpoints()?, destination.state().synced_at()?);
    for state in states {
        let name = state.name();
        let checked_at = synced_at.iter().find(|(table, _)| *table == name).map(|(_, at)| *at);
        for sync_state in scope.chosen_syncs(target, state) {
            let row = Row::new(target, sync_state.sync.as_deref(), Some(&name)).with_sync_state(sync_state);
            rows.push(Row {
                // Any of a table's syncs moves its freshness.
                checked_at: checked_at.filter(|_| state.syncs.len() == 1),
                changed_at: last_change_by_state(state, sync_state),
                is_synced: !is_in_log(sync_state) || logs.iter().any(|log| log.owns(&name)),
                ..row
            });
        }
    }
    // The syncs whose tables could be planned from their config. The others are still shown, though their source is
    // unreachable.
    let mut planned = Vec::new();
    for sync in &target.syncs {
        let name = sync.name.as_deref();
        let Ok(plan) = Plan::new(name, &sync.input, stop) else { continue };
        planned.push(name);
        let names = alluvion_engine::destination_names(&plan.spec, destination)?;
        // A tap may name its tables only as it goes.
        for row in rows.iter_mut().filter(|row| row.sync.as_deref() == name && !names.is_empty()) {
            row.is_synced = names.iter().any(|wanted| row.is_about(wanted));
        }
        for (table, wanted) in plan.spec.tables.iter().zip(names) {
            if scope.has_table(&wanted, &[&table.source.name]) && !rows.iter().any(|row| row.is_for(name, &wanted)) {
                let row = Row::new(target, name, Some(&wanted));
                rows.push(Row { source_table: Some(table.source.name.clone()), mode: Some(table.mode), ..row });
            }
        }
    }
    let last_jobs = destination.history().last_jobs()?;
    // A table whose first load failed has no state, and shows only in the jobs.
    for (job, outcome) in outcomes(&last_jobs).filter(|(_, outcome)| outcome.status != Status::Succeeded) {
        let (sync, name) = (job.sync.as_deref(), &outcome.name);
        let is_in_scope = scope.has_sync(target, sync) && scope.has_table(name, &[]) && !planned.contains(&sync);
        if is_in_scope && !states.iter().any(|state| has_table(state, name)) {
            rows.push(Row::new(target, sync, Some(name)));
        }
    }
    add_outcomes(&mut rows, last_jobs, destination)?;
    add_changes(&mut rows, destination)?;
    for sync in target.syncs.iter().filter(|_| !scope.names_tables()) {
        if !rows.iter().any(|row| row.sync == sync.name) {
            rows.push(Row::new(target, sync.name.as_deref(), None));
        }
    }
    let place = |row: &Row| target.syncs.iter().position(|sync| sync.name == row.sync);
    rows.sort_by_cached_key(|row| (place(row), row.schema.clone(), row.table.clone()));
    Ok(rows)
}

fn is_in_log(sync_state: &SyncState) -> bool {
    sync_state.position.is_some() && sync_state.settings.get("extract").is_some_and(|extract| extract == "log")
}

/// For a table whose last change is older than the jobs on record.
fn last_change_by_state(state: &TableState, sync_state: &SyncState) -> Option<Timestamp> {
    let newest_row = || state.digests.census.as_ref()?.latest.first()?.as_ref()?.parse().ok();
    is_in_log(sync_state).then_some(sync_state.loaded_at).or_else(newest_row)
}

fn has_table(state: &TableState, name: &TableName) -> bool {
    state.catalog.names().any(|own| own == *name)
}

fn outcomes(jobs: &[Job]) -> impl Iterator<Item = (&Job, &TableOutcome)> {
    jobs.iter().flat_map(|job| job.tables.iter().map(move |outcome| (job, outcome)))
}

fn add_outcomes(rows: &mut [Row], last_jobs: Vec<Job>, destination: &mut dyn Destination) -> Result<()> {
    // Where another sync was the last to work on a table, this one's own last job lies further back.
    let is_covered =
        |row: &Row| outcomes(&last_jobs).any(|(job, outcome)| job.sync != row.sync && row.is_about(&outcome.name));
    let jobs = if rows.iter().any(is_covered) { destination.history().jobs(ALL_JOBS)? } else { last_jobs };
    for row in rows {
        let last = outcomes(&jobs).find(|(job, outcome)| row.is_for(job.sync.as_deref(), &outcome.name));
        // Ignore a success for a table that does not exist: it is from before the table was dropped.
        if let Some((job, outcome)) = last
            && (outcome.status != Status::Succeeded || row.loaded_at.is_some())
        {
            row.set_outcome(job, outcome);
        }
    }
    Ok(())
}

fn add_changes(rows: &mut [Row], destination: &mut dyn Destination) -> Result<()> {
    // A tenant's rows change only by its own jobs.
    let has_tenants = rows.iter().any(|row| row.is_tenant);
    let jobs =
        if has_tenants { destination.history().jobs(ALL_JOBS)? } else { destination.history().last_changes()? };
    for row in rows.iter_mut().filter(|row| row.loaded_at.is_some()) {
        let changes_it = |(job, outcome): &(&Job, &TableOutcome)| {
            outcome.counts.has_changes() && row.is_about(&outcome.name) && (!row.is_tenant || job.sync == row.sync)
        };
        if let Some((job, _)) = outcomes(&jobs).find(changes_it) {
            row.set_last_change(job);
        }
    }
    Ok(())
}

fn show(rows: &[Row], console: &mut Console) {
    let first_column = usize::from(rows.iter().all(|row| row.sync.is_none()));
    let header = ["sync", "table", "mode", "last job", "checked", "changed"];
    let first_count = header.len() - first_column;
    let mut grid = Grid::new(header.into_iter().chain(summary::COUNT_NAMES).skip(first_column))
        .right_aligned(first_count..first_count + summary::COUNT_NAMES.len());
    let ago = |at| format!("{} ago", time_between(at, Timestamp::now()));
    for row in rows {
        let cells = [
            row.sync.clone(),
            row.name().map(|name| name.to_string()),
            row.mode.map(word),
            Some(if row.is_synced { row.status.replace('_', " ") } else { "no longer synced".to_owned() }),
            row.checked_at.map(ago),
            row.changed_at.map(ago),
        ];
        let counts = row.job_id.iter().flat_map(|_| summary::count_cells(row.counts));
        grid.row(cells.into_iter().map(Option::unwrap_or_default).chain(counts).skip(first_column));
    }
    console.lines(grid.take_lines());
    for row in rows {
        console
            .lines(row.name().iter().flat_map(|name| summary::fault(name, row.error.as_deref(), row.hint.as_deref())));
    }
}
