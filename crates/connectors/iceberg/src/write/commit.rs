//! Commits a transaction's drafts together, over what other writers have committed meanwhile.
//!
//! Every job changes Alluvion's own tables, so the statements on those are simply run again. One that then changes another
//! number of rows has lost its fence. The draft of any other table is rebased.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alluvion_core::{Error, Result, TableName};
use alluvion_lake::spec::DataFile;
use alluvion_lake::{Draft, Prepared, in_parallel};
use alluvion_sql::{Edit, Editing, Kind};

use super::connection::LakeConnection;
use crate::config::MergeFiles;
use crate::tables::is_state;

const MOST_TRIES: u32 = 60;
/// A state table's file under this size is rewritten rather than given deletes, which makes fewer files.
const SMALL_STATE_FILE: u64 = 256 << 10;

/// What a transaction has done to Alluvion's own tables.
#[derive(Default, Clone)]
pub struct StateChanges {
    /// Each with its parameters, and the number of rows that it has to change.
    edits: Vec<(Edit, Vec<Option<String>>, Option<u64>)>,
    /// Rows that were loaded in bulk. No statement of their transaction is about them.
    files: Vec<(TableName, Vec<Arc<DataFile>>)>,
}

impl StateChanges {
    pub fn note_edit(&mut self, Editing { edit, parameters, is_counted, .. }: Editing<'_>, changed: u64) {
        let parameters = parameters.iter().map(|own| own.map(str::to_owned)).collect();
        self.edits.push((edit.clone(), parameters, is_counted.then_some(changed)));
    }

    pub fn note_files(&mut self, table: TableName, files: Vec<Arc<DataFile>>) {
        self.files.push((table, files));
    }
}

/// Where tables change one by one, children come before their root, and Alluvion's own tables last.
type Order = (bool, std::cmp::Reverse<(String, String)>);

fn order_of(name: &TableName) -> Order {
    (is_state(name), std::cmp::Reverse((name.schema.clone(), name.table.clone())))
}

/// A commit on its way.
#[derive(Default)]
struct Attempt {
    ready: BTreeMap<Order, (TableName, Prepared)>,
    /// The commit was sent, and its outcome is not yet known. None of its files may be removed meanwhile.
    is_in_doubt: bool,
}

impl LakeConnection {
    pub(super) fn commit(&mut self) -> Result<()> {
        let mut attempt = Attempt::default();
        let committed = self.commit_drafts(&mut attempt);
        if committed.is_err() && attempt.is_in_doubt {
            self.tables.borrow_mut().forget();
            return committed;
        }
        attempt.ready.values().for_each(|(_, prepared)| prepared.tidy(committed.is_ok()));
        committed?;
        let drafts = self.tables.borrow_mut().forget();
        // The commit has succeeded, so a failure from here on is only a warning.
        if let Err(error) = self.end() {
            tracing::warn!("cannot drop the temporary tables: {}", error.description());
        }
        self.keep_up(&Vec::from_iter(drafts.into_values().filter(Draft::is_changed)));
        Ok(())
    }

    fn commit_drafts(&mut self, Attempt { ready, is_in_doubt }: &mut Attempt) -> Result<()> {
        for tries in 0..MOST_TRIES {
            let longest_pause = (10 << tries.min(6)) * u64::from(tries.min(1));
            self.shared.storage.stop().sleep(Duration::from_millis(fastrand::u64(0..=longest_pause)))?;
            self.prepare(ready)?;
            if ready.is_empty() {
                return Ok(());
            }
            let (turn, mut stale) = (self.tables.borrow().lake.take_turn()?, Vec::new());
            for (name, prepared) in ready.values_mut() {
                let current = self.tables.borrow().catalog().load(name)?;
                match current {
                    Some(current) if prepared.has_landed(&current) => return Ok(()),
                    Some(current) if prepared.renew(&current) => {}
                    _ => stale.push((name.clone(), current)),
                }
            }
            *is_in_doubt = stale.is_empty();
            if stale.is_empty() {
                match self.tables.borrow().lake.commit(turn, ready.values().map(|(_, prepared)| prepared))? {
                    true => return Ok(()),
                    false => continue,
                }
            }
            let replays = stale.iter().any(|(name, _)| is_state(name));
            let is_outdated =
                |name: &TableName| (replays && is_state(name)) || stale.iter().any(|(own, _)| own == name);
            ready.extract_if(.., |_, (name, _)| is_outdated(name)).for_each(|(_, (_, prepared))| prepared.tidy(false));
            if replays {
                self.replay()?;
            }
            for (name, current) in stale.into_iter().filter(|(name, _)| !is_state(name)) {
                let drafts = &mut self.tables.borrow_mut().drafts;
                let rebased = current.map(|current| drafts[&name].rebase(current)).transpose()?.flatten();
                let rebased =
                    rebased.ok_or_else(|| Error::transient(format!("another writer has changed {name} meanwhile")))?;
                drafts.insert(name, rebased);
            }
        }
        Err(Error::transient(format!("other writers committed first {MOST_TRIES} times")))
    }

    /// Prepares the changed drafts that are not ready.
    fn prepare(&self, ready: &mut BTreeMap<Order, (TableName, Prepared)>) -> Result<()> {
        let (tables, rewrites) =
            (self.tables.borrow(), self.shared.config.options.merge_files == Some(MergeFiles::Rewrite));
        let due =
            tables.drafts.iter().filter(|(name, draft)| draft.is_changed() && !ready.contains_key(&order_of(name)));
        let (state, others): (Vec<_>, Vec<_>) = due.partition(|(name, _)| is_state(name));
        let prepare = |(name, draft): (&TableName, &Draft)| {
            let rewrites_below = if is_state(name) {
                SMALL_STATE_FILE
            } else if rewrites {
                u64::MAX
            } else {
                0
            };
            Ok((order_of(name), (name.clone(), draft.prepare(rewrites_below)?)))
        };
        // Rewriting a large file takes memory.
        let (one_by_one, together) = if rewrites { (others, state) } else { (Vec::new(), [others, state].concat()) };
        one_by_one.into_iter().try_for_each(|own| prepare(own).map(|own| ready.extend([own])))?;
        in_parallel(together, prepare).map(|prepared| ready.extend(prepared))
    }

    fn replay(&mut self) -> Result<()> {
        let StateChanges { edits, files } = self.transaction.clone().unwrap_or_default();
        let outdated = Vec::from_iter(self.tables.borrow_mut().drafts.extract_if(|name, _| is_state(name)));
        let is_bulk = |file: &&Arc<DataFile>| files.iter().flat_map(|(_, own)| own).any(|own| own.path == file.path);
        for (_, draft) in outdated {
            drop(
                draft
                    .table()
                    .storage
                    .remove(draft.new_files().iter().filter(|file| !is_bulk(file)).map(|file| file.path.as_str())),
            );
        }
        for (edit, parameters, expected) in &edits {
            let parameters = &Vec::from_iter(parameters.iter().map(Option::as_deref));
            let changed = self.apply(Editing { kind: Kind::State, sql: "", parameters, edit, is_counted: true })?;
            if expected.is_some_and(|expected| expected != changed) {
                return Err(Error::overtaken());
            }
        }
        files
            .into_iter()
            .try_for_each(|(name, files)| self.tables.borrow_mut().get(&name).map(|draft| draft.add(files)))
    }
}
