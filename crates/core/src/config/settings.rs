//! The settings of a table as one map of table keys and source options, laid over the defaults of its sync.

use serde::de::DeserializeOwned;

use crate::{ByteSize, Content, Entries, Error, MaskKey, Node, RecordLimits, Result, SourceTable, Table, TableOptions};

/// The tables that a sync takes from its source.
#[derive(Debug, Clone)]
pub enum Tables {
    /// All that the source offers.
    All,
    /// The values of `--table`: names or patterns.
    Flags(Vec<String>),
    /// Source tables, each with its settings over the defaults.
    Listed(Vec<(String, Settings)>),
}

#[derive(Debug, Clone)]
pub struct Settings {
    /// What the settings belong to: a table, a sync or the command line.
    owner: Node,
    entries: Entries,
    /// The fields masked by defaults that several tables share. A table need not have them.
    shared_masks: Vec<String>,
    /// The exclusions and masks that overriding settings add to, instead of replacing.
    lasting: Entries,
}

/// The keys whose lists keep values out of a destination.
const HIDING_KEYS: [&str; 2] = ["exclude", "masks"];

impl Settings {
    /// The caller has checked the map's keys.
    pub fn new(map: &Node) -> Result<Self> {
        Ok(Self {
            owner: map.with_entries(Entries::new()),
            entries: map.entries()?,
            shared_masks: Vec::new(),
            lasting: Entries::new(),
        })
    }

    /// The settings that are fields of `T`. The others are ignored.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.owner.with_entries(self.entries.clone()).read()
    }

    /// These settings, with the defaults for all that they leave out.
    pub fn over(&self, defaults: &Self) -> Self {
        let mut entries = defaults.entries.clone();
        for (key, own) in &self.entries {
            // `columns` merges field by field, and each field key by key.
            let levels = match key.as_str() {
                "columns" => 2,
                "params" | "headers" | "add_columns" => 1,
                _ => 0,
            };
            entries.insert(key.clone(), overlay(own, defaults.entries.get(key), levels));
        }
        let mut lasting = defaults.lasting.clone();
        for (key, own) in self.entries.iter().filter(|(key, _)| HIDING_KEYS.contains(&key.as_str())) {
            if own.is_null() {
                lasting.shift_remove(key);
            } else if let Some(below) = lasting.get(key) {
                entries[key] = joined(below, own);
            }
        }
        lasting.extend(self.lasting.keys().map(|key| (key.clone(), entries[key].clone())));
        Self { entries, lasting, ..self.clone() }
    }

    /// For settings that apply to many tables. A table then adds to their exclusions and masks, or clears them with
    /// `null`.
    #[must_use]
    pub fn with_lasting_exclusions(mut self) -> Self {
        self.lasting =
            HIDING_KEYS.into_iter().filter_map(|key| Some((key.to_owned(), self.get(key)?.clone()))).collect();
        self
    }

    /// Notes that several tables share `defaults`, so this table need not have the fields that they mask.
    pub fn sharing(mut self, defaults: &Self) -> Result<Self> {
        let TableOptions { columns, masks, .. } = defaults.read()?;
        let of_columns =
            columns.into_iter().flatten().filter(|(_, options)| options.mask.is_some()).map(|(field, _)| field);
        self.shared_masks = of_columns.chain(masks.into_iter().flatten().map(|rule| rule.field)).collect();
        Ok(self)
    }

    /// These settings with more text after their `name`, if they have one.
    pub fn with_name_suffix(&self, suffix: &str) -> Self {
        let mut settings = self.clone();
        if let Some(Node { content: Content::Text(name), .. }) = settings.entries.get_mut("name") {
            name.push_str(suffix);
        }
        settings
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries.get(key).filter(|node| !node.is_null())
    }

    pub fn max_record_size(&self) -> Result<ByteSize> {
        Ok(self.read::<TableOptions>()?.max_record_size.unwrap_or(RecordLimits::USUAL_SIZE))
    }

    /// Keeps only the settings for the table's name, its system columns and `extract: log`, for a table that the others
    /// do not fit.
    pub fn of_place(&self) -> Self {
        let mut settings = self.clone();
        let is_kept = |key: &String| {
            matches!(key.as_str(), "name" | "schema" | "naming" | "system_columns")
                || (key == "extract" && self.is_by_log())
        };
        settings.entries.retain(|key, _| is_kept(key));
        settings
    }

    pub fn is_by_log(&self) -> bool {
        self.get("extract").is_some_and(|node| node.text().is_ok_and(|text| text == "log"))
    }

    pub fn resolve(&self, source: SourceTable) -> Result<Table> {
        let mut options: TableOptions = self.read()?;
        options.mask_key = options.mask_key.or_else(|| std::env::var("ALLUVION_MASK_KEY").ok().map(MaskKey));
        options.nested = options.nested.or(source.nested);
        let mut table = Table::resolve(source, options).map_err(|error| self.blame(error))?;
        table.settings.extend(table.source.settings.clone());
        table.masks.iter_mut().for_each(|rule| rule.is_optional = self.shared_masks.contains(&rule.field));
        Ok(table)
    }

    /// Points an error at the key that it names, or else at the table.
    pub fn blame(&self, error: Error) -> Error {
        let error = self.entries.values().fold(error, |error, node| node.hide_variables(error));
        error.key.map_or(&self.owner, |key| self.node_of(key)).blame(error)
    }

    /// The node that sets a key, or else the table's node.
    pub fn node_of(&self, key: &str) -> &Node {
        self.entries.get(key).unwrap_or(&self.owner)
    }
}

/// Concatenates two lists. A single value counts as a list of one.
fn joined(first: &Node, second: &Node) -> Node {
    let items = |node: &Node| if let Content::List(items) = &node.content { items.clone() } else { vec![node.clone()] };
    Node::new(Content::List([items(first), items(second)].concat()), second.place.clone())
}

/// A value over its default. Where both are maps, they merge this many levels deep.
fn overlay(own: &Node, default: Option<&Node>, levels: usize) -> Node {
    let (Content::Map(entries), Some(Content::Map(defaults)), 1..) =
        (&own.content, default.map(|node| &node.content), levels)
    else {
        return own.clone();
    };
    let mut merged = defaults.clone();
    merged.extend(entries.iter().map(|(key, node)| (key.clone(), overlay(node, defaults.get(key), levels - 1))));
    own.with_entries(merged)
}
