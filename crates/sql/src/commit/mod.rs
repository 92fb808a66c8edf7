//! The loads that commit together. Where DDL is transactional, all of their work is one transaction. Elsewhere the
//! shapes change first, then all rows are staged, and only then comes a transaction, which has only DML.

pub mod comparison;
pub mod load;
pub mod pending_ddl;

use std::borrow::Cow;

use alluvion_core::{
    Catalog, Class, Event, Load, LoadPlan, NativeType, Result, SharedCheckpoint, StoredColumn, TableName, TableOutcome,
    Transaction,
};
use jiff::Timestamp;

use self::load::{LoadState, SqlLoad};
use crate::database::Database;
use crate::plan::{Planner, Stored, StoredTable, swap};
use crate::state::jobs;
use crate::{Constraints, Relation, state};

pub struct SqlTransaction<'a> {
    pub database: Database<'a>,
    pub loads: Vec<LoadState<'a>>,
    is_open: bool,
    /// What waits for the commit, since a statement on a table of the job store keeps other writers off all of it.
    pub records: (Vec<TableOutcome>, Vec<Event>),
}

impl<'a> SqlTransaction<'a> {
    pub fn begin(mut database: Database<'a>, plans: &'a [LoadPlan]) -> Result<Self> {
        if !plans.iter().any(|plan| plan.dry_run) {
            database.ensure_state()?;
            plans.iter().try_for_each(|plan| define_types(&mut database, plan))?;
        }
        let mut transaction = Self { database, loads: Vec::new(), is_open: false, records: Default::default() };
        plans.iter().try_for_each(|plan| transaction.add(plan))?;
        if !transaction.stages_first() {
            transaction.open()?;
        }
        Ok(transaction)
    }

    pub fn open(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) { Ok(()) } else { self.database.begin() }
    }

    fn add(&mut self, plan: &'a LoadPlan) -> Result<()> {
        let (stages_first, at, name) = (self.stages_first(), self.loads.len(), plan.state.name());
        let reshapes_now = stages_first && !plan.dry_run;
        let shapes =
            self.database.session.shapes.remove(&name).filter(|shapes| *shapes == shapes_of(&plan.state.catalog));
        let is_fitted = shapes.is_some();
        if reshapes_now && !is_fitted {
            state::expect(&mut self.database, &name, plan.state.version - 1)?;
        }
        let stored = shapes.map_or_else(|| inspect(&mut self.database, plan), |shapes| Ok(as_left(shapes)))?;
        // A dry run works on copies, but shows the statements for the tables themselves.
        let real = LoadPlan { dry_run: false, ..plan.clone() };
        let planner =
            Planner { load: &real, stored: &stored, dialect: self.database.dialect, slot: 0, now: Timestamp::now() };
        let ddl = if is_fitted { Vec::new() } else { planner.ddl() };
        let own = if plan.dry_run { Cow::Owned(without_user_types(plan)) } else { Cow::Borrowed(plan) };
        self.loads.push(LoadState::new(own, stored, if stages_first { at } else { 0 }, ddl, is_fitted));
        if reshapes_now && !is_fitted {
            self.reshape_now(at, plan)?;
        }
        Ok(())
    }

    fn reshape_now(&mut self, at: usize, plan: &LoadPlan) -> Result<()> {
        let catalog = &plan.state.catalog;
        swap::check_names(catalog)?;
        pending_ddl::note(&mut self.database, catalog, &self.loads[at].stored)?;
        let reshaped = SqlLoad { transaction: self, at }.run(|statements| statements.reshape);
        if reshaped.as_ref().is_err_and(|error| error.class != Class::Transient) {
            // That gives a column which was half swapped its name back. If it fails too, the next run does it.
            let _ = inspect(&mut self.database, plan);
        }
        reshaped?;
        // A new table inherits settings from its schema, which the connection may have to refuse.
        if self.loads[at].stored.tables[0].is_none() {
            self.database.columns(&catalog.name_of(0))?;
        }
        Ok(())
    }

    /// Stores the load's state, which fences off a stale writer.
    fn claim(&mut self, at: usize) -> Result<()> {
        let plan = &self.loads[at].plan;
        state::advance(&mut self.database, &plan.state)
    }

    /// Keys come after the commit, since the rows before it may not fit them.
    fn fit(&mut self, at: usize) -> Result<()> {
        if !self.loads[at].is_fitted {
            SqlLoad { transaction: self, at }.run(|statements| statements.fit)?;
        }
        let plan = &self.loads[at].plan;
        if plan.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_none()) {
            self.database.session.shapes.insert(plan.state.name(), shapes_of(&plan.state.catalog));
        }
        Ok(())
    }
}

