//! A destination as the config names it, and how each kind is opened.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use alluvion_core::{Destination, Error, Stop};
use alluvion_duckdb::Access;
use alluvion_engine::RunOptions;

use super::SourceConfig;
use super::address::{Address, ORDER_HINT, has_extension};
use super::node::Node;
use crate::failure::Result;
use crate::secrets;

const DATA_EXTENSIONS: [&str; 15] = [
    "jsonl", "ndjson", "json", "csv", "tsv", "tab", "txt", "parquet", "xlsx", "xls", "gz", "zst", "zstd", "yml", "yaml",
];

#[derive(Debug, Clone)]
pub struct DestinationConfig {
    path: PathBuf,
    node: Node,
}

impl DestinationConfig {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let Address { path, node, .. } = Address::read(node, "destination", "duckdb", &[])?;
        let refuse =
            |why: &str, hint: &str| Err(node.blame(Error::config(format!("the destination {path} {why}")).hint(hint)));
        // DuckDB gives `:memory:` and prefixes such as `md:` a meaning of their own.
        let has_prefix = path
            .split_once(':')
            .is_some_and(|(prefix, _)| prefix.len() != 1 && prefix.chars().all(char::is_alphabetic));
        let is_connection_string = secrets::in_message(&path) != path;
        if path == "-" || has_prefix || is_connection_string || path.contains(['?', '*', '\0']) {
            return refuse("is not the path of a file", "name a DuckDB file, such as warehouse.duckdb");
        }
        if has_extension(Path::new(&path), &DATA_EXTENSIONS) {
            return refuse("is named like a data file, not a database", ORDER_HINT);
        }
        if path.ends_with('/') || base.join(&path).is_dir() {
            return refuse("is a folder", ORDER_HINT);
        }
        Ok(Self { path: base.join(&path), node })
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        is_same_path(&self.path, &other.path)
    }

    pub fn check_apart_from(&self, source: &SourceConfig) -> Result<()> {
        if source.path().is_some_and(|path| is_same_path(&self.path, &path)) {
            let error = Error::config(format!("{self} is both the source and the destination"));
            return Err(self.node.blame(error.hint(ORDER_HINT)));
        }
        Ok(())
    }

    /// The path of the file, unless it holds something other than a database.
    pub fn database_file(&self) -> Result<&Path> {
        let mut start = Vec::new();
        // Any trouble with reading is left for DuckDB to name.
        if self.path.is_file()
            && std::fs::File::open(&self.path).and_then(|file| file.take(12).read_to_end(&mut start)).is_ok()
            && !start.is_empty()
            && start.get(8..) != Some(b"DUCK")
        {
            let error = Error::config(format!("the destination {self} is not a DuckDB database"));
            return Err(self.node.blame(error.hint(ORDER_HINT)));
        }
        Ok(&self.path)
    }

    /// Opens the destination for some work, and closes it whatever comes of that.
    pub fn with<T>(
        &self,
        access: Access,
        options: &RunOptions,
        work: impl FnOnce(&mut dyn Destination) -> Result<T>,
    ) -> Result<T> {
        let settings =
            alluvion_duckdb::Settings { access, memory: options.destination_memory(), stop: options.stop.clone() };
        let opened = alluvion_duckdb::open(self.database_file()?, &settings);
        let mut destination = opened.map_err(|error| self.node.blame_if_config(error))?;
        let result = work(destination.as_mut());
        let closed = destination.close();
        let value = result?;
        closed?;
        Ok(value)
    }
}

impl fmt::Display for DestinationConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

/// The options of a command that loads nothing.
pub fn idle_options(stop: &Stop) -> RunOptions {
    RunOptions { stop: stop.clone(), ..Default::default() }
}

fn is_same_path(a: &Path, b: &Path) -> bool {
    let full = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.to_owned());
    full(a) == full(b)
}
