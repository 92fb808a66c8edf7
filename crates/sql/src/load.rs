//! Runs the planner's statements in one transaction, and keeps the counts.

use std::collections::{HashMap, HashSet};

use alluvion_core::{
    Applied, Counts, Error, Event, Load, LoadPlan, Mode, Part, Result, Stop, StoredColumn, TableOutcome,
};
use arrow_array::RecordBatch;
use jiff::Timestamp;

use crate::destination::Database;
use crate::plan::{Count, Planner, Purpose, Statement};
use crate::{journal, state};

pub struct SqlLoad<'a> {
    database: Database<'a>,
    plan: &'a LoadPlan,
    stored: Vec<Option<Vec<StoredColumn>>>,
    stop: Stop,
    written: HashMap<(Part, usize), u64>,
    applied: Applied,
    is_open: bool,
}

impl<'a> SqlLoad<'a> {
    pub fn begin(mut database: Database<'a>, plan: &'a LoadPlan, stop: Stop) -> Result<Self> {
        let catalog = &plan.head.catalog;
        let stored =
            (0..catalog.tables.len()).map(|table| database.columns(&catalog.name_of(table))).collect::<Result<_>>()?;
        if !plan.dry_run {
            database.ensure_state()?;
        }
        let applied = Applied { counts: vec![Counts::default(); catalog.tables.len()], ..Applied::default() };
        let mut load = Self { database, plan, stored, stop, written: HashMap::new(), applied, is_open: true };
        // A dry run works on copies, but shows the statements for the tables themselves.
        let real = LoadPlan { dry_run: false, ..plan.clone() };
        let shapes = Planner { load: &real, ..load.planner() }.change_shapes();
        load.applied.ddl = shapes
            .into_iter()
            .filter(|statement| statement.purpose == Purpose::Shape)
            .map(|statement| statement.sql)
            .collect();

        load.database.begin()?;
        if !plan.dry_run {
            state::advance(&mut load.database, &plan.head)?;
        }
        load.run(load.planner().plan().prepare)?;
        if plan.clear_rejected && !plan.dry_run {
            journal::clear_rejected_content(&mut load.database, &plan.head.name())?;
        }
        Ok(load)
    }

    fn planner(&self) -> Planner<'_> {
        Planner { load: self.plan, stored: &self.stored, dialect: self.database.dialect, now: Timestamp::now() }
    }

    fn run(&mut self, statements: Vec<Statement>) -> Result<()> {
        for Statement { sql, purpose } in statements {
            self.stop.check()?;
            let rows = match purpose {
                Purpose::Counts(_) => self.database.query_number(&sql)?,
                _ => self.database.execute(&sql, &[])?,
            };
            self.account(purpose, rows)?;
        }
        Ok(())
    }

    fn account(&mut self, purpose: Purpose, rows: u64) -> Result<()> {
        let (applied, catalog) = (&mut self.applied, &self.plan.head.catalog);
        match purpose {
            Purpose::Shape | Purpose::Work => {}
            Purpose::Replaces(table) => applied.counts[table].updated += rows,
            Purpose::Deletes(table) => applied.counts[table].deleted += rows,
            Purpose::Inserts(part, table) => {
                let staged = self.written.get(&(part, table)).copied().unwrap_or(0);
                if rows != staged {
                    return Err(Error::bug(format!("{} took {rows} of {staged} staged rows", catalog.name_of(table))));
                }
            }
            Purpose::Counts(Count::LiveBefore) => applied.live_before = rows,
            Purpose::Counts(Count::LiveAfter) => applied.lost = applied.live_before.saturating_sub(rows),
            Purpose::Counts(Count::Swept) => applied.lost = rows,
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
}

impl Load for SqlLoad<'_> {
    fn write(&mut self, part: Part, table: usize, batch: RecordBatch) -> Result<()> {
        *self.written.entry((part, table)).or_default() += batch.num_rows() as u64;
        match part {
            Part::Rejected if self.plan.dry_run => Ok(()),
            Part::Rejected => {
                journal::add_rejected(&mut self.database, &self.plan.job.id, &self.plan.head.name(), &batch)
            }
            _ => {
                let planner = self.planner();
                let taken: HashSet<&String> =
                    planner.inlet_columns(part, table).iter().map(|column| &column.name).collect();
                let places: Vec<usize> = (0..batch.num_columns())
                    .filter(|&at| taken.contains(batch.schema_ref().field(at).name()))
                    .collect();
                let inlet = planner.inlet(part, table);
                self.database.append(&inlet, batch.project(&places)?)
            }
        }
    }

    fn apply(&mut self) -> Result<Applied> {
        self.run(self.planner().plan().apply)?;
        for (table, counts) in self.applied.counts.iter_mut().enumerate() {
            let written = self.written.get(&(Part::Rows, table)).copied().unwrap_or(0);
            // An appended or adopted table can hold several rows for one key.
            counts.updated = if self.plan.mode == Mode::Merge { counts.updated.min(written) } else { 0 };
            counts.inserted = written - counts.updated;
        }
        Ok(self.applied.clone())
    }

    fn commit(mut self: Box<Self>, outcomes: &[TableOutcome], events: &[Event]) -> Result<()> {
        journal::save_load(&mut self.database, &self.plan.job.id, outcomes, events)?;
        self.database.commit()?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for SqlLoad<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.database.roll_back();
        }
    }
}
