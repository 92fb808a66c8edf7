//! The messages of a table's files. One that several files share is given once, with their count.

use alluvion_core::Output;
use alluvion_core::text::count_of;
use indexmap::IndexMap;

#[derive(Default)]
pub struct Notes(IndexMap<String, Note>);

struct Note {
    /// The place and the message are those of the first file.
    place: String,
    message: String,
    last_file: String,
    files: u64,
    /// How many rows have been left out, if that is what it tells.
    rows: u64,
}

impl Notes {
    /// Messages are the same if they are of one `kind`.
    pub fn add(&mut self, kind: &str, file: &str, place: &str, message: String) {
        self.note(kind, file, || (place.to_owned(), message));
    }

    /// `what` follows the number of the rows.
    pub fn left_out(&mut self, what: &str, file: &str, place: impl FnOnce() -> String, rows: u64) {
        self.note(what, file, || (place(), what.to_owned())).rows += rows;
    }

    fn note(&mut self, kind: &str, file: &str, first: impl FnOnce() -> (String, String)) -> &mut Note {
        let note = self.0.entry(kind.to_owned()).or_insert_with(|| {
            let (place, message) = first();
            Note { place, message, last_file: file.to_owned(), files: 1, rows: 0 }
        });
        if note.last_file != file {
            note.files += 1;
            file.clone_into(&mut note.last_file);
        }
        note
    }

    pub fn tell(self, output: &mut dyn Output) {
        for Note { place, message, files, rows, .. } in self.0.into_values() {
            let left_out =
                if rows > 0 { format!("left out {} ", count_of(rows as usize, "row")) } else { String::new() };
            let shared = if files > 1 { format!(" (the first of {files} files)") } else { String::new() };
            output.warn_on(Some(format!("{left_out}{message}")), format!("{place}{shared}: {left_out}{message}"));
        }
    }
}
