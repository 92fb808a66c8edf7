//! Turns segments into finished rows: one version of each key, values in their columns' types, system columns filled.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use alluvion_core::{
    Capabilities, Catalog, CatalogTable, Column, Error, JobStamp, Logged, Mode, Part, Result, Role, Type, Versioning,
    weight,
};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt32Array, new_null_array,
};
use arrow_schema::{Field, Schema};
use arrow_select::take::take;
use jiff::Timestamp;

use super::changes::{Changes, DELETE, Numbering};
use super::passes::Pass;
use crate::buffer::row_set::RowSet;
use crate::buffer::segment::{LoggedSlots, Segment, SegmentColumn, SegmentTable, Slot};
use crate::schema::evolution::Placement;
use crate::shred::Op;
use crate::shred::texts::Texts;
use crate::value;
use crate::value::ids::{self, FreshIds, RootId};

/// Limits a batch, since all its rows get the same load time.
const MOST_ROWS: usize = 8192;
/// Sparse rows become dense here, so a wide table gets shorter batches.
const MOST_CELLS: usize = 1 << 19;

pub type Emit<'a> = dyn FnMut(Part, usize, RecordBatch) -> Result<()> + 'a;

/// What is needed to finish one load's rows.
pub struct Finisher<'a> {
    pub catalog: &'a Catalog,
    pub placements: &'a [Option<Placement>],
    pub outdated: &'a RowSet,
    pub earlier_versions: &'a RowSet,
    /// See [`crate::buffer::reduce::Reduced::unmatched`].
    pub unmatched: &'a RowSet,
    /// See [`alluvion_core::LoadPlan::deleted_key_columns`].
    pub deleted_key_columns: Vec<(usize, &'a Column)>,
    /// The root rows that are unchanged, and so are not written.
    pub kept: &'a RowSet,
    pub truncated_at: Option<u64>,
    pub mode: Mode,
    /// The rows are an appended change log. Each gets a later load time than the last, to show their order.
    pub lists_changes: bool,
    pub numbering: Numbering,
    pub versioning: &'a Versioning,
    pub job: &'a JobStamp,
    pub capabilities: &'a Capabilities,
    /// From [`job_ids`].
    pub job_ids: StringArray,
    pub fresh_ids: FreshIds,
}

/// One table's rows in a segment, with what they inherit from their ancestors.
struct Rows<'s> {
    /// The table's index in the catalog.
    table: usize,
    parent_rows: &'s [u32],
    indexes: &'s [u32],
    /// The operation of each row's root; none if the root is outdated.
    ops: Vec<Option<u8>>,
    ids: StringArray,
    /// The values of each column of the catalog.
    columns: Vec<Option<&'s SegmentColumn>>,
}

