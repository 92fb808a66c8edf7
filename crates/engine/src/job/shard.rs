//! One machine's share of a project's tables. It depends on a name and the count of shards alone.

use std::str::FromStr;

use alluvion_core::{Table, TableName};

use crate::value::ids;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl FromStr for Shard {
    type Err = String;

    /// Schedulers count from 0 and people from 1, so N/N is 0/N.
    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse::<u32>().ok()?, count.parse::<u32>().ok()?)));
        let shard = numbers
            .filter(|(index, count)| index <= count)
            .and_then(|(index, count)| Some(Self { index: index.checked_rem(count)?, count }));
        shard.ok_or_else(|| {
            "write it like 2/4: a number from 0 to 3, or from 1 to 4, and the count of shards".to_owned()
        })
    }
}

impl Shard {
    /// The shard's name, for use in file names.
    pub fn tag(self) -> String {
        format!("{}-of-{}", self.index, self.count)
    }

    /// The tables of a log or a tap share a position, so they are assigned together, by the name of their sync.
    pub fn has_sync(self, sync: Option<&str>) -> bool {
        self.has(sync.unwrap_or_default())
    }

    /// Assigns a table by its destination name, so that syncs which share a table do not compete for its lock across
    /// shards.
    pub(crate) fn has_table(self, sync: Option<&str>, table: &Table, name: &TableName) -> bool {
        if table.wants_log() { self.has_sync(sync) } else { self.has(&name.to_string().to_lowercase()) }
    }

    fn has(self, name: &str) -> bool {
        u128::from_be_bytes(ids::digest(name)) % u128::from(self.count) == u128::from(self.index)
    }
}
