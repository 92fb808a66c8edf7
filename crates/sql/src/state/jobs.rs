//! Jobs, their outcomes per table, events and rejected records, in the schema `_alluvion`.

use std::collections::HashMap;
use std::sync::Arc;

use alluvion_core::text::word;
use alluvion_core::{
    Attempt, Counts, Event, EventKind, Job, JobScope, Rejected, Result, Status, SyncState, TableName, TableOutcome,
    Type,
};
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{Cells, EVENTS, IS_TABLE, JOB_TABLES, JOBS, NUMBER, REJECTED, StateTable, TEXT, TIME, json};
use crate::database::Database;
use crate::plan::list;
use crate::{Kind, Row, state};

/// The table [`JOBS`] with the columns that format 2 has added.
pub const JOB_RECORDS: StateTable = StateTable {
    columns: &[
        ("job_id", TEXT),
        ("sync", TEXT),
        ("status", TEXT),
        ("started_at", TIME),
        ("finished_at", TIME),
        ("triggered_by", TEXT),
        ("scope", TEXT),
        ("resumed_at", TIME),
        ("earlier_failures", NUMBER),
        ("pending_hooks", TEXT),
        ("errors", TEXT),
    ],
    ..JOBS
};

pub fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringArray>())
}

fn times(values: impl IntoIterator<Item = Option<Timestamp>>) -> ArrayRef {
    let micros: TimestampMicrosecondArray =
        values.into_iter().map(|time| time.map(Timestamp::as_microsecond)).collect();
    Arc::new(micros.with_data_type(Type::TimestampTz.arrow()))
}

pub fn repeated(text: &str, count: usize) -> ArrayRef {
    texts(std::iter::repeat_n(Some(text), count))
}

/// Reads the stored name of a status or a kind of event.
fn from_word<T: DeserializeOwned>(word: String) -> Option<T> {
    serde_json::from_value(word.into()).ok()
}

pub fn from_micros(text: String) -> Option<Timestamp> {
    Timestamp::from_microsecond(text.parse().ok()?).ok()
}

/// A list of `count` parameters from number `first` on, such as `$3, $4`.
pub fn placeholders(first: usize, count: usize) -> String {
    list((first..).take(count).map(|at| format!("${at}")))
}

pub fn batch_of(table: &StateTable, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(table.columns.iter().map(|(name, _)| name).zip(columns))?)
}

/// Adds a few rows. As statements they can be sent with others, which a bulk load cannot.
pub fn insert(database: &mut Database<'_>, table: &StateTable, rows: &[Row]) -> Result<()> {
    const MOST_ROWS: usize = 200;
    let width = table.columns.len();
    for rows in rows.chunks(MOST_ROWS) {
        let tuples = list((0..rows.len()).map(|row| format!("({})", placeholders(1 + row * width, width))));
        let sql = table.sql(database).insert(format!("VALUES {tuples}"));
        // A message may quote a value, and not every database can store NUL.
        let cells = rows.iter().flatten().map(|cell| cell.as_ref().map(|text| text.replace('\0', "\u{FFFD}")));
        let cells: Row = cells.collect();
        let parameters: Vec<Option<&str>> = cells.iter().map(Option::as_deref).collect();
        database.send(Kind::State, &sql, &parameters, false)?;
    }
    Ok(())
}

