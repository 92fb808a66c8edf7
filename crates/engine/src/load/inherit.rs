//! Gives each row the values that a log did not send because they had not changed.
//!
//! Such a value comes from the row's previous version. If that is in the same load, it is carried forward here, across
//! changes of key too. If not, the destination is told under which key to find it in the table.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use alluvion_core::{Column, Error, Part, Result, Role};
use arrow_array::{ArrayRef, Int32Array, StringArray};
use serde::{Deserialize, Serialize};

use super::finish::{Emit, Finisher, record_batch};
use crate::buffer::reduce::Reduced;
use crate::buffer::segment::{Segment, SegmentColumn};
use crate::buffer::spill::{Span, SpillFile, damaged};
use crate::shred::Op;

/// Carries unsent values from one version of a row to the next. Fields are given by their index in the root's shape.
pub struct Inheritance<'a> {
    reduced: &'a Reduced,
    key: Vec<(usize, &'a Column)>,
    /// The fields that lack a value somewhere in the load.
    fields: &'a [usize],
    predecessors: HashSet<u64>,
    /// Where each predecessor's values are in `file`, until the next version of its row arrives.
    places: HashMap<u64, Span>,
    file: SpillFile,
}

/// What one version of a row passes on to the next.
#[derive(Clone, Serialize, Deserialize)]
struct Carried {
    /// The key that the row had before the load.
    origin: Vec<Option<String>>,
    /// One value for each of the inheritance's `fields`.
    values: Vec<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Value {
    Known(Option<String>),
    InTable,
}

/// A value that the destination must copy from the stored row.
struct Lookup {
    row: u32,
    key: Vec<Option<String>>,
    origin: Vec<Option<String>>,
    /// An index into the inheritance's `fields`.
    field: i32,
}

impl<'a> Inheritance<'a> {
    pub fn new(reduced: &'a Reduced, key: Vec<(usize, &'a Column)>, fields: &'a [usize]) -> Self {
        let predecessors = reduced.predecessors.values().copied().collect();
        Self { reduced, key, fields, predecessors, places: HashMap::new(), file: SpillFile::default() }
    }

    /// Fills in a segment's unsent values. It must be called for every segment of the load, in order.
    pub fn fill_unchanged<'s>(
        &mut self,
        segment: &'s Segment,
        finisher: &Finisher<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<Cow<'s, Segment>> {
        let (layout, ops) = (&segment.layout, segment.bytes(segment.layout.ops));
        let has_predecessors = || (layout.first_row..).take(ops.len()).any(|row| self.predecessors.contains(&row));
        if self.fields.is_empty() || (layout.unsent.is_empty() && !has_predecessors()) {
            return Ok(Cow::Borrowed(segment));
        }
        let keys = self.key.iter().map(|(field, _)| texts_of(segment, *field)).collect::<Result<Vec<_>>>()?;
        let mut columns = self.fields.iter().map(|field| texts_of(segment, *field)).collect::<Result<Vec<_>>>()?;
        let unsent: HashSet<(u32, usize)> = layout.unsent.iter().copied().collect();
        let (mut lookups, mut patched, mut from_old_key) = (Vec::new(), BTreeMap::new(), None);
        for ((row, number), &op) in (0_u32..).zip(layout.first_row..).zip(ops) {
            let (at, is_old_key) = (row as usize, layout.moved.binary_search(&row).is_ok());
            let is_lacking: Vec<bool> =
                self.fields.iter().map(|field| is_old_key || unsent.contains(&(row, *field))).collect();
            let passed_on = from_old_key.take();
            if !is_lacking.contains(&true) && !self.predecessors.contains(&number) {
                continue;
            }
            let key: Vec<Option<String>> = keys.iter().map(|part| part[at].clone()).collect();
            let inherited = passed_on.map_or_else(|| self.take(number), |carried| Ok(Some(carried)))?;
            let mut carried = inherited
                .unwrap_or_else(|| Carried { origin: key.clone(), values: vec![Value::InTable; self.fields.len()] });
            let is_written = op == Op::Upsert as u8 && !finisher.is_outdated(segment, number);
            for (place, value) in carried.values.iter_mut().enumerate() {
                match value {
                    _ if !is_lacking[place] => *value = Value::Known(columns[place][at].clone()),
                    _ if !is_written => {}
                    Value::Known(text) => {
                        columns[place][at].clone_from(text);
                        patched.insert(self.fields[place], place);
                    }
                    Value::InTable => lookups.push(Lookup {
                        row,
                        key: key.clone(),
                        origin: carried.origin.clone(),
                        field: place as i32,
                    }),
                }
            }
            if self.predecessors.contains(&number) {
                self.keep(number, &carried)?;
            }
            from_old_key = is_old_key.then_some(carried);
        }
        self.emit_lookups(segment, &lookups, finisher, emit)?;

