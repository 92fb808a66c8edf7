//! Runs the planner's statements for one load, takes its rows, and keeps the counts.

use std::collections::HashMap;

use alluvion_core::{Adjustment, Applied, Batches, Counts, Error, JobEntries, Loads, Part, Result, Sink};
use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema};

use super::comparison;
use crate::database::Database;
use crate::plan::{Count, Planner, Purpose, Statement};
use crate::state::{DIGESTS, REJECTED, StateTable, digests, jobs};
use crate::{CommitProtocol, JSON_METADATA_KEY, Kind, Relation, state};

/// The parts that go to the schema `_alluvion`.
const STATE_PARTS: [(Part, StateTable); 2] = [(Part::Rejected, REJECTED), (Part::Digests, DIGESTS)];

pub struct SqlLoad<'a> {
    pub planner: Planner<'a>,
    /// The index of the load's plan in the commit.
    at: usize,
    written: HashMap<(Part, usize), u64>,
    applied: Applied,
}

struct Writer<'w, 'a, 'd> {
    load: &'w mut SqlLoad<'a>,
    database: &'w mut Database<'d>,
}

impl<'a> SqlLoad<'a> {
    pub fn new(planner: Planner<'a>, at: usize, ddl: Vec<String>) -> Self {
        let counts = vec![Counts::default(); planner.stored.tables.len()];
        Self { planner, at, written: HashMap::new(), applied: Applied { counts, ddl, ..Applied::default() } }
    }

    pub fn run(&mut self, database: &mut Database<'_>, statements: &[Statement]) -> Result<()> {
        let (plan, stop) = (self.planner.load, database.stop);
        let needs_no_check = |earlier: &Statement, later: &Statement| {
            !matches!(earlier.purpose, Purpose::Counts(Count::Altered { .. })) && later.purpose != Purpose::Swaps
        };
        for together in statements.chunk_by(needs_no_check) {
            if together[0].purpose == Purpose::Swaps && !plan.dry_run {
                state::expect(database, &plan.name(), plan.state.version - 1)?;
            }
            let counted: Vec<_> = together.iter().map(Statement::counted).collect();
            let counts = database.with(|connection| connection.count_all(&counted, stop))?;
            together.iter().zip(counts).try_for_each(|(own, rows)| self.account(own.purpose.clone(), rows))?;
        }
        Ok(())
    }

    /// Like [`Self::run`], but the statements may be held back, and sent together with the load's later ones.
    pub fn queue(&mut self, database: &mut Database<'_>, statements: &[Statement]) -> Result<()> {
        if !statements.iter().all(|statement| matches!(statement.purpose, Purpose::Shape | Purpose::Work)) {
            return self.run(database, statements);
        }
        statements
            .iter()
            .try_for_each(|own| database.stop.check().and_then(|()| database.queue(own.kind, &own.sql, &[])))
    }

    pub fn pull(&mut self, database: &mut Database<'_>, parts: &[Part], loads: &mut dyn Loads) -> Result<()> {
        loads.pull(self.at, parts, &mut Writer { load: self, database })?;
        self.applied.unfilled = self.written(Part::UnchangedValues, 0);
        Ok(())
    }

    /// Makes the changes to stored rows that must come before the load's rows.
    pub fn clear(&mut self, database: &mut Database<'_>, statements: &[Statement]) -> Result<()> {
        let plan = self.planner.load;
        if plan.clear_rejected && !plan.dry_run {
            jobs::clear_rejected_content(database, &plan.name())?;
        }
        if let Some(place) = plan.drops_digests_from.filter(|_| !plan.dry_run) {
            digests::remove(database, &plan.name(), place)?;
        }
        self.run(database, statements)
    }

    /// Compares the staged rows with the stored ones, if the plan asks for that.
    pub fn compare(&mut self, database: &mut Database<'_>) -> Result<()> {
        let compare = self.planner.load.compare.map(|compare| comparison::run(database, &self.planner, compare.limit));
        self.applied.comparison = compare.transpose()?;
        Ok(())
    }

    /// Moves rejected records and digests from their temporary tables to those in `_alluvion`.
    pub fn store_state_parts(&self, database: &mut Database<'_>) -> Result<()> {
        STATE_PARTS.iter().filter(|(part, _)| self.written(*part, 0) > 0).try_for_each(|(part, table)| {
            let stage = database.dialect.relation(&self.planner.write_target(*part, 0));
            database.run(Kind::State, table.sql(database).insert(format!("SELECT * FROM {stage}")))
        })
    }

