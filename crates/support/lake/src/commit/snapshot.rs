//! Writes the manifests of a new snapshot.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use alluvion_core::Result;

use crate::names::{FileNames, WRITE_KEY};
use crate::spec::{
    Content, DataFile, Entry, ManifestFile, Metadata, Metrics, Snapshot, Status, write_manifest, write_manifest_list,
};
use crate::{Draft, Storage};

/// A smaller manifest is merged into the next one, so that a table never has many.
const SMALL_MANIFEST: u64 = 64 << 10;
const MOST_ENTRIES: usize = 4000;

pub struct FileChanges {
    pub added: Vec<Arc<DataFile>>,
    /// By their paths.
    pub removed: HashSet<String>,
    pub is_compaction: bool,
}

/// The snapshot that would follow the table's current one, with no files yet.
pub fn next_snapshot(table: &Metadata, names: &FileNames, operation: &str) -> Snapshot {
    let snapshot_id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 2).cast_signed();
    Snapshot {
        snapshot_id,
        parent_snapshot_id: table.snapshot_id(),
        sequence_number: table.last_sequence_number + 1,
        timestamp_ms: jiff::Timestamp::now().as_millisecond().max(table.last_updated_ms),
        manifest_list: names.manifest_list(snapshot_id),
        summary: [("operation".to_owned(), operation.to_owned()), (WRITE_KEY.to_owned(), names.write.label())].into(),
        schema_id: Some(table.current_schema_id),
    }
}

/// Returns the snapshot, and the URLs of the files written for it.
pub fn write_snapshot(
    draft: &Draft,
    FileChanges { added, removed, is_compaction }: &FileChanges,
) -> Result<(Snapshot, Vec<String>)> {
    let (table, adds_rows) = (draft.shaped(), added.iter().any(|file| file.content == Content::Data));
    let operation = match removed.is_empty() && added.iter().all(|file| file.content == Content::Data) {
        _ if *is_compaction => "replace",
        true => "append",
        false if adds_rows => "overwrite",
        false => "delete",
    };
    let mut snapshot = next_snapshot(&table, &draft.names, operation);
    let (snapshot_id, sequence) = (snapshot.snapshot_id, snapshot.sequence_number);
    let (mut kept, mut entries) = (Vec::new(), Vec::new());
    for (manifest, own) in &draft.stored.contents.0 {
        let live = own.iter().filter(|entry| entry.status != Status::Deleted);
        let gets_more = added
            .iter()
            .any(|file| file.spec_id == manifest.spec_id && (file.content != Content::Data) == manifest.has_deletes);
        if live.clone().any(|entry| removed.contains(&entry.file.path)) || (gets_more && manifest.size < SMALL_MANIFEST)
        {
            entries.extend(live.map(|entry| match removed.contains(&entry.file.path) {
                // Drop the statistics: their bounds are real values, which may since have been masked.
                true => {
                    let file = Arc::new(DataFile { metrics: Metrics::default(), ..DataFile::clone(&entry.file) });
                    Entry { status: Status::Deleted, snapshot_id, file, ..entry.clone() }
                }
                false => Entry { status: Status::Existing, ..entry.clone() },
            }));
        } else if live.count() > 0 {
            kept.push(manifest.clone());
        }
    }
    let new = |file: &Arc<DataFile>| Entry {
        status: Status::Added,
        snapshot_id,
        sequence,
        file_sequence: sequence,
        file: Arc::clone(file),
    };
    entries.extend(added.iter().map(new));
    let (gone, staying): (Vec<&DataFile>, Vec<&DataFile>) =
        draft.stored.contents.live().map(|entry| &*entry.file).partition(|file| removed.contains(&file.path));
    snapshot.summary.extend(summary(&Vec::from_iter(added.iter().map(AsRef::as_ref)), &gone, &staying));
    let written = write_manifests(&draft.table().storage, &draft.names, &table, &snapshot, entries, kept)?;
    Ok((snapshot, written))
}

/// Writes manifests for the entries, and the snapshot's list of those and the `kept` ones. Gives the URLs.
pub fn write_manifests(
    storage: &Storage,
    names: &FileNames,
    table: &Metadata,
    snapshot: &Snapshot,
    mut entries: Vec<Entry>,
    kept: Vec<ManifestFile>,
) -> Result<Vec<String>> {
    let kind = |entry: &Entry| (entry.file.content != Content::Data, entry.file.spec_id);
    entries.sort_by_key(kind);
    let mut manifests = Vec::new();
    for entries in entries.chunk_by(|a, b| kind(a) == kind(b)).flat_map(|alike| alike.chunks(MOST_ENTRIES)) {
        let ((has_deletes, spec_id), path) = (kind(&entries[0]), names.manifest());
        let content = write_manifest(entries, table, spec_id, has_deletes)?;
        manifests.push(ManifestFile::describe(path.clone(), content.len() as u64, entries, snapshot, table)?);
        storage.write(&path, content)?;
    }
    let written =
        manifests.iter().map(|manifest| manifest.path.clone()).chain([snapshot.manifest_list.clone()]).collect();
    storage.write(&snapshot.manifest_list, write_manifest_list(&[manifests, kept].concat(), snapshot)?)?;
    Ok(written)
}

/// The snapshot's summary, from which query engines take a table's size.
pub fn summary(added: &[&DataFile], removed: &[&DataFile], staying: &[&DataFile]) -> BTreeMap<String, String> {
    type Measure = fn(&DataFile) -> u64;
    let measures: [(&str, &str, Measure); 6] = [
        ("data-files", "deleted", |file| (file.content == Content::Data).into()),
        ("records", "deleted", |file| if file.content == Content::Data { file.rows } else { 0 }),
        ("delete-files", "removed", |file| (file.content != Content::Data).into()),
        ("position-deletes", "removed", |file| if file.content == Content::PositionDeletes { file.rows } else { 0 }),
        ("equality-deletes", "removed", |file| if file.content == Content::EqualityDeletes { file.rows } else { 0 }),
        ("files-size", "removed", |file| file.size),
    ];
    let mut summary = BTreeMap::new();
    for (name, gone, measure) in measures {
        let [added, removed, staying] =
            [added, removed, staying].map(|files| files.iter().copied().map(measure).sum::<u64>());
        let counts = [("added", added), (gone, removed)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .chain([("total", added + staying)]);
        summary.extend(counts.map(|(which, count)| (format!("{which}-{name}"), count.to_string())));
    }
    summary
}
