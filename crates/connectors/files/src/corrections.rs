//! What becomes of the rows of a loaded file that has changed other than by growing.

use std::collections::HashSet;

use alluvion_core::{Correction, Deletes, Error, FilePass, LoadTime, Mode, Result};

use crate::ChangedFiles;
use crate::options::setting;
use crate::position::{Change, Entry};
use crate::read::Run;
use crate::recognise::Standing;

pub struct Corrections {
    /// The entries of sheets that their workbooks no longer have, in order.
    retired: Vec<usize>,
    withdrawn: Vec<LoadTime>,
    records_before: u64,
    /// Some of the files that are there are not read again.
    is_partial: bool,
    /// Set if all files are read in place of the table's rows.
    reload: Option<Error>,
}

impl Corrections {
    /// None if no row has to be taken back. It changes the standing of each further file that has to be read again.
    pub fn plan(
        run: &Run<'_>,
        standings: &mut [Result<Standing>],
        is_retired: impl Fn(&Entry) -> bool,
    ) -> Result<Option<Self>> {
        let (table, entries) = (run.table, &run.ledger.entries);
        let known = |standing: &Result<Standing>| match standing {
            Ok(Standing::Known(at, change)) => Some((*at, *change)),
            _ => None,
        };
        let present: HashSet<usize> = standings.iter().filter_map(known).map(|(at, _)| at).collect();
        let retired: Vec<usize> =
            (0..entries.len()).filter(|at| !present.contains(at) && is_retired(&entries[*at])).collect();
        let other = standings.iter().filter_map(known).filter(|(_, change)| *change == Change::Other).map(|(at, _)| at);
        let changed: Vec<usize> = other.chain(retired.clone()).filter(|at| entries[*at].has_rows()).collect();
        if changed.is_empty() || run.options.changed_files == Some(ChangedFiles::Add) {
            return Ok(None);
        }
        // A file that cannot be read must not pass for one that has been moved away.
        standings.iter().try_for_each(|standing| standing.as_ref().map(drop).map_err(Error::clone))?;

        let has_times = changed.iter().all(|at| !entries[*at].loaded_at.is_empty());
        let is_traced = has_times && table.finds_load_times;
        let is_away = |at: &usize| entries[*at].has_rows() && !present.contains(at) && !retired.contains(at);
        let can_reload = !(0..entries.len()).any(|at| is_away(&at)) && (has_times || !table.is_relayed);
        let refusal = || refusal(&entries[changed[0]].path, has_times);
        if !is_traced && !can_reload {
            let only_upserts = table.mode == Mode::Merge && table.deletes == Deletes::Ignore;
            return if only_upserts { Ok(None) } else { Err(refusal()) };
        }
        let reads_all = !is_traced || run.output.file_pass() == FilePass::Reread;
        let (mut withdrawn, mut is_partial) = (retired.clone(), false);
        for standing in standings {
            let Ok(Standing::Known(at, change)) = standing else { continue };
            if reads_all || *change == Change::Other {
                *change = Change::Other;
                withdrawn.push(*at);
            }
            is_partial |= *change != Change::Other;
        }
        Ok(Some(Self {
            retired,
            withdrawn: withdrawn.into_iter().flat_map(|at| entries[at].loaded_at.clone()).collect(),
            records_before: entries.iter().map(|entry| entry.records).sum(),
            is_partial,
            reload: (!is_traced).then(refusal),
        }))
    }

    pub fn is_reload(&self) -> bool {
        self.reload.is_some()
    }

    /// To be called once the files have been read.
    pub fn finish(self, run: &mut Run<'_>) -> Correction {
        let Self { retired, withdrawn, records_before, is_partial, reload } = self;
        let mut places = 0..;
        run.ledger.entries.retain(|_| places.next().is_some_and(|at| retired.binary_search(&at).is_err()));
        if let Some(refusal) = reload {
            return Correction::Reload { records_before, refusal };
        }
        let is_keyed = run.table.mode == Mode::Merge;
        // Under `oldest_first`, a file that has just been corrected is the newest.
        let ranked = (0..).zip(&run.ledger.entries).filter(|_| is_keyed && run.options.oldest_first != Some(true));
        let gone: HashSet<&LoadTime> = withdrawn.iter().collect();
        let ranks = ranked.flat_map(|(rank, entry)| entry.loaded_at.iter().map(move |time| (*time, rank)));
        let ranks = ranks.filter(|(time, _)| !gone.contains(time)).collect();
        Correction::ByLoadTime { withdrawn, ranks, records_before: (is_keyed && is_partial).then_some(records_before) }
    }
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