fn cell(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

pub fn time(time: Timestamp) -> Option<String> {
    cell(time.strftime("%FT%T%.6fZ"))
}

pub fn save_job(database: &mut Database<'_>, job: &Job) -> Result<()> {
    // Where a DELETE locks its table, all writers must visit these tables in the same order, or they could deadlock.
    for table in [JOB_TABLES, EVENTS, JOBS] {
        database.queue(Kind::State, &table.sql(database).remove("job_id = $1"), &[&job.id])?;
    }
    mark_interrupted(database, job)?;
    let times = [time(job.started_at), job.finished_at.and_then(time)];
    let row = [cell(&job.id), job.sync.clone(), cell(word(job.status))].into_iter().chain(times);
    let Attempt { trigger, scope, resumed_at, earlier_failures, awaits_hooks } = job.attempt;
    let attempt = [trigger.map(word), scope.map(word), resumed_at.and_then(time), cell(earlier_failures)];
    let errors = (!job.errors.is_empty()).then(|| json(&job.errors)).transpose()?;
    let hooks = awaits_hooks.then(|| "after".to_owned());
    insert(database, &JOB_RECORDS, &[row.chain(attempt).chain([hooks, errors]).collect()])?;
    add(database, &job.id, &job.tables, &job.events)
}

/// Marks dead jobs as interrupted. Without locks, a running job counts as dead once its sync starts again. If it was
/// alive, it corrects its status when it ends.
fn mark_interrupted(database: &mut Database<'_>, job: &Job) -> Result<()> {
    let (jobs, running, interrupted) = (JOBS.sql(database), word(Status::Running), word(Status::Interrupted));
    let mark = |database: &mut Database<'_>, which: &str, value: &str| {
        let sql = jobs.set("status = $1", Some(&format!("status = $2 AND {which}")));
        database.queue(Kind::State, &sql, &[&interrupted, &running, value])
    };
    if !database.dialect.capabilities().has_locks {
        let sync = job.sync.as_deref().unwrap_or_default();
        return if job.status == Status::Running { mark(database, "COALESCE(sync, '') = $3", sync) } else { Ok(()) };
    }
    let sql = format!("SELECT job_id FROM {jobs} WHERE status = $1");
    for id in database.query_column(Kind::State, &sql, &[&running])? {
        if database.is_dead(&id)? {
            mark(database, "job_id = $3", &id)?;
        }
    }
    Ok(())
}

/// Stores a job's outcomes so far for the tables of some loads, and adds their events.
pub fn save_load(database: &mut Database<'_>, job_id: &str, outcomes: &[TableOutcome], events: &[Event]) -> Result<()> {
    for of_schema in outcomes.chunk_by(|a, b| a.name.schema == b.name.schema) {
        let (table, names) = (JOB_TABLES.sql(database), placeholders(3, of_schema.len()));
        let sql = table.remove(&format!("job_id = $1 AND schema_name = $2 AND table_name IN ({names})"));
        let mut parameters = vec![job_id, &of_schema[0].name.schema];
        parameters.extend(of_schema.iter().map(|outcome| outcome.name.table.as_str()));
        database.queue(Kind::State, &sql, &parameters)?;
    }
    add(database, job_id, outcomes, events)
}

fn add(database: &mut Database<'_>, job_id: &str, outcomes: &[TableOutcome], events: &[Event]) -> Result<()> {
    let of_outcome = |TableOutcome { name, status, counts, error, hint }: &TableOutcome| {
        let mut row = vec![cell(job_id), cell(&name.schema), cell(&name.table), cell(word(*status))];
        row.extend([counts.read, counts.inserted, counts.updated, counts.deleted, counts.rejected].map(cell));
        row.extend([error.clone(), hint.clone(), cell(counts.unchanged)]);
        row
    };
    insert(database, &JOB_TABLES, &outcomes.iter().map(of_outcome).collect::<Vec<_>>())?;
    let of_event = |Event { at, kind, table, column, message, .. }: &Event| {
        let (schema, table) = (cell(&table.schema), cell(&table.table));
        vec![cell(job_id), time(*at), cell(word(*kind)), schema, table, column.clone(), cell(message)]
    };
    insert(database, &EVENTS, &events.iter().map(of_event).collect::<Vec<_>>())
}

/// Rows for the table of rejected records. `records` has the columns place, reason and content.
pub fn rejected_rows(job_id: &str, table: &TableName, records: &RecordBatch) -> Result<RecordBatch> {
    let count = records.num_rows();
    let now = times(std::iter::repeat_n(Some(Timestamp::now()), count));
    let mut columns = vec![repeated(job_id, count), now, repeated(&table.schema, count), repeated(&table.table, count)];
    columns.extend(records.columns().iter().cloned());
    batch_of(&REJECTED, columns)
}

pub fn clear_rejected_content(database: &mut Database<'_>, table: &TableName) -> Result<()> {
    // A reason can quote a value.
    let cleared = "content = NULL, reason = 'cleared, since the table now leaves fields out'";
    let sql = REJECTED.sql(database).set(cleared, Some(&format!("{IS_TABLE} AND content IS NOT NULL")));
    database.queue(Kind::State, &sql, &[&table.schema, &table.table])
}

const NEWEST_FIRST: &str = "ORDER BY started_at DESC, job_id DESC";

pub fn newest_jobs(database: &mut Database<'_>, limit: usize) -> Result<Vec<Job>> {
    let newest =
        format!("SELECT job_id FROM {} {NEWEST_FIRST} LIMIT {}", JOBS.sql(database), limit.min(i64::MAX as usize));
    // Snowflake takes no LIMIT directly inside IN.
    jobs(database, &format!("WHERE job_id IN (SELECT job_id FROM ({newest}) AS newest)"), &[])
}

