//! The rows of an event, each as it was before the change, or after it, or both.

use std::borrow::Cow;

use alluvion_core::Result;
use mysql::Value;

use super::bytes::Bytes;
use super::events::{Operation, RowsEvent};
use super::values::Layout;
use crate::types::Kind;

/// Why the log does not show what happened to a table's rows. The text follows "because".
pub type Gap = String;

pub type Image = Option<Vec<Value>>;

pub struct Images<'e> {
    layout: &'e [Layout],
    /// A bit for each column that the images have.
    before: Option<&'e [u8]>,
    after: Option<&'e [u8]>,
    rows: Cow<'e, [u8]>,
    /// How many bytes of `rows` have been read.
    done: usize,
}

fn has_bit(bits: &[u8], at: usize) -> bool {
    bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}

pub fn damaged() -> Gap {
    "the log has a row that cannot be read".to_owned()
}

pub fn too_few_columns() -> Gap {
    "the log has only some columns of a row (set binlog_row_image to FULL in every session)".to_owned()
}

impl<'e> Images<'e> {
    pub fn new(event: &'e RowsEvent, layout: &'e [Layout]) -> Result<Self, Gap> {
        if event.operation == Operation::PartialUpdate {
            return Err("the log has only parts of a JSON value (turn PARTIAL_JSON off in every session)".to_owned());
        }
        let mut bytes = Bytes(&event.body);
        let size = bytes.packed().filter(|count| *count == layout.len()).ok_or_else(damaged)?.div_ceil(8);
        let mut has = |is_there: bool| is_there.then(|| bytes.take(size).ok_or_else(damaged)).transpose();
        let (before, after) = (has(event.operation != Operation::Insert)?, has(event.operation != Operation::Delete)?);
        let rows = if event.is_compressed { bytes.inflate().ok_or_else(damaged)?.into() } else { bytes.0.into() };
        Ok(Self { layout, before, after, rows, done: 0 })
    }

    /// Whether there are old rows, and they lack this column.
    pub fn old_lacks(&self, at: usize) -> bool {
        self.before.is_some_and(|present| !has_bit(present, at))
    }

    pub fn new_lacks(&self, at: usize) -> bool {
        self.after.is_some_and(|present| !has_bit(present, at))
    }

    /// The next old and new row. A column that has no kind here is skipped, and is null.
    pub fn next(&mut self, kinds: &[Option<Kind>]) -> Result<Option<(Image, Image)>, Gap> {
        let mut bytes = Bytes(&self.rows[self.done..]);
        if bytes.0.is_empty() {
            return Ok(None);
        }
        let mut read = |present: Option<&[u8]>| {
            present.map(|present| image(&mut bytes, self.layout, present, kinds).ok_or_else(damaged)).transpose()
        };
        let pair = (read(self.before)?, read(self.after)?);
        self.done = self.rows.len() - bytes.0.len();
        Ok(Some(pair))
    }
}

fn image(bytes: &mut Bytes<'_>, layout: &[Layout], present: &[u8], kinds: &[Option<Kind>]) -> Image {
    let columns = || (0..layout.len()).filter(|&at| has_bit(present, at));
    let nulls = bytes.take(columns().count().div_ceil(8)).filter(|nulls| !nulls.is_empty())?;
    let mut values = vec![Value::NULL; kinds.len()];
    for (_, at) in columns().enumerate().filter(|(nth, _)| !has_bit(nulls, *nth)) {
        match kinds.get(at) {
            Some(Some(kind)) => {
                values[at] = layout[at].value(bytes, matches!(kind, Kind::Integer { is_unsigned: true, .. }))?
            }
            _ => layout[at].skip(bytes)?,
        }
    }
    Some(values)
}
