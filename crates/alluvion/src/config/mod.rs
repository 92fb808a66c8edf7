//! A sync's source and destination, each read by the connector that the config names.

mod destination;
mod source;
mod ssh;

use alluvion_core::{
    Content, Delivery, Entries, Error, Keys, Node, OpenSource, Result, Settings, SourceTable, Stop, Table, Tables,
    scheme_of, unknown,
};

pub use self::destination::DestinationSpec;
pub use self::source::SourceSpec;

/// A source, the tables to take from it, and their settings.
#[derive(Clone)]
pub struct Input {
    pub source: SourceSpec,
    pub defaults: Settings,
    pub tables: Tables,
}

impl Input {
    /// Checks all that can be known without looking at the source.
    pub fn new(source: SourceSpec, defaults: Settings, tables: Tables) -> Result<Self> {
        let input = Self { source, defaults, tables };
        let check = |name: &str, settings: &Settings| {
            input.source.refuse_foreign_keys(settings)?;
            resolve(settings, input.source.config.assumed_table(name, settings)?).map(drop)
        };
        match &input.tables {
            Tables::All | Tables::Flags(_) => check("table", &input.defaults)?,
            Tables::Listed(tables) => {
                input.check_table_count(tables.len())?;
                tables.iter().try_for_each(|(name, settings)| check(name, settings))?;
            }
        }
        input.source.config.check_tables(&input.tables).map_err(|error| input.source.node.claim(error))?;
        Ok(input)
    }

    pub fn open(&self, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        self.source.config.open(&self.defaults, &self.tables, stop).map_err(|error| self.source.node.claim(error))
    }

    /// The settings of each table that the config names, or else the defaults.
    pub fn all_settings(&self) -> Vec<&Settings> {
        match &self.tables {
            Tables::Listed(tables) => tables.iter().map(|(_, settings)| settings).collect(),
            Tables::All | Tables::Flags(_) => vec![&self.defaults],
        }
    }

    pub fn is_one_stream(&self) -> bool {
        self.source.config.delivery() == Delivery::OneStream
    }

    /// Whether it has a log that can be followed.
    pub fn has_log(&self) -> bool {
        !self.is_one_stream() && self.all_settings().into_iter().any(Settings::is_by_log)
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

/// A table with every default filled in, and with the checks that need the engine.
pub fn resolve(settings: &Settings, table: SourceTable) -> Result<Table> {
    let table = settings.resolve(table)?;
    alluvion_engine::check_table(&table).map(|()| table).map_err(|error| settings.blame(error))
}

/// A factory's names, and whether it claims a text.
type Claim = (&'static [&'static str], fn(&str) -> bool);

/// The place of the factory that a node names: by its `type`, or else by its path or URL.
fn choose_factory(node: &Node, role: &str, factories: &[Claim]) -> Result<usize> {
    let types: Vec<&str> = factories.iter().map(|(names, _)| names[0]).collect();
    if let Some(given) = node.get("type") {
        let name = given.text()?;
        let found = factories.iter().position(|(names, _)| names.iter().any(|own| own.eq_ignore_ascii_case(name)));
        return found.ok_or_else(|| given.blame(unknown(&format!("{role} type"), name, &types)));
    }
    let hint = format!("give a path, or a URL or a map of one of these types: {}", types.join(", "));
    if matches!(node.content, Content::Map(_)) {
        return Err(node.blame(Error::config(format!("the {role} has no `type`")).hint(hint)));
    }
    let text = node.text()?;
    let unsupported =
        || Error::config(format!("`{}://` is not supported as a {role}", scheme_of(text).unwrap_or_default()));
    factories.iter().position(|(_, claims)| claims(text)).ok_or_else(|| node.blame(unsupported().hint(hint)))
}

/// Refuses unknown keys in a map, and gives its table defaults.
fn check_keys(node: &Node, keys: fn() -> Keys) -> Result<Entries> {
    let Some(keys) = node.get("type").map(|_| keys()) else { return Ok(Entries::new()) };
    let known = ["type"].into_iter().chain(keys.names()).chain(keys.table_defaults.iter().map(String::as_str));
    let mut entries = node.entries_among(&known.collect::<Vec<_>>())?;
    entries.retain(|key, _| keys.table_defaults.contains(key));
    Ok(entries)
}

/// The node at which errors point. Of a map with a path, that is the path.
fn at_path(node: &Node) -> Node {
    Node { place: node.get("path").unwrap_or(node).place.clone(), ..node.clone() }
}
