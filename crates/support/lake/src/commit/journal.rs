//! Commits several tables together in a catalog that changes one at a time.
//!
//! All their updates are first stored as the one snapshot of a table without rows. That is the commit. Then each table gets
//! its updates, along with the commit's number, so any writer can tell what is missing and complete it. The next commit can be
//! stored only by a writer that has seen this one complete.

use std::cell::RefCell;
use std::collections::HashSet;

use alluvion_core::{Class, Context, Error, Result, TableName, Type};
use serde::{Deserialize, Serialize};

use super::snapshot::{next_snapshot, write_manifests};
use super::usual_properties;
use crate::catalog::TableCommit;
use crate::names::FileNames;
use crate::spec::{Metadata, Requirement, Schema, Snapshot, Update};
use crate::{Catalog, Draft, Table};

/// The key of the journal's summary that holds the steps.
const STEPS_KEY: &str = "alluvion.steps";
/// The property of a table with the journal's UUID and the number of the last commit that it has had.
const NUMBER_KEY: &str = "alluvion.commit";
const MOST_TRIES: usize = 20;

pub struct Journal {
    name: TableName,
    /// The last commit that this process has seen complete.
    finished: RefCell<Option<Number>>,
    /// The tables that have let this process commit.
    allowed: RefCell<HashSet<TableName>>,
}

#[derive(Clone, PartialEq)]
struct Number {
    journal: String,
    sequence: i64,
}

/// One table's part of a commit. Stored in the journal, so its format must stay readable.
#[derive(Serialize, Deserialize)]
struct Step {
    table: TableName,
    /// The snapshot on which its updates build.
    base: Option<Snapshot>,
    requirements: Vec<Requirement>,
    updates: Vec<Update>,
}

impl Number {
    fn update(&self) -> Update {
        Update::SetProperties {
            updates: [(NUMBER_KEY.to_owned(), format!("{} {}", self.journal, self.sequence))].into(),
        }
    }

    fn is_in(&self, table: &Table) -> bool {
        let last =
            table.metadata.property(NUMBER_KEY).and_then(|own| own.strip_prefix(&self.journal)?.trim().parse().ok());
        last >= Some(self.sequence)
    }
}

impl Journal {
    pub fn new(name: TableName) -> Self {
        Self { name, finished: RefCell::default(), allowed: RefCell::default() }
    }

    /// Completes the last commit if it is unfinished, and returns the journal's table, if there is one.
    pub fn finish(&self, catalog: &dyn Catalog) -> Result<Option<Table>> {
        let Some(journal) = catalog.load(&self.name)? else { return Ok(None) };
        let Some(snapshot) = journal.metadata.snapshot() else { return Ok(Some(journal)) };
        let number = Number { journal: journal.metadata.table_uuid.clone(), sequence: snapshot.sequence_number };
        if self.finished.borrow().as_ref() != Some(&number) {
            let steps = snapshot.summary.get(STEPS_KEY).map(|json| serde_json::from_str::<Vec<Step>>(json)).transpose();
            let steps =
                steps.map_err(|error| self.stuck(Error::conflict(format!("{} cannot be read: {error}", self.name))))?;
            for step in steps.iter().flatten() {
                let applied = self
                    .apply(catalog, step, &number)
                    .map_err(|error| if error.class == Class::System { self.stuck(error) } else { error });
                applied.within(|| format!("cannot complete the last commit in {}", step.table))?;
            }
            self.finished.replace(Some(number));
        }
        Ok(Some(journal))
    }

    fn stuck(&self, error: Error) -> Error {
        error.hint(format!(
            "if that cannot be fixed, abandon the commit: drop the table {} in the catalog, and run with --full-refresh",
            self.name
        ))
    }

    pub fn commit(&self, catalog: &dyn Catalog, turn: Option<Table>, commits: &[TableCommit]) -> Result<bool> {
        let journal = match turn {
            Some(journal) => journal,
            None => match catalog.create(
                &self.name,
                &Schema::of(&[("unused".to_owned(), Type::Text)]),
                usual_properties(),
            )? {
                journal if journal.metadata.snapshot().is_some() => return Ok(false),
                journal => journal,
            },
        };
        // A table that refuses its updates would block all later commits, so test with an empty commit first.
        for TableCommit { base, .. } in commits.iter().filter(|own| own.base.name.schema != self.name.schema) {
            if !self.allowed.borrow().contains(&base.name) {
                catalog.commit(&[TableCommit {
                    base: base.clone(),
                    updates: vec![Update::SetProperties { updates: Default::default() }],
                }])?;
                self.allowed.borrow_mut().insert(base.name.clone());
            }
        }
        let step = |TableCommit { base, updates }: &TableCommit| Step {
            table: base.name.clone(),
            base: base.metadata.snapshot().cloned(),
            requirements: base.metadata.requirements(),
            updates: updates.clone(),
        };
        let steps = Vec::from_iter(commits.iter().map(step));
        let Some(number) = Self::store(catalog, journal, &steps)? else { return Ok(false) };
        for (at, (step, TableCommit { base, updates })) in steps.iter().zip(commits).enumerate() {
            let commit = TableCommit { base: base.clone(), updates: [updates.clone(), vec![number.update()]].concat() };
            match catalog.commit(&[commit]) {
                Ok(true) => {}
                Ok(false) => self.apply(catalog, step, &number)?,
                Err(error) => {
                    // While no table has changed, the commit can be taken back.
                    if at == 0 && error.class == Class::System {
                        drop(self.withdraw(catalog, step, &number));
                    }
                    return Err(error);
                }
            }
        }
        self.finished.replace(Some(number));
        Ok(true)
    }

