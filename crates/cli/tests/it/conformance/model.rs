//! What modes, deletes and nested data must do to the tables, said as plainly as possible. It follows the manual, and
//! shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::{Deletes, Extract, Mode, SystemColumns, Unchanged};
use serde_json::Value;

use super::script::{Case, Entry, PARTS, ROOT};
use super::versions::History;

/// A row's table, and its path: the root's label, then the key or else the index of each element on the way to it.
pub type Address = (String, String);

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// The columns that are not null, as text. Indexes are named as under `system_columns: sync`.
    pub values: BTreeMap<String, String>,
    pub is_flagged: bool,
    /// The number of the job that wrote the row; none where there is no column for it.
    pub job: Option<usize>,
}

/// A root row with all its descendants.
pub type Family = BTreeMap<Address, Row>;

#[derive(Clone)]
pub struct Model {
    case: Case,
    /// The destination can change a row that it has written.
    updates_rows: bool,
    families: BTreeMap<String, Family>,
    /// In their place, under `mode: history`.
    history: History,
    /// Under `unchanged: keep`, the record that each family was last written from, if it was only one.
    written: BTreeMap<String, Value>,
    /// The families before a replace.
    replaced: BTreeMap<String, Family>,
    /// How many records all jobs have rejected.
    pub rejected: usize,
    job: Option<usize>,
    /// The keys that the current job has read, in good records or bad.
    extracted: BTreeSet<String>,
    has_unreadable_key: bool,
    rejected_before: usize,
}

impl Model {
    pub fn new(case: Case, updates_rows: bool) -> Self {
        let (families, written, replaced, extracted, has_unreadable_key) = Default::default();
        let (rejected, rejected_before, job) = (0, 0, None);
        Self {
            case,
            updates_rows,
            families,
            history: History::default(),
            written,
            replaced,
            rejected,
            job,
            extracted,
            has_unreadable_key,
            rejected_before,
        }
    }

    fn keeps(&self, mode: Mode) -> bool {
        self.updates_rows && (self.case.unchanged, self.case.mode) == (Unchanged::Keep, mode)
    }

    pub fn rows(&self) -> Vec<(Address, Row)> {
        if self.case.mode == Mode::History {
            return self.history.rows(self.case.has_flag());
        }
        self.families.values().flatten().map(|(address, row)| (address.clone(), row.clone())).collect()
    }

    pub fn begin_job(&mut self, number: usize) {
        let has_job_column = matches!(self.case.system_columns, SystemColumns::Sync | SystemColumns::Celigo);
        self.job = has_job_column.then_some(number);
        self.history.job = number;
        self.extracted.clear();
        (self.has_unreadable_key, self.rejected_before) = (false, self.rejected);
        if self.case.mode == Mode::Replace {
            self.replaced = std::mem::take(&mut self.families);
        }
    }

    /// Applies the entries that commit together.
    pub fn step(&mut self, entries: &[Entry]) {
        let mut versions: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
        for entry in entries {
            match entry {
                Entry::Record(record) => {
                    versions.entry(text(&record[self.case.root_label()])).or_default().push(record)
                }
                Entry::Bad { key, .. } => {
                    self.rejected += 1;
                    self.has_unreadable_key |= key.is_none();
                    self.extracted.extend(key.clone());
                }
                Entry::BlockEnd | Entry::Checkpoint => {}
            }
        }
        for (label, mut versions) in versions {
            if self.case.has_cursor {
                versions.sort_by_key(|record| record["version"].as_i64());
            }
            // A delete acts on the version before it, whether that came in this job or in an earlier one. In files it
            // takes that version's place.
            let delete = versions.last().filter(|record| self.is_delete(record));
            let newest = versions.iter().rfind(|record| !self.is_delete(record));
            self.extracted.insert(label.clone());
            if self.case.mode == Mode::History {
                let delete = delete.filter(|_| self.case.deletes != Deletes::Ignore);
                delete.or(newest).into_iter().for_each(|last| self.add_to_history(&label, last));
                continue;
            }
            if self.keeps(Mode::Merge) && self.is_as_stored(&label, newest.copied(), delete.copied()) {
                continue;
            }
            if let Some(newest) = newest.filter(|_| self.updates_rows || delete.is_none()) {
                self.upsert(&label, newest);
            }
            if let Some(delete) = delete {
                self.delete(&label, delete);
            }
        }
    }

    fn add_to_history(&mut self, label: &str, record: &Value) {
        let is_known = self.written.insert(label.to_owned(), record.clone()).as_ref() == Some(record);
        if self.is_delete(record) {
            self.history.delete(label, self.family_of(label, record), self.job);
        } else if !(self.keeps(Mode::History) && is_known && self.history.current(label).is_some()) {
            self.history.upsert(label, self.family_of(label, record));
        }
    }

