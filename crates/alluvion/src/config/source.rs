//! A source as the config names it.

use std::path::Path;
use std::sync::Arc;

use alluvion_core::{Content, Error, Node, Place, Result, Settings, SourceConfig};

use super::ssh::{check_ssh, with_ssh};
use super::unset::Unset;
use super::{at_path, check_keys, choose_factory};
use crate::registry::{COMMON_TABLE_KEYS, SOURCE_TABLE_KEYS, SOURCES, TABLE_KEYS, read_settings};

#[derive(Clone)]
pub struct SourceSpec {
    pub config: Arc<dyn SourceConfig>,
    pub node: Node,
    /// The options in the source's own map: the defaults beneath those of the sync.
    pub options: Settings,
    /// The connector's index in the registry.
    factory: usize,
}

impl SourceSpec {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let factory = factory_of(node)?;
        check_ssh(node, "source", &Vec::from_iter(SOURCES.iter().map(|own| (own.names[0], own.keys))), factory)?;
        let options = read_settings(&node.with_entries(check_keys(node, SOURCES[factory].keys)?))?;
        let config = (SOURCES[factory].configure)(node, base).map_err(|error| at_path(node).claim(error))?;
        Ok(Self { config: config.into(), node: at_path(node), options, factory })
    }

    pub fn from_argument(text: &str) -> Result<Self> {
        Self::read(&Node::argument(text), Path::new(""))
    }

    /// Reads a command-line argument, with the SSH bastion to reach it through, if any.
    pub fn through(text: &str, ssh: Option<&Node>) -> Result<Self> {
        Self::read(&with_ssh(text, "source", ssh)?, Path::new(""))
    }

    pub(super) fn unset(error: Error) -> Result<Self> {
        let node = Node::new(Content::Null, error.place.clone().unwrap_or(Place::Arguments));
        Ok(Self { config: Arc::new(Unset(error)), options: Settings::new(&node)?, node, factory: 0 })
    }

    /// Whether its tables take this table key.
    pub(crate) fn takes_key(&self, key: &str) -> bool {
        COMMON_TABLE_KEYS.has(key) || SOURCE_TABLE_KEYS[self.factory].has(key)
    }

    /// Refuses the table keys that only other sources have.
    pub(super) fn refuse_foreign_keys(&self, settings: &Settings) -> Result<()> {
        let is_foreign = |key: &&str| !self.takes_key(key);
        let Some((key, node)) = TABLE_KEYS.names().filter(is_foreign).find_map(|key| Some((key, settings.get(key)?)))
        else {
            return Ok(());
        };
        let owners = SOURCES.iter().zip(&*SOURCE_TABLE_KEYS).filter(|(_, keys)| keys.has(key));
        let types = owners.map(|(source, _)| source.names[0]).collect::<Vec<_>>().join(", ");
        Err(node.blame(Error::config(format!("`{key}` is only for these types of source: {types}")).hint("remove it")))
    }
}

fn factory_of(node: &Node) -> Result<usize> {
    choose_factory(node, "source", &Vec::from_iter(SOURCES.iter().map(|own| (own.names, own.claims))))
}