impl<'a> Finisher<'a> {
    /// Makes flagged rows for the keys in `stored`, which the source no longer has. They are numbered after
    /// `last_sequence`.
    pub fn tombstones(&self, stored: &RecordBatch, last_sequence: i64) -> Result<RecordBatch> {
        let (count, now, job) = (stored.num_rows(), Timestamp::now().as_microsecond(), self.job);
        let column = |column: &'a Column| {
            let (name, ty) = (column.name.as_str(), column.ty());
            let values: ArrayRef = match (&column.role, stored.column_by_name(name)) {
                (Role::Field(_), Some(values)) => value::convert(values, ty)?,
                (Role::Deleted, _) => Arc::new(BooleanArray::from(vec![true; count])),
                (Role::ExtractedAt, _) => same_time(job.started_at.as_microsecond(), count, ty)?,
                (Role::LoadedAt | Role::ReadAt | Role::BatchedAt | Role::DeletedAt, _) => same_time(now, count, ty)?,
                (Role::JobId, _) => Arc::new(StringArray::from_iter_values(std::iter::repeat_n(&job.id, count))),
                (Role::Operation, _) => Arc::new(StringArray::from(vec![DELETE; count])),
                (Role::ChangedAt, _) => same_time(self.versioning.observed_at.as_microsecond(), count, ty)?,
                (Role::Sequence, _) => Arc::new(Int64Array::from_iter_values((last_sequence + 1..).take(count))),
                (Role::Id, _) => {
                    let (fresh, mut ids) = (FreshIds::new(), Texts::default());
                    (0..count as u64).for_each(|row| ids.push_with(|text| ids::write_root(fresh.nth(row), text)));
                    Arc::new(ids.into_array()?)
                }
                _ => new_null_array(&ty.arrow(), count),
            };
            self.named(column, values)
        };
        record_batch(self.catalog.root().columns.iter().filter(|own| own.role != Role::Unclaimed).map(column))
    }

    pub fn finish(&self, segment: &Segment, pass: &Pass, emit: &mut Emit<'_>) -> Result<()> {
        let mut family: Vec<Option<Rows<'_>>> = self.catalog.tables.iter().map(|_| None).collect();
        for table in &segment.layout.tables {
            if let Some(placement) = self.placements[table.table].as_ref().filter(|it| pass.needs(it.table)) {
                family[placement.table] = Some(self.rows(segment, table, placement, &family)?);
            }
        }
        for rows in family.iter().flatten() {
            let table = &self.catalog.tables[rows.table];
            let written = |(_, column): &(usize, &Column)| column.role != Role::Unclaimed;
            for part in [Part::Rows, Part::Keys, Part::SoftDeletes, Part::DeletedKeys, Part::KeptKeys] {
                let columns: Vec<(usize, &Column)> = match part {
                    _ if !pass.takes(part, rows.table) => continue,
                    Part::DeletedKeys | Part::KeptKeys if rows.table > 0 => continue,
                    Part::DeletedKeys if !table.key.is_empty() => self.deleted_key_columns.clone(),
                    Part::KeptKeys if !table.key.is_empty() => key_of(table),
                    Part::Keys => identity_of(table),
                    _ => table.columns.iter().enumerate().filter(written).collect(),
                };
                // A row from before a truncate is written and then deleted, so that a soft delete keeps its values.
                let deletes_rows = part == Part::DeletedKeys && self.versioning.truncate.is_none();
                let truncated = self.truncated_at.filter(|_| deletes_rows).unwrap_or(0);
                let is_truncated = |row: u32| segment.layout.first_row + u64::from(row) < truncated;
                let in_part = (0..).zip(&rows.ops).filter(|&(row, op)| match op.and_then(|op| self.part_of(op)) {
                    Some(Part::Rows) if part == Part::Keys || is_truncated(row) => true,
                    own => own == Some(part),
                });
                let chosen: Vec<u32> = in_part.map(|(row, _)| row).collect();
                for chosen in chosen.chunks((MOST_CELLS / columns.len().max(1)).clamp(1, MOST_ROWS)) {
                    let batch = Batch { finisher: self, segment, family: &family, rows, chosen, now: Timestamp::now() };
                    emit(part, rows.table, record_batch(batch.columns(&columns))?)?;
                }
            }
        }
        if pass.takes(Part::Unchanged, 0) {
            self.finish_unchanged(segment, &family, emit)?;
        }
        if pass.takes(Part::DeletedKeys, 0)
            && let Some(keys) = self.unmatched_keys(segment)?
        {
            emit(Part::DeletedKeys, 0, keys)?;
        }
        self.finish_rejected(segment, emit)
    }

    fn finish_unchanged(&self, segment: &Segment, family: &[Option<Rows<'_>>], emit: &mut Emit<'_>) -> Result<()> {
        let Some(Some(rows)) = family.first() else { return Ok(()) };
        let batch = |rows, chosen| Batch { finisher: self, segment, family, rows, chosen, now: Timestamp::now() };
        let every_row: Vec<Vec<u32>> =
            family.iter().flatten().map(|rows| (0..rows.ops.len() as u32).collect()).collect();
        let mut weights = vec![weight::LIVE_ROOT; rows.ops.len()];
        for (children, all) in family.iter().flatten().zip(&every_row).skip(1) {
            batch(children, all).ancestors(0)?.1.into_iter().for_each(|root| weights[root as usize] += 1);
        }
        let (first_row, ops) = (segment.layout.first_row, segment.bytes(segment.layout.ops));
        let number = |row: &u32| first_row + u64::from(*row);
        let weight = |&row: &u32| match ops[row as usize] == Op::Upsert as u8 {
            true => weights[row as usize],
            false => weight::FLAGGED_ROOT,
        };
        let kept: Vec<u32> = (0..ops.len() as u32).filter(|row| self.kept.contains(number(row))).collect();
        let identity = identity_of(self.catalog.root());
        kept.chunks(MOST_ROWS).try_for_each(|chosen| {
            let numbers = chosen.iter().map(|row| number(row).cast_signed()).collect();
            let own: [Int64Array; 2] = [numbers, chosen.iter().map(weight).collect()];
            let own = weight::COLUMNS.into_iter().zip(own).map(|(name, values)| Ok((name, Arc::new(values) as _)));
            emit(Part::Unchanged, 0, record_batch(batch(rows, chosen).columns(&identity).chain(own))?)
        })
    }

    /// A finished column of a batch, as text if the destination takes nothing else.
    fn named<'c>(&self, column: &'c Column, values: ArrayRef) -> Result<(&'c str, ArrayRef)> {
        Ok((&column.name, if self.capabilities.takes_only_text { value::spell(&values, column.ty())? } else { values }))
    }

    /// Whether a root row is left out, because a later record with its key, or a truncate in the same transaction,
    /// supersedes it.
    pub fn is_outdated(&self, segment: &Segment, number: u64) -> bool {
        let layout = &segment.layout;
        let is_undone = |(truncate, logged): (Logged, LoggedSlots)| {
            let transaction = segment.large_numbers(logged.transaction).value((number - layout.first_row) as usize);
            transaction == truncate.transaction && Some(number) < self.truncated_at
        };
        self.outdated.contains(number) || self.versioning.truncate.zip(layout.logged).is_some_and(is_undone)
    }

    pub fn changes<'c>(&'c self, segment: &'c Segment, roots: &'c [u32]) -> Changes<'c> {
        let Self { numbering, versioning, earlier_versions, .. } = *self;
        Changes { segment, roots, numbering, versioning, earlier_versions }
    }

    fn part_of(&self, op: u8) -> Option<Part> {
        Some(match op {
            _ if op == Op::Pass as u8 => return None,
            _ if op == Op::Protect as u8 => Part::KeptKeys,
            _ if op == Op::Upsert as u8 || self.mode.appends() => Part::Rows,
            _ if self.mode.replaces_all() && self.catalog.root().key.is_empty() => Part::Rows,
            _ if op == Op::Flag as u8 => Part::SoftDeletes,
            _ => Part::DeletedKeys,
        })
    }

    /// A column's values in the form in which the destination takes them.
    pub fn typed(&self, values: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        let converted = value::convert(values, column.ty())?;
        if converted.null_count() == values.null_count() {
            return Ok(converted);
        }
        // A destination with native types accepts text for values that do not fit the Arrow type.
        if self.capabilities.native_types.is_some() {
            return value::convert(values, Type::Text);
        }
        Err(Error::data(format!("a value of column {} is out of the range of {}", column.name, column.ty()))
            .hint("declare the field as `type: text`"))
    }

    fn rows<'s>(
        &self,
        segment: &'s Segment,
        table: &'s SegmentTable,
        placement: &Placement,
        family: &[Option<Rows<'s>>],
    ) -> Result<Rows<'s>> {
        let stored = &self.catalog.tables[placement.table];
        let (parent_rows, indexes) = (segment.numbers(table.parent_rows), segment.numbers(table.indexes));
        let mut ids = Texts::default();
        let ops = match stored.parent.and_then(|parent| family[parent].as_ref()) {
            None => {
                if stored.column(&Role::Id).is_some() {
                    self.write_root_ids(segment, table.rows, &mut ids);
                }
                let numbered = (segment.layout.first_row..).zip(segment.bytes(segment.layout.ops));
                let op_of = |(row, &op): (u64, &u8)| match self.kept.contains(row) {
                    true => Some(Op::Protect as u8),
                    false => (!self.is_outdated(segment, row)).then_some(op),
                };
                numbered.map(op_of).collect()
            }
            Some(parent) => {
                let keys = arrow_array::cast::as_string_array(segment.array(table.keys));
                for (row, (&parent_row, &index)) in parent_rows.iter().zip(indexes).enumerate() {
                    let parent_id = parent.ids.value(parent_row as usize);
                    ids.push_with(|id| match stored.key.is_empty() {
                        _ if parent.ops[parent_row as usize].is_none_or(|op| op == Op::Protect as u8) => {}
                        true => ids::write_unkeyed_child(parent_id, index, id),
                        false => ids::write_keyed_child(parent_id, keys.value(row), id),
                    });
                }
                parent_rows.iter().map(|&parent_row| parent.ops[parent_row as usize]).collect()
            }
        };
        let mut columns = vec![None; stored.columns.len()];
        for column in &table.columns {
            if let Some(place) = placement.columns[column.field] {
                columns[place] = Some(column);
            }
        }
        Ok(Rows { table: placement.table, parent_rows, indexes, ops, ids: ids.into_array()?, columns })
    }

    fn write_root_ids(&self, segment: &Segment, rows: usize, ids: &mut Texts) {
        let mut write = |id: RootId| ids.push_with(|text| ids::write_root(id, text));
        match segment.bytes(segment.layout.ids) {
            [] => (segment.layout.first_row..).take(rows).for_each(|row| write(self.fresh_ids.nth(row))),
            from_keys => from_keys.as_chunks().0.iter().copied().for_each(write),
        }
    }

    fn finish_rejected(&self, segment: &Segment, emit: &mut Emit<'_>) -> Result<()> {
        let layout = &segment.layout;
        if !layout.rejected.is_empty() {
            let named = ["place", "reason", "content"].into_iter().zip(&layout.rejected);
            let columns = named.map(|(name, &slot)| Ok((name, Arc::clone(segment.array(slot)))));
            emit(Part::Rejected, 0, record_batch(columns)?)?;
        }
        if !layout.protected.is_empty() && self.mode.matches_by_key() {
            // A key that does not fit its column becomes null; no stored row can have it.
            let convert = |(column, &slot): (&'a Column, &Slot)| {
                Ok((column.name.as_str(), value::convert(segment.array(slot), column.ty())?))
            };
            let key = self.catalog.root().key_columns().into_iter().zip(&layout.protected);
            emit(Part::KeptKeys, 0, record_batch(key.map(convert))?)?;
        }
        Ok(())
    }
}

