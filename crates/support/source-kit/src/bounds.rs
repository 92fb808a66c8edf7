//! The range of an API's backfill. The API may not filter by both ends, so each record is checked against them too.

use alluvion_core::{Error, Position, Range, Result};

use crate::{CursorValue, TimeFormat};

pub struct Bounds {
    pub start: CursorValue,
    /// Exclusive.
    pub end: Option<CursorValue>,
    cursor: String,
}

impl Bounds {
    /// Checks that the range is comparable with the cursor's values, as the bookmark in `earlier`, or else `start`,
    /// shows them.
    pub fn new(
        range: &Range,
        format: Option<&TimeFormat>,
        earlier: Option<&Position>,
        start: Option<&str>,
    ) -> Result<Self> {
        let parse = |text: &str| CursorValue::new(text, format);
        let end = range.bounds().nth(1).map(|(_, end)| parse(end));
        let bounds = Self { start: parse(&range.start), end, cursor: range.fields.concat() };
        let known = earlier.and_then(|earlier| earlier["high"].as_str()).or(start);
        let known = known.map_or_else(|| bounds.start.clone(), parse);
        for bound in [&bounds.start].into_iter().chain(&bounds.end) {
            bounds.check(bound, &known)?;
        }
        if bounds.end.as_ref().is_some_and(|end| *end <= bounds.start) { Err(range.reversed()) } else { Ok(bounds) }
    }

    pub fn contain(&self, cursor: &CursorValue) -> Result<bool> {
        self.check(&self.start, cursor)?;
        Ok(*cursor >= self.start && self.end.as_ref().is_none_or(|end| cursor < end))
    }

    fn check(&self, bound: &CursorValue, value: &CursorValue) -> Result<()> {
        if bound.is_comparable_with(value) {
            return Ok(());
        }
        let error = Error::config(format!("`{}` is not a valid value of `{}`", bound.text, self.cursor));
        Err(error.hint(format!("give one like `{}`", value.text)))
    }
}
