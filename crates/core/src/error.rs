//! The one error type: a class that decides what happens next, a message that names the place, and a hint.

use std::fmt;

use crate::{Table, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// May pass by itself, so the engine tries again.
    Transient,
    /// The command line or the project file must change.
    Config,
    /// The source's content cannot be loaded.
    Data,
    /// Another writer, owner or guard is in the way.
    Conflict,
    /// A disk, a file or a database refused.
    System,
    /// A signal ended the run.
    Stopped,
    Bug,
}

#[derive(Debug, Clone)]
pub struct Error {
    pub class: Class,
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
    /// The config key at fault, so that its line can be shown.
    pub key: Option<&'static str>,
    /// A transient fault that has had all its tries.
    pub is_final: bool,
    /// A transient fault that only somebody's lock on one table has caused, so that other tables can still be loaded.
    pub is_table_busy: bool,
    /// The source table that alone is at fault, where a source works on several at once.
    pub source_table: Option<Box<str>>,
    /// The destination table that has failed.
    pub table: Option<Box<TableName>>,
}

impl Error {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            hint: None,
            key: None,
            is_final: false,
            is_table_busy: false,
            source_table: None,
            table: None,
        }
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(Class::Config, message)
    }

    pub fn data(message: impl Into<String>) -> Self {
        Self::new(Class::Data, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Class::Conflict, message)
    }

    /// For a writer that a state's version has fenced off.
    pub fn overtaken() -> Self {
        Self::conflict("another writer has changed the table since this run began, so nothing was committed")
            .hint("let one run at a time load a table, and run this one again")
    }

    /// For a writer that finds a table locked.
    pub fn taken(table: impl fmt::Display) -> Self {
        Self::conflict(format!("another run is loading {table}")).hint("let it finish, or stop it, and try again")
    }

    pub fn system(message: impl Into<String>) -> Self {
        Self::new(Class::System, message)
    }

    pub fn bug(message: impl Into<String>) -> Self {
        Self::new(Class::Bug, message).hint("this is a fault in Alluvion; please report it")
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn at_key(mut self, key: &'static str) -> Self {
        self.key = Some(key);
        self
    }

    /// Marks a fault of one table of a log, so that the other tables go on.
    #[must_use]
    pub fn of_table(mut self, table: &Table) -> Self {
        self.source_table = Some(table.source.name.as_str().into());
        self
    }

    /// Names the destination table that has failed, in the message too.
    #[must_use]
    pub fn in_table(mut self, table: &TableName) -> Self {
        self.table = Some(Box::new(table.clone()));
        self.within(format!("table {table}"))
    }

    pub fn is_in_table(&self, table: &TableName) -> bool {
        self.table.as_deref() == Some(table)
    }

    /// Puts the place in front of the message.
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        // One of ours may have crossed a `Read` implementation.
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) => Self::system(error.to_string()),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, cause) => cause.into(),
            other => Self::data(other.to_string()),
        }
    }
}

/// Adds the place to the error of a result.
pub trait Context<T> {
    fn within<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn within<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().within(place()))
    }
}
