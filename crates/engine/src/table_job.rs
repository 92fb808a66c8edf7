//! One table's share of a job: read the source, and publish what it gives as one load or in steps.

use alluvion_core::names::Namespace;
use alluvion_core::{
    Applied, Catalog, Counts, Deletes, Destination, Error, Event, EventKind, Extract, Feed, Head, JobStamp, LoadPlan,
    Mode, Part, Position, Result, Role, Source, Status, SystemColumns, Table, TableName, TableOutcome,
};
use jiff::Timestamp;

use crate::admit::{self, Cleanup, Standing};
use crate::evolve::{Evolution, Placement};
use crate::finish::{self, Finisher};
use crate::gather::{Gatherer, Sink};
use crate::memory::Budget;
use crate::pending::Pending;
use crate::publish::{Publication, Record};
use crate::shred::Rules;
use crate::{Phase, Progress, RunOptions, guard, roots};

pub struct TableJob<'a> {
    pub sync: Option<&'a str>,
    pub job: &'a JobStamp,
    pub name: &'a TableName,
    pub rules: &'a Rules<'a>,
    pub options: &'a RunOptions,
    pub destination: &'a mut dyn Destination,
    pub table_names: &'a mut Namespace,
    pub progress: &'a mut dyn FnMut(Progress<'_>),
    /// All that has been committed so far.
    pub done: &'a mut Record,
}

/// A table job that has been admitted to its table.
struct Loader<'a> {
    job: TableJob<'a>,
    table: &'a Table,
    standing: Standing,
    is_settled: bool,
    unmet_fields: Vec<&'a String>,
}

impl TableJob<'_> {
    pub fn run(self, source: &dyn Source) -> Result<()> {
        let (rules, options, table) = (self.rules, self.options, self.rules.table);
        let standing = options
            .retry()
            .run(|| admit::admit(self.sync, rules, self.name, options.full_refresh, self.destination))?;
        let is_full = table.extract == Extract::Full || options.full_refresh;
        let position = standing.head.feed(self.sync).and_then(|feed| feed.position.clone()).filter(|_| !is_full);
        // The greatest cursor must win across the whole job, and a dry run has nowhere to keep a step.
        let in_steps = !is_full && table.cursor.is_empty() && !options.dry_run;
        let is_settled = standing.head.catalog.root().columns.iter().any(|column| column.has_values);
        let mut loader =
            Loader { job: self, table, standing, is_settled, unmet_fields: rules.configured.iter().collect() };

        let (budget, step_bytes) = (Budget::new(options.memory), in_steps.then_some(options.step_size.0));
        let (extracted, pending) = Gatherer::run(rules, budget, step_bytes, &options.stop, &mut loader, |output| {
            source.read(table, position.as_ref(), output)
        })
        .inspect_err(|_| loader.keep_warnings())?;
        let sweep = is_full && loader.may_delete_the_rest(extracted.complete, &pending)?;
        loader.warn_of_unmet_fields(&pending);
        loader.load(pending, extracted.position, sweep).inspect_err(|_| loader.keep_warnings())
    }
}

