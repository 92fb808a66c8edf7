//! The file source: JSON, JSON Lines, CSV, TSV, Parquet, Arrow and workbooks, from a file, a folder, a zip archive or a glob, local or
//! in an object store, or from standard input. The source `command` reads the same from a program.
//!
//! `catalog` finds a table's files through the `client`. `read` compares them with the stored position, and decides what
//! becomes of those that have changed. `formats` has a reader for each format, which gives a file's records to a `Sink`.

mod catalog;
mod client;
mod command;
mod config;
mod formats;
mod kind;
mod partitions;
mod read;

use std::path::{Path, PathBuf};

use alluvion_core::{
    Delivery, Extract, Increments, Keys, Location, Node, OpenSource, Result, Settings, SourceConfig, SourceFactory,
    SourceTable, Stop, TableOptions, Tables, has_scheme, read_path, scheme_of,
};
use alluvion_object_store::{StoreOptions, split_url};
use alluvion_tabular::GridOptions;

pub use catalog::FileSource;
pub use command::COMMAND;
pub use config::{ChangedFiles, Compression, FileOptions, Format};
pub use formats::workbook::Sheets;

pub const SOURCE: SourceFactory = SourceFactory {
    names: &["file"],
    claims: |text| scheme_of(text).is_none() || has_scheme(text, &["file"]) || split_url(text).is_some(),
    keys: || {
        let keys =
            Keys::of_path("A file, a folder or a glob, local or in an object store.").and(Keys::of::<StoreOptions>());
        keys.with_table_defaults(table_keys().names())
    },
    table_keys,
    configure,
};

fn table_keys() -> Keys {
    Keys::of::<FileOptions>().and(Keys::of::<GridOptions>())
}

struct Files {
    path: String,
    base: PathBuf,
    store: Option<StoreOptions>,
}

fn configure(node: &Node, base: &Path) -> Result<Box<dyn SourceConfig>> {
    let path = read_path(node, "source", "file", |text| split_url(text).is_some())?;
    Ok(Box::new(Files { store: StoreOptions::read(node, &path)?, path, base: base.to_owned() }))
}

pub fn file_options(settings: &Settings) -> Result<FileOptions> {
    let TableOptions { extract, cursor, .. } = settings.read()?;
    let may_be_empty = extract.map_or(cursor.is_some(), |extract| extract == Extract::Incremental);
    let options = FileOptions { may_be_empty, grid: settings.read()?, ..settings.read()? };
    options.check().map(|()| options).map_err(|error| settings.blame(error))
}

impl SourceConfig for Files {
    fn delivery(&self) -> Delivery {
        if self.path == "-" { Delivery::Once } else { Delivery::ByTable }
    }

    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        file_options(settings)?;
        Ok(SourceTable { name: name.to_owned(), increments: Increments::ByFile, ..SourceTable::default() })
    }

    /// Local files can move, so any local origin may be this source.
    fn is_origin_of(&self, origin: &str) -> bool {
        split_url(&self.path).map_or(!origin.contains("://"), |(bucket, _)| origin.starts_with(bucket))
    }

    fn location(&self) -> Option<Location> {
        Some(StoreOptions::location(self.store.as_ref(), &self.base, &self.path))
    }

    fn open(&self, defaults: &Settings, tables: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let store = self.store.clone().unwrap_or_default();
        let mut source = FileSource::in_store(&self.path, &self.base, file_options(defaults)?, &store, stop)?;
        let is_unnamed = matches!(tables, Tables::All) || matches!(tables, Tables::Flags(names) if names.is_empty());
        source.names_its_tables = is_unnamed && defaults.get("name").is_none();
        Ok(Box::new(source))
    }
}
