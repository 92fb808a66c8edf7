//! Runs the planner's statements in one transaction, and keeps the counts.

use std::borrow::Cow;
use std::collections::HashMap;

use alluvion_core::{
    Adjustment, Applied, Batches, Counts, Error, Event, Load, LoadPlan, LogHead, Mode, NativeType, Part, Result,
    TableOutcome, Transaction,
};
use arrow_array::RecordBatch;
use jiff::Timestamp;

use crate::database::Database;
use crate::plan::{Count, Planner, Purpose, Statement, Stored, StoredTable};
use crate::{Relation, comparison, journal, state};

pub struct SqlTransaction<'a> {
    database: Database<'a>,
    loads: Vec<(&'a LoadPlan, Stored)>,
    is_open: bool,
}

struct SqlLoad<'t, 'a> {
    database: &'t mut Database<'a>,
    plan: Cow<'t, LoadPlan>,
    stored: &'t Stored,
    written: HashMap<(Part, usize), u64>,
    applied: Applied,
}

impl<'a> SqlTransaction<'a> {
    pub fn begin(mut database: Database<'a>, plans: &'a [LoadPlan]) -> Result<Self> {
        let mut loads = Vec::new();
        if !plans.iter().any(|plan| plan.dry_run) {
            database.ensure_state()?;
            plans.iter().try_for_each(|plan| define_types(&mut database, plan))?;
        }
        for plan in plans {
            loads.push((plan, inspect(&mut database, plan)?));
        }
        let mut transaction = Self { database, loads, is_open: true };
        transaction.database.begin()?;
        Ok(transaction)
    }
}

/// Postgres cannot use an enum's new label in the transaction that adds it.
fn define_types(database: &mut Database<'_>, plan: &LoadPlan) -> Result<()> {
    let catalog = &plan.head.catalog;
    let natives = catalog.tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.native.as_ref());
    let types: Vec<&NativeType> = natives.filter(|native| native.is_user_defined()).collect();
    if types.is_empty() { Ok(()) } else { database.with(|connection| connection.define(&catalog.schema, &types)) }
}

fn inspect(database: &mut Database<'_>, plan: &LoadPlan) -> Result<Stored> {
    let catalog = &plan.head.catalog;
    let mut tables = Vec::new();
    for name in (0..catalog.tables.len()).map(|table| catalog.name_of(table)) {
        tables.push(match database.columns(&name)? {
            Some(columns) => {
                let fittings = database.with(|connection| connection.fittings(&name))?;
                let count = format!(
                    "SELECT CAST(count(*) AS VARCHAR) FROM {}",
                    database.dialect.relation(&Relation::Stored(name))
                );
                let rows = (plan.sweep && database.dialect.empties_to_sweep()).then(|| database.query_number(&count));
                Some(StoredTable { columns, fittings, rows: rows.transpose()? })
            }
            None => None,
        });
    }
    let has_schema = tables[0].is_some() || database.with(|connection| connection.has_schema(&catalog.schema))?;
    Ok(Stored { has_schema, tables })
}

/// A dry run creates no type, so its copies hold such values in plain ones.
fn without_user_types(plan: &LoadPlan) -> LoadPlan {
    let mut plan = plan.clone();
    for column in plan.head.catalog.tables.iter_mut().flat_map(|table| &mut table.columns) {
        // A base type prints its values as the domain does, and a comparison goes by that.
        while let Some(NativeType::Domain { base, .. }) = column.native.as_ref().filter(|_| plan.compare.is_some()) {
            column.native = base.as_deref().cloned();
        }
        column.native.take_if(|native| native.is_user_defined());
    }
    plan
}

impl Transaction for SqlTransaction<'_> {
    fn load(&mut self, plan: usize) -> Result<Box<dyn Load + '_>> {
        let (plan, stored) = (self.loads[plan].0, &self.loads[plan].1);
        // A dry run works on copies, but shows the statements for the tables themselves.
        let real = LoadPlan { dry_run: false, ..plan.clone() };
        let ddl = Planner { load: &real, stored, dialect: self.database.dialect, now: Timestamp::now() }.ddl();
        let applied = Applied { counts: vec![Counts::default(); stored.tables.len()], ddl, ..Applied::default() };
        if !plan.dry_run {
            state::advance(&mut self.database, &plan.head)?;
            if plan.clear_rejected {
                journal::clear_rejected_content(&mut self.database, &plan.head.name())?;
            }
        }
        let plan = if plan.dry_run { Cow::Owned(without_user_types(plan)) } else { Cow::Borrowed(plan) };
        let mut load = SqlLoad { database: &mut self.database, plan, stored, written: HashMap::new(), applied };
        load.run(load.planner().plan().prepare)?;
        Ok(Box::new(load))
    }

    fn commit(mut self: Box<Self>, log: Option<&LogHead>) -> Result<()> {
        log.map_or(Ok(()), |log| state::advance_log(&mut self.database, log))?;
        self.database.commit()?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for SqlTransaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.database.roll_back();
        }
    }
}

