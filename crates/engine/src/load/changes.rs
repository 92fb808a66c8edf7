//! The system columns that identify the change behind a row: in a history, and in a change log that is appended.

use std::sync::Arc;

use alluvion_core::{Catalog, Error, RecordsPerKey, Result, Role, Type, Versioning};
use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use jiff::Timestamp;

use super::finish::times;
use super::tombstones::RESERVED_NUMBERS;
use crate::buffer::pending::Pending;
use crate::buffer::row_set::RowSet;
use crate::buffer::segment::Segment;
use crate::shred::Op;

/// The offsets that turn a number within the load into a [`Role::Sequence`].
#[derive(Clone, Copy, Default)]
pub struct Numbering {
    /// Added to the number of a log's change. It is the same for all tables of the log.
    of_changes: i64,
    /// Added to the number of a row of a copy.
    of_copy: i64,
}

impl Numbering {
    /// Computes the offsets, and raises the catalog's `last_sequence` to cover this load.
    pub fn advance(catalog: &mut Catalog, pending: &Pending, of_changes: i64, appends_deletes: bool) -> Self {
        let numbering = Self { of_changes, of_copy: catalog.last_sequence + 1 };
        if catalog.root().column(&Role::Sequence).is_some() {
            let copied =
                pending.shape.tables[0].rows.cast_signed() + if appends_deletes { RESERVED_NUMBERS } else { 0 };
            let last = pending.tally.last_change.map_or(catalog.last_sequence + copied, |last| of_changes + last);
            catalog.last_sequence = catalog.last_sequence.max(last);
        }
        numbering
    }
}

/// Some root rows of a segment.
pub struct Changes<'c> {
    pub segment: &'c Segment,
    pub roots: &'c [u32],
    pub numbering: Numbering,
    pub versioning: &'c Versioning,
    /// See [`crate::buffer::reduce::Reduced::earlier_versions`].
    pub earlier_versions: &'c RowSet,
}

impl Changes<'_> {
    /// The values of a system column that describes the change. For a history, see [`Versioning`].
    pub fn column(&self, role: &Role) -> Result<ArrayRef> {
        let (segment, layout) = (self.segment, &self.segment.layout);
        let (rows, ops) = (self.roots.iter().map(|root| *root as usize), segment.bytes(layout.ops));
        let is_delete = |row: usize| ops[row] != Op::Upsert as u8;
        let given =
            layout.logged.and(layout.committed_at).or(layout.changed_at).map(|slot| segment.large_numbers(slot));
        let observed_at = self.versioning.observed_at.as_microsecond();
        let time = |row: usize| given.filter(|times| times.is_valid(row)).map_or(observed_at, |times| times.value(row));
        let numbers = |of: &dyn Fn(usize) -> i64| Arc::new(Int64Array::from_iter_values(rows.clone().map(of)));
        Ok(match (role, layout.logged) {
            (Role::ValidFrom | Role::ChangedAt, _) => {
                times(rows.map(time).collect::<Vec<_>>().into(), Type::TimestampTz)?
            }
            (Role::ValidTo, _) => {
                times(rows.map(|row| is_delete(row).then(|| time(row))).collect(), Type::TimestampTz)?
            }
            (Role::Version, None) if self.versioning.records == RecordsPerKey::Dated => {
                numbers(&|row| match self.earlier_versions.contains(layout.first_row + row as u64) {
                    true => time(row) - Timestamp::MIN.as_microsecond() + 1,
                    false => RecordsPerKey::LAST,
                })
            }
            (Role::Version, None) => numbers(&|_| 1),
            (Role::Version, Some(logged)) => numbers(&|row| segment.large_numbers(logged.transaction).value(row)),
            (Role::Sequence, None) => {
                numbers(&|row| self.numbering.of_copy + (layout.first_row + row as u64).cast_signed())
            }
            (Role::Sequence, Some(logged)) => {
                numbers(&|row| self.numbering.of_changes + segment.large_numbers(logged.number).value(row))
            }
            (Role::Operation, logged) => {
                let operation = |row: usize| match logged.map(|logged| segment.bytes(logged.is_insert)[row]) {
                    None => "copy",
                    Some(_) if is_delete(row) => DELETE,
                    Some(0) => "update",
                    Some(_) => "insert",
                };
                Arc::new(StringArray::from_iter_values(rows.map(operation)))
            }
            _ => return Err(Error::bug("the column says nothing of a change")),
        })
    }
}

pub const DELETE: &str = "delete";
