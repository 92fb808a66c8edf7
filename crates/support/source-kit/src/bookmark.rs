//! The bookmark of a source that tells new rows only by a [`Ledger`].

use alluvion_core::Table;
use serde::{Deserialize, Serialize};

use crate::{Ledger, Window};

/// It is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LedgerBookmark {
    #[serde(flatten)]
    pub window: Window,
    /// None until a read has ended.
    #[serde(default)]
    pub ledger: Option<Ledger>,
    /// Format 1 has this list in place of a ledger.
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
