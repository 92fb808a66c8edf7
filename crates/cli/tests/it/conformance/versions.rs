//! The model of `mode: history`, and what must hold of any history. A time is named by the job that started at it.

use std::collections::BTreeMap;

use super::model::{Address, Family, Row};
use super::script::ROOT;

pub const VERSION: &str = "_sync_version";
pub const FROM: &str = "_sync_valid_from";
pub const TO: &str = "_sync_valid_to";

#[derive(Clone)]
struct Version {
    family: Family,
    from: usize,
    to: Option<usize>,
    is_deleted: bool,
}

#[derive(Clone, Default)]
pub struct History {
    keys: BTreeMap<String, Vec<Version>>,
    pub job: usize,
}

impl History {
    pub fn current(&self, label: &str) -> Option<&Family> {
        self.keys.get(label)?.last().filter(|last| last.to.is_none()).map(|last| &last.family)
    }

    pub fn labels(&self) -> Vec<String> {
        self.keys.keys().cloned().collect()
    }

    pub fn upsert(&mut self, label: &str, family: Family) {
        let versions = self.keys.entry(label.to_owned()).or_default();
        match versions.last_mut().filter(|last| last.to.is_none()) {
            Some(current) if values(&current.family) == values(&family) => return current.family = family,
            Some(current) => current.to = Some(self.job),
            None => {}
        }
        versions.push(Version { family, from: self.job, to: None, is_deleted: false });
    }

    /// What the delete carries is stored only for a key that has never had a version. `stamp` is the job's id.
    pub fn delete(&mut self, label: &str, carried: Family, stamp: Option<usize>) {
        let versions = self.keys.entry(label.to_owned()).or_default();
        if versions.is_empty() {
            versions.push(Version { family: carried, from: self.job, to: None, is_deleted: false });
        }
        if let Some(current) = versions.last_mut().filter(|last| last.to.is_none()) {
            (current.to, current.is_deleted) = (Some(self.job), true);
            current.family.values_mut().for_each(|row| row.job = stamp);
        }
    }

    pub fn rows(&self, has_flag: bool) -> Vec<(Address, Row)> {
        let mut rows = Vec::new();
        for (number, version) in self.keys.values().flat_map(|versions| (1..).zip(versions)) {
            for (address, row) in &version.family {
                let mut row = Row { is_flagged: version.is_deleted && has_flag, ..row.clone() };
                let own = [(VERSION, Some(number)), (FROM, Some(version.from)), (TO, version.to)];
                row.values
                    .extend(own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_string()))));
                rows.push((address.clone(), row));
            }
        }
        rows
    }
}

fn values(family: &Family) -> Vec<(&Address, &BTreeMap<String, String>)> {
    family.iter().map(|(address, row)| (address, &row.values)).collect()
}

/// The values of the rows that were valid once this job was over, by the condition that the manual gives.
pub fn as_of(rows: &[(Address, Row)], job: usize) -> Vec<(Address, BTreeMap<String, String>)> {
    let mut valid = Vec::new();
    for (address, row) in rows {
        let mut values = row.values.clone();
        let [_, from, to] =
            [VERSION, FROM, TO].map(|name| values.remove(name).map(|number| number.parse::<usize>().unwrap()));
        if from.unwrap() <= job && to.is_none_or(|to| job < to) {
            valid.push((address.clone(), values));
        }
    }
    valid.sort();
    valid
}

/// For rows that still have their times in microseconds. Without a flag, any version may be a deleted one.
pub fn check_ranges(rows: &[(Address, Row)], has_flag: bool) {
    let range =
        |row: &Row| [VERSION, FROM, TO].map(|name| row.values.get(name).map(|number| number.parse::<i64>().unwrap()));
    let mut roots: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for ((_, label), row) in rows.iter().filter(|((table, _), _)| table == ROOT) {
        roots.entry(label).or_default().push((range(row), row.is_flagged || !has_flag));
    }
    for (label, versions) in &mut roots {
        versions.sort();
        for (at, &([number, from, to], may_be_deleted)) in versions.iter().enumerate() {
            assert_eq!(number, Some(at as i64 + 1), "the versions of {label}");
            assert!(to.is_none() || from <= to, "a version of {label} ends before it begins");
            match versions.get(at + 1).map(|([_, next, _], _)| *next) {
                Some(next) if may_be_deleted => assert!(to.is_some() && to <= next, "versions of {label} overlap"),
                Some(next) => assert_eq!(to, next, "versions of {label} overlap or leave a gap"),
                None => assert!(to.is_none() || may_be_deleted, "{label} has no current version, and is not deleted"),
            }
        }
    }
    for ((_, path), row) in rows {
        let root = &roots[path.split('/').next().unwrap()];
        assert!(root.iter().any(|(own, _)| *own == range(row)), "{path} has the range of no version of its root");
    }
}
