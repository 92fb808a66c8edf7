//! Where the result of `alluvion query` goes, with every value as exact text.

use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    /// Digits as JSON spells them, or the database's word for NaN or an infinity.
    Number,
    Boolean,
    Json,
    Text,
}

pub trait QueryOutput {
    fn columns(&mut self, columns: &[(String, CellKind)]) -> Result<()>;
    fn row(&mut self, cells: &[Option<&str>]) -> Result<()>;
}
