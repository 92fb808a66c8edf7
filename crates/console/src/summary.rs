//! A job for people to read: a line per table, then schema changes, then warnings.

use std::time::Duration;

use alluvion::Report;
use alluvion_core::text::{count_of, duration, first_of, time_between, word};
use alluvion_core::{Counts, Event, EventKind, Job, Status, TableName, TableOutcome};
use indexmap::IndexMap;

use crate::Grid;

pub const COUNT_NAMES: [&str; 6] = ["read", "inserted", "updated", "deleted", "rejected", "unchanged"];

/// More schema changes than this are condensed.
const MOST_CHANGES: usize = 12;

pub fn count_cells(counts: Counts) -> [String; 6] {
    let Counts { read, inserted, updated, deleted, rejected, unchanged } = counts;
    [read, inserted, updated, deleted, rejected, unchanged].map(|count| count.to_string())
}

pub fn headline(job: &Job, dry_run: bool) -> String {
    let sync = job.sync.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    if dry_run {
        return format!("{sync}dry run, nothing was changed");
    }
    let took = job.finished_at.map(|end| format!(" in {}", time_between(job.started_at, end))).unwrap_or_default();
    format!("{sync}job {} {}{took}", job.id, word(job.status))
}

pub fn tables(job: &Job) -> Vec<String> {
    let mut grid = Grid::new(["table"].into_iter().chain(COUNT_NAMES)).right_aligned(1..=COUNT_NAMES.len());
    for table in &job.tables {
        let fate = (table.status != Status::Succeeded).then(|| word(table.status));
        grid.row([table.name.to_string()].into_iter().chain(count_cells(table.counts)).chain(fate));
    }
    grid.take_lines()
}

/// Of a job that has just run: the tables with a change or a failure, their times, and the total.
pub fn changed_tables(Report { job, times, .. }: &Report) -> Vec<String> {
    let has_news = |table: &&TableOutcome| {
        table.counts.has_changes() || table.counts.rejected > 0 || table.status != Status::Succeeded
    };
    let (shown, quiet): (Vec<_>, Vec<_>) = job.tables.iter().partition(has_news);
    let read: u64 = quiet.iter().map(|table| table.counts.read).sum();
    let of_quiet = (!quiet.is_empty()).then(|| {
        let tables = count_of(quiet.len(), if shown.is_empty() { "table" } else { "other table" });
        format!("no changes in {tables} ({} read)", count_of(read as usize, "row"))
    });
    let mut grid =
        Grid::new(["table"].into_iter().chain(COUNT_NAMES).chain(["time"])).right_aligned(1..=COUNT_NAMES.len() + 1);
    for table in &shown {
        let time =
            times.iter().find(|(name, _)| *name == table.name).map(|(_, time)| duration(*time)).unwrap_or_default();
        let fate = (table.status != Status::Succeeded).then(|| word(table.status));
        grid.row([table.name.to_string()].into_iter().chain(count_cells(table.counts)).chain([time]).chain(fate));
    }
    if job.tables.len() > 1 {
        let time = job.finished_at.map(|end| time_between(job.attempted_at(), end));
        grid.row(["total".to_owned()].into_iter().chain(count_cells(job.counts())).chain(time));
    }
    grid.take_lines().into_iter().filter(|_| !shown.is_empty()).chain(of_quiet).collect()
}

/// The last line of a run of several syncs.
pub fn total(jobs: &[Job], time: Duration) -> String {
    let of_status = [Status::Succeeded, Status::Failed, Status::Interrupted].into_iter().filter_map(|status| {
        let count = jobs.iter().filter(|job| job.status == status).count();
        (count > 0).then(|| format!("{count} {}", word(status)))
    });
    let mut counts = Counts::default();
    jobs.iter().for_each(|job| counts += job.counts());
    let (syncs, statuses) = (count_of(jobs.len(), "sync"), of_status.collect::<Vec<_>>().join(", "));
    let Counts { inserted, updated, deleted, .. } = counts;
    format!("{syncs} in {}: {statuses}; {inserted} rows inserted, {updated} updated, {deleted} deleted", duration(time))
}

pub fn changes(job: &Job, may_condense: bool) -> Vec<String> {
    let changes: Vec<&Event> = job.events.iter().filter(|event| !event.kind.is_warning()).collect();
    let lines = if may_condense && changes.len() > MOST_CHANGES {
        condense(&changes)
    } else {
        changes.into_iter().map(describe).collect()
    };
    let heading = (!lines.is_empty()).then(|| "schema changes:".to_owned());
    heading.into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

/// A warning that several tables share, or that has the same topic, is shown once.
pub fn warnings(job: &Job) -> impl Iterator<Item = String> {
    let mut alike = IndexMap::<&str, Vec<&Event>>::new();
    for event in job.events.iter().filter(|event| event.kind.is_warning()) {
        alike.entry(event.topic.as_ref().unwrap_or(&event.message)).or_default().push(event);
    }
    alike.into_values().flat_map(|events| match events.as_slice() {
        [first, others @ ..] if others.iter().any(|other| other.table != first.table) => {
            let tables: Vec<String> = others.iter().map(|other| other.table.to_string()).collect();
            vec![format!("warning: {} (also in {})", describe(first), first_of(&tables, 3))]
        }
        _ => events.iter().map(|event| format!("warning: {}", describe(event))).collect(),
    })
}

/// Shows an earlier job's stored error. It is output rather than a failure of this command, so it has its own label.
pub fn fault(table: &TableName, error: Option<&str>, hint: Option<&str>) -> Vec<String> {
    let error = error.map(|error| format!("{table} failed: {error}"));
    error.into_iter().chain(hint.map(|hint| format!("  hint: {hint}"))).collect()
}

fn describe(event: &Event) -> String {
    event.table.label(&event.message)
}

/// New tables share a line, and so do the new columns of a table. What touches existing values is never folded away.
fn condense(changes: &[&Event]) -> Vec<String> {
    let of_kind = |kind| changes.iter().filter(move |event| event.kind == kind);
    let created: Vec<String> = of_kind(EventKind::TableCreated).map(|event| event.table.to_string()).collect();
    let mut added = IndexMap::<&TableName, Vec<&str>>::new();
    for event in of_kind(EventKind::ColumnAdded) {
        added.entry(&event.table).or_default().push(event.column.as_deref().unwrap_or_default());
    }
    let mut lines = Vec::new();
    if !created.is_empty() {
        lines.push(format!("created {}: {}", count_of(created.len(), "table"), first_of(&created, 5)));
    }
    for (table, columns) in added {
        lines.push(format!("{table}: added {}: {}", count_of(columns.len(), "column"), first_of(&columns, 5)));
    }
    let others = changes.iter().filter(|event| !matches!(event.kind, EventKind::TableCreated | EventKind::ColumnAdded));
    lines.extend(others.map(|event| describe(event)));
    lines
}
