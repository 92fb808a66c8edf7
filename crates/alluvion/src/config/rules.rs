//! The entries of a sync's `tables`, and the settings that they give to a table.

use alluvion_core::{Node, Settings};

#[derive(Clone)]
pub struct TableRule {
    pub name: String,
    /// The rule's own settings, without the defaults. None if the entry is `false`.
    pub settings: Option<Settings>,
    pub node: Node,
}

impl TableRule {
    /// A table with a `path` or a `query` is not looked for among the source's, and may have any name.
    pub fn defines_table(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings.get("path").or(settings.get("query")).is_some())
    }

    pub fn is_pattern(&self) -> bool {
        self.name.contains(['*', '?']) && !self.defines_table()
    }

    pub fn takes(&self) -> bool {
        self.settings.is_some()
    }
}

/// The settings of these rules, each over those before it.
pub fn layered<'r>(defaults: &Settings, rules: impl IntoIterator<Item = &'r TableRule>) -> Settings {
    rules.into_iter().filter_map(|rule| rule.settings.as_ref()).fold(defaults.clone(), |below, own| own.over(&below))
}

/// Whether a name or a glob is this name, or matches it.
pub fn selects(value: &str, name: &str) -> bool {
    value == name || glob::Pattern::new(value).is_ok_and(|pattern| pattern.matches(name))
}
