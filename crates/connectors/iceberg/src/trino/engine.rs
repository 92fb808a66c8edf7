//! Runs the planner's statements on the cluster, with the drafts' shadows kept in step.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvion_core::{Batches, Error, Result, Stop, TableName, quote_name, quote_text};
use alluvion_lake::{Draft, Shadow, Wanted};
use alluvion_sql::{Editing, Row, Sought};
use arrow_array::{ArrayRef, StringArray};

use super::client::{Cluster, Session, text_of};
use super::dialect::{canonical_text, spelled};
use super::scratch::{self, Scratch};
use crate::engine::Engine;
use crate::local::SharedTables;
use crate::tables::{SCRATCH_NAMESPACE, in_catalog};

/// The most paths in one statement, whose length Trino limits.
const MOST_PATHS: usize = 500;

pub struct Remote {
    session: Session,
    /// The cluster's name for the catalog.
    catalog: String,
    tables: SharedTables,
    scratch: Scratch,
    /// By the names of their real tables.
    shadows: HashMap<TableName, Shadow>,
    /// The data files that have no row which is sought.
    hidden: HashMap<TableName, HashSet<String>>,
    is_checked: bool,
    has_scratch: bool,
}

impl Remote {
    pub fn new(cluster: &Cluster, tables: SharedTables, scratch: &Scratch, stop: &Stop) -> Result<Self> {
        // The cluster may still be at work for a connection that was lost.
        let lost = scratch.renew();
        drop(scratch::remove(tables.borrow().catalog(), &lost));
        let (session, catalog, (shadows, hidden)) =
            (Session::new(cluster, stop)?, cluster.catalog.clone(), Default::default());
        Ok(Self {
            session,
            catalog,
            tables,
            scratch: scratch.clone(),
            shadows,
            hidden,
            is_checked: false,
            has_scratch: false,
        })
    }

    /// Whether the cluster has the same catalog.
    pub fn check(&mut self) -> Result<()> {
        if !self.is_checked {
            self.tables.borrow().catalog().create_namespace(SCRATCH_NAMESPACE)?;
            let sql = format!("SHOW SCHEMAS FROM {} LIKE {}", quote_name(&self.catalog), quote_text(SCRATCH_NAMESPACE));
            if self.rows(&sql)?.is_empty() {
                return Err(Error::config(format!(
                    "Trino's catalog {} is not the one that `catalog` names",
                    self.catalog
                ))
                .hint("for a SQL catalog, `catalog_name` must be its `iceberg.jdbc-catalog.catalog-name`"));
            }
            self.is_checked = true;
        }
        Ok(())
    }

    /// Brings the shadows that a statement names up to date.
    fn get_ready(&mut self, sql: &str) -> Result<()> {
        self.check()?;
        self.has_scratch = true;
        for (real, name) in self.scratch.shadows().into_iter().filter(|(_, shadow)| sql.contains(&shadow.table)) {
            let mut tables = self.tables.borrow_mut();
            let draft = tables.get(&real)?.clone();
            let shadow = self.shadows.remove(&real).map_or_else(|| Shadow::create(tables.catalog(), name), Ok)?;
            let hidden = self.hidden.get(&real).cloned().unwrap_or_default();
            self.shadows.entry(real).or_insert(shadow).publish(tables.catalog(), &draft, &hidden)?;
        }
        Ok(())
    }

    fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut all = Vec::new();
        self.session.run(sql, &mut |_, rows| {
            all.extend(rows.into_iter().map(|row| row.into_iter().map(text_of).collect()));
            Ok(())
        })?;
        Ok(all)
    }

    /// Runs a statement on a table's shadow, and takes its changes into the draft.
    fn change(&mut self, name: &TableName, sql: &str) -> Result<u64> {
        let changed = self.execute(sql, &[])?;
        let (mut tables, shadow) =
            (self.tables.borrow_mut(), self.shadows.get(name).ok_or_else(|| Error::bug("a table has no shadow"))?);
        let mut draft = tables.get(name)?.clone();
        shadow.absorb(tables.catalog(), &mut draft)?;
        tables.drafts.insert(name.clone(), draft);
        Ok(changed)
    }

    pub fn run_script(&mut self, sql: &str) -> Result<()> {
        self.session.execute(sql.trim().trim_end_matches(';')).map(drop)
    }

    /// Compaction changes no row, so it runs on the real table instead of a shadow.
    pub fn compact(&mut self, name: &TableName, paths: &[&str]) -> Result<()> {
        paths.chunks(MOST_PATHS).try_for_each(|paths| {
            let (table, paths) =
                (spelled(&self.catalog, name), Vec::from_iter(paths.iter().map(|path| quote_text(path))).join(", "));
            let sql = format!(
                "ALTER TABLE {table} EXECUTE optimize(file_size_threshold => '1TB') WHERE \"$path\" IN ({paths})"
            );
            self.session.execute(&sql).map(drop)
        })
    }

    /// The stored files that have none of the rows. Only the first column of a key is asked for, to keep the answer short.
    fn files_without(&mut self, name: &TableName, Sought { columns, query, .. }: &Sought) -> Result<HashSet<String>> {
        let draft = self.tables.borrow_mut().get(name)?.clone();
        let (scan, field) = (draft.scan_stored(), draft.schema().named(&columns[0])?);
        let is_plain = |ty: &alluvion_core::Type| ty.is_number() || *ty == alluvion_core::Type::Text;
        let Some((mut wanted, ty)) =
            Wanted::new(field).zip(field.column_type().filter(is_plain)).filter(|_| scan.files() > 1)
        else {
            return Ok(HashSet::new());
        };
        let names = Vec::from_iter((0..columns.len()).map(|at| format!("c{at}"))).join(", ");
        let sql = format!(
            "SELECT DISTINCT {} FROM ({query}) AS s ({names}) LIMIT {}",
            canonical_text("c0", ty),
            Wanted::MOST + 1
        );
        let values: StringArray = self.query(&sql, &[])?.into_iter().flatten().collect();
        let is_whole = values.iter().len() <= Wanted::MOST;
        wanted.add(&(Arc::new(values) as ArrayRef))?;
        Ok(if is_whole { scan.files_without(&[wanted]) } else { HashSet::new() })
    }
}

impl Engine for Remote {
    fn execute(&mut self, sql: &str, _: &[Option<&str>]) -> Result<u64> {
        self.get_ready(sql).and_then(|()| self.session.execute(sql))
    }

    fn query(&mut self, sql: &str, _: &[Option<&str>]) -> Result<Vec<Row>> {
        self.get_ready(sql).and_then(|()| self.rows(sql))
    }

    fn append(&mut self, temporary: &str, batches: Batches<'_>) -> Result<()> {
        let (name, tables) = (self.scratch.temporary(temporary), self.tables.borrow());
        let gone = || Error::transient(format!("somebody has changed {name}"));
        let mut draft = Draft::open(tables.catalog().load(&name)?.ok_or_else(gone)?)?;
        let mut writer = draft.writer()?;
        { batches.stream }.try_for_each(|batch| writer.write(&batch?))?;
        draft.add(writer.finish()?);
        if !draft.is_changed() || draft.prepare(0)?.commit_alone(tables.catalog())? { Ok(()) } else { Err(gone()) }
    }

    fn change_rows(&mut self, name: &TableName, editing: Editing<'_>) -> Result<u64> {
        self.change(name, editing.sql)
    }

    fn refill(&mut self, name: &TableName, columns: &str, reshaped: Draft) -> Result<()> {
        let [table, copy] = [self.scratch.stand_in(name.clone()), self.scratch.temporary("refill")]
            .map(|own| spelled(&self.catalog, &own));
        self.execute(&format!("CREATE TABLE {copy} AS SELECT {columns} FROM {table}"), &[])?;
        self.tables.borrow_mut().drafts.insert(name.clone(), reshaped);
        self.change(name, &format!("INSERT INTO {table} SELECT * FROM {copy}"))?;
        self.execute(&format!("DROP TABLE {copy}"), &[]).map(drop)
    }

    fn seek(&mut self, sought: &[Sought]) -> Result<()> {
        self.hidden.clear();
        for own in sought {
            let name = in_catalog(&own.table);
            let files = self.files_without(&name, own)?;
            self.hidden.insert(name, files);
        }
        Ok(())
    }

    fn end_transaction(&mut self) -> Result<()> {
        (self.shadows, self.hidden) = Default::default();
        let prefix = self.scratch.renew();
        if std::mem::take(&mut self.has_scratch) {
            scratch::remove(self.tables.borrow().catalog(), &prefix)
        } else {
            Ok(())
        }
    }
}
