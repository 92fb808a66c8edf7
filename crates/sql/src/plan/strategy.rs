//! The way in which a load's rows reach their tables. It is chosen once for a load.

use alluvion_core::Part;

use super::Planner;
use crate::CommitProtocol;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// No row can replace a stored one, so the rows are written straight into their tables.
    Direct,
    /// Only the keys are staged. The rows that they supersede are deleted, and the new ones are then written directly.
    KeysFirst,
    /// Whole rows are staged, and statements move them.
    Staged,
}

impl Strategy {
    pub(super) fn choose(planner: &Planner<'_>) -> Self {
        let load = planner.load;
        let needs_earlier_rows = load.compare.is_some()
            || load.state.catalog.has_history()
            || !load.unsent_columns.is_empty()
            || load.parts.contains(&Part::Ranks)
            || load.newest_wins.is_some()
            || !planner.contested_parts().is_empty()
            || planner.tables().any(|table| planner.updates_in_place(table));
        match planner.protocol {
            // No transaction is open while the rows arrive.
            CommitProtocol::Staged => Self::Staged,
            CommitProtocol::Transactional if planner.rows_are_all_new() => Self::Direct,
            CommitProtocol::Transactional if load.parts.contains(&Part::Rows) && !needs_earlier_rows => Self::KeysFirst,
            CommitProtocol::Transactional => Self::Staged,
        }
    }
}
