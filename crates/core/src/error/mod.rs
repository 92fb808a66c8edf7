//! The one error type. Code decides by its fields, and never by its text.

mod place;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;

pub use self::place::{Line, Place};
use crate::TableName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of failure, which decides whether it is retried, and the exit code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// May succeed on another try, so the engine retries.
    Transient,
    /// The command line or the project file must change.
    Config,
    /// The source's content cannot be loaded.
    Data,
    /// Another writer, owner or guard is in the way.
    Conflict,
    /// A disk, a file or a database reported a failure.
    System,
    /// A signal ended the run.
    Stopped,
    #[default]
    Bug,
}

/// Identifies the errors that some caller handles specially.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Code {
    /// The guard against mass deletes has refused a load.
    MassDelete,
    /// A logged change lacks a value that the source no longer has. A new copy would not help, since the next such
    /// change would lack it too.
    IncompleteVersion,
    /// The table belongs to another sync or source.
    OtherOwner,
    /// The config needs a variable or a file that is not there.
    UnsetVariable,
    /// Another writer has committed since this one read the table state or checkpoint.
    Overtaken,
    /// Somebody has locked one table, so other tables can still be loaded.
    TableBusy,
    /// A corrected file shares keys with other files, so [all must be read again](crate::FilePass::Reread).
    NeedsReread,
    /// A table's records are too large for it to be read in parallel with others.
    NeedsRoom,
    /// A server's certificate is of a kind that cannot be verified. That is no reason to continue without TLS.
    UnverifiableCertificate,
    /// A server's own code, such as a SQLSTATE.
    Server(String),
}

/// Its fields are those of [`ErrorDetails`]. They are boxed so that a `Result` stays small.
#[derive(Debug, Clone)]
pub struct Error(Box<ErrorDetails>);

/// An error is shown as `place: table: context: message`.
#[derive(Debug, Clone, Default)]
pub struct ErrorDetails {
    pub class: Class,
    pub code: Option<Code>,
    /// The setting at fault.
    pub place: Option<Place>,
    /// The config key at fault, from which the place is found.
    pub key: Option<&'static str>,
    /// The destination table that has failed.
    pub table: Option<TableName>,
    /// The source table that alone is at fault, where a source works on several at once.
    pub source_table: Option<String>,
    /// Where it happened, the outermost first.
    pub context: Vec<String>,
    pub message: String,
    /// The underlying error from a library.
    pub cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// What to do next.
    pub hint: Option<String>,
    /// The error is transient, but has used up its retries.
    pub is_final: bool,
}

impl Error {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails { class, message: message.into(), ..ErrorDetails::default() }))
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Class::Transient, message)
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

    /// For a writer that has been fenced off by the version of a table's state.
    pub fn overtaken() -> Self {
        Self::conflict("another writer has changed the table since this run began, so nothing was committed")
            .hint("let one run at a time load a table, and run this one again")
            .with_code(Code::Overtaken)
    }

    /// For a record beyond [`crate::Output::largest_record`]. The engine then reads the table again, with no others in
    /// parallel.
    pub fn needs_room() -> Self {
        Self::bug("a record is too large to be read beside other tables").with_code(Code::NeedsRoom)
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

    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.class = class;
        self
    }

    #[must_use]
    pub fn with_code(mut self, code: Code) -> Self {
        self.code = Some(code);
        self
    }

    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    #[must_use]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Arc::new(cause));
        self
    }

    /// Stops outer retry loops from trying again.
    #[must_use]
    pub fn into_final(mut self) -> Self {
        self.is_final = true;
        self
    }

    /// Marks a fault of one table of a stream, so that the other tables continue.
    #[must_use]
    pub fn of_source_table(mut self, name: &str) -> Self {
        self.source_table = Some(name.to_owned());
        self
    }

    #[must_use]
    pub fn in_table(mut self, table: &TableName) -> Self {
        self.table = Some(table.clone());
        self
    }

    /// Adds where it happened.
    #[must_use]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.context.insert(0, context.to_string());
        self
    }

    /// Applies `change` to the context, the message and the hint, for example to hide a secret.
    #[must_use]
    pub fn map_text(mut self, change: impl Fn(&str) -> String) -> Self {
        let ErrorDetails { context, message, hint, .. } = &mut *self;
        context.iter_mut().chain([message]).chain(hint).for_each(|text| *text = change(text));
        self
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == Some(code)
    }

    pub fn server_code(&self) -> Option<&str> {
        if let Some(Code::Server(code)) = &self.code { Some(code) } else { None }
    }

    pub fn is_in_table(&self, table: &TableName) -> bool {
        self.table.as_ref() == Some(table)
    }

    /// The context and the message.
    pub fn description(&self) -> String {
        self.context.iter().map(|context| format!("{context}: ")).collect::<String>() + &self.message
    }
}

impl Deref for Error {
    type Target = ErrorDetails;

    fn deref(&self) -> &ErrorDetails {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorDetails {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(Place::Line(line)) => write!(f, "{} line {}: ", line.file, line.number)?,
            Some(Place::Flag(name)) => write!(f, "--{name}: ")?,
            Some(Place::Arguments) | None => {}
        }
        self.table.iter().try_for_each(|table| write!(f, "table {table}: "))?;
        f.write_str(&self.description())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        // The I/O error may wrap one of ours, which a `Read` implementation returned.
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) => Self::system(error.to_string()).caused_by(error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, cause) => cause.into(),
            other => Self::data(other.to_string()).caused_by(other),
        }
    }
}

/// Adds the context to the error of a result.
pub trait Context<T> {
    fn within<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn within<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().within(place()))
    }
}
