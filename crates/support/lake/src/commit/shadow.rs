//! Lets another engine work on a draft. It gets a table of its own with the draft's files, and what it does there is taken
//! back into the draft. So its statements, which commit one by one, change nothing that a reader sees.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvion_core::{Error, Partitioning, Result, TableName, Type};

use super::snapshot::{next_snapshot, summary, write_manifests};
use crate::catalog::TableCommit;
use crate::names::FileNames;
use crate::spec::{DataFile, Entry, Metadata, PartitionSpec, Schema, Status, Update};
use crate::write::write_deletes;
use crate::{Catalog, Draft, Table};

pub struct Shadow {
    name: TableName,
    /// The delete files that were last published to the shadow.
    deletes: HashSet<String>,
    /// Maps the shadow's spec ids to the draft's.
    specs: HashMap<i32, i32>,
    /// The paths of the draft's data files that are left out of the shadow.
    hidden: HashSet<String>,
    /// The draft's revision when it was last published.
    published: Option<Revision>,
}

/// A draft only gains files and deletes, so their counts tell whether it has changed.
#[derive(PartialEq)]
struct Revision(usize, usize, u64, Schema, Partitioning);

impl Revision {
    fn of(draft: &Draft) -> Self {
        Self(draft.files.len(), draft.removed.len(), draft.deleted.len(), draft.schema().clone(), draft.partitioning())
    }
}

impl Shadow {
    pub fn create(catalog: &dyn Catalog, name: TableName) -> Result<Self> {
        // Dropping the shadow must not remove the data files, which belong to the real table.
        let properties = [("gc.enabled".to_owned(), "false".to_owned())].into();
        catalog.create(&name, &Schema::of(&[("unused".to_owned(), Type::Text)]), properties)?;
        Ok(Self { name, deletes: HashSet::new(), specs: HashMap::new(), hidden: HashSet::new(), published: None })
    }

    fn load(&self, catalog: &dyn Catalog) -> Result<Table> {
        catalog.load(&self.name)?.ok_or_else(|| Error::transient(format!("somebody has dropped {}", self.name)))
    }

    /// Updates the shadow to the draft's columns and rows, without the `hidden` data files.
    pub fn publish(&mut self, catalog: &dyn Catalog, draft: &Draft, hidden: &HashSet<String>) -> Result<()> {
        if self.published == Some(Revision::of(draft)) && self.hidden == *hidden {
            return Ok(());
        }
        let table = self.load(catalog)?;
        let (mut metadata, names) = (Metadata::clone(&table.metadata), FileNames::new(&table));
        let (mut updates, specs) = reshape(&mut metadata, draft)?;
        let mut snapshot = next_snapshot(&metadata, &names, "overwrite");
        // The stored files keep their order, by which their deletes apply.
        snapshot.sequence_number = snapshot.sequence_number.max(draft.table().metadata.last_sequence_number + 1);
        let rows = draft.deleted.0.iter().map(|(number, positions)| (&*draft.files[*number as usize], positions));
        let deletes: Vec<Arc<DataFile>> =
            write_deletes(&table.storage, &names, rows.collect())?.into_iter().map(Arc::new).collect();
        let sequence_of = |number: u32| {
            draft.stored.data.get(number as usize).map_or(snapshot.sequence_number, |entry| entry.sequence)
        };
        let data = draft
            .live_files()
            .filter(|(_, file)| !hidden.contains(&file.path))
            .map(|(number, file)| (file, sequence_of(number)));
        let stored_deletes =
            draft.stored.deletes.iter().filter(|_| !draft.is_emptied).map(|entry| (&entry.file, entry.sequence));
        let all_deletes = stored_deletes.chain(deletes.iter().map(|file| (file, snapshot.sequence_number)));
        self.deletes = all_deletes.clone().map(|(file, _)| file.path.clone()).collect();
        let entry = |(file, sequence): (&Arc<DataFile>, i64)| {
            let file = Arc::new(DataFile { spec_id: *specs.get(&file.spec_id)?, ..DataFile::clone(file) });
            Some(Entry {
                status: Status::Existing,
                snapshot_id: snapshot.snapshot_id,
                sequence,
                file_sequence: sequence,
                file,
            })
        };
        let entries: Vec<Entry> = data.chain(all_deletes).filter_map(entry).collect();
        snapshot.summary.extend(summary(&[], &[], &Vec::from_iter(entries.iter().map(|entry| &*entry.file))));
        write_manifests(&table.storage, &names, &metadata, &snapshot, entries, Vec::new())?;
        updates.extend(metadata.advancing_to(snapshot));
        self.specs = specs.into_iter().map(|(of_draft, own)| (own, of_draft)).collect();
        if !catalog.commit(&[TableCommit { base: table, updates }])? {
            return Err(Error::transient(format!("somebody else is writing {}", self.name)));
        }
        (self.published, self.hidden) = (Some(Revision::of(draft)), hidden.clone());
        Ok(())
    }

    /// Applies the shadow's changes since it was published to the draft. New data files are copied to the real table.
    pub fn absorb(&self, catalog: &dyn Catalog, draft: &mut Draft) -> Result<()> {
        let (after, storage, names) =
            (Draft::open(self.load(catalog)?)?, draft.table().storage.clone(), draft.names.clone());
        draft.absorb(&after, &self.hidden, &self.deletes, |file| {
            let spec_id =
                *self.specs.get(&file.spec_id).ok_or_else(|| Error::bug("a file has a spec that was not published"))?;
            let path = names.data("");
            storage.copy_from(&after.table().storage, &file.path, &path)?;
            Ok(DataFile { path, spec_id, ..file.clone() })
        })
    }
}

/// Adds the draft's schema and partition specs to the metadata. Returns the updates, and a map from the draft's spec
/// ids to the metadata's.
fn reshape(metadata: &mut Metadata, draft: &Draft) -> Result<(Vec<Update>, HashMap<i32, i32>)> {
    let (shaped, mut updates, mut specs) = (draft.shaped(), Vec::new(), HashMap::new());
    let mut apply =
        |metadata: &mut Metadata, update: Update| metadata.apply(std::slice::from_ref(updates.push_mut(update)));
    let schema_id = metadata.schemas.iter().find(|own| own.is_like(draft.schema())).map(|own| own.schema_id);
    let schema = Schema { schema_id: schema_id.unwrap_or(metadata.schemas.len() as i32), ..draft.schema().clone() };
    let current = Update::SetCurrentSchema { schema_id: schema.schema_id };
    if schema_id.is_none() {
        apply(
            metadata,
            Update::AddSchema { schema, last_column_id: shaped.last_column_id.max(metadata.last_column_id) },
        );
    }
    apply(metadata, current);
    let used = draft.live_files().map(|(_, file)| file.spec_id).chain([shaped.default_spec_id]);
    // Equality deletes may be for all partitions.
    let of_all =
        draft.stored.deletes.iter().filter(|entry| entry.file.partition.is_empty()).map(|entry| entry.file.spec_id);
    for id in used.chain(of_all).collect::<std::collections::BTreeSet<_>>() {
        let fields = shaped.spec(id)?.fields.clone();
        let known = metadata.partition_specs.iter().find(|own| own.fields == fields).map(|own| own.spec_id);
        let spec_id = known.unwrap_or(metadata.partition_specs.len() as i32);
        if known.is_none() {
            apply(metadata, Update::AddSpec { spec: PartitionSpec { spec_id, fields } });
        }
        specs.insert(id, spec_id);
    }
    apply(metadata, Update::SetDefaultSpec { spec_id: specs[&shaped.default_spec_id] });
    Ok((updates, specs))
}
