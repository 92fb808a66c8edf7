//! The bookmark of a source that has only a [`Ledger`] to tell new rows from those already read.

use alluvion_core::Table;
use serde::{Deserialize, Serialize};

use crate::{Ledger, Window};

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LedgerBookmark {
    #[serde(flatten)]
    pub window: Window,
    /// None until a read has ended.
    #[serde(default)]
    pub ledger: Option<Ledger>,
    /// State format 1 stored these row hashes instead of a ledger.
    #[serde(default, skip_serializing)]
    seen: Vec<u64>,
}

impl LedgerBookmark {
    pub fn new(window: Window) -> Self {
        Self { window, ledger: None, seen: Vec::new() }
    }

    pub fn into_parts(self, table: &Table) -> (Window, Ledger) {
        (self.window, self.ledger.unwrap_or_else(|| Ledger::of_hashes(&self.seen).looking_back(table)))
    }
}
