//! A load as it is gathered: its segments, its shape, and the index of its keys.

use std::collections::{BTreeSet, HashSet};

use alluvion_core::{FileReport, Logged, Mode, Part, Result, Stop};
use arrow_array::{Int64Array, StringArray, UInt8Array};

use super::reduce::{Keep, KeyIndex, Reduced};
use super::segment::{LoggedSlots, Segment, SegmentColumn, SegmentTable, UnmatchedSlots};
use super::shape::Shape;
use super::spool::Spool;
use crate::job::memory::Budget;
use crate::shred::{Op, Rules, Shredded, ShreddedTable};

pub struct Pending {
    pub shape: Shape,
    pub spool: Spool,
    pub tally: Tally,
    pub files: FileReport,
    /// See [`alluvion_core::Output::report_range`].
    pub range: Option<alluvion_core::Range>,
    /// The source asks for [a sweep of that range](alluvion_core::Output::sweep_range).
    pub sweeps_range: bool,
    pub budget: Budget,
    keys: Option<KeyIndex>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub read: u64,
    pub rejected: u64,
    /// Rejected records whose key could not be read.
    pub unidentified: u64,
    pub ignored_deletes: u64,
    /// See [`Shredded::unmatched`].
    pub unmatched: u64,
    pub half_characters: u64,
    pub fields_met: HashSet<String>,
    /// See [`Shredded::header`].
    pub header: HashSet<String>,
    /// See [`Shredded::schema`]; the latest one.
    pub schema: Vec<(String, String)>,
    /// A database table's columns, as they were last.
    pub column_order: Vec<String>,
    /// The different headers of any other source, if the config hides a field.
    pub headers: BTreeSet<Vec<String>>,
    /// The parts that some record asks for, beside `Part::Rows`.
    pub parts: HashSet<Part>,
    /// The root's fields of which a log has left out a value.
    pub unsent_fields: BTreeSet<usize>,
    /// The root rows before this one were truncated, along with all that the table holds.
    pub truncated_at: Option<u64>,
    /// What the log says of that truncate.
    pub truncate: Option<Logged>,
    /// The greatest [`Logged::number`] of a row, where each change is kept.
    pub last_change: Option<i64>,
    /// Root rows that only name a key for the sweep to spare.
    pub present_keys: u64,
}

impl Pending {
    pub fn new(budget: Budget) -> Self {
        let (spool, keys) = (Spool::new(budget.spool), Some(KeyIndex::new(budget.keys)));
        Self {
            shape: Shape::new(),
            spool,
            tally: Tally::default(),
            files: FileReport::default(),
            range: None,
            sweeps_range: false,
            budget,
            keys,
        }
    }

