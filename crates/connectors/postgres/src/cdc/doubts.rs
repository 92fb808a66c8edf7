//! Checks looked-up values for a list of changes, where a wrong value would never be corrected.
//!
//! If a row changed again before the lookup, the value is right only if all those later changes omit it as unchanged
//! too. Until the log has shown them, the value is *in doubt* and nothing commits.

use std::collections::HashMap;

use alluvion_core::{Code, Error, Result};

use super::layout::{Layout, RowChange};

/// The transaction that has last written each row that a lookup found, by the row's key.
pub type Writers = HashMap<Vec<String>, Option<u32>>;

#[derive(Default)]
pub struct Doubts(HashMap<Vec<String>, Doubt>);

struct Doubt {
    columns: Vec<String>,
    writer: Option<u32>,
    /// The log has reached `writer`. This never happens if `writer` is a subtransaction.
    is_reached: bool,
    /// The log is being read to an end that lies after the lookup.
    is_awaited: bool,
}

pub fn incomplete_change() -> Error {
    Error::data("the log leaves a long or generated value out of a change, and its row has changed again since")
        .with_code(Code::IncompleteVersion)
        .hint("give the source table REPLICA IDENTITY FULL, which sends long values, or `exclude` the column")
}

impl Doubts {
    /// Call this for every change, in order. `lacked` lists the fields that had to be looked up.
    pub fn check(
        &mut self,
        layout: &Layout,
        change: &RowChange<'_>,
        lacked: &[usize],
        writers: &Writers,
    ) -> Result<()> {
        if self.0.is_empty() && lacked.is_empty() {
            return Ok(());
        }
        let xid = Some(change.transaction.xid);
        let [old, new] = [&change.old, &change.new].map(|row| row.as_deref().map(|row| layout.key_of(row)).transpose());
        let (old, new) = (old?, new?);
        let columns: Vec<String> = lacked.iter().map(|&at| layout.name(at).to_owned()).collect();
        for key in old.iter().chain(&new) {
            let keeps_values = |doubt: &Doubt| {
                (old.is_none() || old == new) && doubt.columns.iter().all(|column| columns.contains(column))
            };
            if self
                .0
                .remove(key)
                .is_some_and(|doubt| (!doubt.is_reached || doubt.writer == xid) && !keeps_values(&doubt))
            {
                return Err(incomplete_change());
            }
        }
        let Some(key) = new.filter(|_| !lacked.is_empty()) else { return Ok(()) };
        let writer = *writers.get(&key).ok_or_else(incomplete_change)?;
        // The log never shows whether a later change left a generated value unchanged.
        if writer != xid && lacked.iter().any(|&at| at >= layout.basis.described.len()) {
            return Err(incomplete_change());
        }
        self.0.insert(key, Doubt { columns, writer, is_reached: writer == xid, is_awaited: false });
        Ok(())
    }

    /// Whether any doubts remain. If so, read the log to its current end before calling again. Call this between
    /// transactions, once all changes have been checked.
    pub fn remain(&mut self) -> bool {
        self.0.retain(|_, doubt| !doubt.is_reached && !std::mem::replace(&mut doubt.is_awaited, true));
        !self.0.is_empty()
    }
}