        let mut segment = segment.clone();
        for (field, place) in patched {
            let values = segment.add(StringArray::from(std::mem::take(&mut columns[place])));
            let root = &mut segment.layout.tables[0].columns;
            root.retain(|column| column.field != field);
            root.push(SegmentColumn { field, values, rows: None, as_written: None });
        }
        Ok(Cow::Owned(segment))
    }

    fn emit_lookups(
        &self,
        segment: &Segment,
        lookups: &[Lookup],
        finisher: &Finisher<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        if lookups.is_empty() {
            return Ok(());
        }
        let mut columns: Vec<(String, ArrayRef)> = Vec::new();
        for (at, (_, column)) in self.key.iter().enumerate() {
            let keys: StringArray = lookups.iter().map(|own| own.key[at].as_deref()).collect();
            let origins: StringArray = lookups.iter().map(|own| own.origin[at].as_deref()).collect();
            for (name, texts) in [("key", keys), ("origin", origins)] {
                columns.push((format!("{name}_{at}"), finisher.typed(&(Arc::new(texts) as ArrayRef), column)?));
            }
        }
        columns.push(("field".to_owned(), Arc::new(lookups.iter().map(|own| own.field).collect::<Int32Array>())));
        if let Some(version) = finisher.catalog.root().column(&Role::Version) {
            let roots: Vec<u32> = lookups.iter().map(|own| own.row).collect();
            columns.push(("version".to_owned(), finisher.changes(segment, &roots).column(&version.role)?));
        }
        let named = columns.iter().map(|(name, values)| Ok((name.as_str(), Arc::clone(values))));
        emit(Part::UnchangedValues, 0, record_batch(named)?)
    }

    /// Saves a row's values for its next version. They go to a file, since one transaction can insert and then update
    /// more large values than fit in memory.
    fn keep(&mut self, row: u64, carried: &Carried) -> Result<()> {
        let bytes = serde_json::to_vec(carried).map_err(|error| Error::bug(error.to_string()))?;
        self.places.insert(row, self.file.append(&bytes)?);
        Ok(())
    }

    /// The values saved by the previous version of this row, if that is in the load.
    fn take(&mut self, row: u64) -> Result<Option<Carried>> {
        let place = self.reduced.predecessors.get(&row).and_then(|previous| self.places.remove(previous));
        let Some(span) = place else { return Ok(None) };
        let mut bytes = Vec::new();
        self.file.read(span, &mut bytes)?;
        serde_json::from_slice(&bytes).map(Some).map_err(|_| damaged())
    }
}

/// A field's canonical text in every root row.
fn texts_of(segment: &Segment, field: usize) -> Result<Vec<Option<String>>> {
    let root = &segment.layout.tables[0];
    let mut texts = vec![None; root.rows];
    if let Some(column) = root.columns.iter().find(|column| column.field == field) {
        segment.for_each_text(column, |row, text| texts[row] = Some(text.to_owned()))?;
    }
    Ok(texts)
}
