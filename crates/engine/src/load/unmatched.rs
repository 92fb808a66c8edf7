//! Deletes the rows whose records no longer match `where`, in an incremental extract. No sweep would find them.

use std::sync::Arc;

use alluvion_core::{Column, Extract, Part, RecordsPerKey, Result, Role, RowAccess};
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_select::filter::filter_record_batch;

use super::finish::{Finisher, record_batch, times};
use super::loader::Loader;
use super::prepare::Prepared;
use crate::buffer::segment::Segment;
use crate::job::context::JobContext;
use crate::value;

impl Loader<'_> {
    /// A backfill deletes nothing. Nor does the first load with this `where`, which may be a mistake.
    pub fn delete_unmatched(&self, context: &JobContext<'_>, load: &mut Prepared) {
        let (table, plan) = (self.table, &mut load.plan);
        let may_delete = table.extract == Extract::Incremental
            && context.destination.capabilities().rows == RowAccess::Update
            && table.range.is_none()
            && self.sync_state().is_some()
            && self.preconditions.new_filter.is_none();
        let meets_rows = self.has_values() && plan.mode.matches_by_key() && !plan.keys_are_new;
        if !may_delete || !meets_rows || plan.sweep || table.is_only_compared {
            load.reduced.unmatched = Default::default();
        } else if !load.reduced.unmatched.is_empty() && !plan.parts.contains(&Part::DeletedKeys) {
            plan.parts.push(Part::DeletedKeys);
        }
    }
}

impl Finisher<'_> {
    /// A segment's rows of [`Part::DeletedKeys`] for such records, if it has any.
    pub fn unmatched_keys(&self, segment: &Segment) -> Result<Option<RecordBatch>> {
        let Some(slots) = segment.layout.unmatched.as_ref().filter(|_| !self.unmatched.is_empty()) else {
            return Ok(None);
        };
        let (changed_at, observed_at) = (segment.large_numbers(slots.changed_at), self.versioning.observed_at);
        let (count, key_names) = (changed_at.len(), &self.catalog.root().key_names);
        let values = |column: &Column| -> Result<ArrayRef> {
            match column.role {
                Role::Version => {
                    let number = if self.versioning.records == RecordsPerKey::Dated { RecordsPerKey::LAST } else { 1 };
                    Ok(Arc::new(Int64Array::from_value(number, count)))
                }
                Role::ValidFrom => {
                    let known = changed_at.iter().map(|time| time.or(Some(observed_at.as_microsecond())));
                    times(known.collect(), column.ty())
                }
                Role::LoadedAt | Role::BatchedAt => times(vec![segment.layout.loaded_at; count].into(), column.ty()),
                // A value that does not fit its column becomes null; no stored row can have it.
                _ => {
                    let key_part = key_names.iter().zip(&slots.key).find(|(name, _)| **name == column.name);
                    value::convert(segment.array(key_part.map_or(slots.cursor, |(_, slot)| *slot)), column.ty())
                }
            }
        };
        let columns = self.deleted_key_columns.iter().map(|(_, column)| Ok((column.name.as_str(), values(column)?)));
        let all = record_batch(columns)?;
        let has_key = |row: usize| all.columns().iter().take(key_names.len()).all(|part| part.is_valid(row));
        let is_last = |row: usize| self.unmatched.contains(slots.first + row as u64);
        let chosen: BooleanArray = (0..count).map(|row| Some(is_last(row) && has_key(row))).collect();
        Ok(Some(filter_record_batch(&all, &chosen)?).filter(|batch| batch.num_rows() > 0))
    }
}
