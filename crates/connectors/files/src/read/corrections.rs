//! What becomes of the rows of a loaded file that has changed other than by growing.

use std::collections::{BTreeSet, HashSet};

use alluvion_core::{Correction, Deletes, Doubt, Error, FilePass, LoadTime, Result, Unread};
use alluvion_tabular::setting;

use super::Run;
use super::absent::Retired;
use super::position::{self, Change, Entry};
use super::recognise::{self, FileStatus};
use crate::{ChangedFiles, partitions};

pub struct Corrections {
    retired: Vec<usize>,
    withdrawn: Vec<LoadTime>,
    records_before: u64,
    /// Set if some of the existing files are not read again.
    unread: Option<Unread>,
    /// Whether the other files are read again, to restore keys that a corrected file no longer has.
    pub fills: bool,
    /// The load times of those extra reads. Their rows never overwrite a row that stays.
    pub filled_at: HashSet<LoadTime>,
    /// Set if all files are read again to replace the table's rows. Holds the error to give if that is not allowed.
    reload: Option<Error>,
    doubt: Option<Error>,
}

impl Corrections {
    /// None if no rows must be withdrawn. Updates the status of each other file that must be read again.
    pub fn plan(run: &Run<'_>, statuses: &mut [Result<FileStatus>], retired: Retired) -> Result<Option<Self>> {
        let (table, entries) = (run.table, &run.loaded_files.entries);
        let edited = recognise::known(statuses).filter(|(_, change)| *change == Change::Other);
        let untraced = edited.map(|(at, _)| &entries[at]).find(|entry| entry.has_rows() && entry.loaded_at.is_empty());
        reread_for_partitions(run, statuses)?;
        let other = recognise::known(statuses).filter(|(_, change)| *change == Change::Other).map(|(at, _)| at);
        let changed: Vec<usize> = other.chain(retired.entries.clone()).filter(|at| entries[*at].has_rows()).collect();
        if changed.is_empty() || run.options.changed_files == Some(ChangedFiles::Add) {
            return Ok(None);
        }
        // A file that cannot be read must not pass for one that has been moved away.
        statuses.iter().try_for_each(|status| status.as_ref().map(drop).map_err(Error::clone))?;

        let has_times = changed.iter().all(|at| !entries[*at].loaded_at.is_empty());
        let (is_traced, is_keyed) = (has_times && table.finds_load_times, table.mode.matches_by_key());
        let readable = recognise::known(statuses).filter(|(_, change)| *change != Change::Emptied).map(|(at, _)| at);
        let accounted: HashSet<usize> = readable.chain(retired.entries.clone()).collect();
        let is_any_away = (0..entries.len()).any(|at| entries[at].has_rows() && !accounted.contains(&at));
        let refusal = || refusal(&entries[changed[0]].path, has_times);
        if !is_traced && (is_any_away || (!has_times && table.is_forwarded)) {
            return if is_keyed && table.deletes == Deletes::Ignore { Ok(None) } else { Err(refusal()) };
        }
        let returned = changed.iter().map(|at| &entries[*at]).find(|entry| entry.is_gone);
        let doubt = match (retired.part, returned) {
            _ if run.options.changed_files.is_some() => None,
            (Some(part), _) => Some(doubt(format!("{part} is gone, and its folder has new parts"))),
            (None, Some(entry)) => Some(doubt(format!("{} had gone, and is back with other content", entry.path))),
            // The earlier release or tool may have appended the rows of every version of the file.
            (None, None) => untraced.filter(|_| table.mode.appends()).map(|entry| {
                doubt(format!("{} has changed since an earlier release or another tool loaded it", entry.path))
            }),
        };

        // The greatest cursor wins, whichever file has it.
        let withdraws_all = !is_traced || (is_keyed && !table.cursor.is_empty());
        let fills = run.output.file_pass() == FilePass::Reread;
        let (mut withdrawn, mut is_partial) = (retired.entries.clone(), false);
        for status in statuses {
            let Ok(FileStatus::Known(at, change)) = status else { continue };
            match *change {
                Change::Emptied => {}
                _ if withdraws_all || *change == Change::Other => {
                    *change = Change::Other;
                    withdrawn.push(*at);
                }
                _ => is_partial = !fills,
            }
        }
        let records_before = entries.iter().map(|entry| entry.records).sum();
        // A corrected file may gain a key that another one loses, and a delete by key leaves no row to outrank an older
        // one.
        let deletes_by_key =
            table.condition.is_some() || (table.deleted_field.is_some() && table.deletes == Deletes::Hard);
        let always_matters = changed.len() > 1 || deletes_by_key;
        Ok(Some(Self {
            retired: retired.entries,
            withdrawn: withdrawn.into_iter().flat_map(|at| entries[at].loaded_at.clone()).collect(),
            records_before,
            unread: (is_keyed && is_partial).then_some(Unread { records_before, always_matters }),
            fills,
            filled_at: HashSet::new(),
            reload: (!is_traced).then(refusal),
            doubt,
        }))
    }