impl SqlLoad<'_, '_> {
    fn planner(&self) -> Planner<'_> {
        Planner { load: &self.plan, stored: self.stored, dialect: self.database.dialect, now: Timestamp::now() }
    }

    fn run(&mut self, statements: Vec<Statement>) -> Result<()> {
        for Statement { sql, purpose } in statements {
            self.database.stop.check()?;
            let rows = match purpose {
                Purpose::Counts(_) => self.database.query_number(&sql)?,
                _ => self.database.execute(&sql, &[])?,
            };
            self.account(purpose, rows)?;
        }
        Ok(())
    }

    fn written(&self, part: Part, table: usize) -> u64 {
        self.written.get(&(part, table)).copied().unwrap_or(0)
    }

    fn account(&mut self, purpose: Purpose, rows: u64) -> Result<()> {
        let catalog = &self.plan.head.catalog;
        if let Purpose::Inserts(part, table) = purpose
            && let staged = self.written(part, table)
            && rows != staged
        {
            return Err(Error::bug(format!("{} took {rows} of {staged} staged rows", catalog.name_of(table))));
        }
        let applied = &mut self.applied;
        match purpose {
            Purpose::Shape | Purpose::Work | Purpose::Inserts(..) => {}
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

impl Load for SqlLoad<'_, '_> {
    fn write(&mut self, part: Part, table: usize, Batches { unordered_rows, stream }: Batches<'_>) -> Result<()> {
        if part == Part::Rejected {
            for batch in stream {
                let batch = batch?;
                if !self.plan.dry_run {
                    journal::add_rejected(self.database, &self.plan.job.id, &self.plan.head.name(), &batch)?;
                }
            }
            return Ok(());
        }
        let planner = self.planner();
        let supplied: Vec<String> = planner.supplied(part, table).into_iter().map(str::to_owned).collect();
        let (inlet, written) = (planner.inlet(part, table), self.written.entry((part, table)).or_default());
        let mut needed_of = |batch: RecordBatch| {
            *written += batch.num_rows() as u64;
            let is_needed = |&at: &usize| !supplied.contains(batch.schema_ref().field(at).name());
            Ok(batch.project(&(0..batch.num_columns()).filter(is_needed).collect::<Vec<_>>())?)
        };
        let stream = Box::new(stream.map(move |batch| needed_of(batch?)));
        let adjusted = self.database.append(&inlet, Batches { unordered_rows, stream })?;
        // Keys come again with their rows.
        adjusted.into_iter().filter(|_| part != Part::Keys).for_each(|adjustment| self.note(table, adjustment));
        Ok(())
    }

    fn takes_keys_first(&self) -> bool {
        self.planner().takes_keys_first()
    }

    fn make_room(&mut self) -> Result<()> {
        self.run(self.planner().plan().make_room)
    }

    fn apply(&mut self) -> Result<Applied> {
        if let Some(compare) = self.plan.compare {
            let planner = Planner {
                load: &self.plan,
                stored: self.stored,
                dialect: self.database.dialect,
                now: Timestamp::now(),
            };
            self.applied.comparison = Some(comparison::run(self.database, &planner, compare.limit)?);
            if planner.only_compares() {
                return Ok(Applied { ddl: Vec::new(), ..self.applied.clone() });
            }
        }
        self.applied.unfilled = self.written(Part::Unsent, 0);
        self.run(self.planner().plan().apply)?;
        for table in 0..self.applied.counts.len() {
            let (written, counts) = (self.written(Part::Rows, table), &mut self.applied.counts[table]);
            // An appended or adopted table can hold several rows for one key.
            counts.updated = if self.plan.mode == Mode::Merge { counts.updated.min(written) } else { 0 };
            counts.inserted = written - counts.updated;
        }
        Ok(self.applied.clone())
    }

    fn record(&mut self, outcomes: &[TableOutcome], events: &[Event]) -> Result<()> {
        if self.plan.dry_run { Ok(()) } else { journal::save_load(self.database, &self.plan.job.id, outcomes, events) }
    }
}