    /// If not, the record is noted as written.
    fn is_as_stored(&mut self, label: &str, newest: Option<&Value>, delete: Option<&Value>) -> bool {
        let record = match (newest, delete.filter(|_| self.case.deletes != Deletes::Ignore)) {
            (None, None) => return true,
            (Some(only), None) | (None, Some(only)) => only,
            (Some(_), Some(_)) => &Value::Null,
        };
        let root = self.families.get(label).and_then(|family| family.get(&(ROOT.to_owned(), label.to_owned())));
        let is_there = root.is_some_and(|root| root.is_flagged == self.is_delete(record));
        self.written.insert(label.to_owned(), record.clone()).as_ref() == Some(record) && is_there && !record.is_null()
    }

    /// Ends a job whose source has confirmed that the extract is complete.
    pub fn sweep(&mut self) {
        let values = |families: &BTreeMap<String, Family>| -> Vec<(Address, Row)> {
            families.values().flatten().map(|(at, row)| (at.clone(), Row { job: None, ..row.clone() })).collect()
        };
        if self.keeps(Mode::Replace) && values(&self.families) == values(&self.replaced) {
            self.families = self.replaced.clone();
        }
        if !matches!(self.case.mode, Mode::Merge | Mode::History)
            || self.case.extract != Extract::Full
            || self.has_unreadable_key
        {
            return;
        }
        if self.rejected == self.rejected_before && self.case.deletes != Deletes::Ignore {
            self.written.retain(|key, _| self.extracted.contains(key));
        }
        for label in self.history.labels() {
            if !self.extracted.contains(&label) && self.case.deletes != Deletes::Ignore {
                self.history.delete(&label, Family::new(), self.job);
            }
        }
        for (_, family) in self.families.iter_mut().filter(|(key, _)| !self.extracted.contains(*key)) {
            match self.case.deletes {
                Deletes::Soft => flag_live_rows(family, self.job),
                Deletes::Hard => family.clear(),
                Deletes::Ignore => {}
            }
        }
    }

    /// A replace has no earlier row to leave as it is, so it ignores a delete by loading the record like any other.
    fn is_delete(&self, record: &Value) -> bool {
        let is_flagged = record["gone"] == true || record["gone"].is_string();
        is_flagged && (self.case.mode, self.case.deletes) != (Mode::Replace, Deletes::Ignore)
    }

    fn upsert(&mut self, label: &str, record: &Value) {
        let new = self.family_of(label, record);
        let family = self.families.entry(label.to_owned()).or_default();
        match self.case.deletes {
            Deletes::Soft => flag_live_rows(family, self.job),
            Deletes::Hard | Deletes::Ignore => family.clear(),
        }
        family.extend(new);
    }

    fn delete(&mut self, label: &str, record: &Value) {
        let deletes = match (self.case.mode, self.case.system_columns) {
            (Mode::Append, SystemColumns::None) => Deletes::Ignore,
            (Mode::Append, _) => Deletes::Soft,
            _ => self.case.deletes,
        };
        let carried = self.family_of(label, record);
        let family = self.families.entry(label.to_owned()).or_default();
        match deletes {
            Deletes::Soft => {
                flag_live_rows(family, self.job);
                for (address, row) in carried {
                    let stored = family.entry(address).or_default();
                    stored.values.extend(row.values);
                    (stored.is_flagged, stored.job) = (true, self.job);
                }
            }
            Deletes::Hard => family.clear(),
            Deletes::Ignore => {}
        }
    }

    fn family_of(&self, label: &str, record: &Value) -> Family {
        let mut family = Family::new();
        self.add_row(&mut family, (ROOT.to_owned(), label.to_owned()), record, &[]);
        family
    }

    /// `indexes` are the positions of the elements on the way to this one, and its own.
    fn add_row(&self, family: &mut Family, (table, path): Address, element: &Value, indexes: &[usize]) {
        let mut row = Row { job: self.job, ..Row::default() };
        row.values.extend(indexes.last().map(|index| ("_sync_index".to_owned(), index.to_string())));
        if table == PARTS {
            row.values.insert("items__sync_index".to_owned(), indexes[0].to_string());
        }
        for (column, value) in columns(element) {
            let Value::Array(elements) = value else {
                row.values.insert(column, text(value));
                continue;
            };
            let child = format!("{table}__{column}");
            for (index, element) in elements.iter().enumerate() {
                let label = self.case.child_key(&child).map_or(index.to_string(), |key| text(&element[key]));
                let address = (child.clone(), format!("{path}/{label}"));
                self.add_row(family, address, element, &[indexes, &[index]].concat());
            }
        }
        family.insert((table, path), row);
    }
}

/// The scalars and arrays in a record or an element, by the names that they get.
fn columns(element: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    match element {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                if value.is_object() {
                    found.extend(columns(value).into_iter().map(|(inner, value)| (format!("{name}__{inner}"), value)));
                } else {
                    found.push((name.clone(), value));
                }
            }
        }
        scalar => found.push(("value".to_owned(), scalar)),
    }
    found
}

fn flag_live_rows(family: &mut Family, job: Option<usize>) {
    for row in family.values_mut().filter(|row| !row.is_flagged) {
        (row.is_flagged, row.job) = (true, job);
    }
}

/// The canonical text, in which `1`, `1.0` and `"1"` are the same.
fn text(scalar: &Value) -> String {
    match scalar {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap().to_string(),
        other => other.to_string(),
    }
}
