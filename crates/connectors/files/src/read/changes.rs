//! Tells what has happened to a table's files since they were loaded.

use alluvion_core::Result;

use super::Run;
use super::position::Change;
use super::recognise::{Rename, Standing};
use crate::client::StoredFile;
use crate::config::setting;

impl Run<'_> {
    pub fn note_renames(&mut self, renames: Vec<Rename>) {
        for Rename { from, to, records } in renames {
            let message =
                format!("taken for {from} under another name, so {records} of its records are not loaded again");
            self.notes.add("renamed", &to, || (to.clone(), message));
        }
    }

    /// Tells of files and options that are not as they were, and passes over a file that has been emptied.
    pub fn note_changes(&mut self, files: &[StoredFile], standings: &mut [Result<Standing>]) {
        // A pipe's options say nothing of how the files in the ledger were read.
        let options =
            if files.iter().any(StoredFile::can_reopen) { self.ledger.set_options(self.options) } else { Vec::new() };
        for (file, standing) in files.iter().zip(standings) {
            let mut note = |topic, message: &dyn Fn() -> String| {
                self.notes.add(topic, &file.shown, || (file.shown.clone(), message()))
            };
            let (entry, change) = match standing {
                Ok(Standing::Known(at, change)) => (&mut self.ledger.entries[*at], change),
                Ok(Standing::CopyOf(original)) => {
                    note("copy", &|| {
                        format!(
                            "a copy of {original}, so the same records are loaded again; keep copies out of the table's path"
                        )
                    });
                    continue;
                }
                _ => continue,
            };
            if *change == Change::None {
                (entry.stamp, entry.is_gone) = (file.stamp.clone(), false);
            }
            match *change {
                Change::Other if file.size == Some(0) => {
                    *change = Change::Emptied;
                    note("emptied", &|| {
                        "empty, as if it were still to be written, so its earlier rows stay".to_owned()
                    });
                }
                Change::Other if entry.has_rows() && !entry.is_gone && self.options.changed_files.is_none() => {
                    note("changed", &|| {
                        format!("has changed, so its rows take the place of its earlier ones; {}", to_keep_rows())
                    })
                }
                Change::None | Change::Grown if !options.is_empty() => note("options", &|| {
                    let options = options.join("`, `");
                    format!(
                        "loaded before the options changed (`{options}`); to read it with the new ones, use --full-refresh"
                    )
                }),
                _ => {}
            }
        }
    }

    pub fn note_retired(&mut self, retired: &[usize]) {
        let entries = retired.iter().map(|at| &self.ledger.entries[*at]);
        for entry in entries.filter(|entry| entry.has_rows() && !entry.is_gone && self.options.changed_files.is_none())
        {
            let sheet = entry.sheet.as_ref().map(|sheet| format!(" sheet {sheet:?}")).unwrap_or_default();
            let message =
                format!("is no longer in its archive or workbook, so its rows are deleted; {}", to_keep_rows());
            self.notes.add("retired", &entry.path, || (format!("{}{sheet}", entry.path), message));
        }
    }
}

fn to_keep_rows() -> String {
    format!("if a name is used again for other data, set {}", setting("changed_files", "add"))
}