fn shapes_of(catalog: &Catalog) -> Vec<Vec<StoredColumn>> {
    catalog.tables.iter().map(|table| table.columns.iter().map(StoredColumn::of).collect()).collect()
}

fn as_left(shapes: Vec<Vec<StoredColumn>>) -> Stored {
    let table = |columns| {
        Some(StoredTable { columns, constraints: Constraints::default(), rows: None, pending_columns: Vec::new() })
    };
    Stored { has_schema: true, tables: shapes.into_iter().map(table).collect() }
}

/// Postgres cannot use an enum's new label in the transaction that adds it.
fn define_types(database: &mut Database<'_>, plan: &LoadPlan) -> Result<()> {
    let catalog = &plan.state.catalog;
    let natives = catalog.tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.native.as_ref());
    let types: Vec<&NativeType> = natives.filter(|native| native.is_user_defined()).collect();
    if types.is_empty() { Ok(()) } else { database.with(|connection| connection.define(&catalog.schema, &types)) }
}

fn inspect(database: &mut Database<'_>, plan: &LoadPlan) -> Result<Stored> {
    let catalog = &plan.state.catalog;
    let tables = (0..catalog.tables.len()).map(|table| inspect_table(database, &catalog.name_of(table), plan));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    let has_schema = tables[0].is_some() || database.with(|connection| connection.has_schema(&catalog.schema))?;
    Ok(Stored { has_schema, tables })
}

fn inspect_table(database: &mut Database<'_>, name: &TableName, plan: &LoadPlan) -> Result<Option<StoredTable>> {
    let Some(mut columns) = database.columns(name)? else { return Ok(None) };
    let (dialect, table) = (database.dialect, database.dialect.relation(&Relation::Stored(name.clone())));
    if !dialect.has_transactional_ddl() && !plan.dry_run {
        let (clean, statements) = swap::without_traces(dialect, &table, &columns);
        statements.iter().try_for_each(|sql| database.execute(sql, &[]).map(drop))?;
        columns = clean;
    }
    let constraints = database.with(|connection| connection.constraints(name))?;
    let rows = (plan.sweep && dialect.empties_to_sweep()).then(|| database.count_rows(&table)).transpose()?;
    Ok(Some(StoredTable { pending_columns: pending_ddl::among(database, name, &columns)?, columns, constraints, rows }))
}

/// A dry run creates no type, so its copies hold such values in plain ones.
fn without_user_types(plan: &LoadPlan) -> LoadPlan {
    let mut plan = plan.clone();
    for column in plan.state.catalog.tables.iter_mut().flat_map(|table| &mut table.columns) {
        // A base type prints its values as the domain does, and a comparison goes by that.
        while let Some(NativeType::Domain { base, .. }) = column.native.as_ref().filter(|_| plan.compare.is_some()) {
            column.native = base.as_deref().cloned();
        }
        column.native.take_if(|native| native.is_user_defined());
    }
    plan
}

impl Transaction for SqlTransaction<'_> {
    fn stages_first(&self) -> bool {
        !self.database.dialect.has_transactional_ddl()
    }

    fn load(&mut self, at: usize) -> Result<Box<dyn Load + '_>> {
        let (stages_first, dry_run) = (self.stages_first(), self.loads[at].plan.dry_run);
        if std::mem::replace(&mut self.loads[at].has_begun, true) {
            return Ok(Box::new(SqlLoad { transaction: self, at }));
        }
        if !stages_first && !dry_run {
            self.claim(at)?;
            SqlLoad { transaction: self, at }.set_views_aside()?;
        }
        let mut load = SqlLoad { transaction: self, at };
        load.run(|all| if stages_first && !dry_run { all.stage } else { [all.reshape, all.stage].concat() })?;
        if !stages_first {
            load.clear()?;
        }
        Ok(Box::new(load))
    }

    fn commit(mut self: Box<Self>, log: Option<&SharedCheckpoint>) -> Result<()> {
        self.open()?;
        let late = if self.stages_first() { 0..self.loads.len() } else { 0..0 };
        if let Some(first) = self.loads.get(late.clone()).and_then(<[_]>::first) {
            jobs::save_load(&mut self.database, &first.plan.job.id, &self.records.0, &self.records.1)?;
            pending_ddl::clear_pending_ddl(&mut self.database, self.loads.iter().map(|load| &load.plan.state.catalog))?;
        }
        late.clone().try_for_each(|at| self.claim(at))?;
        log.map_or(Ok(()), |log| state::advance_checkpoint(&mut self.database, log))?;
        self.database.commit()?;
        self.is_open = false;
        late.into_iter().try_for_each(|at| {
            self.fit(at).map_err(|error| error.within("the rows are committed, but their keys or grants are not"))
        })
    }
}

impl Drop for SqlTransaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.database.roll_back();
        }
    }
}
