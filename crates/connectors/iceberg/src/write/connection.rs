//! Takes each statement to its engine. Those on Alluvion's own tables always stay in this process.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use alluvion_core::{Access, Adjustment, Batches, Error, Result, StoredColumn, TableName};
use alluvion_duckdb_client::is_out_of_memory;
use alluvion_sql::{Connection, Editing, Inspection, Kind, Relation, Row, Sought, finite};
use arrow_array::RecordBatch;

use super::commit::StateChanges;
use super::{Shared, shape};
use crate::engine::Engine;
use crate::local::{Local, SharedTables};
use crate::tables::{Tables, in_catalog, is_state};
use crate::trino::Remote;

pub struct LakeConnection {
    pub(super) shared: Rc<Shared>,
    pub(super) tables: SharedTables,
    pub(super) local: Local,
    pub(super) remote: Option<Remote>,
    /// None outside a transaction.
    pub(super) transaction: Option<StateChanges>,
    /// The tables that loads have looked at since the last commit.
    pub(super) inspected: HashSet<TableName>,
    /// The tables whose folders have been searched for a crashed run's files.
    pub(super) searched: HashSet<TableName>,
}

impl LakeConnection {
    pub(super) fn open(shared: &Rc<Shared>) -> Result<Self> {
        let Shared { config, access, storage, stop, share, limit, scratch } = &**shared;
        let tables = Rc::new(RefCell::new(Tables::new(config.lake.open(*access, storage)?, *access == Access::Write)));
        Ok(Self {
            local: Local::open(Rc::clone(&tables), *share, limit.borrow().get(), stop)?,
            remote: config
                .cluster
                .as_ref()
                .map(|cluster| Remote::new(cluster, Rc::clone(&tables), scratch, stop))
                .transpose()?,
            shared: Rc::clone(shared),
            tables,
            transaction: None,
            inspected: HashSet::new(),
            searched: HashSet::new(),
        })
    }

    pub(super) fn engine(&mut self, is_state: bool) -> &mut dyn Engine {
        match &mut self.remote {
            Some(remote) if !is_state => remote,
            _ => &mut self.local,
        }
    }

    /// Outside a transaction, the work sees the tables as they are now. If DuckDB runs out of memory, it is tried again with more.
    fn call<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let done = work(self);
        if self.transaction.is_none() && self.tables.borrow().sought.is_empty() {
            self.tables.borrow_mut().forget();
        }
        done.map_err(|error| match is_out_of_memory(&error.message) && self.shared.limit.borrow_mut().grow() {
            true => Error::transient(&error.message),
            false => error,
        })
    }

    fn changes(&mut self) -> Result<&mut StateChanges> {
        self.transaction.as_mut().ok_or_else(|| Error::bug("a table is changed outside a transaction"))
    }

    fn append_stored(&mut self, name: TableName, mut batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        let mut writer = self.tables.borrow_mut().get(&name)?.writer()?;
        batches.try_for_each(|batch| writer.write(&batch?))?;
        let files = Vec::from_iter(writer.finish()?.into_iter().map(Arc::new));
        self.tables.borrow_mut().get(&name)?.add(files.clone());
        if is_state(&name) {
            self.changes()?.note_files(name, files);
        }
        Ok(())
    }

    fn begin(&mut self) {
        self.tables.borrow_mut().forget();
        self.transaction = Some(StateChanges::default());
        self.shared.scratch.begin();
    }

    /// The drafts that are left have not been committed, and never will be.
    pub(super) fn end(&mut self) -> Result<()> {
        self.transaction = None;
        let drafts = self.tables.borrow_mut().forget();
        // Any leftovers are removed later as orphans.
        drafts.values().for_each(|draft| drop(draft.discard()));
        self.remote.as_mut().map_or(Ok(()), Remote::end_transaction).and(self.local.end_transaction())
    }
}

/// Readers would take an infinity for the year 294247, or fail on it.
fn without_infinities(batch: &RecordBatch, adjusted: &mut Vec<Adjustment>) -> Result<RecordBatch> {
    const RULE: &str = "were infinite, which Iceberg cannot hold; they became the year 1 or 9999";
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, values)| {
        let (values, count) = finite(values);
        adjusted.extend((count > 0).then(|| Adjustment {
            column: field.name().clone(),
            count: count as u64,
            rule: RULE,
        }));
        values
    });
    Ok(RecordBatch::try_new(batch.schema(), columns.collect())?)
}

impl Connection for LakeConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        self.call(|own| match kind {
            Kind::Begin => {
                own.begin();
                Ok(0)
            }
            Kind::Commit => own.commit().map(|()| 0),
            Kind::Rollback => own.end().map(|()| 0),
            _ => own.engine(kind == Kind::State).execute(sql, parameters),
        })
    }

    fn query(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.call(|own| own.engine(kind == Kind::State).query(sql, parameters))
    }

    fn edit(&mut self, editing: Editing<'_>) -> Result<u64> {
        self.changes()?;
        let changed = self.call(|own| own.apply(editing))?;
        if is_state(&in_catalog(&editing.edit.table)) {
            self.changes()?.note_edit(editing, changed);
        }
        Ok(changed)
    }

    fn seek(&mut self, sought: &[Sought]) -> Result<()> {
        self.call(|own| match sought.first() {
            Some(first) => own.engine(is_state(&in_catalog(&first.table))).seek(sought),
            None => own.local.seek(&[]).and_then(|()| own.engine(false).seek(&[])),
        })
    }

    fn run_script(&mut self, sql: &str) -> Result<()> {
        self.remote.as_mut().ok_or_else(|| Error::config("a lake takes SQL only through an `engine`"))?.run_script(sql)
    }

    fn append(&mut self, relation: &Relation, _: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        let mut adjusted = Vec::new();
        let stream = Box::new(batches.stream.map(|batch| without_infinities(&batch?, &mut adjusted)));
        match relation {
            Relation::Temporary(name) => {
                self.call(|own| own.engine(false).append(name, Batches { stream, ..batches }))?
            }
            Relation::Stored(name) => self.append_stored(in_catalog(name), stream)?,
        }
        Ok(adjusted)
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        Ok(self.inspect(&table.schema, std::slice::from_ref(table))?.tables.pop().flatten().map(|(columns, _)| columns))
    }

    /// A namespace comes with its first table.
    fn has_schema(&mut self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn inspect(&mut self, _: &str, names: &[TableName]) -> Result<Inspection> {
        let tables = self.tables.borrow();
        tables.catch_up()?;
        let mut found = Vec::new();
        for name in names {
            tables.check_name(name)?;
            let name = in_catalog(name);
            let table = tables.catalog().load(&name)?;
            found.push(table.map(shape::describe).transpose()?.flatten());
            self.inspected.extend((!is_state(&name)).then_some(name));
        }
        Ok(Inspection { has_schema: true, tables: found })
    }

    fn is_rolled_back(&mut self, table: &TableName) -> Result<bool> {
        self.tables.borrow().catalog().load(&in_catalog(table))?.map_or(Ok(false), |table| table.is_rolled_back())
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        self.tables.borrow().catalog().locks().map_or(Ok(true), |locks| locks.try_lock(name))
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.tables.borrow().catalog().locks().map_or(Ok(()), |locks| locks.unlock(name))
    }

    fn check(&mut self, _: &[&str]) -> Result<Vec<Error>> {
        Ok(self.remote.as_mut().and_then(|remote| remote.check().err()).into_iter().collect())
    }
}
