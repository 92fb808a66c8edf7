//! Tells what has happened to a table's files since they were loaded.

use alluvion_core::Result;
use alluvion_tabular::setting;

use super::Run;
use super::position::Change;
use super::recognise::FileStatus;
use crate::client::StoredFile;

impl Run<'_> {
    /// Reports changed files and options, and skips a file that has been emptied.
    pub fn note_changes(&mut self, files: &[StoredFile], statuses: &mut [Result<FileStatus>]) {
        // A pipe's options say nothing of how the files in the list of loaded files were read.
        let options = if files.iter().any(StoredFile::can_reopen) {
            self.loaded_files.set_options(self.options)
        } else {
            Vec::new()
        };
        for (file, status) in files.iter().zip(statuses) {
            let mut note = |topic, message: String| self.notes.add(topic, &file.shown, &file.shown, message);
            let (entry, change) = match status {
                Ok(FileStatus::Known(at, change)) => (&mut self.loaded_files.entries[*at], change),
                Ok(FileStatus::CopyOf(original)) => {
                    let hint = "keep copies out of the table's path";
                    note("copy", format!("a copy of {original}, so the same records are loaded again; {hint}"));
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
                    note("emptied", "empty, as if it were still to be written, so its earlier rows stay".to_owned());
                }
                Change::Other if entry.has_rows() && !entry.is_gone && self.options.changed_files.is_none() => {
                    let hint = to_keep_rows();
                    note("changed", format!("has changed, so its rows take the place of its earlier ones; {hint}"));
                }
                Change::None | Change::Grown if !options.is_empty() => {
                    let hint = "to read it with the new ones, use --full-refresh";
                    note("options", format!("loaded before the options changed (`{}`); {hint}", options.join("`, `")));
                }
                _ => {}
            }
        }
    }

    pub fn note_retired(&mut self, retired: &[usize]) {
        let entries = retired.iter().map(|at| &self.loaded_files.entries[*at]);
        for entry in entries.filter(|entry| entry.has_rows() && !entry.is_gone && self.options.changed_files.is_none())
        {
            let sheet = entry.sheet.as_ref().map(|sheet| format!(" sheet {sheet:?}")).unwrap_or_default();
            let message =
                format!("is no longer in its archive or workbook, so its rows are deleted; {}", to_keep_rows());
            self.notes.add("retired", &entry.path, &format!("{}{sheet}", entry.path), message);
        }
    }
}

fn to_keep_rows() -> String {
    format!("if a name is used again for other data, set {}", setting("changed_files", "add"))
}
