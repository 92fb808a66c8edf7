//! Gives a block's records the fields of `add_columns`, and those that come from their file's path. They are added before the
//! walk, so that keys, masks and conditions treat them like any other field.

use std::sync::Arc;

use alluvion_core::added::{AddedColumn, Piece};
use alluvion_core::{
    AddedValue, Block, Cells, Error, Form, FromFile, JsonRecords, Records, Result, Scalar, Table, Type, TypedColumn,
    names,
};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use jiter::Jiter;

use super::json::write_string;
use crate::value;

/// A field with its value in each record.
struct Added {
    name: String,
    /// The field comes from the config, so it is an error if a record has a field of the same name.
    is_configured: bool,
    /// A tenant column stays text, whatever its value looks like.
    is_tenant: bool,
    form: Form,
    values: StringArray,
}

pub fn add_to(block: &mut Block, table: &Table) -> Result<()> {
    let of_file = block.file.iter().flat_map(|file| &file.fields);
    if table.added_columns.is_empty() && of_file.clone().next().is_none() {
        return Ok(());
    }
    let numbers: Vec<u64> = match &block.records {
        Records::Json(json) => json.spans.iter().map(|(_, line)| *line).collect(),
        Records::Cells(cells) => cells.numbers().to_vec(),
        Records::Arrow { batch, first_number } => (*first_number..).take(batch.num_rows()).collect(),
        Records::Typed(rows) => (rows.first_number..).take(rows.count).collect(),
    };
    let of_file = of_file.filter(|(name, _)| table.added_columns.iter().all(|column| column.name != *name));
    let configured = table.added_columns.iter().map(|column| Added {
        is_tenant: table.tenant.has_field(&column.name),
        ..Added::of_config(column, block.file.as_ref(), &numbers)
    });
    let added = of_file.map(|(name, value)| Added::of_file(name, value, numbers.len())).chain(configured).collect();
    match &mut block.records {
        Records::Json(json) => add_to_json(json, added)?,
        Records::Cells(cells) => *cells = with_cells(cells, &absent(added, cells.header().iter())?),
        Records::Arrow { batch, .. } => {
            let (mut fields, mut arrays) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
            for field in absent(added, batch.schema_ref().fields().iter().map(|field| field.name()))? {
                let (ty, values) = field.typed()?;
                fields.push(Arc::new(Field::new(field.name, ty.arrow(), true)));
                arrays.push(values);
            }
            *batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?;
        }
        Records::Typed(rows) => {
            for field in absent(added, rows.columns.iter().map(|column| &column.name))? {
                let ((ty, values), name) = (field.typed()?, field.name);
                let (exceptions, unreal_dates) = Default::default();
                rows.columns.push(TypedColumn { name, ty, values, exceptions, native: None, unreal_dates });
            }
        }
    }
    Ok(())
}

impl Added {
    fn of_config(column: &AddedColumn, file: Option<&FromFile>, numbers: &[u64]) -> Self {
        let sheet = file.and_then(|file| file.sheet.as_deref());
        let text = |number: &u64| {
            let text = column.pieces.iter().fold(String::new(), |text, piece| match piece {
                Piece::Text(own) => text + own,
                Piece::File => text + file.map_or("", |file| &file.name),
                Piece::Line => text + itoa::Buffer::new().format(*number),
                Piece::Sheet => text + sheet.unwrap_or_default(),
            });
            (column.pieces != [Piece::Sheet] || sheet.is_some()).then_some(text)
        };
        let form = if column.pieces == [Piece::Line] { Form::Number } else { Form::String };
        Self {
            name: column.name.clone(),
            is_configured: true,
            is_tenant: false,
            form,
            values: numbers.iter().map(text).collect(),
        }
    }

    fn of_file(name: &str, value: &AddedValue, count: usize) -> Self {
        let text = |record: i64| match value {
            AddedValue::Text(text) => text.clone(),
            AddedValue::Number(number) => Some(number.to_string()),
            AddedValue::Counter(first) => Some((first + record).to_string()),
        };
        let form = if matches!(value, AddedValue::Text(_)) { Form::String } else { Form::Number };
        Self {
            name: name.to_owned(),
            is_configured: false,
            is_tenant: false,
            form,
            values: (0..).take(count).map(text).collect(),
        }
    }

