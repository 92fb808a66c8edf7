//! Each statement that changes a stored table also describes the change in fields, for drivers whose tables are files
//! and take no SQL.

use std::fmt;

use alluvion_core::{Partitioning, TableName, Type};

use crate::{Dialect, Relation};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub table: TableName,
    pub action: Action,
}

/// What a statement does to its table. Names are unquoted. Conditions, assignments and values are SQL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// What follows the table's name in the INSERT.
    Insert(String),
    /// See [`Dialect::update`].
    Update {
        alias: String,
        assignments: String,
        from: Option<String>,
        condition: String,
    },
    Delete {
        alias: String,
        condition: String,
    },
    DeleteAll,
    /// Creates the table; one in `_alluvion` only if it does not exist. `rows` is a query for its first rows.
    Create {
        columns: Vec<(String, Type)>,
        rows: Option<String>,
    },
    /// Existing rows get `value`, or else null.
    AddColumn {
        name: String,
        ty: Type,
        value: Option<String>,
    },
    /// Makes a column NOT NULL.
    Require(String),
    Retype {
        name: String,
        ty: Type,
        value: String,
    },
    RenameColumn {
        old: String,
        new: String,
    },
    DropColumn(String),
    /// The constraint's name and its columns, or none to drop it.
    SetKey(Option<(String, Vec<String>)>),
    Partition(Partitioning),
    /// The load repairs a table that has been [rolled back](crate::Constraints::is_rolled_back).
    AcceptRollback,
    Drop,
}

/// Says that, until the next `seek`, statements concern only the rows of `table` whose `columns` match a row of
/// `query`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sought {
    pub table: TableName,
    pub columns: Vec<String>,
    pub query: String,
}

/// A statement's text, and what it does to a stored table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sql {
    pub text: String,
    pub edit: Option<Edit>,
}

impl From<String> for Sql {
    fn from(text: String) -> Self {
        Self { text, edit: None }
    }
}

/// A table that statements read and change. `Display` gives its name for queries.
#[derive(Clone)]
pub struct Target<'d> {
    dialect: &'d dyn Dialect,
    relation: Relation,
    spelled: String,
}

impl<'d> Target<'d> {
    pub fn new(dialect: &'d dyn Dialect, relation: Relation) -> Self {
        Self { dialect, spelled: dialect.relation(&relation), relation }
    }

    pub fn stored(dialect: &'d dyn Dialect, name: &TableName) -> Self {
        Self::new(dialect, Relation::Stored(name.clone()))
    }

    /// The table's name for statements that change it.
    pub fn name(&self) -> String {
        self.dialect.edited(&self.relation)
    }

    pub fn doing(&self, action: Action, text: String) -> Sql {
        let Relation::Stored(table) = &self.relation else { return text.into() };
        Sql { text, edit: Some(Edit { table: table.clone(), action }) }
    }

    pub fn alter(&self, action: Action, how: &str) -> Sql {
        self.doing(action, format!("ALTER TABLE {} {how}", self.name()))
    }

    /// `rows` is an optional list of columns, and then a query or VALUES.
    pub fn insert(&self, rows: String) -> Sql {
        let text = format!("INSERT INTO {} {rows}", self.name());
        self.doing(Action::Insert(rows), text)
    }

    pub fn update(&self, alias: &str, assignments: &str, from: Option<&str>, condition: &str) -> Sql {
        let text = self.dialect.update((&self.name(), alias), assignments, from, condition);
        self.doing(update(alias, assignments, from, condition), text)
    }

    /// An UPDATE whose SQL names columns without an alias. Without a condition, it updates all rows.
    pub fn set(&self, assignments: &str, condition: Option<&str>) -> Sql {
        let restriction = condition.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        let text = format!("UPDATE {} SET {assignments}{restriction}", self.name());
        self.doing(update("t", assignments, None, condition.unwrap_or("true")), text)
    }

    pub fn delete(&self, alias: &str, condition: &str) -> Sql {
        let action = Action::Delete { alias: alias.to_owned(), condition: condition.to_owned() };
        self.doing(action, self.dialect.delete((&self.name(), alias), condition))
    }

    /// A DELETE whose condition names columns without an alias.
    pub fn remove(&self, condition: &str) -> Sql {
        let action = Action::Delete { alias: "t".to_owned(), condition: condition.to_owned() };
        self.doing(action, format!("DELETE FROM {} WHERE {condition}", self.name()))
    }

    pub fn delete_all(&self) -> Sql {
        self.doing(Action::DeleteAll, format!("DELETE FROM {}", self.name()))
    }
}

fn update(alias: &str, assignments: &str, from: Option<&str>, condition: &str) -> Action {
    let [alias, assignments, condition] = [alias, assignments, condition].map(str::to_owned);
    Action::Update { alias, assignments, from: from.map(str::to_owned), condition }
}

impl std::ops::Deref for Target<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.spelled
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled)
    }
}
