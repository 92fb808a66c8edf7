//! A source's search among the rows that a table has stored.

use crate::Result;

/// Values are canonical text. Text matches in any case, with any accents, and with trailing spaces. Only the sync's own live
/// rows count, and in an appended table only the last of each key.
#[derive(Debug, Clone, Copy)]
pub struct Lookup<'a> {
    pub fields: &'a [String],
    /// Each has a value for every one of the fields.
    pub values: &'a [Vec<String>],
    pub wanted: &'a [String],
    /// With more rows than this, there is no answer.
    pub limit: usize,
}

pub type TextRows = Vec<Vec<Option<String>>>;

/// Gives the wanted fields of the rows that the destination has committed. None if it cannot tell.
pub type StoredRows<'a> = &'a mut dyn FnMut(&Lookup<'_>) -> Result<Option<TextRows>>;
