//! What the user asks for, from the project file or from flags. Both become [`Node`]s and are checked alike.

mod address;
mod api;
mod attendance;
mod destination;
mod folder;
mod node;
mod project;
mod schedule;
pub mod schema;
mod server;
mod settings;
mod singer;
mod source;
pub mod yaml;

use std::path::Path;

use alluvion_core::{Error, Stop};

pub use self::attendance::Attendance;
pub use self::destination::{DestinationConfig, idle_options};
pub use self::node::{Content, Entries, Node};
pub use self::project::{FILE_NAMES, Project, find_project, load_project, nothing_to_follow, read_sync};
pub use self::settings::Settings;
pub use self::source::{OpenSource, SourceConfig};
use crate::failure::Result;

#[derive(Clone)]
pub struct SyncConfig {
    /// None for a sync given on the command line.
    pub name: Option<String>,
    pub input: Input,
    pub destination: DestinationConfig,
    pub attendance: Attendance,
    /// It differs after any change to the sync's config.
    pub digest: Vec<u8>,
}

/// A source, the tables to take from it, and their settings.
#[derive(Clone)]
pub struct Input {
    pub source: SourceConfig,
    pub defaults: Settings,
    pub tables: Tables,
}

#[derive(Debug, Clone)]
pub enum Tables {
    /// All that the source offers.
    All,
    /// The values of `--table`, which name or select.
    Flags(Vec<String>),
    /// Source tables, each with its settings over the defaults.
    Listed(Vec<(String, Settings)>),
}

impl SyncConfig {
    pub fn new(name: Option<&str>, input: Input, destination: DestinationConfig) -> Result<Self> {
        destination.check_fit(&input)?;
        Ok(Self {
            name: name.map(str::to_owned),
            input,
            destination,
            attendance: Attendance::default(),
            digest: Vec::new(),
        })
    }
}

impl DestinationConfig {
    pub fn from_argument(text: &str) -> Result<Self> {
        Self::read(&Node::argument(text), Path::new(""))
    }
}

impl Input {
    /// Checks all that can be known without looking at the source.
    pub fn new(source: SourceConfig, defaults: Settings, tables: Tables) -> Result<Self> {
        let input = Self { source, defaults, tables };
        let check = |name: &str, settings: &Settings| {
            input.source.check(settings)?;
            settings.resolve(input.source.unseen_table(name)).map(drop)
        };
        match &input.tables {
            Tables::All | Tables::Flags(_) => check("table", &input.defaults)?,
            Tables::Listed(tables) => {
                input.check_table_count(tables.len())?;
                tables.iter().try_for_each(|(name, settings)| check(name, settings))?;
            }
        }
        input.source.check_tables(&input.tables)?;
        Ok(input)
    }

    pub fn open(&self, stop: &Stop) -> Result<OpenSource> {
        self.source.open(&self.defaults, &self.tables, stop)
    }

    /// The settings of each table that the config names, or else the defaults.
    pub fn all_settings(&self) -> Vec<&Settings> {
        match &self.tables {
            Tables::Listed(tables) => tables.iter().map(|(_, settings)| settings).collect(),
            Tables::All | Tables::Flags(_) => vec![&self.defaults],
        }
    }

    /// Whether it leaves the tables' names to the source.
    pub fn names_no_table(&self) -> bool {
        let is_open =
            matches!(&self.tables, Tables::All) || matches!(&self.tables, Tables::Flags(names) if names.is_empty());
        is_open && self.defaults.get("name").is_none()
    }

    pub fn is_tap(&self) -> bool {
        self.source.node.has_type(singer::TYPE)
    }

    /// Whether it has a log that can be followed. A tap reads its log by itself.
    pub fn has_log(&self) -> bool {
        !self.is_tap() && self.all_settings().into_iter().any(Settings::is_by_log)
    }

    /// Some keys make sense as a default only while there is one table.
    pub fn check_table_count(&self, count: usize) -> Result<()> {
        for key in ["name", "path", "query"] {
            if let Some(node) = self.defaults.get(key).filter(|_| count > 1) {
                let error = Error::config(format!("`{key}` belongs to one table, and this sync has {count}"));
                return Err(node.blame(error.hint("move it to a table under `tables`")));
            }
        }
        Ok(())
    }
}
