//! The range of a backfill. An API is told what it takes of that, and the records are held to the rest here.

use alluvion_core::{Error, Position, Range, Result};
use alluvion_source_kit::CursorValue;

use super::record::{Content, Record};
use crate::catalog::Endpoint;

pub struct Bounds {
    pub start: CursorValue,
    /// It is not included.
    pub end: Option<CursorValue>,
}

impl Bounds {
    pub fn new(range: &Range, endpoint: &Endpoint, earlier: Option<&Position>) -> Result<Self> {
        let parse = |text: &str| CursorValue::new(text, endpoint.format.as_ref());
        let bounds = Self { start: parse(&range.start), end: range.bounds().nth(1).map(|(_, end)| parse(end)) };
        let known = earlier.and_then(|earlier| earlier["high"].as_str()).or(endpoint.start());
        let known = known.map_or_else(|| bounds.start.clone(), parse);
        for bound in [&bounds.start].into_iter().chain(&bounds.end) {
            check(bound, &known, endpoint)?;
        }
        if bounds.end.as_ref().is_some_and(|end| *end <= bounds.start) { Err(range.reversed()) } else { Ok(bounds) }
    }

    /// A bad record may be in the range, for all that is known.
    pub fn contain(&self, record: &Record, endpoint: &Endpoint) -> Result<bool> {
        let Some(cursor) = endpoint.cursor_of(record) else { return Ok(matches!(record.content, Content::Bad(_))) };
        check(&self.start, &cursor, endpoint)?;
        Ok(cursor >= self.start && self.end.as_ref().is_none_or(|end| cursor < *end))
    }
}

fn check(bound: &CursorValue, value: &CursorValue, endpoint: &Endpoint) -> Result<()> {
    if bound.is_comparable_with(value) {
        return Ok(());
    }
    let error = Error::config(format!("`{}` is no value of `{}`", bound.text, endpoint.table.cursor.concat()));
    Err(error.hint(format!("give one like `{}`", value.text)))
}
