//! Gives each row the values that a log did not send because they had not changed.
//!
//! Such a value comes from the row's previous version. If that is in the same load, it is carried forward here, across
//! changes of key too. If not, the destination is told under which key to find it in the table.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use alluvion_core::{Column, Error, Part, Result, Type};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int32Array, StringArray};
use serde::{Deserialize, Serialize};

use super::finish::{Emit, Finisher, record_batch};
use crate::buffer::reduce::Reduced;
use crate::buffer::segment::{Segment, SegmentColumn};
use crate::buffer::spool::{private_file, spill_error};
use crate::shred::Op;
use crate::value;

/// Fields are named by their places in the root of the load's shape.
pub struct Inheritance<'a> {
    reduced: &'a Reduced,
    key: Vec<(usize, &'a Column)>,
    /// The fields that lack a value somewhere in the load.
    fields: &'a [usize],
    forebears: HashSet<u64>,
    /// Where the estate of each forebear lies in the file, until its heir has come.
    places: HashMap<u64, (u64, usize)>,
    file: Option<File>,
}

/// What a version of a row leaves to the next.
#[derive(Clone, Serialize, Deserialize)]
struct Estate {
    /// The key that the row had before the load.
    origin: Vec<Option<String>>,
    /// One for each of the fields.
    values: Vec<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Value {
    Known(Option<String>),
    InTable,
}

/// A row's key, its origin, and the place among the fields of a value to take from the table.
type Lookup = (Vec<Option<String>>, Vec<Option<String>>, i32);

impl<'a> Inheritance<'a> {
    pub fn new(reduced: &'a Reduced, key: Vec<(usize, &'a Column)>, fields: &'a [usize]) -> Self {
        let forebears = reduced.forebears.values().copied().collect();
        Self { reduced, key, fields, forebears, places: HashMap::new(), file: None }
    }

    /// Must see every segment of the load, in order.
    pub fn fill_unchanged<'s>(
        &mut self,
        segment: &'s Segment,
        finisher: &Finisher<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<Cow<'s, Segment>> {
        let (layout, ops) = (&segment.layout, segment.bytes(segment.layout.ops));
        let has_forebears = || (layout.first_row..).take(ops.len()).any(|row| self.forebears.contains(&row));
        if self.fields.is_empty() || (layout.unsent.is_empty() && !has_forebears()) {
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
            if !is_lacking.contains(&true) && !self.forebears.contains(&number) {
                continue;
            }
            let key: Vec<Option<String>> = keys.iter().map(|part| part[at].clone()).collect();
            let inherited = passed_on.map_or_else(|| self.take(number), |estate| Ok(Some(estate)))?;
            let mut estate = inherited
                .unwrap_or_else(|| Estate { origin: key.clone(), values: vec![Value::InTable; self.fields.len()] });
            let is_written = op == Op::Upsert as u8 && !self.reduced.outdated.contains(number);
            for (place, value) in estate.values.iter_mut().enumerate() {
                match value {
                    _ if !is_lacking[place] => *value = Value::Known(columns[place][at].clone()),
                    _ if !is_written => {}
                    Value::Known(text) => {
                        columns[place][at].clone_from(text);
                        patched.insert(self.fields[place], place);
                    }
                    Value::InTable => lookups.push((key.clone(), estate.origin.clone(), place as i32)),
                }
            }
            if self.forebears.contains(&number) {
                self.keep(number, &estate)?;
            }
            from_old_key = is_old_key.then_some(estate);
        }
        self.emit_lookups(&lookups, finisher, emit)?;

        let mut segment = segment.clone();
        for (field, place) in patched {
            let values = segment.add(StringArray::from(std::mem::take(&mut columns[place])));
            let root = &mut segment.layout.tables[0].columns;
            root.retain(|column| column.field != field);
            root.push(SegmentColumn { field, values, rows: None, as_written: None });
        }
        Ok(Cow::Owned(segment))
    }

    fn emit_lookups(&self, lookups: &[Lookup], finisher: &Finisher<'_>, emit: &mut Emit<'_>) -> Result<()> {
        if lookups.is_empty() {
            return Ok(());
        }
        let mut columns: Vec<(String, ArrayRef)> = Vec::new();
        for (at, (_, column)) in self.key.iter().enumerate() {
            let keys: StringArray = lookups.iter().map(|(key, ..)| key[at].as_deref()).collect();
            let origins: StringArray = lookups.iter().map(|(_, origin, _)| origin[at].as_deref()).collect();
            for (name, texts) in [("key", keys), ("origin", origins)] {
                columns.push((format!("{name}_{at}"), finisher.typed(&(Arc::new(texts) as ArrayRef), column)?));
            }
        }
        columns.push(("field".to_owned(), Arc::new(lookups.iter().map(|(.., place)| *place).collect::<Int32Array>())));
        emit(
            Part::UnchangedValues,
            0,
            record_batch(columns.iter().map(|(name, values)| Ok((name.as_str(), Arc::clone(values)))))?,
        )
    }

    /// Estates wait in a file, since one transaction can insert more large values than fit in memory, and then update.
    fn keep(&mut self, row: u64, estate: &Estate) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(private_file()?),
        };
        let bytes = serde_json::to_vec(estate).map_err(|error| Error::bug(error.to_string()))?;
        let written = file.seek(SeekFrom::End(0)).and_then(|start| file.write_all(&bytes).map(|()| start));
        self.places.insert(row, (written.map_err(|error| spill_error(error.into()))?, bytes.len()));
        Ok(())
    }

    fn take(&mut self, heir: u64) -> Result<Option<Estate>> {
        let place = self.reduced.forebears.get(&heir).and_then(|forebear| self.places.remove(forebear));
        let (Some((start, length)), Some(file)) = (place, &mut self.file) else { return Ok(None) };
        let mut bytes = vec![0; length];
        file.seek(SeekFrom::Start(start))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(|error| spill_error(error.into()))?;
        serde_json::from_slice(&bytes).map(Some).map_err(|_| Error::system("a temporary file is damaged"))
    }
}

/// A field's canonical text in every root row.
fn texts_of(segment: &Segment, field: usize) -> Result<Vec<Option<String>>> {
    let root = &segment.layout.tables[0];
    let mut texts = vec![None; root.rows];
    if let Some(column) = root.columns.iter().find(|column| column.field == field) {
        let (values, rows) =
            (value::convert(segment.array(column.values), Type::Text)?, column.rows.map(|slot| segment.numbers(slot)));
        for (at, text) in values.as_string::<i32>().iter().enumerate() {
            texts[rows.map_or(at, |rows| rows[at] as usize)] = text.map(str::to_owned);
        }
    }
    Ok(texts)
}
