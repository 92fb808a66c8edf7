//! Expires snapshots, and removes the files that no snapshot has.

use std::collections::HashSet;
use std::time::Duration;

use alluvion_core::Result;
use alluvion_object_store::Object;
use jiff::Timestamp;

use crate::catalog::TableCommit;
use crate::last_load::LastLoad;
use crate::names::{WRITE_KEY, WriteId, is_load};
use crate::spec::{Metadata, Snapshot, Status, Update};
use crate::{Catalog, Table, in_parallel};

/// Expiring reads all manifests, so it waits until one in this many snapshots is due.
const SHARE_DUE: usize = 10;

#[derive(Clone, Copy)]
pub struct Retention {
    /// How long a snapshot stays after the next one has taken its place.
    pub keep: Duration,
    /// Expiry waits until at least this many snapshots are due.
    pub fewest: usize,
    pub orphans: Orphans,
}

/// When a file that Alluvion has written, and that no snapshot has, can no longer be committed.
#[derive(Clone, Copy)]
pub enum Orphans {
    /// Once another load has been committed to the table, since [no draft is rebased](crate::Draft::rebase) over one.
    Overtaken,
    /// For a table in which writers overtake each other all the time.
    OlderThan(Duration),
}

/// With `looks_for_orphans`, the table's folder is listed even if no snapshot expires. The table must not have been rolled back.
pub fn clean_up(catalog: &dyn Catalog, table: Table, retention: Retention, looks_for_orphans: bool) -> Result<()> {
    if !table.may_lose_files() {
        return Ok(());
    }
    let expired = expired(&table.metadata, retention);
    if expired.is_empty() && !looks_for_orphans {
        return Ok(());
    }
    let mut orphans: Vec<Object> = table.storage.list(&table.metadata.location)?;
    orphans.retain(|object| is_abandoned(object, &table, retention.orphans));
    if expired.is_empty() && !has_suspect(&orphans, &table) {
        return Ok(());
    }
    let mut updates =
        vec![Update::RemoveSnapshots { snapshot_ids: expired.iter().map(|own| own.snapshot_id).collect() }];
    updates.extend(LastLoad::outlasting(&table.metadata, &expired).map(|last| last.update()));
    if !expired.is_empty() && !catalog.commit(&[TableCommit { base: table.clone(), updates }])? {
        return Ok(());
    }
    // Load the table again after the listing, so that files committed meanwhile count as needed.
    let is_same = |now: &Table| now.metadata.table_uuid == table.metadata.table_uuid;
    let Some(now) = catalog.load(&table.name)?.filter(is_same) else { return Ok(()) };
    let mut needed = files_of(&now, now.metadata.snapshots.iter().collect(), &HashSet::new())?;
    needed.extend(now.metadata.earlier_files().chain([now.metadata_location.as_str()]).map(str::to_owned));
    let mut unused = files_of(&table, expired, &needed)?;
    unused.extend(orphans.into_iter().map(|object| object.key));
    // Files outside the table's folder were added from elsewhere, and are never removed.
    table.storage.remove(unused.iter().filter(|url| !needed.contains(*url) && table.holds(url)).map(String::as_str))
}

/// For a table that the catalog no longer has: all files in its folder that it has had, or that were written for it.
pub fn remove_files(table: &Table) -> Result<()> {
    let listed = table.storage.list(&table.metadata.location)?;
    if listed.is_empty() || !table.may_lose_files() {
        return Ok(());
    }
    let mut own = files_of(table, table.metadata.snapshots.iter().collect(), &HashSet::new())?;
    own.extend(table.metadata.earlier_files().chain([table.metadata_location.as_str()]).map(str::to_owned));
    let urls = listed.iter().map(|object| object.key.as_str());
    table.storage.remove(urls.filter(|url| own.contains(*url) || WriteId::of_file(url, table).is_some()))
}

