//! Writes all that a draft still needs to be committed: its deletes, manifests and snapshot.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use alluvion_core::Result;

use super::snapshot::{FileChanges, write_snapshot};
use crate::catalog::TableCommit;
use crate::last_load::LastLoad;
use crate::spec::{Content, DataFile, Update};
use crate::write::write_deletes;
use crate::{Catalog, Draft, Table};

pub struct Prepared {
    pub(crate) commit: TableCommit,
    /// The files that are of no use after a commit.
    unused_if_committed: Vec<String>,
    unused_if_refused: Vec<String>,
}

impl Prepared {
    /// Whether the commit still applies to the current table. If so, that becomes its base.
    pub fn renew(&mut self, current: &Table) -> bool {
        let (then, now) = (&self.commit.base.metadata, &current.metadata);
        let fits = then.requirements() == now.requirements() && then.last_sequence_number == now.last_sequence_number;
        if fits {
            self.commit.base = current.clone();
        }
        fits
    }

    /// Whether the table has this commit's snapshot. A refusal proves nothing: a gateway may send a commit twice, and
    /// the second is refused.
    pub fn has_landed(&self, current: &Table) -> bool {
        let is_there = |update: &Update| matches!(update, Update::AddSnapshot { snapshot } if current.metadata.snapshot_of(snapshot.snapshot_id).is_some());
        self.commit.updates.iter().any(is_there)
    }

    /// For a commit that no other table's depends on. False if another writer was quicker.
    pub fn commit_alone(self, catalog: &dyn Catalog) -> Result<bool> {
        let is_committed = catalog.commit(std::slice::from_ref(&self.commit))?
            || catalog.load(&self.commit.base.name)?.is_some_and(|current| self.has_landed(&current));
        self.tidy(is_committed);
        Ok(is_committed)
    }

    /// Removes the unused files. Any leftovers are removed later as orphans.
    pub fn tidy(&self, is_committed: bool) {
        let unused = if is_committed { &self.unused_if_committed } else { &self.unused_if_refused };
        drop(self.commit.base.storage.remove(unused.iter().map(String::as_str)));
    }
}

impl Draft {
    /// A file of less than `rewrites_below` bytes is written again without its deleted rows, and gets no position deletes.
    /// The draft stays as it is, so that it can be rebased if the commit fails.
    pub fn prepare(&self, rewrites_below: u64) -> Result<Prepared> {
        self.prepare_as(rewrites_below, false)
    }

    pub(crate) fn prepare_as(&self, rewrites_below: u64, is_compaction: bool) -> Result<Prepared> {
        self.check_writable()?;
        let mut updates = [self.shape_updates(), self.property_updates()].concat();
        let (mut unused_if_committed, mut unused_if_refused) = Default::default();
        if self.changes_rows() {
            let mut draft = self.clone();
            draft.remove_deleted_rows(rewrites_below)?;
            let deletes = draft.write_deletes()?;
            let paths = |files: &[Arc<DataFile>]| Vec::from_iter(files.iter().map(|file| file.path.clone()));
            let (gone, unused): (Vec<u32>, Vec<u32>) =
                draft.removed.iter().partition(|number| draft.is_stored(**number));
            let path_of = |number: &u32| draft.files[*number as usize].path.clone();
            let dead_deletes =
                draft.dead_deletes(&gone)?.into_iter().map(|at| draft.stored.deletes[at].file.path.clone());
            let added =
                draft.live_files().filter(|(number, _)| !draft.is_stored(*number)).map(|(_, file)| Arc::clone(file));
            let changes = FileChanges {
                added: added.chain(deletes.iter().cloned()).collect(),
                removed: gone.iter().map(path_of).chain(dead_deletes).collect::<HashSet<_>>(),
                is_compaction,
            };
            let (snapshot, manifests) = write_snapshot(self, &changes)?;
            updates.extend((!is_compaction).then(|| LastLoad::new(&snapshot, &draft).update()));
            updates.extend(self.table().metadata.advancing_to(snapshot));
            unused_if_committed = unused.iter().map(path_of).collect();
            unused_if_refused = [paths(&draft.files[self.files.len()..]), paths(&deletes), manifests].concat();
        }
        Ok(Prepared {
            commit: TableCommit { base: self.table().clone(), updates },
            unused_if_committed,
            unused_if_refused,
        })
    }

    /// Removes the files that have no row left, and rewrites the small ones.
    fn remove_deleted_rows(&mut self, rewrites_below: u64) -> Result<()> {
        let (scan, mut small) = (self.scan_files(self.deleted.0.keys().copied(), None), Vec::new());
        for task in &scan.tasks {
            if scan.positions(task)?.is_empty() {
                self.remove_file(task.number);
            } else if task.file.size < rewrites_below {
                small.push(task.number);
            }
        }
        if small.is_empty() { Ok(()) } else { self.rewrite(&small) }
    }

    pub(crate) fn write_deletes(&self) -> Result<Vec<Arc<DataFile>>> {
        let rows = self.deleted.0.iter().map(|(number, positions)| (&*self.files[*number as usize], positions));
        Ok(write_deletes(&self.table().storage, &self.names, rows.collect())?.into_iter().map(Arc::new).collect())
    }

    /// The indexes of the stored delete files that no longer apply to any row once these data files are gone.
    fn dead_deletes(&self, gone: &[u32]) -> Result<BTreeSet<usize>> {
        let (stored, mut dead) = (&self.stored, self.merged_deletes.clone());
        if gone.len() == stored.data.len() {
            return Ok((0..stored.deletes.len()).collect());
        }
        let (numbers, suspects) =
            (self.numbers(), BTreeSet::from_iter(gone.iter().flat_map(|number| stored.deletes_of(*number))));
        for at in suspects {
            let is_used = match stored.deletes[at].file.content {
                Content::EqualityDeletes => numbers.values().any(|number| stored.deletes_of(*number).contains(&at)),
                _ => !stored.positions_in(at, &numbers)?.is_empty(),
            };
            dead.extend((!is_used).then_some(at));
        }
        Ok(dead)
    }
}
