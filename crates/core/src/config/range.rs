//! A range of a table's rows, for a run that reads only those.

use std::fmt;
use std::ops::Bound;

use crate::{Error, Result};

/// The rows in which one of the fields is at least `start`, and not past `end`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub fields: Vec<String>,
    pub start: String,
    pub end: Bound<String>,
    /// Whether stored rows in the range that the source lacks are deleted. The read then also gives the keys of all rows.
    pub sweeps: bool,
}

impl Range {
    /// The bounds, each with its SQL operator.
    pub fn bounds(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let end = match &self.end {
            Bound::Included(end) => Some(("<=", end.as_str())),
            Bound::Excluded(end) => Some(("<", end.as_str())),
            Bound::Unbounded => None,
        };
        [(">=", self.start.as_str())].into_iter().chain(end)
    }

    /// The error for a range whose start is not before its end.
    pub fn reversed(&self) -> Error {
        Error::config(format!("{self} is empty, since it does not end after its start"))
            .hint("give the lower value to --from, and the higher one to --to, which is not included")
    }

    /// The SQL condition. `compare` writes one comparison, from a field, an operator and a bound.
    pub fn condition(&self, mut compare: impl FnMut(&str, &str, &str) -> Result<String>) -> Result<String> {
        let mut of_field = |field: &String| {
            let bounds = self.bounds().map(|(sign, value)| compare(field, sign, value));
            Ok(bounds.collect::<Result<Vec<_>>>()?.join(" AND "))
        };
        Ok(format!("({})", self.fields.iter().map(&mut of_field).collect::<Result<Vec<_>>>()?.join(" OR ")))
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the range from `{}`", self.start)?;
        self.bounds().skip(1).try_for_each(|(_, end)| write!(f, " to `{end}`"))
    }
}