/// The snapshots that are too old, and at which no tag or branch points.
fn expired(table: &Metadata, Retention { keep, fewest, .. }: Retention) -> Vec<&Snapshot> {
    let until = Timestamp::now().as_millisecond() - i64::try_from(keep.as_millis()).unwrap_or(i64::MAX);
    let named = table.refs.values().filter_map(|own| own.get("snapshot-id")?.as_i64()).chain(table.snapshot_id());
    let newest =
        table.property("history.expire.min-snapshots-to-keep").and_then(|count| count.parse().ok()).unwrap_or(0);
    let named = named.chain(table.snapshots.iter().rev().take(newest).map(|snapshot| snapshot.snapshot_id));
    // Another branch may have rules of its own for the snapshots that only it has.
    let main: HashSet<i64> = table.ancestors(table.snapshot_id()).map(|snapshot| snapshot.snapshot_id).collect();
    let branches = table.refs.values().filter(|own| own.get("type").is_some_and(|kind| kind == "branch"));
    let of_branches =
        branches.flat_map(|own| table.ancestors(own.get("snapshot-id").and_then(serde_json::Value::as_i64)));
    let named = named.chain(of_branches.map(|snapshot| snapshot.snapshot_id).filter(|id| !main.contains(id)));
    let recent = table.snapshots.iter().filter(|snapshot| snapshot.timestamp_ms > until);
    // A snapshot was the current one until its child came.
    let kept: HashSet<i64> =
        recent.flat_map(|own| [Some(own.snapshot_id), own.parent_snapshot_id]).flatten().chain(named).collect();
    let expired: Vec<&Snapshot> =
        table.snapshots.iter().filter(|snapshot| !kept.contains(&snapshot.snapshot_id)).collect();
    if expired.len() >= fewest && expired.len() * SHARE_DUE >= table.snapshots.len() { expired } else { Vec::new() }
}

fn is_abandoned(object: &Object, table: &Table, orphans: Orphans) -> bool {
    let Some(write) = WriteId::of_file(&object.key, table) else { return false };
    match orphans {
        Orphans::Overtaken => table
            .metadata
            .snapshots
            .iter()
            .rfind(|own| is_load(own))
            .is_some_and(|load| load.sequence_number > write.sequence),
        Orphans::OlderThan(age) => {
            Timestamp::now().duration_since(object.modified).as_secs() > age.as_secs().cast_signed()
        }
    }
}

/// Whether a search for orphans is worth reading all manifests: some file's write is too recent for its snapshot to
/// have expired, and has none.
fn has_suspect(files: &[Object], table: &Table) -> bool {
    let snapshots = &table.metadata.snapshots;
    let oldest = snapshots.iter().map(|snapshot| snapshot.sequence_number).min().unwrap_or(0);
    let committed: HashSet<&String> = snapshots.iter().filter_map(|snapshot| snapshot.summary.get(WRITE_KEY)).collect();
    let mut writes =
        files.iter().filter(|file| !file.key.ends_with(".json")).filter_map(|file| WriteId::of_file(&file.key, table));
    writes.any(|write| write.sequence + 1 >= oldest && !committed.contains(&write.label()))
}

/// The manifest lists of these snapshots, and all that they lead to, except through the manifests that are `known`.
fn files_of(table: &Table, snapshots: Vec<&Snapshot>, known: &HashSet<String>) -> Result<HashSet<String>> {
    const AT_A_TIME: usize = 64;
    let (mut files, stop) =
        (HashSet::from_iter(snapshots.iter().map(|snapshot| snapshot.manifest_list.clone())), table.storage.stop());
    for some in snapshots.chunks(AT_A_TIME) {
        stop.check()?;
        let mut manifests = in_parallel(some.to_vec(), |snapshot| table.manifests(snapshot))?.concat();
        manifests.retain(|manifest| !known.contains(&manifest.path) && files.insert(manifest.path.clone()));
        let paths = in_parallel(manifests, |manifest| {
            let live = table.entries(&manifest)?.into_iter().filter(|entry| entry.status != Status::Deleted);
            Ok(Vec::from_iter(live.map(|entry| entry.file.path.clone())))
        })?;
        files.extend(paths.into_iter().flatten());
    }
    Ok(files)
}
