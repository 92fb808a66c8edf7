//! The mass-delete guard: refuses a sweep or a replace that deletes so much that the extract is probably broken.

use alluvion_core::{Applied, Code, Completeness, Error, Result};

use super::loader::Loader;
use super::prepare::Prepared;
use crate::schema::owner;

/// A smaller table may lose most of its rows. The guard refuses only the loss of all.
const LARGE_TABLE: u64 = 1000;

pub const OTHER_SOURCE_HINT: &str = "to add to the table instead, use --extract incremental";

impl Loader<'_> {
    /// Where this sync last loaded the table from, if that was somewhere else.
    pub fn earlier_origin(&self) -> Option<&str> {
        let sync_state = self.sync_state()?;
        (!owner::has_same_origin(sync_state, self.table)).then_some(&sync_state.origin)
    }

    pub fn guard_mass_delete(&self, load: &Prepared, applied: &Applied) -> Result<()> {
        let table = self.table;
        let Applied { live_before, lost, .. } = *applied;
        let loss = format!("the load would delete {lost} of the table's {live_before} rows, so nothing was changed");
        if let Some(filter) = self.preconditions.new_filter.filter(|_| lost > 0 && !table.allow_mass_delete) {
            let hint = "if the table is to hold only the rows that are chosen now, run once with --allow-mass-delete; else undo the change";
            return Err(refusal(format!("{filter} has changed, and {loss}")).hint(hint));
        }
        let loses_most = live_before >= LARGE_TABLE && lost * 2 > live_before;
        let is_believed = match table.source.completeness {
            Completeness::Doubted => false,
            Completeness::TrustedUnlessEmpty => applied.counts.first().is_some_and(|root| root.inserted > 0),
            Completeness::Trusted => true,
        };
        let loses_all = lost > 0 && lost == live_before && !is_believed;
        if table.allow_mass_delete || !(loses_most || loses_all) {
            return Ok(());
        }
        let mut hint =
            "if the source is right, run again with --allow-mass-delete (`allow_mass_delete: true`)".to_owned();
        if load.pending.files.correction.is_some() {
            hint +=
                "; if a file's name has been used again for other data, set `changed_files: add` (--changed-files add)";
        } else if let Some(earlier) = self.earlier_origin() {
            hint = format!("{hint}; the table was last loaded from {earlier}: {OTHER_SOURCE_HINT}");
        }
        Err(refusal(loss).hint(hint))
    }
}

fn refusal(message: String) -> Error {
    Error::conflict(message).at_key("allow_mass_delete").with_code(Code::MassDelete)
}
