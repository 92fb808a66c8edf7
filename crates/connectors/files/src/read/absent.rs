//! What it means that a loaded file is no longer among its table's files. Mostly it has been moved away, and keeps its rows.

use std::collections::{HashMap, HashSet};

use alluvion_core::Result;

use super::position::Entry;
use super::recognise::{self, FileStatus};
use crate::client::{AtPath, Location, StoredFile};
use crate::{Sheets, partitions};

/// Where a table's files have been looked for.
pub struct Searched {
    pub location: Option<Location>,
    /// Set if the table has only these sheets, from the workbooks with these full paths.
    pub sheets: Option<Sheets>,
    pub workbooks: HashSet<String>,
}

/// The loaded files whose rows are no longer in the source, as ascending indexes of their entries.
#[derive(Default)]
pub struct Retired {
    pub entries: Vec<usize>,
    /// A part file that vanished as new ones arrived. It may have been moved away rather than replaced.
    pub part: Option<String>,
}

fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

impl Searched {
    /// Finds the sheets that a workbook has lost, the files that an archive has lost, and the parts of a partition that has been
    /// written anew. It also sets `is_gone` in the entries of files that are gone.
    pub fn retired(
        &self,
        files: &[StoredFile],
        statuses: &[Result<FileStatus>],
        entries: &mut [Entry],
    ) -> Result<Retired> {
        let present: HashSet<usize> = recognise::known(statuses).map(|(at, _)| at).collect();
        let absent: Vec<usize> = (0..entries.len()).filter(|at| !present.contains(at)).collect();
        let mut retired = Retired::default();
        if absent.is_empty() {
            return Ok(retired);
        }
        let paths: HashSet<String> = files.iter().map(StoredFile::absolute).collect();
        let archives: HashMap<String, &StoredFile> =
            files.iter().filter_map(StoredFile::archive).map(|archive| (archive.absolute(), archive)).collect();
        let new = files.iter().zip(statuses).filter(|(_, status)| !matches!(status, Ok(FileStatus::Known(..))));
        // The file destination replaces all files of a table at once. If some are left, the others have only expired.
        let folder_of = |path: &str| folders(path).next().map(str::to_owned);
        let kept: HashSet<_> = present.iter().map(|at| folder_of(&entries[*at].absolute)).collect();
        let is_part = |path: &str, absolute: &str| {
            partitions::is_written_together(path)
                || (partitions::is_from_file_destination(path) && !kept.contains(&folder_of(absolute)))
        };
        let new_parts = new.filter(|(file, _)| is_part(&file.shown, &file.absolute()));
        let refilled: HashSet<String> = new_parts.filter_map(|(file, _)| folder_of(&file.absolute())).collect();
        let covers = self.location.as_ref().map(Location::covers);

        for at in absent {
            let (entry, mut is_retired) = (&mut entries[at], false);
            if self.workbooks.contains(&entry.absolute) {
                is_retired = entry.sheet.iter().zip(&self.sheets).any(|(own, wanted)| wanted.matches(own));
            } else if paths.contains(&entry.absolute) {
                // Another sheet or array of the file is read now.
            } else if let Some(archive) = folders(&entry.absolute).find_map(|folder| archives.get(folder)) {
                is_retired = !archive.has_member(&entry.absolute)?;
            } else if covers.as_ref().is_some_and(|covers| covers(&entry.absolute)) {
                is_retired = folders(&entry.absolute).next().is_some_and(|folder| refilled.contains(folder))
                    && is_part(&entry.path, &entry.absolute)
                    // `pattern` or `modified_after` may only have hidden it.
                    && files.first().is_some_and(|file| matches!(file.look_at(&entry.absolute), AtPath::Nothing));
                retired.part = retired.part.or(is_retired.then(|| entry.path.clone()));
                entry.is_gone = true;
            }
            retired.entries.extend(is_retired.then_some(at));
        }
        Ok(retired)
    }

    /// A loaded file that still exists, but outside the location.
    pub fn elsewhere<'e>(&self, files: &[StoredFile], entries: &'e [Entry]) -> Option<&'e Entry> {
        let (covers, beside) = (self.location.as_ref()?.covers(), files.first()?);
        let outside: Vec<&Entry> = entries.iter().filter(|entry| !entry.is_gone && !covers(&entry.absolute)).collect();
        // A link may lead out of the location.
        let paths: HashSet<String> =
            files.iter().take_while(|_| !outside.is_empty()).map(StoredFile::absolute).collect();
        let is_there = |entry: &Entry| matches!(beside.look_at(&entry.absolute), AtPath::File(_));
        outside.into_iter().find(|entry| !paths.contains(&entry.absolute) && is_there(entry))
    }
}
