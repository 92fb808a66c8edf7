//! A source's search among the rows that a table has stored.

use crate::Result;

/// A search for stored rows. Values are canonical text, and text matches regardless of case, accents and trailing
/// spaces. Only the sync's own live rows count, and in an appended table only the last row of each key.
#[derive(Debug, Clone, Copy)]
pub struct Lookup<'a> {
    pub fields: &'a [String],
    /// The values to look for. Each entry has one value for each of `fields`.
    pub values: &'a [Vec<String>],
    pub wanted: &'a [String],
    /// If more rows than this match, the search returns no answer.
    pub limit: usize,
}

pub type TextRows = Vec<Vec<Option<String>>>;

/// Gives the wanted fields of the rows that the destination has committed. None if it cannot tell.
pub type StoredRows<'a> = &'a mut dyn FnMut(&Lookup<'_>) -> Result<Option<TextRows>>;