    /// To be called once the files have been read.
    pub fn finish(self, run: &mut Run<'_>) -> Correction {
        // Under `oldest_first`, a file that has just been corrected is the newest.
        let is_ranked = run.table.mode.matches_by_key() && run.options.oldest_first != Some(true);
        let ranks = if is_ranked { self.ranks(run) } else { Vec::new() };
        let Self { retired, withdrawn, records_before, unread, reload, doubt, .. } = self;
        position::forget(&mut run.loaded_files.entries, &retired);
        run.report.doubt = doubt.map(Doubt::Unproven).or(run.report.doubt.take());
        match reload {
            Some(refusal) => Correction::Reload { records_before, refusal },
            None => Correction::ByLoadTime { withdrawn, ranks, unread },
        }
    }

    fn ranks(&self, run: &Run<'_>) -> Vec<(LoadTime, i64)> {
        let withdrawn: HashSet<&LoadTime> = self.withdrawn.iter().collect();
        let kept = run.loaded_files.entries.iter().flat_map(Entry::ranks).filter(|(time, _)| !withdrawn.contains(time));
        kept.map(|(time, rank)| (time, if self.filled_at.contains(&time) { -1 } else { rank })).collect()
    }
}

/// Rows that were loaded without the columns of their file's folders are loaded again, as if the file had been corrected.
fn reread_for_partitions(run: &Run<'_>, statuses: &mut [Result<FileStatus>]) -> Result<()> {
    if run.options.partitions == Some(false) {
        return Ok(());
    }
    let entries = &run.loaded_files.entries;
    let lacks =
        |entry: &Entry| entry.records > 0 && !entry.has_partitions && !partitions::fields(&entry.path).is_empty();
    let mut lacking: BTreeSet<usize> = (0..entries.len()).filter(|at| lacks(&entries[*at])).collect();
    for status in statuses.iter_mut().filter(|_| run.options.changed_files != Some(ChangedFiles::Add)) {
        if let Ok(FileStatus::Known(at, change)) = status
            && *change != Change::Emptied
            && lacking.remove(at)
        {
            *change = Change::Other;
        }
    }
    let Some(path) = lacking.first().map(|at| &entries[*at].path) else { return Ok(()) };
    Err(Error::conflict(format!("the rows of {path} lack the columns of its folders, and cannot be replaced")).hint(format!(
        "to continue without those columns, set {}; to load the table anew from the files that are there, use --full-refresh",
        setting("partitions", false)
    )))
}

pub(super) fn doubt(message: String) -> Error {
    let [replace, add] = ["replace", "add"].map(|value| setting("changed_files", value));
    Error::conflict(message).hint(format!("if that is a correction, set {replace}; if it is further data, {add}"))
}

fn refusal(path: &str, has_times: bool) -> Error {
    let why = match has_times {
        true => "this destination, or `system_columns: none`, does not tell the rows of one file from those of another",
        false => "an earlier release or another tool has loaded it, and has not noted which rows are its own",
    };
    Error::conflict(format!("{path} has changed, but its earlier rows cannot be replaced: {why}")).hint(format!(
        "to keep them beside the new ones, set {}; to load the table anew from the files that are there, use --full-refresh",
        setting("changed_files", "add")
    ))
}
