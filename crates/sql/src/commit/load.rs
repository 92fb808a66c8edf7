//! Runs the planner's statements for one load, and keeps the counts.

use std::borrow::Cow;
use std::collections::HashMap;

use alluvion_core::{
    Adjustment, Applied, Batches, Counts, Error, Event, Load, LoadPlan, Mode, Part, Result, TableOutcome, Transaction,
};
use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema};
use jiff::Timestamp;

use super::{SqlTransaction, comparison};
use crate::plan::{Count, Planner, Purpose, Statement, Statements, Stored};
use crate::state::{REJECTED, jobs};
use crate::{Dialect, JSON_MARK, state};

pub struct LoadState<'a> {
    pub plan: Cow<'a, LoadPlan>,
    pub stored: Stored,
    pub has_begun: bool,
    /// An earlier load of the session has left the tables with this shape, and with their keys and grants.
    pub is_fitted: bool,
    slot: usize,
    written: HashMap<(Part, usize), u64>,
    applied: Applied,
}

pub struct SqlLoad<'t, 'a> {
    pub transaction: &'t mut SqlTransaction<'a>,
    pub at: usize,
}

impl<'a> LoadState<'a> {
    pub fn new(plan: Cow<'a, LoadPlan>, stored: Stored, slot: usize, ddl: Vec<String>, is_fitted: bool) -> Self {
        let applied = Applied { counts: vec![Counts::default(); stored.tables.len()], ddl, ..Applied::default() };
        Self { plan, stored, has_begun: false, is_fitted, slot, written: HashMap::new(), applied }
    }

    fn planner<'p>(&'p self, dialect: &'p dyn Dialect) -> Planner<'p> {
        Planner { load: &self.plan, stored: &self.stored, dialect, slot: self.slot, now: Timestamp::now() }
    }

    fn written(&self, part: Part, table: usize) -> u64 {
        self.written.get(&(part, table)).copied().unwrap_or(0)
    }

    fn account(&mut self, purpose: Purpose, rows: u64) -> Result<()> {
        let catalog = &self.plan.state.catalog;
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
            Purpose::Matches(_) => applied.counts[0].deleted += rows,
            Purpose::Counts(Count::Taken) => applied.taken = rows,
            Purpose::Shape | Purpose::Swaps | Purpose::Work | Purpose::Inserts(..) => {}
            Purpose::Trims(part, table) => *self.written.entry((part, table)).or_default() -= rows,
            Purpose::Fills => applied.unfilled = applied.unfilled.saturating_sub(rows),
            Purpose::Replaces(table) => applied.counts[table].updated += rows,
            Purpose::Deletes(table) => applied.counts[table].deleted += rows,
            Purpose::Counts(Count::LiveBefore) => applied.live_before = rows,
            Purpose::Counts(Count::LiveAfter) => applied.lost = applied.live_before.saturating_sub(rows),
            Purpose::Counts(Count::Swept) => applied.lost = rows,
            Purpose::Counts(Count::SetAside(table)) => applied.counts[table].updated -= rows,
            Purpose::Counts(Count::NewlyFlagged) => applied.counts[0].deleted += rows,
            Purpose::Counts(Count::Altered { .. }) if rows == 0 => {}
            Purpose::Counts(Count::Altered { table, column, from, to }) => {
                let table = &catalog.tables[table].name;
                return Err(Error::data(format!(
                    "changing {table}.{column} from {from} to {to} would alter {rows} stored values"
                ))
                .hint("declare a type that holds them, or load the table anew after `alluvion reset --drop`"));
            }
        }
        Ok(())
    }

    fn note(&mut self, table: usize, adjustment: Adjustment) {
        let is_same = |(of, known): &&mut (usize, Adjustment)| {
            *of == table && known.column == adjustment.column && known.rule == adjustment.rule
        };
        match self.applied.adjusted.iter_mut().find(is_same) {
            Some((_, known)) => known.count += adjustment.count,
            None => self.applied.adjusted.push((table, adjustment)),
        }
    }
}

impl SqlLoad<'_, '_> {
    /// Runs some of the planner's statements.
    pub fn run(&mut self, choose: impl FnOnce(Statements) -> Vec<Statement>) -> Result<()> {
        let (database, load) = (&mut self.transaction.database, &mut self.transaction.loads[self.at]);
        for Statement { sql, purpose } in choose(load.planner(database.dialect).plan()) {
            database.stop.check()?;
            if purpose == Purpose::Swaps && !load.plan.dry_run {
                state::expect(database, &load.plan.state.name(), load.plan.state.version - 1)?;
            }
            let rows = match purpose {
                Purpose::Counts(_) => database.query_number(&sql)?,
                _ => database.execute(&sql, &[])?,
            };
            load.account(purpose, rows)?;
        }
        Ok(())
    }

    /// They come back when the load is applied.
    pub fn set_views_aside(&mut self) -> Result<()> {
        let (database, load) = (&mut self.transaction.database, &self.transaction.loads[self.at]);
        let columns = load.planner(database.dialect).retyped();
        if columns.is_empty() { Ok(()) } else { database.with(|connection| connection.set_views_aside(&columns)) }
    }

    pub fn clear(&mut self) -> Result<()> {
        let plan = &self.transaction.loads[self.at].plan;
        if plan.clear_rejected && !plan.dry_run {
            jobs::clear_rejected_content(&mut self.transaction.database, &plan.state.name())?;
        }
        self.run(|statements| statements.clear)
    }

