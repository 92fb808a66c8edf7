//! What the planner returns: statements, each with the meaning of its row count.

use alluvion_core::Part;

use crate::edit::Sql;
use crate::{Counted, Kind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    pub kind: Kind,
    pub sql: Sql,
    pub purpose: Purpose,
}

impl Statement {
    pub fn counted(&self) -> Counted<'_> {
        let is_query = matches!(self.purpose, Purpose::Counts(_));
        Counted { kind: self.kind, sql: &self.sql.text, is_query, edit: self.sql.edit.as_ref() }
    }
}

/// What a statement does, and so what its row count means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purpose {
    /// It changes a table's shape.
    Shape,
    /// It swaps a column for its converted copy, so nobody may have written since the copy was filled.
    Swaps,
    Work,
    /// It takes out rows of this table of the catalog that get a new version.
    Replaces(usize),
    /// It flags or removes rows of this table.
    Deletes(usize),
    /// It moves a staged part into its table, and must move every row.
    Inserts(Part, usize),
    /// It moves those staged rows into this table that begin a version. The others are unchanged.
    InsertsChanged(usize),
    /// It removes rows from a staged part, so that they are not written.
    Trims(Part, usize),
    /// It takes one equal root row out for each row of a staged part, and must find every one.
    Matches(Part),
    /// It takes unsent values from the rows' earlier versions.
    Fills,
    /// It is a query for one number.
    Counts(Count),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Count {
    LiveBefore,
    LiveAfter,
    Swept,
    NewlyFlagged,
    /// Root rows of other syncs that get a new version.
    Taken,
    /// Rows of this table that were counted as replaced when it was emptied, but are put back.
    SetAside(usize),
    /// In a history: the rows of this table whose root had no current version.
    New(usize),
    /// Values that a change of type would alter. There must be none.
    Altered {
        table: usize,
        column: String,
        from: String,
        to: String,
    },
}

/// The statements of one load, grouped in the order in which they run.
#[derive(Debug, Default)]
pub struct Statements {
    /// These give the tables their shape.
    pub reshape: Vec<Statement>,
    /// These make the temporary tables for the rows.
    pub stage: Vec<Statement>,
    /// These change stored rows before the load's rows are written.
    pub clear: Vec<Statement>,
    /// Run between the keys and the rows, under [`super::Strategy::KeysFirst`].
    pub delete_superseded: Vec<Statement>,
    /// Run after the rows have arrived.
    pub apply: Vec<Statement>,
    /// These add keys, indexes and grants.
    pub add_constraints: Vec<Statement>,
    pub tidy: Vec<Statement>,
}

pub(super) fn shape(kind: Kind, sql: impl Into<Sql>) -> Statement {
    Statement { kind, sql: sql.into(), purpose: Purpose::Shape }
}

pub(super) fn alter(sql: impl Into<Sql>) -> Statement {
    shape(Kind::Alter, sql)
}

/// A statement on rows, whose row count is not used.
pub(super) fn work(sql: impl Into<Sql>) -> Statement {
    counted(Purpose::Work, sql)
}

pub(super) fn counted(purpose: Purpose, sql: impl Into<Sql>) -> Statement {
    Statement { kind: Kind::Rows, sql: sql.into(), purpose }
}

pub(super) fn drop_table(temporary: &str) -> Statement {
    Statement { kind: Kind::DropTemporary, ..work(format!("DROP TABLE {temporary}")) }
}