    /// None if another writer was quicker.
    fn store(catalog: &dyn Catalog, journal: Table, steps: &[Step]) -> Result<Option<Number>> {
        let names = FileNames::new(&journal);
        let mut snapshot = next_snapshot(&journal.metadata, &names, "append");
        snapshot
            .summary
            .insert(STEPS_KEY.to_owned(), serde_json::to_string(steps).map_err(|error| Error::bug(error.to_string()))?);
        match journal.metadata.snapshot() {
            Some(earlier) => snapshot.manifest_list.clone_from(&earlier.manifest_list),
            None => {
                drop(write_manifests(&journal.storage, &names, &journal.metadata, &snapshot, Vec::new(), Vec::new())?)
            }
        }
        let number = Number { journal: journal.metadata.table_uuid.clone(), sequence: snapshot.sequence_number };
        let expiry = journal.metadata.snapshot_id().map(|id| Update::RemoveSnapshots { snapshot_ids: vec![id] });
        let updates = journal.metadata.advancing_to(snapshot).into_iter().chain(expiry).collect();
        Ok(catalog.commit(&[TableCommit { base: journal, updates }])?.then_some(number))
    }

    fn withdraw(&self, catalog: &dyn Catalog, first: &Step, number: &Number) -> Result<()> {
        let is_untouched = catalog.load(&first.table)?.is_some_and(|table| !number.is_in(&table));
        let journal = catalog
            .load(&self.name)?
            .filter(|journal| is_untouched && journal.metadata.last_sequence_number == number.sequence);
        journal.map_or(Ok(()), |journal| Self::store(catalog, journal, &[]).map(drop))
    }

    fn apply(&self, catalog: &dyn Catalog, step: &Step, number: &Number) -> Result<()> {
        for _ in 0..MOST_TRIES {
            let is_due = |table: &Table| {
                step.requirements.first() == table.metadata.requirements().first() && !number.is_in(table)
            };
            let Some(table) = catalog.load(&step.table)?.filter(is_due) else { return Ok(()) };
            if let Some(snapshot) = step.snapshot()
                && !table.storage.exists(&snapshot.manifest_list)?
            {
                return Err(self.stuck(Error::conflict("its files have been removed")));
            }
            let is_next = step.snapshot().is_none_or(|own| own.sequence_number > table.metadata.last_sequence_number);
            let mut commit = match table.metadata.requirements() == step.requirements && is_next {
                true => TableCommit { base: table, updates: step.updates.clone() },
                false => step
                    .rebased(table)?
                    .ok_or_else(|| self.stuck(Error::conflict("somebody has altered the table since")))?,
            };
            commit.updates.push(number.update());
            if catalog.commit(&[commit])? {
                return Ok(());
            }
        }
        Err(Error::transient(format!("other writers committed first {MOST_TRIES} times")))
    }
}

impl Step {
    fn snapshot(&self) -> Option<&Snapshot> {
        self.updates
            .iter()
            .find_map(|update| if let Update::AddSnapshot { snapshot } = update { Some(snapshot) } else { None })
    }

    /// Rebases the step onto a table that another program has written since. The commit is already final, so a row that
    /// is gone is no reason to fail.
    fn rebased(&self, current: Table) -> Result<Option<TableCommit>> {
        let mut earlier = Metadata::clone(&current.metadata);
        earlier.current_snapshot_id = self.base.as_ref().map(|base| base.snapshot_id);
        earlier.snapshots.extend(self.base.clone());
        let is_reshaping =
            |update: &Update| matches!(update, Update::SetCurrentSchema { .. } | Update::SetDefaultSpec { .. });
        if self.updates.iter().any(is_reshaping) && earlier.requirements() != self.requirements {
            return Ok(None);
        }
        let base = Table { metadata: earlier.into(), ..current.clone() };
        let mut draft = Draft::open(base.clone())?;
        if let Some(snapshot) = self.snapshot() {
            let known: HashSet<String> = draft.stored.deletes.iter().map(|entry| entry.file.path.clone()).collect();
            draft.absorb(
                &Draft::of(base.clone(), base.contents_of(Some(snapshot))?)?,
                &HashSet::new(),
                &known,
                |file| Ok(file.clone()),
            )?;
        }
        draft.take_shape(&self.updates)?;
        // A commit that had no delete file gets none, since the table's readers may not take them.
        let had_deletes = self.snapshot().is_some_and(|own| own.summary.contains_key("added-delete-files"));
        let rewrites_below = if had_deletes { 0 } else { u64::MAX };
        draft.carry_to(current, u64::MAX)?.map(|(draft, _)| Ok(draft.prepare(rewrites_below)?.commit)).transpose()
    }
}