pub fn jobs_of_sync(database: &mut Database<'_>, sync: &str, limit: usize) -> Result<Vec<Job>> {
    let (table, limit) = (JOBS.sql(database), limit.min(i64::MAX as usize));
    let newest = format!("SELECT job_id FROM {table} WHERE sync = $1 {NEWEST_FIRST} LIMIT {limit}");
    let ids = format!("SELECT job_id FROM ({newest}) AS newest UNION ALL {}", landmark_ids(database, "sync = $1"));
    let condition = format!("WHERE job_id IN ({ids})");
    let mut jobs = jobs(database, &condition, &[sync])?;
    let warnings = list(EventKind::WARNINGS.map(|kind| database.state_dialect().literal(&word(kind))));
    add_events(database, &mut jobs, &format!("{condition} AND kind NOT IN ({warnings})"), &[sync])?;
    Ok(jobs)
}

/// A query for [`Job::landmarks`], among the jobs that meet a condition.
fn landmark_ids(database: &Database<'_>, among: &str) -> String {
    let (jobs, tables) = (JOBS.sql(database), JOB_TABLES.sql(database));
    let (start, scope) =
        if database.has_format_1() { ("started_at", "NULL") } else { ("COALESCE(resumed_at, started_at)", "scope") };
    let last = |apart_by: &str, rows: String| {
        let place = format!("row_number() OVER (PARTITION BY sync, {apart_by} ORDER BY {start} DESC, job_id DESC)");
        format!("SELECT job_id FROM (SELECT job_id, {place} AS place FROM {rows}) AS ranked WHERE place = 1")
    };
    let all = database.state_dialect().literal(&word(JobScope::AllTables));
    format!(
        "{} UNION ALL {}",
        last("schema_name, table_name", format!("{tables} AS t JOIN {jobs} AS j USING (job_id) WHERE {among}")),
        last("status", format!("{jobs} WHERE {among} AND COALESCE({scope}, {all}) = {all}"))
    )
}

pub fn job(database: &mut Database<'_>, id: &str) -> Result<Option<Job>> {
    let mut jobs = jobs(database, "WHERE job_id = $1", &[id])?;
    add_events(database, &mut jobs, "WHERE job_id = $1", &[id])?;
    Ok(jobs.pop())
}

fn add_events(database: &mut Database<'_>, jobs: &mut [Job], condition: &str, parameters: &[&str]) -> Result<()> {
    for mut row in EVENTS.select(database, &format!("{condition} ORDER BY occurred_at"), parameters)? {
        let (id, at, kind, table) = (row.text()?, row.read(from_micros)?, row.read(from_word)?, row.table_name()?);
        let event = Event { at, kind, table, column: row.optional(), message: row.text()?, topic: None };
        if let Some(job) = jobs.iter_mut().find(|job| job.id == id) {
            job.events.push(event);
        }
    }
    Ok(())
}

const WITH_CHANGES: &str = " WHERE rows_inserted + rows_updated + rows_deleted > 0";

/// A query for the ids of the last job of each table. `among` is an optional WHERE clause on the outcomes.
fn last_ids(database: &Database<'_>, among: &str) -> String {
    let ranked = format!(
        "SELECT job_id, row_number() OVER (PARTITION BY schema_name, table_name {NEWEST_FIRST}) AS place FROM {} AS t JOIN {} AS j USING (job_id){among}",
        JOB_TABLES.sql(database),
        JOBS.sql(database)
    );
    format!("SELECT job_id FROM ({ranked}) AS ranked WHERE place = 1")
}

pub fn last_jobs(database: &mut Database<'_>) -> Result<Vec<Job>> {
    let condition = format!("WHERE job_id IN ({})", last_ids(database, ""));
    jobs(database, &condition, &[]).map(Job::last_of_each_table)
}

pub fn last_changes(database: &mut Database<'_>) -> Result<Vec<Job>> {
    let condition = format!("WHERE job_id IN ({})", last_ids(database, WITH_CHANGES));
    jobs(database, &condition, &[]).map(Job::last_change_of_each_table)
}