    /// Adds a census to the table state, if the plan asks for one. The rows and the state must already be written.
    pub fn take_census(&self, database: &mut Database<'_>) -> Result<()> {
        let plan = self.planner.load;
        plan.expected_live.iter().try_for_each(|expected| digests::add_census(database, &plan.state, expected))
    }

    /// Shows the engine what the load has done.
    pub fn review(&self, loads: &mut dyn Loads) -> Result<JobEntries> {
        let mut applied = self.applied.clone();
        if self.planner.only_compares() {
            return loads.review(self.at, Applied { ddl: Vec::new(), unfilled: 0, ..applied });
        }
        for (table, counts) in applied.counts.iter_mut().enumerate() {
            let written = self.written(Part::Rows, table);
            // An appended or adopted table can hold several rows for one key.
            counts.updated = if self.planner.load.mode.matches_by_key() { counts.updated.min(written) } else { 0 };
            counts.inserted = written - counts.updated;
        }
        loads.review(self.at, applied)
    }

    fn written(&self, part: Part, table: usize) -> u64 {
        self.written.get(&(part, table)).copied().unwrap_or(0)
    }

    fn account(&mut self, purpose: Purpose, rows: u64) -> Result<()> {
        let catalog = &self.planner.load.state.catalog;
        if let Purpose::Inserts(part, table) = purpose
            && let staged = self.written(part, table)
            && rows != staged
        {
            return Err(Error::bug(format!("{} took {rows} of {staged} staged rows", catalog.name_of(table))));
        }
        if let Purpose::Matches(part) = purpose
            && let missing @ 1.. = self.written(part, 0).saturating_sub(rows)
        {
            return Err(Error::data(format!("{missing} updated or deleted rows have no equal row in the table"))
                .hint("`alluvion verify --repair` makes the table equal to its source"));
        }
        let applied = &mut self.applied;
        match purpose {
            Purpose::Matches(Part::DeletedKeys) => applied.counts[0].updated += rows,
            Purpose::Matches(_) | Purpose::Counts(Count::NewlyFlagged) => applied.counts[0].deleted += rows,
            Purpose::Counts(Count::Taken) => applied.taken = rows,
            Purpose::Shape | Purpose::Swaps | Purpose::Work | Purpose::Inserts(..) => {}
            Purpose::Counts(Count::New(table)) => {
                self.applied.counts[table].updated = self.written(Part::Rows, table).saturating_sub(rows);
            }
            Purpose::Trims(part, table) => *self.written.entry((part, table)).or_default() -= rows,
            Purpose::InsertsChanged(table) => {
                let staged = self.written.insert((Part::Rows, table), rows).unwrap_or(0);
                applied.counts[table].unchanged = staged.saturating_sub(rows);
            }
            Purpose::Fills => applied.unfilled = applied.unfilled.saturating_sub(rows),
            Purpose::Replaces(table) => applied.counts[table].updated += rows,
            Purpose::Deletes(table) => applied.counts[table].deleted += rows,
            Purpose::Counts(Count::LiveBefore) => applied.live_before = rows,
            Purpose::Counts(Count::LiveAfter) => applied.lost = applied.live_before.saturating_sub(rows),
            Purpose::Counts(Count::Swept) => applied.lost = rows,
            Purpose::Counts(Count::SetAside(table)) => applied.counts[table].updated -= rows,
            Purpose::Counts(Count::Altered { .. }) if rows == 0 => {}
            Purpose::Counts(Count::Altered { table, column, from, to }) => {
                let table = &catalog.tables[table].name;
                return Err(Error::data(format!(
                    "changing {table}.{column} from {from} to {to} would alter {rows} stored values"
                ))
                .hint("declare a type that holds them, or reload the table after `alluvion reset --drop`"));
            }
        }
        Ok(())
    }

    fn add_adjustment(&mut self, table: usize, adjustment: Adjustment) {
        let is_same = |(of, known): &&mut (usize, Adjustment)| {
            *of == table && known.column == adjustment.column && known.rule == adjustment.rule
        };
        match self.applied.adjusted.iter_mut().find(is_same) {
            Some((_, known)) => known.count += adjustment.count,
            None => self.applied.adjusted.push((table, adjustment)),
        }
    }
}