/// The columns of a table's key with their indexes, in the key's order.
fn key_of(table: &CatalogTable) -> Vec<(usize, &Column)> {
    let named = |name: &String| table.columns.iter().enumerate().find(|(_, column)| column.name == *name);
    table.key_names.iter().filter_map(named).collect()
}

/// The key, the id and the link to the root.
fn identity_of(table: &CatalogTable) -> Vec<(usize, &Column)> {
    let is_id = |(_, column): &(usize, &Column)| matches!(column.role, Role::Id | Role::AncestorId(0));
    key_of(table).into_iter().chain(table.columns.iter().enumerate().filter(is_id)).collect()
}

/// The job's id, for as many rows as a batch can have.
pub fn job_ids(job: &JobStamp) -> StringArray {
    StringArray::from_iter_values(std::iter::repeat_n(&job.id, MOST_ROWS))
}

/// Whether a record can replace another row with its key. If not, a soft delete is just one more row, with its flag
/// set.
pub fn has_versions(mode: Mode, catalog: &Catalog) -> bool {
    !mode.appends() && !catalog.root().key.is_empty()
}

pub fn record_batch<'n>(columns: impl Iterator<Item = Result<(&'n str, ArrayRef)>>) -> Result<RecordBatch> {
    let typed =
        columns.map(|column| column.map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array)));
    let (fields, arrays): (Vec<Field>, Vec<ArrayRef>) = typed.collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// Some rows of one table, ascending, on their way into one Arrow batch.
