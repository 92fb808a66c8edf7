//! How a connector offers a source: from the config to an open source with its tables.

use std::any::Any;
use std::path::Path;

use crate::{Error, Keys, Location, Node, Result, Settings, Source, SourceTable, Stop, Tables};

/// A row of the registry.
pub struct SourceFactory {
    /// The values of `type` that select this connector.
    pub names: &'static [&'static str],
    /// Whether a path or a URL selects this connector.
    pub claims: fn(&str) -> bool,
    /// The keys of its map, beside `type`.
    pub keys: fn() -> Keys,
    /// The keys that it adds to those of a table.
    pub table_keys: fn() -> Keys,
    /// Reads a text that it claims, or a map with its keys. Relative paths start from the folder. It sends nothing.
    pub configure: fn(&Node, &Path) -> Result<Box<dyn SourceConfig>>,
}

/// How a source delivers its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// From a database. It lists its tables at little cost, anybody may add one, and it may be away for a moment.
    Database,
    /// Each table by itself, as often as needed.
    ByTable,
    /// All tables [in one stream](crate::Streams), which also reads any log by itself.
    OneStream,
    /// The records can be read only once, as from a pipe.
    Once,
}

/// A source as the user has configured it. The default methods suit a database.
pub trait SourceConfig: Send + Sync {
    fn delivery(&self) -> Delivery {
        Delivery::Database
    }

    /// Stands for a table that has not been looked at, so that its settings can be checked.
    fn assumed_table(&self, name: &str, _settings: &Settings) -> Result<SourceTable> {
        Ok(SourceTable::assumed(name))
    }

    /// False if it is one table, and has no name for that.
    fn names_tables(&self) -> bool {
        true
    }

    /// Checks what only all tables together show.
    fn check_tables(&self, _tables: &Tables) -> Result<()> {
        Ok(())
    }

    /// Whether a table with this [origin](SourceTable::origin) may have come from here.
    fn is_origin_of(&self, origin: &str) -> bool;

    /// Set if a destination could be the same place.
    fn location(&self) -> Option<Location> {
        None
    }

    /// It connects only when it is asked for something.
    fn open(&self, defaults: &Settings, tables: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>>;
}

/// The tables that a source gives to a sync that names none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// All that it [discovers](Source::discover).
    Discovered,
    /// It is one table, whose name is the user's to choose.
    One,
    /// It has too many, so they must be named.
    OnlyNamed,
    /// They are known only as they come in its stream.
    AsTheyCome,
}

/// A source while its tables are being chosen.
pub trait OpenSource: Source + Any {
    fn listing(&self, _settings: &Settings) -> Result<Listing> {
        Ok(Listing::Discovered)
    }

    /// For [`Listing::One`]: the tables that come of the user's name. The names of any further ones start with it.
    fn tables_named(&self, name: &str) -> Vec<String> {
        vec![name.to_owned()]
    }

    /// Called before each table is selected. An error here fails the sync, and not just that table.
    fn connect(&self) -> Result<()> {
        Ok(())
    }

    /// Finds a table, and keeps the settings with which it is to be read. None if there is no such table.
    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>>;

    /// For a source that has offered no table: the reason, if it knows one.
    fn why_no_tables(&self) -> Option<Error> {
        None
    }

    fn warning_after_run(&self) -> Option<&'static str> {
        None
    }
}