impl Writer<'_, '_, '_> {
    fn write_state(&mut self, part: Part, table: &StateTable, mut batches: Batches<'_>) -> Result<()> {
        let (planner, dialect) = (&self.load.planner, self.database.dialect);
        let plan = planner.load;
        if plan.dry_run {
            return batches.stream.try_for_each(|batch| batch.map(drop));
        }
        let target = match dialect.commit_protocol() {
            CommitProtocol::Transactional => table.relation(),
            CommitProtocol::Staged => planner.write_target(part, 0),
        };
        if matches!(target, Relation::Temporary(_)) && self.load.written(part, 0) == 0 {
            let create =
                planner.create_temporary(&dialect.relation(&target), &format!("({})", table.definitions(dialect)));
            self.database.run(create.kind, create.sql)?;
        }
        let written = self.load.written.entry((part, 0)).or_default();
        let stream = batches.stream.map(|batch| {
            let rows = match part {
                Part::Digests => digests::rows(&plan.name(), &batch?)?,
                _ => jobs::rejected_rows(&plan.job.id, &plan.name(), &batch?)?,
            };
            *written += rows.num_rows() as u64;
            Ok(rows)
        });
        self.database.append(&target, false, Batches { unordered_rows: None, stream: Box::new(stream) }).map(drop)
    }
}

impl Sink for Writer<'_, '_, '_> {
    fn write(&mut self, part: Part, table: usize, batches: Batches<'_>) -> Result<()> {
        if let Some((_, state)) = STATE_PARTS.iter().find(|(own, _)| *own == part) {
            return self.write_state(part, state, batches);
        }
        let planner = &self.load.planner;
        let (target, supplied) = (planner.write_target(part, table), planner.supplied(part, table));
        let is_new = matches!(target, Relation::Stored(_)) && planner.stored.tables[table].is_none();
        let marked = match self.database.dialect.commit_protocol() {
            CommitProtocol::Transactional => Vec::new(),
            CommitProtocol::Staged => planner.json_columns(part, table),
        };
        let written = self.load.written.entry((part, table)).or_default();
        let mut needed_of = |batch: RecordBatch| {
            *written += batch.num_rows() as u64;
            let is_needed = |&at: &usize| !supplied.contains(&batch.schema_ref().field(at).name().as_str());
            mark_json(batch.project(&(0..batch.num_columns()).filter(is_needed).collect::<Vec<_>>())?, &marked)
        };
        let stream = Box::new(batches.stream.map(move |batch| needed_of(batch?)));
        let adjusted = self.database.append(&target, is_new, Batches { stream, ..batches })?;
        // These parts only identify rows, so their adjusted values are not reported.
        let is_stored = !matches!(part, Part::Keys | Part::KeptKeys | Part::Unchanged);
        adjusted.into_iter().filter(|_| is_stored).for_each(|own| self.load.add_adjustment(table, own));
        Ok(())
    }

    fn incomplete_records(&mut self, most: usize) -> Result<Vec<u64>> {
        let planner = &self.load.planner;
        let (query, analysis) = (planner.incomplete_records(most), planner.analyze(&planner.stage(Part::Unchanged, 0)));
        let sought = planner.rows_of_unchanged();
        self.load.queue(self.database, analysis.as_slice())?;
        let number = |text: String| text.parse().map_err(|_| Error::system(format!("`{text}` is no record's number")));
        let records = self.database.seeking(&sought, |database| database.query_column(Kind::Rows, &query, &[]))?;
        records.into_iter().map(number).collect()
    }
}

fn mark_json(batch: RecordBatch, columns: &[String]) -> Result<RecordBatch> {
    if columns.is_empty() {
        return Ok(batch);
    }
    let mark = |field: &FieldRef| {
        let marks = columns.contains(field.name()).then(|| (JSON_METADATA_KEY.to_owned(), String::new()));
        field.as_ref().clone().with_metadata(HashMap::from_iter(marks))
    };
    let schema = Schema::new(batch.schema_ref().fields().iter().map(mark).collect::<Vec<_>>());
    Ok(RecordBatch::try_new(schema.into(), batch.columns().to_vec())?)
}
