//! A sync's source and destination, each read by the connector that the config names.

mod destination;
mod rules;
mod source;
mod ssh;
mod unset;

use alluvion_core::{
    Content, Delivery, Entries, Error, Keys, Node, OpenSource, Result, Settings, SourceTable, Stop, Table, Tables,
    placeholders, scheme_of, unknown,
};

use crate::registry::{DESTINATIONS, SOURCES};

pub use self::destination::DestinationSpec;
pub use self::rules::{TableRule, layered, selects};
pub use self::source::SourceSpec;

/// A source, the tables to take from it, and their settings.
#[derive(Clone)]
pub struct Input {
    pub source: SourceSpec,
    pub defaults: Settings,
    pub tables: Tables,
    /// Set if the choice depends on which tables the source has. `tables` then lists only those that are named.
    pub(crate) rules: Vec<TableRule>,
    /// The names of all syncs in the project file. A stored name that is not among them may be this sync's former name.
    pub(crate) project_syncs: Option<std::sync::Arc<[String]>>,
}

impl Input {
    /// Checks all that can be known without looking at the source.
    pub fn new(source: SourceSpec, defaults: Settings, tables: Tables) -> Result<Self> {
        let input = Self { source, defaults, tables, rules: Vec::new(), project_syncs: None };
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

    pub(crate) fn of_rules(source: SourceSpec, defaults: Settings, rules: Vec<TableRule>) -> Result<Self> {
        let mut input = Self { source, defaults, tables: Tables::All, rules, project_syncs: None };
        let named = input.rules.iter().filter(|rule| rule.takes() && !rule.is_pattern());
        let settings_of = |rule: &TableRule| layered(&input.defaults, input.patterns_for(&rule.name).chain([rule]));
        let named: Vec<_> = named.map(|rule| (rule.name.clone(), settings_of(rule))).collect();
        if !named.is_empty() && !input.rules.iter().any(|rule| rule.takes() && rule.is_pattern()) {
            return Self::new(input.source, input.defaults, Tables::Listed(named));
        }
        // Which rules apply to a table depends on the source's tables, so each rule is checked on its own.
        input.tables = Tables::Listed(named);
        input.check_table_count(usize::MAX)?;
        input.all_settings().iter().try_for_each(|settings| input.source.refuse_foreign_keys(settings))?;
        input.source.config.check_tables(&input.tables).map_err(|error| input.source.node.claim(error))?;
        Ok(input)
    }

    /// For a sync whose source or tables need a variable that is not set.
    pub(crate) fn unset(error: Error) -> Result<Self> {
        let source = SourceSpec::unset(error)?;
        Ok(Self {
            defaults: source.options.clone(),
            source,
            tables: Tables::All,
            rules: Vec::new(),
            project_syncs: None,
        })
    }

    pub(crate) fn patterns_for(&self, name: &str) -> impl Iterator<Item = &TableRule> {
        self.rules.iter().filter(move |rule| rule.is_pattern() && selects(&rule.name, name))
    }

    pub(crate) fn is_files(&self) -> Result<bool> {
        Ok(self.source.config.assumed_table("table", &self.defaults)?.is_files())
    }

    pub fn open(&self, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        self.source.config.open(&self.defaults, &self.tables, stop).map_err(|error| self.source.node.claim(error))
    }

    /// The settings of each table or pattern that the config names, or else the defaults.
    pub fn all_settings(&self) -> Vec<Settings> {
        let patterns = self.rules.iter().filter(|rule| rule.takes() && rule.is_pattern());
        let mut all: Vec<Settings> = patterns.map(|rule| layered(&self.defaults, [rule])).collect();
        if let Tables::Listed(tables) = &self.tables {
            all.extend(tables.iter().map(|(_, settings)| settings.clone()));
        }
        if all.is_empty() { vec![self.defaults.clone()] } else { all }
    }

    pub fn is_one_stream(&self) -> bool {
        self.source.config.delivery() == Delivery::OneStream
    }

    /// Whether the sync reads a change log that can be followed.
    pub fn has_log(&self) -> bool {
        !self.is_one_stream() && self.all_settings().iter().any(Settings::is_by_log)
    }

    /// Some keys make sense as a default only while there is one table.
    pub fn check_table_count(&self, count: usize) -> Result<()> {
        for key in ["name", "path", "query"] {
            let is_for_all = |node: &Node| key == "name" && node.text().is_ok_and(placeholders::varies_by_table);
            if let Some(node) = self.defaults.get(key).filter(|node| count > 1 && !is_for_all(node)) {
                let count = if self.rules.is_empty() { count.to_string() } else { "patterns".to_owned() };
                let error = Error::config(format!("`{key}` belongs to one table, and this sync has {count}"));
                let or = if key == "name" { ", or put {table} in it" } else { "" };
                return Err(node.blame(error.hint(format!("move it to a table under `tables`{or}"))));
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

/// The index of the factory that a node names: by its `type`, or else by its path or URL.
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

/// A source or a destination as a map, also if it is written as a path or a URL.
pub fn as_map(node: &Node, role: &str) -> Result<Entries> {
    let Ok(text) = node.text() else { return node.entries() };
    let sources = SOURCES.iter().map(|own| ((own.names, own.claims), own.keys));
    let destinations = DESTINATIONS.iter().map(|own| ((own.names, own.claims), own.keys));
    let (claims, keys): (Vec<Claim>, Vec<_>) = if role == "source" { sources.unzip() } else { destinations.unzip() };
    let at = choose_factory(node, role, &claims)?;
    let key = if keys[at]().has("url") && scheme_of(text).is_some() { "url" } else { "path" };
    let kind = Node::new(Content::Text(claims[at].0[0].to_owned()), node.place.clone());
    Ok([("type".to_owned(), kind), (key.to_owned(), node.clone())].into())
}

/// Refuses unknown keys in a map, and gives its table defaults.
fn check_keys(node: &Node, keys: fn() -> Keys) -> Result<Entries> {
    let Some(keys) = node.get("type").map(|_| keys()) else { return Ok(Entries::new()) };
    let known = ["type"].into_iter().chain(keys.names()).chain(keys.table_defaults.iter().map(String::as_str));
    let mut entries = node.entries_among(&known.collect::<Vec<_>>())?;
    entries.retain(|key, _| keys.table_defaults.contains(key));
    Ok(entries)
}

/// The node at which errors point: for a map with a `path`, that key.
fn at_path(node: &Node) -> Node {
    Node { place: node.get("path").unwrap_or(node).place.clone(), ..node.clone() }
}