    fn get(&self, record: usize) -> Option<Scalar<'_>> {
        arrow_array::Array::is_valid(&self.values, record).then(|| Scalar::new(self.form, self.values.value(record)))
    }

    /// The values as a typed array, for Arrow and database rows.
    fn typed(&self) -> Result<(Type, ArrayRef)> {
        let profiles =
            self.values.iter().flatten().filter(|_| !self.is_tenant).map(|text| value::read(self.form, text).profile);
        let unseen = if self.form == Form::Number { Type::BigInt } else { Type::Text };
        let ty = profiles.reduce(|all, next| all.join(next)).map_or(unseen, |profile| profile.ty);
        Ok((ty, value::convert(&(Arc::new(self.values.clone()) as ArrayRef), ty)?))
    }

    /// Whether to add the field. `is_there` says that the record already has a field of this name.
    fn is_wanted(&self, is_there: bool) -> Result<bool> {
        if is_there && self.is_configured {
            return Err(Error::config(format!("`add_columns` has `{}`, and so has the source", self.name))
                .hint("give the added column another name")
                .at_key("add_columns"));
        }
        Ok(!is_there)
    }
}

fn absent<'n>(added: Vec<Added>, header: impl Iterator<Item = &'n String> + Clone) -> Result<Vec<Added>> {
    // A source column that differs only in case would take the tenant column's name in the destination.
    let is_it =
        |field: &Added, name: &String| *name == field.name || (field.is_tenant && names::same(name, &field.name));
    let wanted = |field: Added| Ok(field.is_wanted(header.clone().any(|name| is_it(&field, name)))?.then_some(field));
    added.into_iter().map(wanted).filter_map(Result::transpose).collect()
}

fn with_cells(cells: &Cells, added: &[Added]) -> Cells {
    let mut wider = Cells::new(cells.header().iter().chain(added.iter().map(|field| &field.name)).cloned().collect());
    for (row, number) in cells.numbers().iter().enumerate() {
        let own = (0..cells.header().len()).map(|column| cells.get(row, column));
        own.chain(added.iter().map(|field| field.get(row))).for_each(|cell| wider.push(cell));
        wider.end_row(*number);
    }
    wider
}

/// A record that is not an object is left as it is. The walk refuses it later.
fn add_to_json(json: &mut JsonRecords, added: Vec<Added>) -> Result<()> {
    let (mut bytes, mut members) = (Vec::with_capacity(json.bytes.len()), String::new());
    for (at, (span, _)) in json.spans.iter_mut().enumerate() {
        let record = json.bytes[span.clone()].trim_ascii_end();
        let open = record.strip_suffix(b"}").filter(|open| open.trim_ascii_start().starts_with(b"{"));
        members.clear();
        for field in added.iter().filter(|_| open.is_some()) {
            if !field.is_wanted(has_member(record, &field.name))? {
                continue;
            }
            members.push(',');
            write_string(&field.name, &mut members);
            members.push(':');
            match field.get(at) {
                None => members.push_str("null"),
                Some(number) if number.form == Form::Number => members.push_str(number.text),
                Some(value) => write_string(&json.strings.write(Type::Text, value.text), &mut members),
            }
        }
        let is_empty = open.is_some_and(|open| open.trim_ascii() == b"{");
        let members = if is_empty { members.trim_start_matches(',') } else { &members };
        let start = bytes.len();
        match open {
            Some(open) => [open, members.as_bytes(), b"}"].into_iter().for_each(|part| bytes.extend_from_slice(part)),
            None => bytes.extend_from_slice(record),
        }
        *span = start..bytes.len();
    }
    json.bytes = bytes;
    Ok(())
}

fn has_member(object: &[u8], name: &str) -> bool {
    let search = || {
        let mut parser = Jiter::new(object).with_allow_inf_nan();
        let mut is_it = parser.next_object().ok()?? == name;
        while !is_it {
            parser.next_skip().ok()?;
            is_it = parser.next_key().ok()?? == name;
        }
        Some(())
    };
    (!name.is_ascii() || memchr::memmem::find(object, name.as_bytes()).is_some()) && search().is_some()
}
