//! Sources and destinations as the config names them, and how each kind is opened. A new connector is wired in here.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use alluvion_core::{Destination, Error, Source, SourceTable, Stop};
use alluvion_duckdb::Access;
use alluvion_engine::RunOptions;
use alluvion_files::{FileOptions, FileSource};

use super::node::{Content, Entries, Node};
use super::schema;
use super::settings::Settings;
use crate::failure::{Result, unknown};
use crate::secrets;

const DATA_EXTENSIONS: [&str; 15] = [
    "jsonl", "ndjson", "json", "csv", "tsv", "tab", "txt", "parquet", "xlsx", "xls", "gz", "zst", "zstd", "yml", "yaml",
];
const ORDER_HINT: &str = "the source comes first, then the destination: a DuckDB file such as warehouse.duckdb";

/// What the three spellings come to: a path, `kind://path`, and a map with `type`, `path` and options.
struct Address {
    path: String,
    /// The node that holds the path.
    node: Node,
    options: Entries,
}

impl Address {
    fn read(node: &Node, role: &str, kind: &str, option_keys: &[&str]) -> Result<Self> {
        let (node, options) = match &node.content {
            Content::Map(entries) => {
                let lacks = |key: &str| {
                    let hint = format!("write {{type: {kind}, path: ...}}, or just the path");
                    node.blame(Error::config(format!("the {role} has no `{key}`")).hint(hint))
                };
                let given = entries.get("type").ok_or_else(|| lacks("type"))?;
                if given.text()? != kind {
                    return Err(given.blame(unknown(&format!("{role} type"), given.text()?, &[kind])));
                }
                let mut options = node.entries_among(&[&["type", "path"], option_keys].concat())?;
                options.shift_remove("type");
                (options.shift_remove("path").ok_or_else(|| lacks("path"))?, options)
            }
            _ => (node.clone(), Entries::new()),
        };
        let text = node.text()?;
        let path = match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            None => text,
            Some((scheme, path)) if scheme.eq_ignore_ascii_case(kind) => path,
            Some((scheme, _)) => {
                let error = Error::config(format!("`{scheme}://` is not supported as a {role}"));
                return Err(node.blame(error.hint(format!("give a path, or a {kind}:// URL"))));
            }
        };
        if path.is_empty() {
            return Err(node.blame(Error::config(format!("the {role} is empty")).hint("give a path")));
        }
        let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
            _ => path.to_owned(),
        };
        Ok(Self { path, node, options })
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c))
}

#[derive(Debug, Clone)]
pub struct SourceConfig {
    location: String,
    base: PathBuf,
    pub node: Node,
    /// The options in the source's own map: the defaults beneath those of the sync.
    pub options: Settings,
}

impl SourceConfig {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let keys: Vec<&str> = schema::FILE.keys().map(String::as_str).filter(|&key| key != "path").collect();
        let address = Address::read(node, "source", "file", &keys)?;
        if has_extension(Path::new(&address.path), &["duckdb", "ddb"]) {
            let error = Error::config(format!("the source {} is a DuckDB database", address.path));
            return Err(address.node.blame(error.hint(ORDER_HINT)));
        }
        let options = Settings::read(&node.with_entries(address.options))?;
        Ok(Self { location: address.path, base: base.to_owned(), node: address.node, options })
    }

    /// Whether a look at the records would use them up.
    pub fn is_read_once(&self) -> bool {
        self.location == "-"
    }

    pub fn open(&self, defaults: &Settings) -> Result<FileSource> {
        FileSource::new(&self.location, &self.base, defaults.file_options()?).map_err(|error| self.node.blame(error))
    }

    /// Registers a table with the opened source, and makes sure that it has files.
    pub fn find(&self, source: &mut FileSource, name: &str, options: FileOptions) -> Result<SourceTable, Error> {
        // The source itself looks only for a folder's stems before it reads.
        if options.path.is_some() || source.is_single_table() {
            FileSource::new(&self.location, &self.base, options.clone())?.discover()?;
        }
        source.table(name, options)
    }
}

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
        if is_same_path(&self.path, &source.base.join(&source.location)) {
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

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

fn is_same_path(a: &Path, b: &Path) -> bool {
    let full = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.to_owned());
    full(a) == full(b)
}