struct Batch<'b> {
    finisher: &'b Finisher<'b>,
    segment: &'b Segment,
    family: &'b [Option<Rows<'b>>],
    rows: &'b Rows<'b>,
    chosen: &'b [u32],
    now: Timestamp,
}

impl Batch<'_> {
    fn columns<'c>(&self, columns: &[(usize, &'c Column)]) -> impl Iterator<Item = Result<(&'c str, ArrayRef)>> {
        columns.iter().map(|&(place, column)| self.finisher.named(column, self.column(place, column)?))
    }

    fn column(&self, place: usize, column: &Column) -> Result<ArrayRef> {
        let (count, ty) = (self.chosen.len(), column.ty());
        let deleted = self.chosen.iter().map(|&row| self.rows.ops[row as usize] != Some(Op::Upsert as u8));
        let times = |values: TimestampMicrosecondArray| times(values, ty);
        let layout = &self.segment.layout;
        Ok(match column.role {
            Role::Field(_) | Role::Unclaimed => match self.rows.columns[place] {
                Some(values) => self.field(values, column)?,
                None => new_null_array(&ty.arrow(), count),
            },
            Role::Deleted => Arc::new(BooleanArray::new(deleted.collect(), None)),
            Role::DeletedAt => times(
                deleted.zip(self.times(layout.committed_at)?).map(|(deleted, time)| deleted.then_some(time)).collect(),
            )?,
            Role::ExtractedAt => same_time(self.finisher.job.started_at.as_microsecond(), count, ty)?,
            Role::LoadedAt | Role::BatchedAt if self.finisher.lists_changes => {
                times(rising(self.now, count).collect::<Vec<_>>().into())?
            }
            Role::LoadedAt | Role::BatchedAt => {
                same_time(layout.loaded_at.unwrap_or(self.now.as_microsecond()), count, ty)?
            }
            Role::ReadAt => times(self.times(layout.row_read_at)?.into())?,
            Role::JobId => Arc::new(self.finisher.job_ids.slice(0, count)),
            Role::Id => pick(&self.rows.ids, self.chosen)?,
            Role::Version | Role::ValidFrom | Role::ValidTo | Role::Operation | Role::ChangedAt | Role::Sequence => {
                self.finisher.changes(self.segment, &self.ancestors(0)?.1).column(&column.role)?
            }
            Role::Index => indexes(self.rows, self.chosen),
            Role::AncestorId(table) => self.ancestors(table).and_then(|(rows, chosen)| pick(&rows.ids, &chosen))?,
            Role::AncestorIndex(table) => self.ancestors(table).map(|(rows, chosen)| indexes(rows, &chosen))?,
        })
    }

    /// The rows in an ancestor table from which the chosen rows descend.
    fn ancestors(&self, table: usize) -> Result<(&Rows<'_>, Vec<u32>)> {
        let (mut rows, mut chosen) = (self.rows, self.chosen.to_vec());
        while rows.table != table {
            chosen.iter_mut().for_each(|row| *row = rows.parent_rows[*row as usize]);
            let parent =
                self.finisher.catalog.tables[rows.table].parent.and_then(|parent| self.family[parent].as_ref());
            rows = parent.ok_or_else(|| Error::bug("a child row has no parent"))?;
        }
        Ok((rows, chosen))
    }

    fn field(&self, column: &SegmentColumn, stored: &Column) -> Result<ArrayRef> {
        let slot = column.as_written.filter(|_| stored.ty() == Type::Text).unwrap_or(column.values);
        let values = self.segment.array(slot);
        let picked = match column.rows.map(|slot| self.segment.numbers(slot)) {
            None => pick(values, self.chosen)?,
            Some(rows) => {
                let mut next = self.chosen.first().map_or(0, |first| rows.partition_point(|row| row < first));
                let position = |wanted: &u32| {
                    next += rows[next..].iter().take_while(|row| *row < wanted).count();
                    (rows.get(next) == Some(wanted)).then_some(next as u32)
                };
                take(values, &self.chosen.iter().map(position).collect::<UInt32Array>(), None)?
            }
        };
        self.finisher.typed(&picked, stored)
    }

    /// The time that the source has given for each row's root, or else when that was received.
    fn times(&self, given: Option<Slot>) -> Result<Vec<i64>> {
        let Some(slot) = given else {
            return Ok(vec![self.segment.layout.read_at.as_microsecond(); self.chosen.len()]);
        };
        let times = self.segment.array(slot).as_primitive::<Int64Type>();
        Ok(self.ancestors(0)?.1.into_iter().map(|root| times.value(root as usize)).collect())
    }
}

