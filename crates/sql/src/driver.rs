//! What the generic destination needs from a database's client.

use alluvion_core::{
    Adjustment, Batches, Error, NativeType, Opener, Partitioning, Result, Stop, StoredColumn, TableName,
};

use crate::{Dialect, Edit, Relation, Sought};

/// Under [`crate::CommitProtocol::Staged`], a staged field has this key in its metadata if its text is JSON.
pub const JSON_METADATA_KEY: &str = "json";

pub type Row = Vec<Option<String>>;

/// A table's keys, indexes, grants and partitions.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    /// The constraint's name, and its columns.
    pub primary_key: Option<(String, Vec<String>)>,
    /// The columns of each plain index over all rows.
    pub indexes: Vec<Vec<String>>,
    /// The roles that have been granted SELECT, with `public` for everybody.
    pub readers: Vec<String>,
    pub partitions: Partitioning,
    /// Somebody has rolled the table back to before its last load, so the position is ahead of its rows.
    pub is_rolled_back: bool,
}

/// The tables of one schema as they are.
#[derive(Debug, Default)]
pub struct Inspection {
    pub has_schema: bool,
    /// None for a table that does not exist.
    pub tables: Vec<Option<(Vec<StoredColumn>, Constraints)>>,
}

/// A statement that yields one number: the count of rows changed, or a query's only value.
#[derive(Debug, Clone, Copy)]
pub struct Counted<'a> {
    pub kind: Kind,
    pub sql: &'a str,
    pub is_query: bool,
    pub edit: Option<&'a Edit>,
}

/// A statement that changes a stored table.
#[derive(Debug, Clone, Copy)]
pub struct Editing<'a> {
    pub kind: Kind,
    pub sql: &'a str,
    pub parameters: &'a [Option<&'a str>],
    pub edit: &'a Edit,
    /// The caller needs the number of rows changed.
    pub is_counted: bool,
}

/// The only value of a query's result.
pub fn number_in(rows: &[Row], sql: &str) -> Result<u64> {
    let number = rows.first().and_then(|row| row.first()?.as_ref()?.parse().ok());
    number.ok_or_else(|| Error::system(format!("the destination gave no number for `{sql}`")))
}

/// The error for a script that leaves a transaction open.
pub fn left_open() -> Error {
    Error::config("the SQL has left a transaction open, which is rolled back").hint("end it with COMMIT")
}

/// What a statement does, so that no driver has to read SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Begin,
    Commit,
    Rollback,
    /// It reads or changes the rows of users' tables, or of temporary ones.
    Rows,
    /// It reads or changes rows in the schema `_alluvion`.
    State,
    CreateSchema,
    CreateTable,
    CreateTemporary,
    DropTemporary,
    /// It alters or drops a stored table.
    Alter,
    AddKey,
    CreateIndex,
    Grant,
}

pub trait Driver {
    fn dialect(&self) -> &dyn Dialect;

    /// Called again after a transient error has dropped the connection.
    fn connect(&self) -> Result<Box<dyn Connection>>;

    /// See [`alluvion_core::Destination::opener`].
    fn opener(&self) -> Option<Opener<Box<dyn Driver>>> {
        None
    }

    /// Releases the database file until the next `connect`. Called only for an exclusive dialect, with all connections
    /// dropped.
    fn release_file_lock(&self) -> Result<()> {
        Ok(())
    }

    /// Closes the database cleanly. All connections have been dropped.
    fn close(self: Box<Self>) -> Result<()>;
}

/// Errors are classified here, where the database's codes are known. Parameters are text, written `$1`, `$2`.
///
/// The methods with a body are for servers; an embedded database needs few of them.
pub trait Connection {
    /// Gives the number of rows changed.
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64>;

    /// Every column of the query must be text.
    fn query(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>>;

    /// Like `execute`, but within a transaction the statement may be held back and sent with the next call, which then
    /// gets its error.
    fn queue(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<()> {
        self.execute(kind, sql, parameters).map(drop)
    }

    /// Runs a statement that changes a stored table. Returns the number of rows changed, if `is_counted` is set.
    fn edit(&mut self, Editing { kind, sql, parameters, is_counted, .. }: Editing<'_>) -> Result<u64> {
        if is_counted { self.execute(kind, sql, parameters) } else { self.queue(kind, sql, parameters).map(|()| 0) }
    }

    /// Lets a driver without indexes skip the other rows of these tables. It must skip no row of any other table.
    fn seek(&mut self, _sought: &[Sought]) -> Result<()> {
        Ok(())
    }

    /// Runs statements in order, in as few round trips as it can.
    fn count_all(&mut self, statements: &[Counted<'_>], stop: &Stop) -> Result<Vec<u64>> {
        let count = |&Counted { kind, sql, is_query, edit }: &Counted<'_>| {
            stop.check()?;
            match edit {
                Some(edit) => self.edit(Editing { kind, sql, parameters: &[], edit, is_counted: true }),
                None if is_query => number_in(&self.query(kind, sql, &[])?, sql),
                None => self.execute(kind, sql, &[]),
            }
        };
        statements.iter().map(count).collect()
    }

    /// See [`alluvion_core::StoredTables::run_script`].
    fn run_script(&mut self, sql: &str) -> Result<()> {
        self.execute(Kind::Rows, sql, &[])?;
        self.execute(Kind::Commit, "COMMIT", &[]).map(drop)
    }

    /// The columns of a table or view; none if it does not exist.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>>;

    /// Loads all rows into the columns of the same names, within the transaction if one is open. `is_new` says that
    /// this transaction has created the table.
    fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>>;

    fn has_schema(&mut self, schema: &str) -> Result<bool>;

    fn constraints(&mut self, _table: &TableName) -> Result<Constraints> {
        Ok(Constraints::default())
    }

    /// `has_schema`, `columns` and `constraints` for several tables, in as few round trips as possible.
    fn inspect(&mut self, schema: &str, names: &[TableName]) -> Result<Inspection> {
        let mut inspect = |name| self.columns(name)?.map(|columns| Ok((columns, self.constraints(name)?))).transpose();
        let tables = names.iter().map(&mut inspect).collect::<Result<Vec<_>>>()?;
        Ok(Inspection { has_schema: tables.iter().any(Option::is_some) || self.has_schema(schema)?, tables })
    }

    /// See `is_rolled_back` in [`Constraints`]. The default suits a database without snapshots, and sends no query.
    fn is_rolled_back(&mut self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// Creates the schema and any of these types that are missing, outside any transaction.
    fn define(&mut self, _schema: &str, _types: &[&NativeType]) -> Result<()> {
        Ok(())
    }

    /// Drops the views that would keep these columns from changing their type, within the transaction.
    fn set_views_aside(&mut self, _columns: &[(TableName, String)]) -> Result<()> {
        Ok(())
    }

    /// Recreates the views that `set_views_aside` dropped, once the tables have their rows.
    fn restore_views(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes a lock that lasts as long as the connection, unless another connection has it.
    fn try_lock(&mut self, _name: &str) -> Result<bool> {
        Ok(true)
    }

    fn unlock(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// See [`alluvion_core::Destination::check`]. The schemas include `_alluvion`.
    fn check(&mut self, _schemas: &[&str]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }
}
