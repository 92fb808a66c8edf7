//! A hash that tells an appended record from others. It ignores field order, nulls, the spelling of numbers and times,
//! and the format, since a program may change those between jobs. It is stored, so it must not change.

use std::collections::HashMap;

use alluvion_core::{Cells, Form, Result, Strings, Type};
use alluvion_source_kit::CursorValue;
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// JSON nested deeper than this is hashed as raw text.
const MOST_LEVELS: usize = 16;

/// The place of a value in its record. A fingerprint is the sum of a hash for each value and its place.
#[derive(Clone, Copy, Default)]
struct Place {
    hash: u64,
    level: usize,
}

impl Place {
    fn inner(self, name: impl AsRef<[u8]>) -> Self {
        Self { hash: xxh3_64_with_seed(name.as_ref(), self.hash), level: self.level + 1 }
    }

    fn value(self, text: &str, form: Form) -> u64 {
        let time = || (text.as_bytes().get(4) == Some(&b'-')).then(|| CursorValue::new(text, None).time())?;
        match form {
            // Arrow and Python both spell a duration in seconds, but not alike.
            Form::Typed(Type::Interval) => self.number(&text.replace(['P', 'T', 'S', 'D'], "")),
            Form::Typed(ty) if ty.is_number() => self.number(text),
            Form::Number => self.number(text),
            Form::Bare if text.parse::<f64>().is_ok() => self.number(text),
            _ => time().map_or_else(|| self.inner(text), |time| self.inner(time.as_microsecond().to_le_bytes())).hash,
        }
    }

    fn number(self, text: &str) -> u64 {
        if text == "NaN" { 0 } else { self.inner(plain_number(&text.replace("Infinity", "inf"))).hash }
    }

    fn json(self, json: &str, strings: Strings) -> u64 {
        let inner = |place: Self, value: &RawValue| place.json(value.get(), strings);
        let read = match json.as_bytes() {
            b"null" => Ok(0),
            [b'{', ..] if self.level < MOST_LEVELS => serde_json::from_str::<HashMap<String, _>>(json)
                .map(|members| sum(members.into_iter().map(|(name, value)| inner(self.inner(name), value)))),
            [b'[', ..] if self.level < MOST_LEVELS => serde_json::from_str::<Vec<_>>(json).map(|all| {
                sum(all.into_iter().zip(0u64..).map(|(value, at)| inner(self.inner(at.to_le_bytes()), value)))
            }),
            [b'"', ..] => serde_json::from_str::<String>(json).map(|string| {
                let value = strings.read(&string);
                self.value(value.text, value.form)
            }),
            _ => Ok(self.number(json)),
        };
        read.unwrap_or_else(|_| self.inner(json).hash)
    }

    fn arrow(self, array: &dyn Array, row: usize) -> Result<u64> {
        let elements = |list: &dyn Array| -> Result<Vec<u64>> {
            (0..list.len()).map(|at| self.inner((at as u64).to_le_bytes()).arrow(list, at)).collect()
        };
        let parts = match array.data_type() {
            DataType::Null => Vec::new(),
            _ if array.is_null(row) => Vec::new(),
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                members.map(|(field, column)| self.inner(field.name()).arrow(column, row)).collect::<Result<_>>()?
            }
            DataType::List(_) => elements(&array.as_list::<i32>().value(row))?,
            DataType::LargeList(_) => elements(&array.as_list::<i64>().value(row))?,
            DataType::FixedSizeList(..) => elements(&array.as_fixed_size_list().value(row))?,
            other => return Ok(self.value(&array_value_to_string(array, row)?, form_of(other))),
        };
        Ok(sum(parts.into_iter()))
    }
}

pub fn of_json(record: &[u8], strings: Strings) -> u64 {
    Place::default().json(&String::from_utf8_lossy(record), strings)
}

pub fn of_cells(cells: &Cells, row: usize) -> u64 {
    sum(cells.header().iter().enumerate().filter_map(|(column, name)| {
        let value = cells.get(row, column).filter(|value| !value.text.is_empty())?;
        Some(Place::default().inner(name).value(value.text, value.form))
    }))
}

pub fn of_arrow(rows: &dyn Array, row: usize) -> Result<u64> {
    Place::default().arrow(rows, row)
}

/// Without an exponent, and without zeros at the end of a fraction.
pub fn plain_number(text: &str) -> String {
    match text.contains(['e', 'E']).then(|| text.parse::<f64>()) {
        Some(Ok(number)) => number.to_string(),
        None if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        _ => text.to_owned(),
    }
}

fn form_of(ty: &DataType) -> Form {
    match ty {
        DataType::Duration(_) => Form::Typed(Type::Interval),
        _ if ty.is_numeric() => Form::Number,
        _ => Form::String,
    }
}

fn sum(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, u64::wrapping_add)
}
