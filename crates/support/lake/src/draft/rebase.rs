//! Carries changes from one version of a table to another.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use alluvion_core::{Error, Result};
use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;

use super::Draft;
use crate::names::is_load;
use crate::read::Scan;
use crate::spec::{DataFile, Field};
use crate::{RowSet, Table};

/// The most rows to find again by hash, in memory. With more, redoing the work is as quick.
const MOST_MOVED_ROWS: u64 = 1_000_000;

impl Draft {
    /// The same changes to the table as it is now. None if they have to be worked out again, since its rows or its shape
    /// have changed in a way that matters to them.
    pub fn rebase(&self, current: Table) -> Result<Option<Self>> {
        let since = current.metadata.snapshots_since(self.table().metadata.snapshot_id());
        // Once another Alluvion load has committed, this draft's files count as orphans and may be removed.
        if since.is_none_or(|since| since.into_iter().any(is_load)) {
            return Ok(None);
        }
        Ok(self.carry_to(current, MOST_MOVED_ROWS)?.filter(|(_, is_exact)| *is_exact).map(|(draft, _)| draft))
    }

    /// Applies the draft's changes to the current table. Also returns whether every row to delete was still there, and
    /// no row was added to a table that the draft empties.
    pub(crate) fn carry_to(&self, current: Table, most_moved: u64) -> Result<Option<(Self, bool)>> {
        let (base, now) = (&self.table().metadata, &current.metadata);
        let shape_of = |own: &crate::spec::Metadata| (own.current_schema_id, own.last_column_id, own.default_spec_id);
        let reshapes = !self.shape_updates().is_empty();
        if base.table_uuid != now.table_uuid || (reshapes && shape_of(base) != shape_of(now)) {
            return Ok(None);
        }
        let is_only_compacted =
            now.snapshots_since(base.snapshot_id()).is_some_and(|since| since.iter().all(|own| own.is_compaction()));
        let mut next = Self { names: self.names.clone(), properties: self.properties.clone(), ..Self::open(current)? };
        if reshapes {
            (next.schema, next.last_column_id, next.spec) =
                (self.schema.clone(), self.last_column_id, self.spec.clone());
        }
        let is_exact = if self.is_emptied && is_only_compacted {
            next.delete_all();
            true
        } else {
            let Some(is_exact) = self.carry_deletes(&mut next, most_moved)? else { return Ok(None) };
            is_exact && !self.is_emptied
        };
        for number in self.stored.data.len() as u32..self.files.len() as u32 {
            let own = next.files.len() as u32;
            next.files.push(self.files[number as usize].clone());
            next.removed.extend(self.removed.contains(&number).then_some(own));
            self.deleted.0.get(&number).into_iter().for_each(|positions| next.deleted.add(own, positions));
        }
        Ok(Some((next, is_exact)))
    }

    fn carry_deletes(&self, next: &mut Self, most_moved: u64) -> Result<Option<bool>> {
        let (before, numbers) = (Self::of_stored(self), next.numbers());
        let whole = before.scan_files(self.removed.iter().copied().filter(|number| self.is_stored(*number)), None);
        let (mut deleted, mut moved, mut is_exact) = (RowSet::default(), RowSet::default(), true);
        for task in whole.tasks.iter().chain(&before.scan_rows(&self.deleted).tasks) {
            let positions = whole.positions(task)?;
            match numbers.get(task.file.path.as_str()) {
                Some(&number) => {
                    is_exact &= next.stored.deleted(number)?.is_disjoint(&positions);
                    deleted.add(number, &positions);
                }
                None => moved.add(task.number, &positions),
            }
        }
        if moved.len() > most_moved {
            return Ok(None);
        }
        let known = before.numbers();
        let newer = numbers
            .iter()
            .filter(|(path, _)| !moved.is_empty() && !known.contains_key(*path))
            .map(|(_, number)| *number);
        is_exact &=
            find_again(&before.scan_rows(&moved), &next.scan_files(newer, None), &before.schema.fields, &mut deleted)?;
        next.delete(&deleted);
        Ok(Some(is_exact))
    }

    /// Without the draft's changes.
    fn of_stored(draft: &Self) -> Self {
        let files = draft.files[..draft.stored.data.len()].to_vec();
        Self {
            files,
            removed: Default::default(),
            deleted: RowSet::default(),
            schema: draft.table().metadata.schema(),
            ..draft.clone()
        }
    }

    /// Applies to this draft the changes made in `after`, a table that began with this draft's data files, except the
    /// `hidden` ones, and with `known_deletes`. `take` adopts one of its new data files.
    pub(crate) fn absorb(
        &mut self,
        after: &Self,
        hidden: &HashSet<String>,
        known_deletes: &HashSet<String>,
        take: impl Fn(&DataFile) -> Result<DataFile>,
    ) -> Result<()> {
        let (own, theirs) = (self.clone(), after.numbers());
        let known = own.numbers();
        known
            .iter()
            .filter(|(path, _)| !theirs.contains_key(*path) && !hidden.contains(**path))
            .for_each(|(_, number)| self.remove_file(*number));
        self.is_emptied |= !known.is_empty() && self.live_files().next().is_none();
        let mut numbers = HashMap::new();
        for (number, file) in after.live_files() {
            numbers.insert(number, known.get(file.path.as_str()).copied().unwrap_or(self.files.len() as u32));
            if !known.contains_key(file.path.as_str()) {
                self.add([take(file)?]);
            }
        }
        for at in
            (0..after.stored.deletes.len()).filter(|at| !known_deletes.contains(&after.stored.deletes[*at].file.path))
        {
            for (number, positions) in after.stored.positions_in(at, &theirs)? {
                self.deleted.add(numbers[&number], &positions);
            }
        }
        Ok(())
    }
}

/// Adds to `found` one row of `newer` for each equal row of `sought`. Returns whether all were found.
fn find_again(sought: &Scan, newer: &Scan, fields: &[Field], found: &mut RowSet) -> Result<bool> {
    let mut missing: HashMap<u128, u32> = HashMap::new();
    sought.for_each(fields, |batch, _| {
        row_hashes(&batch).map(|hashes| hashes.into_iter().for_each(|hash| *missing.entry(hash).or_default() += 1))
    })?;
    newer.for_each(fields, |batch, addresses| {
        for (hash, address) in row_hashes(&batch)?.iter().zip(addresses.values()) {
            if let Some(copies) = missing.get_mut(hash).filter(|copies| **copies > 0) {
                *copies -= 1;
                found.insert(*address);
            }
        }
        Ok(())
    })?;
    Ok(missing.values().all(|copies| *copies == 0))
}

fn row_hashes(batch: &RecordBatch) -> Result<Vec<u128>> {
    // Hash times as integers, since an infinite time cannot be formatted.
    let plain = |column: &arrow_array::ArrayRef| {
        if column.data_type().is_temporal() { arrow_cast::cast(column, &DataType::Int64) } else { Ok(column.clone()) }
    };
    let columns = batch.columns().iter().map(plain).collect::<std::result::Result<Vec<_>, _>>()?;
    let (options, mut hashes, mut text) =
        (FormatOptions::new().with_null("\0"), vec![0_u128; batch.num_rows()], String::new());
    for column in &columns {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        for (row, hash) in hashes.iter_mut().enumerate() {
            text.clear();
            write!(text, "{hash:x} {}", formatter.value(row)).map_err(|error| Error::bug(error.to_string()))?;
            *hash = xxhash_rust::xxh3::xxh3_128(text.as_bytes());
        }
    }
    Ok(hashes)
}