impl Loader<'_> {
    /// What the source warned of may explain a failure, so it is reported even though its load is not committed.
    fn keep_warnings(&mut self) {
        self.job.done.events.extend(self.standing.events.drain(..).filter(|event| event.kind == EventKind::Warning));
    }

    /// Whether a full extract is a safe ground for a sweep. A replace cannot do without that.
    fn may_delete_the_rest(&mut self, complete: bool, pending: &Pending) -> Result<bool> {
        let table = self.table;
        if table.mode == Mode::Replace || self.standing.cleanup.starts_over {
            let cut_off =
                Error::data("the source did not confirm that the extract is complete, so nothing was replaced");
            return if complete { Ok(false) } else { Err(cut_off.hint("run it again")) };
        }
        if table.mode != Mode::Merge || table.deletes == Deletes::Ignore {
            return Ok(false);
        }
        let doubt = match pending.tally.unidentified {
            _ if !complete => "the source did not confirm that the extract is complete".to_owned(),
            0 => return Ok(true),
            count => format!("the key of {count} of the rejected records could not be read"),
        };
        self.warn(format!("the sweep for deleted rows was skipped, because {doubt}"));
        Ok(false)
    }

    /// A misspelt field in the config would otherwise do nothing, unseen.
    fn warn_of_unmet_fields(&mut self, pending: &Pending) {
        let has_read = pending.tally.read > pending.tally.unidentified;
        let mut unmet: Vec<String> = self
            .unmet_fields
            .iter()
            .filter(|field| !pending.tally.fields_met.contains(**field))
            .map(|field| (*field).clone())
            .collect();
        // Nothing inside a field that is passed over is met.
        let selection = &self.table.selection;
        unmet.retain(|field| field.rsplit_once('.').is_none_or(|(outer, _)| selection.keeps(outer)));
        unmet.sort();
        if has_read && !unmet.is_empty() {
            self.warn(format!("the config names fields that no record has: `{}`", unmet.join("`, `")));
        }
    }

    fn load(&mut self, mut pending: Pending, position: Option<Position>, sweep: bool) -> Result<()> {
        let (table, options) = (self.table, self.job.options);
        self.warn_of_records(&pending);
        let outdated = pending.reduce(&options.stop)?;
        let (catalog, placements, mut events) = self.evolve(&mut pending)?;
        events.splice(0..0, self.standing.events.clone());
        let earlier_origin = self.standing.head.feed(self.job.sync).map(|feed| feed.origin.clone());
        let earlier_origin = earlier_origin.filter(|origin| *origin != table.source.origin);
        let plan = self.plan(catalog, position, sweep, &pending);

        let mut read = vec![0; plan.head.catalog.tables.len()];
        for (placement, shape) in placements.iter().zip(&pending.shape.tables) {
            placement.iter().for_each(|placement| read[placement.table] = shape.rows);
        }
        let (name, total, rejected) = (self.job.name, read[0], pending.tally.rejected);
        read[0] = pending.tally.read;
        let done = &*self.job.done;
        let review = |applied: Applied| {
            guard::check(&applied, table, earlier_origin.as_deref())?;
            let mut record = Record { outcomes: Vec::new(), events: events.clone(), ddl: applied.ddl };
            let deleted = if plan.mode == Mode::Replace { applied.live_before } else { applied.lost };
            if let Some(earlier) = earlier_origin.as_ref().filter(|_| deleted > 0 && !options.full_refresh) {
                let message = format!(
                    "the table was last loaded from {earlier}, and this load from {} deleted {deleted} of its rows; {}",
                    table.source.origin,
                    guard::OTHER_SOURCE_HINT
                );
                record.events.push(Event::new(EventKind::Warning, name.clone(), None, message));
            }
            for (at, applied) in applied.counts.into_iter().enumerate() {
                let mut counts = Counts { read: read[at], rejected: if at == 0 { rejected } else { 0 }, ..applied };
                counts += done.outcomes.get(at).map(|outcome| outcome.counts).unwrap_or_default();
                let name = plan.head.catalog.name_of(at);
                record.outcomes.push(TableOutcome { name, status: Status::Succeeded, counts, error: None, hint: None });
            }
            Ok(record)
        };
        let report = &mut *self.job.progress;
        let mut progress = |written: Option<u64>| {
            let (phase, rows) = written.map_or((Phase::Committing, total), |rows| (Phase::Writing, rows));
            report(Progress { table: name, phase, rows, done: rows, total: Some(total) });
        };
        let finisher = Finisher::new(&plan.head.catalog, &placements, &outdated, table.mode, self.job.job);
        let (spool, retry) = (&mut pending.spool, options.retry());
        let publication =
            Publication { plan: &plan, spool, finisher: &finisher, retry, progress: &mut progress, review: &review };
        let record = publication.publish(self.job.destination)?;

        self.job.done.outcomes = record.outcomes;
        self.job.done.events.extend(record.events);
        self.job.done.ddl.extend(record.ddl);
        self.standing = Standing { head: plan.head, cleanup: Cleanup::default(), events: Vec::new() };
        Ok(())
    }

    fn warn_of_records(&mut self, pending: &Pending) {
        let (table, tally) = (self.table, &pending.tally);
        if tally.rejected > 0 {
            self.warn(format!("rejected {} of {} records; see {}.rejected", tally.rejected, tally.read, Head::SCHEMA));
        }
        let has_no_flag = table.system_columns == SystemColumns::None;
        if tally.ignored_deletes > 0 && table.mode == Mode::Append {
            self.warn(format!(
                "left out {} deletes, since `system_columns: none` has no flag for them",
                tally.ignored_deletes
            ));
        } else if has_no_flag && table.mode == Mode::Merge && table.deletes == Deletes::Ignore {
            self.warn(
                "rows deleted at the source stay in the table; `deletes: hard` (--deletes hard) removes them"
                    .to_owned(),
            );
        }
    }

    fn evolve(&mut self, pending: &mut Pending) -> Result<(Catalog, Vec<Option<Placement>>, Vec<Event>)> {
        let (table, retry, destination) = (self.table, self.job.options.retry(), &mut *self.job.destination);
        let head = &self.standing.head;
        let mut evolution = Evolution {
            rules: self.job.rules,
            catalog: head.catalog.clone(),
            events: Vec::new(),
            table_names: self.job.table_names,
            max_name_bytes: destination.limits().max_name_bytes,
            is_settled: self.is_settled,
            adopt: &mut |name, new| retry.run(|| admit::adopt_child(table, head, name, new, destination)),
        };
        let placements = evolution.absorb(&mut pending.shape)?;
        let Evolution { mut catalog, events, .. } = evolution;
        if table.mode == Mode::Merge && catalog.appended && catalog.root().column(&Role::Id).is_some() {
            return Err(Error::config(
                "the table gains child tables, but its rows were appended and their keys may repeat",
            )
            .hint("run once with --full-refresh --mode replace"));
        }
        catalog.appended = table.mode == Mode::Append || (catalog.appended && table.mode == Mode::Merge);
        Ok((catalog, placements, events))
    }

    fn plan(&self, catalog: Catalog, position: Option<Position>, sweep: bool, pending: &Pending) -> LoadPlan {
        let (table, Standing { head, cleanup, .. }) = (self.table, &self.standing);
        let mut feeds = head.feeds.clone();
        feeds.retain(|feed| feed.sync.as_deref() != self.job.sync);
        feeds.push(Feed {
            sync: self.job.sync.map(str::to_owned),
            source_table: table.source.name.clone(),
            wanted_name: roots::wanted_name(table),
            origin: table.source.origin.clone(),
            mode: table.mode,
            exclusive: admit::is_exclusive(table),
            position: position.or_else(|| self.position_to_keep()),
            job_id: self.job.job.id.clone(),
            extracted_at: self.job.job.started_at,
            loaded_at: Timestamp::now(),
        });
        let has_versions = finish::has_versions(table.mode, &catalog);
        let is_needed = |part: &Part| match part {
            Part::Rows => pending.shape.tables[0].rows > 0,
            Part::Flagged if !has_versions => false,
            Part::Protected if table.mode != Mode::Merge => false,
            _ => pending.tally.parts.contains(part),
        };
        LoadPlan {
            head: Head { version: head.version + 1, catalog, feeds },
            job: self.job.job.clone(),
            mode: if cleanup.starts_over { Mode::Replace } else { table.mode },
            deletes: table.deletes,
            sweep,
            parts: [Part::Rows, Part::Flagged, Part::Gone, Part::Protected, Part::Rejected]
                .into_iter()
                .filter(is_needed)
                .collect(),
            cleared_columns: cleanup.columns.clone(),
            cleared_tables: cleanup.tables.clone(),
            clear_rejected: cleanup.rejected_content,
            dry_run: self.job.options.dry_run,
        }
    }

    /// A read that gives no position leaves the earlier one, unless it has done away with the rows behind that.
    fn position_to_keep(&self) -> Option<Position> {
        let keeps_rows = !admit::is_exclusive(self.table) && !self.job.options.full_refresh;
        self.standing.head.feed(self.job.sync).filter(|_| keeps_rows)?.position.clone()
    }
}

impl Sink for Loader<'_> {
    fn step(&mut self, pending: Pending, position: Position) -> Result<()> {
        self.unmet_fields.retain(|field| !pending.tally.fields_met.contains(*field));
        self.load(pending, Some(position), false)
    }

    fn warn(&mut self, message: String) {
        let is_repeated = |event: &Event| event.message == message;
        if !self.job.done.events.iter().chain(&self.standing.events).any(is_repeated) {
            self.standing.events.push(Event::new(EventKind::Warning, self.job.name.clone(), None, message));
        }
    }

    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>) {
        (self.job.progress)(Progress { table: self.job.name, phase: Phase::Reading, rows, done, total });
    }
}
