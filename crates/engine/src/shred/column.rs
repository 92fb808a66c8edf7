//! Collects one field's values as text. Only rows that have a value take room, so sparse records stay small.

use std::sync::Arc;

use alluvion_core::{Form, NativeType, Profile, Result, Scalar, Type};
use arrow_array::{Array, ArrayRef};

use super::expected::Expected;
use super::texts::Texts;
use super::{Field, Values};
use crate::value;

#[derive(Default)]
pub struct ColumnBuilder {
    pub field: Field,
    pub table: usize,
    rows: Vec<u32>,
    texts: Texts,
    forms: Vec<Form>,
    /// Filled only as far as the last value that has a spelling of its own.
    as_written: Texts,
    typed: Option<ArrayRef>,
    /// The profile comes from the source's schema, and is not inferred from the values.
    is_fixed: bool,
    /// The native type of a column that is expected to hold text, or numbers that no plain type holds.
    expected_native: Option<NativeType>,
    takes_any_number: bool,
}

impl ColumnBuilder {
    pub fn new(field: Field, table: usize) -> Self {
        Self { field, table, ..Self::default() }
    }

    pub fn expect(&mut self, expected: Expected<'_>, any_number: Option<&NativeType>) {
        let for_large_numbers = any_number.filter(|_| expected.ty().is_number());
        self.expected_native = expected.column.native.as_ref().or(for_large_numbers).cloned();
        self.takes_any_number = expected.takes_any_number();
    }

    /// To be called once the profile is known.
    fn choose_native(&mut self) {
        let (Some(native), Some(profile)) = (self.expected_native.take(), self.field.profile) else { return };
        let is_number = |at: usize| value::is_number(Scalar::new(self.forms[at], self.texts.get(at)));
        let is_needed = profile.ty == Type::Text || self.takes_any_number;
        if is_needed && (!native.is_number() || (0..self.forms.len()).all(is_number)) {
            (self.field.profile, self.field.native) = (Some(Profile::of(Type::Text)), Some(native));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The value of `row`, if that is the last row with a value.
    pub fn text_at(&self, row: u32) -> Option<&str> {
        (self.rows.last() == Some(&row)).then(|| self.texts.get(self.rows.len() - 1))
    }

    #[inline]
    pub fn push(&mut self, row: u32, scalar: Scalar<'_>) {
        if let Some(spelling) = scalar.spelling {
            self.catch_up_spellings();
            self.as_written.push(spelling);
        }
        self.rows.push(row);
        self.texts.push(scalar.text);
        self.forms.push(scalar.form);
    }

    pub fn push_key(&mut self, row: u32, scalar: Scalar<'_>) {
        self.rows.push(row);
        self.forms.push(self.texts.push_with(|text| value::write_key(scalar, text)));
    }

    pub fn fix_type(&mut self, ty: Type, native: Option<NativeType>) {
        (self.field.profile, self.field.native, self.is_fixed) = (Some(Profile::any(ty)), native, true);
    }

    /// Takes a typed array that has an entry for every row.
    pub fn set_typed(&mut self, array: ArrayRef, ty: Type) {
        if !self.is_fixed {
            self.field.profile = Some(value::profile_of_array(&array, ty));
        }
        self.field.has_values = array.null_count() < array.len();
        self.typed = Some(array);
    }

    /// Drops the values of this row and all after it.
    pub fn truncate(&mut self, row: u32) {
        let kept = self.rows.len() - self.rows.iter().rev().take_while(|&&of_value| of_value >= row).count();
        self.rows.truncate(kept);
        self.texts.truncate(kept);
        self.forms.truncate(kept);
        self.as_written.truncate(kept);
    }

    fn catch_up_spellings(&mut self) {
        for at in self.as_written.len()..self.texts.len() {
            self.as_written.push(self.texts.get(at));
        }
    }

    /// Types are read only now, so that a record that was rolled back has no effect on them.
    fn read_types(&mut self) {
        let mut profile = self.field.profile;
        for (at, &form) in self.forms.iter().enumerate().filter(|(_, form)| **form != Form::Marker) {
            let reading = value::read(form, self.texts.get(at));
            self.field.finer_than_micros += u64::from(reading.finer_than_micros);
            if profile != Some(reading.profile) {
                profile = Some(profile.map_or(reading.profile, |so_far| so_far.join(reading.profile)));
            }
            if profile == Some(Profile::of(Type::Text)) {
                break;
            }
        }
        self.field.profile = profile;
    }

    pub fn finish(mut self, table_rows: usize) -> Result<(Field, Option<Values>)> {
        self.field.has_values |= !self.is_empty();
        if !self.is_fixed {
            self.read_types();
        }
        self.choose_native();
        if self.typed.is_some() || self.is_empty() {
            return Ok((self.field, self.typed.map(|values| Values { values, rows: None, as_written: None })));
        }
        self.field.is_respelled = self.as_written.len() > 0;
        let is_marker = |at: &usize| self.forms[*at] == Form::Marker;
        let mut markers = (0..self.forms.len()).filter(is_marker);
        self.field.markers = markers.next().map(|first| (1 + markers.count() as u64, self.texts.get(first).to_owned()));
        let has_spellings = self.field.is_respelled || self.field.markers.is_some();
        if has_spellings {
            self.catch_up_spellings();
        }
        let nulls = self.field.markers.as_ref().map(|_| self.forms.iter().map(|form| *form != Form::Marker).collect());
        let values = Values {
            values: Arc::new(self.texts.into_array_with(nulls)?),
            rows: (self.rows.len() < table_rows).then(|| self.rows.into()),
            as_written: has_spellings.then(|| self.as_written.into_array()).transpose()?,
        };
        Ok((self.field, Some(values)))
    }
}
