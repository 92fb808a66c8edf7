//! Reads a table's files in turn.

use alluvion_core::{Error, Output, Position, Result, Table};

use crate::FileOptions;
use crate::store::StoredFile;

pub fn files(
    _: &[StoredFile],
    _: &FileOptions,
    _: &Table,
    _: Option<&Position>,
    _: &mut dyn Output,
) -> Result<Position> {
    Err(Error::bug("no format can be read yet"))
}
