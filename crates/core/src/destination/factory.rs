//! How a connector offers a destination.

use std::fmt::Display;
use std::io::BufRead;
use std::path::Path;

use crate::{ByteSize, Destination, Keys, Location, Node, QueryOutput, Result, Retry, RowAccess};

/// A row of the registry. Its fields mean what those of a [`crate::SourceFactory`] do.
pub struct DestinationFactory {
    pub names: &'static [&'static str],
    pub claims: fn(&str) -> bool,
    pub keys: fn() -> Keys,
    pub configure: fn(&Node, &Path) -> Result<Box<dyn DestinationConfig>>,
}

/// A destination as the user has configured it. `Display` must leave its secrets out.
pub trait DestinationConfig: Display + Send + Sync {
    fn location(&self) -> Location;

    /// As [`crate::Capabilities::rows`] will say, so that a config can be checked without a connection.
    fn row_access(&self) -> RowAccess {
        RowAccess::Update
    }

    /// Whether the destination can run a hook's SQL.
    fn runs_scripts(&self) -> bool {
        self.row_access() == RowAccess::Update
    }

    fn open(&self, options: &OpenOptions<'_>) -> Result<Box<dyn Destination>>;

    /// Runs one statement that only reads.
    fn query(&self, sql: &str, options: &OpenOptions<'_>, output: &mut dyn QueryOutput) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Creates a file or a folder that is missing.
    Write,
    /// Only reads. The destination must exist.
    Read,
    /// Like `Read`, but a missing destination counts as empty.
    Preview,
}

pub struct OpenOptions<'a> {
    pub access: Access,
    /// The memory limit of a database that runs in this process.
    pub memory: ByteSize,
    pub retry: Retry<'a>,
    /// A program that runs the [`Helper`] which its first argument names.
    pub helper_program: Option<&'a Path>,
}

/// Work that a connector does in a separate process, so that it continues if Alluvion is killed.
pub struct Helper {
    pub name: &'static str,
    /// Called with the process's standard input.
    pub run: fn(&mut dyn BufRead),
}