    pub fn add(&mut self, shredded: Shredded, rules: &Rules<'_>) -> Result<()> {
        let first_row = self.shape.tables[0].rows;
        self.tally.read += shredded.read;
        self.tally.ignored_deletes += shredded.ignored_deletes;
        self.tally.half_characters += shredded.half_characters;
        self.tally.fields_met.extend(shredded.fields_met);
        self.tally.header.extend(shredded.header);
        self.tally.headers.extend(shredded.file_header);
        if !shredded.column_order.is_empty() {
            self.tally.column_order = shredded.column_order;
        }
        if !shredded.schema.is_empty() {
            self.tally.schema = shredded.schema;
        }
        let asked =
            [(Op::Flag, Part::SoftDeletes), (Op::Remove, Part::DeletedKeys), (Op::Protect, Part::KeptKeys)].into_iter();
        self.tally.parts.extend(asked.filter(|(op, _)| shredded.ops.contains(&(*op as u8))).map(|(_, part)| part));
        self.tally.present_keys += shredded.ops.iter().filter(|&&op| op == Op::Protect as u8).count() as u64;
        if let Some(keys) = &mut self.keys {
            keys.add_with_unmatched(&shredded.versions, first_row, self.tally.unmatched)?;
        }

        let mut segment = Segment::default();
        segment.layout.first_row = first_row;
        segment.layout.read_at = shredded.read_at;
        segment.layout.loaded_at = shredded.loaded_at;
        segment.layout.ops = segment.add(UInt8Array::from(shredded.ops));
        segment.layout.ids = segment.add(UInt8Array::from(shredded.ids));
        segment.layout.committed_at =
            (!shredded.committed_at.is_empty()).then(|| segment.add(Int64Array::from(shredded.committed_at)));
        segment.layout.row_read_at =
            (!shredded.row_read_at.is_empty()).then(|| segment.add(Int64Array::from(shredded.row_read_at)));
        segment.layout.changed_at =
            (!shredded.changed_at.is_empty()).then(|| segment.add(Int64Array::from(shredded.changed_at)));
        let logged = || shredded.logged.iter();
        self.tally.last_change = self.tally.last_change.max(logged().map(|own| own.number).max());
        segment.layout.logged = (!shredded.logged.is_empty()).then(|| LoggedSlots {
            number: segment.add(Int64Array::from_iter_values(logged().map(|own| own.number))),
            transaction: segment.add(Int64Array::from_iter_values(logged().map(|own| own.transaction))),
            is_insert: segment.add(UInt8Array::from_iter_values(logged().map(|own| own.is_insert.into()))),
        });
        segment.layout.moved = shredded.moved;
        let unmatched = || shredded.unmatched.iter();
        segment.layout.unmatched = shredded.unmatched.first().map(|first| {
            let part = |at: usize| segment.add(StringArray::from_iter_values(unmatched().map(|own| &own.key[at])));
            UnmatchedSlots {
                first: self.tally.unmatched,
                key: (0..first.key.len()).map(part).collect(),
                cursor: segment.add(unmatched().map(|own| own.cursor.as_deref()).collect::<StringArray>()),
                changed_at: segment.add(unmatched().map(|own| own.changed_at).collect::<Int64Array>()),
            }
        });
        self.tally.unmatched += shredded.unmatched.len() as u64;
        let root_fields = self.add_tables(shredded.tables, &mut segment);
        segment.layout.unsent =
            shredded.unsent.iter().filter_map(|&(row, column)| Some((row, root_fields[column]?))).collect();
        self.tally.unsent_fields.extend(segment.layout.unsent.iter().map(|(_, field)| field));
        self.shape.check_limits(rules)?;

        if !shredded.rejected.is_empty() {
            let records = || shredded.rejected.iter().map(|(record, _)| record);
            segment.layout.rejected = vec![
                segment.add(StringArray::from_iter_values(records().map(|record| &record.place))),
                segment.add(StringArray::from_iter_values(records().map(|record| &record.reason))),
                segment.add(records().map(|record| record.content.as_deref()).collect::<StringArray>()),
            ];
            let keys: Vec<&Vec<String>> = shredded.rejected.iter().filter_map(|(_, key)| key.as_ref()).collect();
            let part = |at: usize| segment.add(StringArray::from_iter_values(keys.iter().map(|key| &key[at])));
            segment.layout.protected = (0..keys.first().map_or(0, |key| key.len())).map(part).collect();
            self.tally.rejected += shredded.rejected.len() as u64;
            self.tally.unidentified += (shredded.rejected.len() - keys.len()) as u64;
            self.tally.parts.extend([Part::Rejected, Part::KeptKeys]);
        }
        self.spool.push(segment)
    }

    pub fn truncate(&mut self, logged: Logged) {
        (self.tally.truncated_at, self.tally.truncate) = (Some(self.shape.tables[0].rows), Some(logged));
        self.tally.parts.insert(Part::DeletedKeys);
    }

    /// Gives the place in the shape of each of the root's columns.
    fn add_tables(&mut self, tables: Vec<ShreddedTable>, segment: &mut Segment) -> Vec<Option<usize>> {
        let mut root_fields = Vec::new();
        let mut places: Vec<Option<usize>> = Vec::new();
        for table in tables {
            let parent = table.parent.map(|parent| places[parent]);
            let place = if parent == Some(None) { None } else { self.shape.add_table(&table, parent.flatten()) };
            places.push(place);
            let Some(place) = place else { continue };
            let mut columns = Vec::new();
            for (field, values) in table.columns {
                let field = self.shape.tables[place].add_field(field);
                root_fields.extend((place == 0).then_some(field));
                if let (Some(field), Some(values)) = (field, values) {
                    columns.push(SegmentColumn {
                        field,
                        values: segment.add_shared(values.values),
                        rows: values.rows.map(|rows| segment.add(rows)),
                        as_written: values.as_written.map(|as_written| segment.add(as_written)),
                    });
                }
            }
            if table.rows > 0 {
                let (parent_rows, indexes) = (segment.add(table.parent_rows), segment.add(table.indexes));
                let keys = segment.add(table.keys);
                segment.layout.tables.push(SegmentTable {
                    table: place,
                    rows: table.rows,
                    parent_rows,
                    indexes,
                    keys,
                    columns,
                });
            }
        }
        root_fields
    }

    /// Ends the gathering, and finds how the versions of each key relate.
    pub fn reduce(&mut self, mode: Mode, stop: &Stop) -> Result<Reduced> {
        let keep = match self.tally.last_change {
            _ if !mode.keeps_history() => Keep::UpsertAndDelete,
            Some(_) => Keep::LastOfEachCursor,
            None => Keep::Last,
        };
        self.keys.take().map_or_else(|| Ok(Reduced::default()), |keys| keys.reduce(keep, stop))
    }
}
