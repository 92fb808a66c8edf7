//! An API may cut a list off without any sign. So a list without `paginate` that has a usual page size is trusted only
//! if it has been longer before.

use std::collections::BTreeMap;
use std::sync::Mutex;

use alluvion_core::{Error, Position, Result, locked};
use alluvion_source_kit::digest;
use serde::Deserialize;
use serde_json::json;

use super::{csv, signs};
use crate::HttpSource;
use crate::catalog::{Endpoint, query};

/// Where a position has the most records that each list has had, by a digest of its request.
const KEY: &str = "longest";

/// The most records in one response of this read, by the name of the list's table.
#[derive(Default)]
pub struct Lengths(Mutex<BTreeMap<String, Longest>>);

#[derive(Default, Clone, Copy)]
struct Longest {
    in_doubt: u64,
    whole: u64,
}

/// The position if it has a bookmark. None if it holds only list lengths and CSV findings, as after a full read.
pub fn bookmark_in(position: &Position) -> Option<&Position> {
    Some(position).filter(|position| {
        position.as_object().is_none_or(|all| all.keys().any(|key| key != KEY && !csv::KEYS.contains(&key.as_str())))
    })
}

impl Lengths {
    pub fn note(&self, endpoint: &Endpoint, length: u64) {
        let mut lengths = locked(&self.0);
        let most = lengths.entry(endpoint.table.source.name.clone()).or_default();
        most.in_doubt = length.max(most.in_doubt);
    }

    /// Records the length of a list that is known to be complete, which vouches for shorter ones.
    pub fn note_whole(&self, endpoint: &Endpoint, length: u64) {
        let mut lengths = locked(&self.0);
        let most = lengths.entry(endpoint.table.source.name.clone()).or_default();
        most.whole = length.max(most.whole);
    }

    pub fn longest(&self) -> Option<u64> {
        locked(&self.0).values().map(|most| most.in_doubt).max()
    }

    /// Fails if a list may have been cut off. Else it adds what the next read has to know to the position.
    pub fn check(
        &self,
        source: &HttpSource,
        earlier: Option<&Position>,
        position: &mut Option<Position>,
    ) -> Result<()> {
        // Ignoring unreadable lengths is safe: it only makes the check stricter.
        let earlier = earlier.and_then(|earlier| BTreeMap::<String, u64>::deserialize(&earlier[KEY]).ok());
        let (earlier, mut longest) = (earlier.unwrap_or_default(), BTreeMap::new());
        for (name, Longest { in_doubt: length, whole }) in locked(&self.0).clone() {
            let endpoint = source.endpoint(&name)?;
            let request =
                format!("{:x}", digest(query::of_request(&source.client.base, endpoint).to_string().as_bytes()));
            let most = earlier.get(&request).map_or(length, |most| length.max(*most)).max(whole);
            if most == length && signs::is_usual_size(length) {
                let origin = &endpoint.table.source.origin;
                return Err(Error::data(format!(
                    "{origin} has given {length} records, which is a usual page size, so it may have more pages"
                ))
                .hint(signs::HINT));
            }
            longest.insert(request, most);
        }
        if !longest.is_empty() {
            position.get_or_insert_with(|| json!({}))[KEY] = json!(longest);
        }
        Ok(())
    }
}
