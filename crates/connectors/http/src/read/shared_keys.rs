//! Detects a key that occurs under two parents, since the table could keep only one of those records.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use alluvion_core::{Error, Result, Table};
use alluvion_source_kit::fields::json_in;
use serde_json::{Map, Value};

use super::pass::MOST_KEYS;
use crate::catalog::Endpoint;

pub struct SharedKeys<'o> {
    table: &'o Table,
    /// The fields that link to the parent, and that the key lacks.
    links: Vec<String>,
    /// Whether any of them is loaded. If not, equal records of two parents are one row.
    shows_links: bool,
    hasher: RandomState,
    /// Maps the hash of a key to the hashes of its links and, where that matters, of its content.
    of_key: HashMap<u64, (u32, u32)>,
}

impl<'o> SharedKeys<'o> {
    pub fn new(endpoint: &Endpoint, table: &'o Table) -> Self {
        let has_row_per_key = table.replay_is_safe() && !table.key.is_empty();
        let links: Vec<String> = endpoint.links().filter(|link| has_row_per_key && !table.key.contains(link)).collect();
        let shows_links = links.iter().any(|link| table.selection.keeps(link));
        Self { table, links, shows_links, hasher: RandomState::new(), of_key: HashMap::new() }
    }

    pub fn note(&mut self, record: &str) -> Result<()> {
        let Some(link) = self.links.first() else { return Ok(()) };
        let hash_of = |fields: &[String]| {
            let values: Option<Vec<&str>> = fields.iter().map(|field| json_in(record, field)).collect();
            values.map(|values| self.hasher.hash_one(values))
        };
        let Some((key, owner)) = hash_of(&self.table.key).zip(hash_of(&self.links)) else { return Ok(()) };
        let now = (owner as u32, if self.shows_links { owner } else { self.hash_without_links(record) } as u32);
        let earlier = match self.of_key.len() < MOST_KEYS {
            true => self.of_key.insert(key, now),
            false => self.of_key.get(&key).copied(),
        };
        if earlier.is_some_and(|(owner, content)| owner != now.0 && content != now.1) {
            return Err(Error::data(
                "records of different parents have the same key, so only one of them could be kept",
            )
            .hint(format!("add `{link}` to `key`; if the table has rows, run once with --full-refresh")));
        }
        Ok(())
    }

    fn hash_without_links(&self, record: &str) -> u64 {
        let mut members: Map<String, Value> = serde_json::from_str(record).unwrap_or_default();
        members.retain(|name, _| !self.links.contains(name));
        self.hasher.hash_one(Value::from(members).to_string())
    }
}