/// Consecutive times in microseconds, from `now` on. Each is later than any that this process has returned before.
fn rising(now: Timestamp, count: usize) -> Range<i64> {
    static NEXT: AtomicI64 = AtomicI64::new(0);
    NEXT.fetch_max(now.as_microsecond(), Ordering::SeqCst);
    let first = NEXT.fetch_add(count as i64, Ordering::SeqCst);
    first..first + count as i64
}

fn same_time(micros: i64, count: usize, ty: Type) -> Result<ArrayRef> {
    times(TimestampMicrosecondArray::from_value(micros, count), ty)
}

pub fn times(times: TimestampMicrosecondArray, ty: Type) -> Result<ArrayRef> {
    match ty {
        Type::Text => value::convert(&(Arc::new(times.with_data_type(Type::TimestampTz.arrow())) as ArrayRef), ty),
        _ => Ok(Arc::new(times.with_data_type(ty.arrow()))),
    }
}

fn pick(values: &dyn Array, chosen: &[u32]) -> Result<ArrayRef> {
    match chosen.first() {
        Some(&first) if chosen.iter().copied().eq(first..first + chosen.len() as u32) => {
            Ok(values.slice(first as usize, chosen.len()))
        }
        _ => Ok(take(values, &UInt32Array::from(chosen.to_vec()), None)?),
    }
}

fn indexes(rows: &Rows<'_>, chosen: &[u32]) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(chosen.iter().map(|&row| rows.indexes[row as usize].cast_signed())))
}
