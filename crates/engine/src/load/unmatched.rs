//! Deletes the rows whose records no longer match `where`, in an incremental extract. No sweep would find them.

use std::sync::Arc;

use alluvion_core::{Column, Form, Part, RecordsPerKey, Result, Role, RowAccess};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_select::filter::filter_record_batch;

use super::finish::{Finisher, record_batch, times};
use super::loader::Loader;
use super::prepare::Prepared;
use crate::buffer::segment::Segment;
use crate::job::context::JobContext;
use crate::schema::preflight;
use crate::value;

impl Loader<'_> {
    pub fn delete_unmatched(&self, context: &JobContext<'_>, load: &mut Prepared) {
        let plan = &mut load.plan;
        // A sweep finds these rows itself, unless it goes by a list of all the source's keys.
        let is_swept = plan.sweep && load.pending.tally.present_keys == 0;
        let meets_rows = self.has_values() && plan.mode.matches_by_key() && !plan.keys_are_new;
        if is_swept || !meets_rows || !self.may_delete_unmatched(context) {
            load.reduced.unmatched = Default::default();
        } else if !load.reduced.unmatched.is_empty() && !plan.parts.contains(&Part::DeletedKeys) {
            plan.parts.push(Part::DeletedKeys);
        }
    }

    fn may_delete_unmatched(&self, context: &JobContext<'_>) -> bool {
        let table = self.table;
        // The first job with a new `where` deletes nothing, in any of its steps, since that may be a mistake.
        let has_same_filter = self.sync_state().is_some_and(|stored| {
            stored.scope == preflight::scope(table, &table.selection)
                && !(stored.has_new_filter && stored.job_id == context.job.id)
        });
        // A record that this sync leaves out may be the row of another.
        let is_sole_writer = !table.is_shared && !self.has_other_syncs();
        let is_backfill = table.range.is_some();
        let can_update = context.destination.capabilities().rows == RowAccess::Update;
        has_same_filter && is_sole_writer && can_update && !is_backfill && !table.is_only_compared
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
                _ => {
                    let key_part = key_names.iter().zip(&slots.key).find(|(name, _)| **name == column.name);
                    value::convert(segment.array(key_part.map_or(slots.cursor, |(_, slot)| *slot)), column.ty())
                }
            }
        };
        let columns = self.deleted_key_columns.iter().map(|(_, column)| Ok((column.name.as_str(), values(column)?)));
        let all = record_batch(columns)?;
        // A value that does not fit its column has become null. No row has such a key, and such a cursor is not newer.
        let fields = || self.deleted_key_columns.iter().map(|(_, column)| column).zip(all.columns());
        let fits = |row: usize| fields().all(|(column, values)| column.field().is_none() || values.is_valid(row));
        // `007` converts to 7, but is another key.
        let numbers = fields().zip(&slots.key).filter(|((column, _), _)| column.ty().is_number());
        let numbers = Vec::from_iter(numbers.map(|(_, slot)| segment.array(*slot).as_string::<i32>()));
        let is_plain =
            |row: usize| numbers.iter().all(|texts| value::read(Form::Bare, texts.value(row)).profile.ty.is_number());
        let is_last = |row: usize| self.unmatched.contains(slots.first + row as u64);
        let chosen: BooleanArray = (0..count).map(|row| Some(is_last(row) && fits(row) && is_plain(row))).collect();
        Ok(Some(filter_record_batch(&all, &chosen)?).filter(|batch| batch.num_rows() > 0))
    }
}
