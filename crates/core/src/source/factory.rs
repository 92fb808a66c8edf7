//! How a connector offers a source: from the config to an open source with its tables.

use std::any::Any;
use std::path::Path;

use crate::{Error, Keys, Location, Node, Result, Settings, Source, SourceTable, Stop, Tables};

/// A source connector's entry in the registry.
pub struct SourceFactory {
    /// The values of `type` that select this connector.
    pub names: &'static [&'static str],
    /// Whether a path or a URL selects this connector.
    pub claims: fn(&str) -> bool,
    /// The keys of the source's map, besides `type`.
    pub keys: fn() -> Keys,
    /// The keys that the connector adds to a table's settings.
    pub table_keys: fn() -> Keys,
    /// Reads the config: a text that `claims` accepts, or a map. Relative paths start from the given folder. Must not
    /// connect.
    pub configure: fn(&Node, &Path) -> Result<Box<dyn SourceConfig>>,
}

/// How a source delivers its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// From a database: listing its tables is cheap, new ones can appear at any time, and it may be briefly
    /// unreachable.
    Database,
    /// Each table is read separately, as often as needed.
    ByTable,
    /// All tables [in one stream](crate::Streams). Such a source reads any change log itself.
    OneStream,
    /// The records can be read only once, as from a pipe.
    Once,
}

/// A source as the user has configured it. The default methods suit a database.
pub trait SourceConfig: Send + Sync {
    fn delivery(&self) -> Delivery {
        Delivery::Database
    }

    /// A stand-in for a table that has not been looked up, so that its settings can be checked.
    fn assumed_table(&self, name: &str, _settings: &Settings) -> Result<SourceTable> {
        Ok(SourceTable::assumed(name))
    }

    /// False if the source is a single table without a name of its own.
    fn names_tables(&self) -> bool {
        true
    }

    /// Checks the settings that involve several tables.
    fn check_tables(&self, _tables: &Tables) -> Result<()> {
        Ok(())
    }

    /// Whether a table with this [origin](SourceTable::origin) may have come from here.
    fn is_origin_of(&self, origin: &str) -> bool;

    /// Set if a destination could be the same place.
    fn location(&self) -> Option<Location> {
        None
    }

    /// Must not connect yet. The source connects when it is first used.
    fn open(&self, defaults: &Settings, tables: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>>;
}

/// The tables that a source gives to a sync that names none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// All that it [discovers](Source::discover).
    Discovered,
    /// The source is a single table, which the user names.
    One,
    /// The source has too many tables, so the sync must name them.
    OnlyNamed,
    /// The tables are known only as they appear in the source's stream.
    AsTheyCome,
}

/// A source while its tables are being chosen.
pub trait OpenSource: Source + Any {
    fn listing(&self, _settings: &Settings) -> Result<Listing> {
        Ok(Listing::Discovered)
    }

    /// For [`Listing::One`]: the tables that result from the user's name. The names of any extra tables start with that
    /// name.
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
