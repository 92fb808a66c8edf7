//! Commits loads, in the order that the database's [`CommitProtocol`] calls for.

mod comparison;
mod load;
pub mod pending_ddl;
pub mod rollback;
mod staged;
mod transactional;

use std::borrow::Cow;

use alluvion_core::{Commit, LoadPlan, NativeType, Result};

use self::load::SqlLoad;
use crate::database::Database;
use crate::plan::{Planner, Stored, StoredTable, swap};
use crate::{CommitProtocol, Dialect, Kind};

/// A load's plan, with its tables as they are.
struct Inspected<'a> {
    plan: Cow<'a, LoadPlan>,
    stored: Stored,
    /// The DDL for the stored tables.
    ddl: Vec<String>,
    /// An earlier load of this session already gave the tables these columns, keys and grants.
    is_unchanged: bool,
}

pub fn commit(database: &mut Database<'_>, commit: Commit<'_>) -> Result<()> {
    if !commit.plans.iter().any(|plan| plan.dry_run) {
        database.ensure_state()?;
        commit.plans.iter().try_for_each(|plan| define_types(database, plan))?;
    }
    match database.dialect.commit_protocol() {
        CommitProtocol::Transactional => transactional::commit(database, commit),
        CommitProtocol::Staged => staged::commit(database, commit),
    }
}

impl<'a> Inspected<'a> {
    fn new(plan: &'a LoadPlan, stored: Stored, dialect: &dyn Dialect) -> Self {
        // A dry run works on copies, but shows the statements for the tables themselves.
        let ddl = Planner::new(&LoadPlan { dry_run: false, ..plan.clone() }, &stored, dialect, 0).ddl();
        let plan = if plan.dry_run { Cow::Owned(without_user_types(plan)) } else { Cow::Borrowed(plan) };
        Self { plan, stored, ddl, is_unchanged: false }
    }

    fn load<'l>(&'l self, dialect: &'l dyn Dialect, at: usize, slot: usize) -> SqlLoad<'l> {
        SqlLoad::new(Planner::new(&self.plan, &self.stored, dialect, slot), at, self.ddl.clone())
    }
}

/// Creates user-defined types before the transaction, since an enum's new label cannot be used in the one that adds it.
fn define_types(database: &mut Database<'_>, plan: &LoadPlan) -> Result<()> {
    let catalog = &plan.state.catalog;
    let natives = catalog.tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.native.as_ref());
    let types: Vec<&NativeType> = natives.filter(|native| native.is_user_defined()).collect();
    if types.is_empty() { Ok(()) } else { database.with(|connection| connection.define(&catalog.schema, &types)) }
}

/// Reads the columns and constraints of a load's tables. With `finishes_swaps`, it first cleans up any interrupted
/// change of type.
fn inspect(database: &mut Database<'_>, plan: &LoadPlan, finishes_swaps: bool) -> Result<Stored> {
    let (catalog, dialect) = (&plan.state.catalog, database.dialect);
    let names: Vec<_> = catalog.names().collect();
    let found = database.with(|connection| connection.inspect(&catalog.schema, &names))?;
    let mut tables = Vec::new();
    for (name, stored) in names.iter().zip(found.tables) {
        let Some((mut columns, constraints)) = stored else {
            tables.push(None);
            continue;
        };
        let table = dialect.table(name);
        if finishes_swaps {
            let (finished, statements) = swap::without_traces(dialect, &table, &columns);
            statements.into_iter().try_for_each(|sql| database.run(Kind::Alter, sql))?;
            columns = finished;
        }
        let fewest = dialect.empties_to_sweep().filter(|_| plan.sweep);
        let rows = fewest.map(|_| database.count_rows(&table)).transpose()?.filter(|rows| Some(*rows) >= fewest);
        let pending_columns = pending_ddl::new_columns(database, name, &columns)?;
        tables.push(Some(StoredTable { columns, constraints, rows, pending_columns }));
    }
    Ok(Stored { has_schema: found.has_schema, tables })
}

/// A dry run creates no types, so its temporary copies use plain types instead of user-defined ones.
fn without_user_types(plan: &LoadPlan) -> LoadPlan {
    let mut plan = plan.clone();
    for column in plan.state.catalog.tables.iter_mut().flat_map(|table| &mut table.columns) {
        // A comparison uses printed values, and a domain's base type prints them the same way.
        while let Some(NativeType::Domain { base, .. }) = column.native.as_ref().filter(|_| plan.compare.is_some()) {
            column.native = base.as_deref().cloned();
        }
        column.native.take_if(|native| native.is_user_defined());
    }
    plan
}
