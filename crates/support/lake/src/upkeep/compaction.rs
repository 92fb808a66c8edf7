//! Chooses the files that are worth writing again. A file is merged only with others that together are as large, so a row
//! is rewritten a few times in its life, however many small commits follow it.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::Result;

use crate::spec::{Content, Entry, PartitionKey};
use crate::write::FILE_BYTES;
use crate::{Catalog, Draft};

/// A partition may have this many small data files, and as many delete files.
const MOST_SMALL_FILES: usize = 5;
/// Files up to this size are merged whatever their proportions.
const TINY_FILE: u64 = 1 << 20;
/// A file is rewritten once one in this many of its rows is deleted.
const WEAR: u64 = 5;

pub struct Compaction {
    draft: Draft,
    /// The numbers of the data files, for each partition.
    data: Vec<Vec<u32>>,
    /// The indexes of the position delete files.
    deletes: Vec<usize>,
}

impl Compaction {
    /// Plans the compaction of these partitions. With `keeps_no_deletes`, every file that has deletes is rewritten.
    pub fn plan(draft: Draft, partitions: &BTreeSet<(i32, PartitionKey)>, keeps_no_deletes: bool) -> Result<Self> {
        let (stored, mut data, mut deletes) = (&draft.stored, Vec::new(), Vec::new());
        let is_wanted = |entry: &Entry| {
            keeps_no_deletes || partitions.contains(&(entry.file.spec_id, entry.file.partition.clone()))
        };
        for files in by_partition(&stored.data, is_wanted) {
            let mut chosen = worth_merging(&files);
            for &(at, _) in &files {
                let (number, rows) = (at as u32, stored.data[at].file.rows);
                let least = if keeps_no_deletes { 1 } else { rows.div_ceil(WEAR) };
                // The delete files are read only if they have enough rows.
                let most_deleted: u64 = stored.deletes_of(number).iter().map(|at| stored.deletes[*at].file.rows).sum();
                if most_deleted >= least && stored.deleted(number)?.len() >= least {
                    chosen.insert(at);
                }
            }
            data.extend((!chosen.is_empty()).then(|| chosen.into_iter().map(|at| at as u32).collect()));
        }
        for files in
            by_partition(&stored.deletes, |entry| is_wanted(entry) && entry.file.content == Content::PositionDeletes)
        {
            deletes.extend(if keeps_no_deletes {
                files.iter().map(|(at, _)| *at).collect()
            } else {
                worth_merging(&files)
            });
        }
        Ok(Self { draft, data, deletes })
    }

    /// The data files that it would rewrite.
    pub fn paths(&self) -> Vec<&str> {
        self.data.iter().flatten().map(|number| self.draft.files[*number as usize].path.as_str()).collect()
    }

    /// Limits the compaction to the delete files.
    #[must_use]
    pub fn of_deletes(self) -> Self {
        Self { data: Vec::new(), ..self }
    }

    /// Returns whether there was anything to do. If another writer commits first, the compaction is left for next time.
    pub fn run(self, catalog: &dyn Catalog) -> Result<bool> {
        let Self { mut draft, data, deletes } = self;
        data.iter().try_for_each(|numbers| draft.rewrite(numbers))?;
        let live = draft.clone();
        let numbers = live.numbers();
        for at in deletes {
            live.stored
                .positions_in(at, &numbers)?
                .iter()
                .for_each(|(number, positions)| draft.deleted.add(*number, positions));
            draft.merged_deletes.insert(at);
        }
        if draft.changes_rows() && !draft.prepare_as(0, true)?.commit_alone(catalog)? {
            draft.discard()?;
        }
        Ok(draft.changes_rows())
    }
}

/// The index and size of each wanted entry, grouped by partition.
fn by_partition(entries: &[Entry], is_wanted: impl Fn(&Entry) -> bool) -> Vec<Vec<(usize, u64)>> {
    let mut partitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (at, Entry { file, .. }) in entries.iter().enumerate().filter(|(_, entry)| is_wanted(entry)) {
        partitions.entry(file.partition_id()).or_default().push((at, file.size));
    }
    partitions.into_values().collect()
}

/// The smallest files, up to the last that is no larger than all before it.
fn worth_merging(files: &[(usize, u64)]) -> BTreeSet<usize> {
    let mut small: Vec<(usize, u64)> = files.iter().copied().filter(|(_, size)| *size < FILE_BYTES / 2).collect();
    small.sort_by_key(|(_, size)| *size);
    let (mut count, mut smaller) = (0, 0);
    for (at, (_, size)) in small.iter().enumerate() {
        count = if *size <= TINY_FILE.max(smaller) { at + 1 } else { count };
        smaller += size;
    }
    small.iter().take(if small.len() > MOST_SMALL_FILES && count > 2 { count } else { 0 }).map(|(at, _)| *at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_commits_leave_few_files_and_rewrite_each_byte_a_few_times() {
        const COMMIT: u64 = 300 << 10;
        let (mut sizes, mut rewritten, mut most_small) = (Vec::new(), 0, 0);
        for _ in 0..1000 {
            sizes.push(COMMIT);
            let chosen = worth_merging(&Vec::from_iter(sizes.iter().copied().enumerate()));
            let merged: u64 = chosen.iter().rev().map(|at| sizes.remove(*at)).sum();
            sizes.extend((merged > 0).then_some(merged));
            rewritten += merged;
            most_small = most_small.max(sizes.iter().filter(|size| **size < FILE_BYTES / 2).count());
        }
        assert!(most_small <= 10, "{most_small} small files");
        assert!(rewritten <= 6 * 1000 * COMMIT, "each byte was rewritten {} times", rewritten / (1000 * COMMIT));
    }
}