    /// Before the transaction, they wait in a temporary table.
    fn write_rejected(&mut self, batches: Batches<'_>) -> Result<()> {
        let stages_first = self.transaction.stages_first();
        let (database, load) = (&mut self.transaction.database, &mut self.transaction.loads[self.at]);
        if load.plan.dry_run {
            return batches.stream.into_iter().try_for_each(|batch| batch.map(drop));
        }
        let (planner, dialect) = (load.planner(database.dialect), database.dialect);
        let write_target = if stages_first { planner.write_target(Part::Rejected, 0) } else { REJECTED.relation() };
        if stages_first && load.written(Part::Rejected, 0) == 0 {
            let create = planner.create_temporary(&dialect.relation(&write_target));
            database.execute(&format!("{create} ({})", REJECTED.definitions(dialect)), &[])?;
        }
        let (plan, written) = (&load.plan, load.written.entry((Part::Rejected, 0)).or_default());
        let stream = batches.stream.map(|batch| {
            let rows = jobs::rejected_rows(&plan.job.id, &plan.state.name(), &batch?)?;
            *written += rows.num_rows() as u64;
            Ok(rows)
        });
        database.append(&write_target, Batches { unordered_rows: None, stream: Box::new(stream) }).map(drop)
    }

    fn store_rejected(&mut self) -> Result<()> {
        let (database, load) = (&mut self.transaction.database, &self.transaction.loads[self.at]);
        if load.written(Part::Rejected, 0) > 0 {
            let stage = database.dialect.relation(&load.planner(database.dialect).write_target(Part::Rejected, 0));
            database.execute(&format!("INSERT INTO {} SELECT * FROM {stage}", REJECTED.sql(database)), &[])?;
        }
        Ok(())
    }
}

fn mark_json(batch: RecordBatch, columns: &[String]) -> Result<RecordBatch> {
    if columns.is_empty() {
        return Ok(batch);
    }
    let mark = |field: &FieldRef| {
        let marks = columns.contains(field.name()).then(|| (JSON_MARK.to_owned(), String::new()));
        field.as_ref().clone().with_metadata(HashMap::from_iter(marks))
    };
    let schema = Schema::new(batch.schema_ref().fields().iter().map(mark).collect::<Vec<_>>());
    Ok(RecordBatch::try_new(schema.into(), batch.columns().to_vec())?)
}

impl Load for SqlLoad<'_, '_> {
    fn write(&mut self, part: Part, table: usize, batches: Batches<'_>) -> Result<()> {
        if part == Part::Rejected {
            return self.write_rejected(batches);
        }
        let (database, load) = (&mut self.transaction.database, &mut self.transaction.loads[self.at]);
        let planner = load.planner(database.dialect);
        let supplied: Vec<String> = planner.supplied(part, table).into_iter().map(str::to_owned).collect();
        let marked =
            if database.dialect.has_transactional_ddl() { Vec::new() } else { planner.json_columns(part, table) };
        let (write_target, written) =
            (planner.write_target(part, table), load.written.entry((part, table)).or_default());
        let mut needed_of = |batch: RecordBatch| {
            *written += batch.num_rows() as u64;
            let is_needed = |&at: &usize| !supplied.contains(batch.schema_ref().field(at).name());
            mark_json(batch.project(&(0..batch.num_columns()).filter(is_needed).collect::<Vec<_>>())?, &marked)
        };
        let stream = Box::new(batches.stream.map(move |batch| needed_of(batch?)));
        let adjusted = database.append(&write_target, Batches { unordered_rows: batches.unordered_rows, stream })?;
        // Keys come again with their rows.
        adjusted.into_iter().filter(|_| part != Part::Keys).for_each(|adjustment| load.note(table, adjustment));
        Ok(())
    }

    fn takes_keys_first(&self) -> bool {
        self.transaction.loads[self.at].planner(self.transaction.database.dialect).takes_keys_first()
    }

    fn delete_superseded(&mut self) -> Result<()> {
        self.run(|statements| statements.delete_superseded)
    }

    fn apply(&mut self) -> Result<Applied> {
        let (database, load) = (&mut self.transaction.database, &mut self.transaction.loads[self.at]);
        if let Some(compare) = load.plan.compare {
            let planner = load.planner(database.dialect);
            let (comparison, only_compares) =
                (comparison::run(database, &planner, compare.limit)?, planner.only_compares());
            load.applied.comparison = Some(comparison);
            if only_compares {
                return Ok(Applied { ddl: Vec::new(), ..load.applied.clone() });
            }
        }
        load.applied.unfilled = load.written(Part::UnchangedValues, 0);
        if self.transaction.stages_first() {
            self.transaction.open()?;
            self.clear()?;
            self.run(|statements| statements.apply)?;
            self.store_rejected()?;
        } else {
            self.run(|statements| [statements.apply, statements.fit, statements.tidy].concat())?;
            self.transaction.database.with(|connection| connection.restore_views())?;
        }
        let load = &mut self.transaction.loads[self.at];
        for table in 0..load.applied.counts.len() {
            let (written, counts) = (load.written(Part::Rows, table), &mut load.applied.counts[table]);
            // An appended or adopted table can hold several rows for one key.
            counts.updated = if load.plan.mode == Mode::Merge { counts.updated.min(written) } else { 0 };
            counts.inserted = written - counts.updated;
        }
        Ok(load.applied.clone())
    }

    fn record(&mut self, outcomes: &[TableOutcome], events: &[Event]) -> Result<()> {
        let plan = &self.transaction.loads[self.at].plan;
        if self.transaction.stages_first() || plan.dry_run {
            self.transaction.records.0.extend_from_slice(outcomes);
            self.transaction.records.1.extend_from_slice(events);
            return Ok(());
        }
        jobs::save_load(&mut self.transaction.database, &plan.job.id, outcomes, events)
    }
}
