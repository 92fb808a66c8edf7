//! A source as the config names it, and how each kind is opened.

use std::path::{Path, PathBuf};

use alluvion_core::{Error, Source, SourceTable};
use alluvion_files::{FileOptions, FileSource};

use super::address::{Address, ORDER_HINT, has_extension};
use super::node::Node;
use super::schema;
use super::settings::Settings;
use crate::failure::Result;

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

    /// The file or folder that it reads, if it reads one.
    pub fn path(&self) -> Option<PathBuf> {
        Some(self.base.join(&self.location))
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