pub fn prune(database: &mut Database<'_>, syncs: &[&str], before: Timestamp) -> Result<()> {
    let (running, jobs) = (word(Status::Running), JOBS.sql(database));
    let expired = format!(
        "status <> $1 AND sync IN ({}) AND {} < {} AND job_id NOT IN ({})",
        placeholders(2, syncs.len()),
        database.state_dialect().epoch_micros("started_at"),
        before.as_microsecond(),
        landmark_ids(database, "sync IS NOT NULL")
    );
    let parameters = [&[running.as_str()], syncs].concat();
    // Keep the jobs of a shared table, since a row's job id is the only record of which sync owns it.
    let is_pruned = |sync_state: &SyncState| sync_state.sync.as_deref().is_some_and(|sync| syncs.contains(&sync));
    let shares = state::table_states(database, None)?
        .iter()
        .any(|state| state.syncs.iter().any(|sync_state| sync_state.is_shared) && state.syncs.iter().any(is_pruned));
    for table in [REJECTED, JOB_TABLES, EVENTS].into_iter().chain((!shares).then_some(JOBS)) {
        let sql = table.sql(database).remove(&format!("job_id IN (SELECT job_id FROM {jobs} WHERE {expired})"));
        database.queue(Kind::State, &sql, &parameters)?;
    }
    Ok(())
}

pub fn rename_sync(database: &mut Database<'_>, former: &str, name: &str) -> Result<()> {
    database.queue(Kind::State, &JOBS.sql(database).set("sync = $1", Some("sync = $2")), &[name, former])
}

/// The jobs that meet a condition on `job_id`, newest first, with their outcomes.
fn jobs(database: &mut Database<'_>, condition: &str, parameters: &[&str]) -> Result<Vec<Job>> {
    let mut outcomes: HashMap<String, Vec<TableOutcome>> = HashMap::new();
    for mut row in JOB_TABLES.select(database, &format!("{condition} ORDER BY schema_name, table_name"), parameters)? {
        outcomes.entry(row.text()?).or_default().push(outcome(row)?);
    }
    let mut jobs = Vec::new();
    let table = if database.has_format_1() { JOBS } else { JOB_RECORDS };
    for mut row in table.select(database, &format!("{condition} {NEWEST_FIRST}"), parameters)? {
        let (id, sync, status) = (row.text()?, row.optional(), row.read(from_word)?);
        let is_interrupted = status == Status::Running && was_interrupted(database, &id)?;
        jobs.push(Job {
            sync,
            status: if is_interrupted { Status::Interrupted } else { status },
            started_at: row.read(from_micros)?,
            finished_at: row.optional().and_then(from_micros),
            attempt: Attempt {
                trigger: row.optional().and_then(from_word),
                scope: row.optional().and_then(from_word),
                resumed_at: row.optional().and_then(from_micros),
                earlier_failures: row.optional().and_then(|number| number.parse().ok()).unwrap_or(0),
                awaits_hooks: row.optional().is_some(),
            },
            errors: row.optional().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
            tables: outcomes.remove(&id).unwrap_or_default(),
            events: Vec::new(),
            id,
        });
    }
    Ok(jobs)
}

/// A job that has just ended normally has released its lock too, so its status is read again.
fn was_interrupted(database: &mut Database<'_>, id: &str) -> Result<bool> {
    let parameters = [id, &word(Status::Running), &word(Status::Interrupted)];
    Ok(database.is_dead(id)?
        && !JOBS.select(database, "WHERE job_id = $1 AND status IN ($2, $3)", &parameters)?.is_empty())
}

fn outcome(mut row: Cells) -> Result<TableOutcome> {
    let (name, status) = (row.table_name()?, row.read(from_word)?);
    let counts = Counts {
        read: row.number()?,
        inserted: row.number()?,
        updated: row.number()?,
        deleted: row.number()?,
        rejected: row.number()?,
        unchanged: 0,
    };
    let (error, hint) = (row.optional(), row.optional());
    let unchanged = row.optional().and_then(|number| number.parse().ok()).unwrap_or(0);
    Ok(TableOutcome { name, status, counts: Counts { unchanged, ..counts }, error, hint })
}

pub fn rejected(database: &mut Database<'_>, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>> {
    let first =
        format!("WHERE job_id = $1 ORDER BY rejected_at, length(place), place LIMIT {}", limit.min(i64::MAX as usize));
    let record = |mut row: Cells| {
        row.text().and_then(|_| row.read(from_micros))?;
        Ok((row.table_name()?, Rejected { place: row.text()?, reason: row.text()?, content: row.optional() }))
    };
    REJECTED.select(database, &first, &[job_id])?.into_iter().map(record).collect()
}
