//! The tables as the destination has them now.

use crate::{
    Catalog, Census, Column, Lookup, NativeType, OwnRows, Result, TableName, TableState, Tenant, TextRows, Type,
};

/// A column as the destination has it now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredColumn {
    pub name: String,
    /// None for a type that Alluvion does not write.
    pub ty: Option<Type>,
    /// Set if the column has another type than the destination's usual one for `ty`.
    pub native: Option<NativeType>,
}

impl StoredColumn {
    /// A column as a load leaves it.
    pub fn of(column: &Column) -> Self {
        Self { name: column.name.clone(), ty: Some(column.ty()), native: column.native.clone() }
    }

    pub fn has_type_of(&self, column: &Column) -> bool {
        match (&self.native, &column.native) {
            (None, None) => self.ty == Some(column.ty()),
            (Some(stored), Some(wanted)) => stored.is_same(wanted),
            // An id is a varchar(255) where the database has that.
            (Some(_), None) if column.role.system_type().is_some() => self.ty == Some(column.ty()),
            // A database with native arrays does not report their number of dimensions.
            (Some(NativeType::Array(_)), None) => column.ty().is_array() && self.ty == Some(column.ty().array(1)),
            _ => false,
        }
    }
}

/// Selects distinct values of one stored column.
#[derive(Clone, Copy)]
pub struct StoredValues<'a> {
    pub catalog: &'a Catalog,
    pub table: usize,
    pub column: &'a Column,
    /// Only values of soft-deleted rows.
    pub of_flagged: bool,
    /// Only values that the destination cannot convert to this type.
    pub unlike: Option<Type>,
}

/// What a database can do with its tables beside loading them.
pub trait StoredTables {
    /// Renames columns of the root, and stores its next state. Returns false, with nothing changed, if it cannot.
    fn rename_columns(&mut self, state: &TableState, names: &[(String, String)]) -> Result<bool>;

    /// Whether every value of a root's column would stay as it is in the type of `wanted`.
    fn can_retype(&mut self, catalog: &Catalog, stored: &Column, wanted: &Column) -> Result<bool>;

    /// Passes each value's canonical text to `take`, until that returns false. Returns whether `take` accepted them
    /// all.
    fn scan_values(&mut self, values: StoredValues<'_>, take: &mut dyn FnMut(&str) -> bool) -> Result<bool>;

    /// Searches the live rows of a root. Here the lookup names columns, not fields. None if it cannot tell.
    fn find_rows(
        &mut self,
        catalog: &Catalog,
        lookup: &Lookup<'_>,
        own: Option<&OwnRows>,
        tenant: &Tenant,
    ) -> Result<Option<TextRows>>;

    /// Fails if somebody has rolled one of the tables back. A load makes the same check when it commits.
    fn check_rollback(&mut self, state: &TableState) -> Result<()>;

    /// Takes the table's write lock, waiting for any other tenant that holds it. The lock is lost with the connection.
    fn lock_for_writing(&mut self, table: &TableName) -> Result<()>;

    fn release_write_locks(&mut self);

    /// Runs the user's SQL, as if in their own session. The destination is not used afterwards.
    fn run_script(&mut self, sql: &str) -> Result<()>;

    fn census(&mut self, catalog: &Catalog) -> Result<Census>;

    /// The blocks of a root's digests at these ascending [places](crate::Layer::places), each with its place.
    fn digest_blocks(&mut self, table: &TableName, places: &[i64]) -> Result<Vec<(i64, String)>>;
}
