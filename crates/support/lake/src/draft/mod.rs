//! A table with changes that only their writer sees. New files are in the store already, and no snapshot names them.

mod rebase;
mod shape;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use alluvion_core::{Error, Result};

use crate::names::FileNames;
use crate::read::{Scan, Stored, Task};
use crate::spec::{DataFile, PartitionKey, PartitionSpec, Schema};
use crate::table::Contents;
use crate::{RowSet, RowWriter, Table};

#[derive(Clone)]
pub struct Draft {
    pub(crate) stored: Arc<Stored>,
    /// By their numbers: the stored data files, and then the new ones.
    pub(crate) files: Vec<Arc<DataFile>>,
    pub(crate) removed: BTreeSet<u32>,
    pub(crate) deleted: RowSet,
    /// The indexes of the stored delete files whose positions are now in `deleted`.
    pub(crate) merged_deletes: BTreeSet<usize>,
    pub(crate) is_emptied: bool,
    pub(crate) names: FileNames,
    schema: Schema,
    last_column_id: i32,
    spec: PartitionSpec,
    /// The properties to change. None removes a property.
    properties: BTreeMap<String, Option<String>>,
}

impl Draft {
    pub fn open(table: Table) -> Result<Self> {
        let contents = table.contents()?;
        Self::of(table, contents)
    }

    /// A draft that reads no manifests, for looking only at the table's shape.
    pub fn without_files(table: Table) -> Result<Self> {
        Self::of(table, Contents::default())
    }

    pub(crate) fn of(table: Table, contents: Contents) -> Result<Self> {
        let names = FileNames::new(&table);
        let (metadata, stored) = (Arc::clone(&table.metadata), Arc::new(Stored::new(table, contents)));
        Ok(Self {
            files: stored.data.iter().map(|entry| Arc::clone(&entry.file)).collect(),
            stored,
            removed: BTreeSet::new(),
            deleted: RowSet::default(),
            merged_deletes: BTreeSet::new(),
            is_emptied: false,
            names,
            schema: metadata.schema(),
            last_column_id: metadata.last_column_id,
            spec: metadata.spec(metadata.default_spec_id)?.clone(),
            properties: BTreeMap::new(),
        })
    }

    /// The table before the changes.
    pub fn table(&self) -> &Table {
        &self.stored.table
    }

    pub fn is_changed(&self) -> bool {
        self.changes_rows() || !self.shape_updates().is_empty() || !self.property_updates().is_empty()
    }

    pub(crate) fn changes_rows(&self) -> bool {
        self.files.len() > self.stored.data.len()
            || !self.removed.is_empty()
            || !self.deleted.is_empty()
            || !self.merged_deletes.is_empty()
    }

    pub(crate) fn is_stored(&self, number: u32) -> bool {
        (number as usize) < self.stored.data.len()
    }

    pub(crate) fn live_files(&self) -> impl Iterator<Item = (u32, &Arc<DataFile>)> {
        (0..).zip(&self.files).filter(|(number, _)| !self.removed.contains(number))
    }

    pub(crate) fn numbers(&self) -> HashMap<&str, u32> {
        self.live_files().map(|(number, file)| (file.path.as_str(), number)).collect()
    }

    /// The files that it has added, also those that it has removed again.
    pub fn new_files(&self) -> &[Arc<DataFile>] {
        &self.files[self.stored.data.len()..]
    }

    pub fn changed_partitions(&self) -> BTreeSet<(i32, PartitionKey)> {
        let touched = self.deleted.0.keys().chain(&self.removed).map(|number| &self.files[*number as usize]);
        touched.chain(self.new_files()).map(|file| (file.spec_id, file.partition.clone())).collect()
    }

    pub fn scan(&self) -> Scan {
        self.scan_files(self.live_files().map(|(number, _)| number), None)
    }

    pub fn scan_rows(&self, rows: &RowSet) -> Scan {
        self.scan_files(rows.0.keys().copied(), Some(rows))
    }

    /// Scans all new rows, and of the stored rows only `rows`.
    pub fn scan_new_and(&self, rows: &RowSet) -> Scan {
        let mut scan = self.scan_files(rows.0.keys().copied().filter(|number| self.is_stored(*number)), Some(rows));
        scan.tasks.extend(self.scan_files(self.stored.data.len() as u32..self.files.len() as u32, None).tasks);
        scan
    }

    /// Only the stored rows.
    pub fn scan_stored(&self) -> Scan {
        self.scan_files(0..self.stored.data.len() as u32, None)
    }

    pub(crate) fn scan_files(&self, numbers: impl Iterator<Item = u32>, wanted: Option<&RowSet>) -> Scan {
        let task = |number: u32| {
            let (file, of) =
                (Arc::clone(self.files.get(number as usize)?), |rows: &RowSet| rows.0.get(&number).cloned());
            Some(Task { number, file, wanted: wanted.and_then(of), deleted: of(&self.deleted).unwrap_or_default() })
        };
        Scan {
            stored: Arc::clone(&self.stored),
            tasks: numbers.filter(|number| !self.removed.contains(number)).filter_map(task).collect(),
        }
    }

    pub fn writer(&self) -> Result<RowWriter> {
        self.check_writable()?;
        RowWriter::new(&self.table().storage, &self.names, &self.schema, &self.spec)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let Table { name, metadata, .. } = self.table();
        if metadata.format_version == 2 {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "{name} has Iceberg's format {}, and Alluvion writes format 2",
            metadata.format_version
        ))
        .hint("set its property `format-version` to 2"))
    }

    pub fn add(&mut self, files: impl IntoIterator<Item = impl Into<Arc<DataFile>>>) {
        self.files.extend(files.into_iter().map(Into::into));
    }

    pub fn delete(&mut self, rows: &RowSet) {
        rows.0.iter().for_each(|(number, positions)| self.deleted.add(*number, positions));
    }

    pub(crate) fn remove_file(&mut self, number: u32) {
        self.removed.insert(number);
        self.deleted.0.remove(&number);
    }

    pub fn delete_all(&mut self) {
        (self.removed, self.deleted, self.is_emptied) =
            ((0..self.files.len() as u32).collect(), RowSet::default(), true);
    }

    /// Puts the live rows of these files into new ones.
    pub(crate) fn rewrite(&mut self, numbers: &[u32]) -> Result<()> {
        let mut writer = self.writer()?;
        self.scan_files(numbers.iter().copied(), None)
            .for_each(&self.schema.fields, |batch, _| writer.write(&batch))?;
        numbers.iter().for_each(|number| self.remove_file(*number));
        self.add(writer.finish()?);
        Ok(())
    }

    /// Removes the new files of a draft that will certainly never be committed.
    pub fn discard(&self) -> Result<()> {
        self.table().storage.remove(self.new_files().iter().map(|file| file.path.as_str()))
    }
}
