//! The folder as the engine sees it.

use std::collections::HashMap;
use std::fs::File;
use std::time::Duration;

use alluvion_core::{
    Capabilities, Catalog, Commit, CommitScope, Context, Destination, Error, JobStore, Result, RowAccess,
    SharedCheckpoint, StateStore, Stop, StoredBatches, StoredColumn, TableName, TableState, TableWriter, Type,
};
use alluvion_object_store::Bucket;
use bytes::Bytes;

use crate::config::Style;
use crate::manifest::{Manifest, ManifestTable};
use crate::{FolderOptions, Format, layout, read, write};

pub struct Folder {
    pub(crate) bucket: Bucket,
    pub(crate) style: Style,
    commit_every: Option<Duration>,
    /// The manifest as of the last time that a state was read or written.
    pub(crate) manifest: Manifest,
    pub(crate) stop: Stop,
    writes: bool,
    locks: HashMap<TableName, File>,
}

/// Parquet has no interval of this kind.
fn stored_type(ty: Type) -> Type {
    match ty {
        Type::Interval => Type::Text,
        Type::Array { element, dimensions } => stored_type(element.ty()).array(dimensions),
        _ => ty,
    }
}

impl Folder {
    pub fn open(bucket: Bucket, options: FolderOptions, writes: bool, stop: &Stop) -> Result<Self> {
        let (style, commit_every) = (options.style()?, options.commit_every.map(|wait| wait.0));
        let (manifest, locks) = Default::default();
        let mut folder = Self { bucket, style, commit_every, manifest, stop: stop.clone(), writes, locks };
        folder.refresh()?;
        Ok(folder)
    }

    /// Reads the latest manifest. A writer also finishes a commit that a crash or an error has left unfinished.
    fn refresh(&mut self) -> Result<&Manifest> {
        self.manifest = Manifest::latest(&self.bucket)?;
        if self.writes {
            self.manifest.finish(&self.bucket)?;
        }
        Ok(&self.manifest)
    }

    fn change(&mut self, change: impl Fn(&Self, &mut Manifest) -> Result<()>) -> Result<()> {
        self.manifest = Manifest::commit(&self.bucket, |manifest| change(self, manifest))?;
        Ok(())
    }

    fn files_of_table(&self, table: &TableName) -> Result<Vec<String>> {
        let keys = self.bucket.list(&layout::folder(table))?.into_iter().map(|object| object.key);
        Ok(keys.filter(|key| layout::is_part_of(key, table)).collect())
    }

    pub(crate) fn files_of(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let files = catalog.names().map(|name| self.files_of_table(&name));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Oldest first.
    pub(crate) fn read_files(
        &self,
        table: &TableName,
        decode: impl Fn(Bytes) -> Result<StoredBatches> + 'static,
    ) -> Result<StoredBatches> {
        let (bucket, mut keys) = (self.bucket.stopped_by(&self.stop), self.files_of_table(table)?);
        keys.sort_unstable();
        Ok(Box::new(keys.into_iter().flat_map(move |key| {
            let opened =
                bucket.read(&key).and_then(|content| decode(content.unwrap_or_default()).within(|| bucket.show(&key)));
            opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        })))
    }
}

impl Destination for Folder {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            max_name_bytes: 180,
            stored_type,
            takes_only_text: self.style.format != Format::Parquet,
            rows: RowAccess::AppendOnly,
            commits: CommitScope::OneTable,
            ..Capabilities::of_service(layout::DEFAULT_SCHEMA, self.commit_every)
        }
    }

    fn tables(&mut self) -> &mut dyn TableWriter {
        self
    }

    fn state(&mut self) -> &mut dyn StateStore {
        self
    }

    fn history(&mut self) -> &mut dyn JobStore {
        self
    }
}

impl TableWriter for Folder {
    fn commit(&mut self, commit: Commit<'_>) -> Result<()> {
        write::commit(self, commit)
    }

    /// Other programs' files are ignored. Only Alluvion's own files, whose manifest is lost, count as an existing
    /// table.
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        for ManifestTable { state: TableState { catalog, .. }, .. } in &self.manifest.tables {
            if let Some(at) = catalog.names().position(|name| name == *table) {
                return Ok(Some(catalog.tables[at].columns.iter().map(StoredColumn::of).collect()));
            }
        }
        if self.files_of_table(table)?.is_empty() {
            return Ok(None);
        }
        let folder = self.bucket.show(&layout::folder(table));
        Err(Error::conflict(format!("{folder} has files of Alluvion's that no manifest knows"))
            .hint("restore the folder `_alluvion` beside it, or move them away"))
    }

    fn remove(&mut self, state: &TableState) -> Result<()> {
        self.change(|folder, manifest| {
            manifest.take(&state.name(), state.version)?;
            manifest.removed = folder.files_of(&state.catalog)?;
            Ok(())
        })
    }

    /// The rows that a table's folder holds now, each file with the columns and types of its own time.
    fn rows(&mut self, root: &TableName, table: &TableName) -> Result<StoredBatches> {
        if self.manifest.root_table(root).is_some_and(|stored| stored.style.format != Format::Parquet) {
            return Err(Error::config(
                "only Parquet files can be compared with their source, since CSV and JSON Lines have no types",
            ));
        }
        self.read_files(table, |content| read::parquet(content, None))
    }
}

impl StateStore for Folder {
    fn table_states(&mut self) -> Result<Vec<TableState>> {
        let mut states: Vec<TableState> = self.refresh()?.tables.iter().map(|stored| stored.state.clone()).collect();
        states.sort_by_key(|state| state.name().to_string());
        Ok(states)
    }

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>> {
        Ok(self.refresh()?.checkpoints.clone())
    }

    fn advance(&mut self, state: &TableState) -> Result<()> {
        self.change(|_, manifest| {
            let stored = manifest.take(&state.name(), state.version - 1)?.ok_or_else(Error::overtaken)?;
            manifest.tables.push(ManifestTable { state: state.clone(), ..stored });
            Ok(())
        })
    }

    fn remove_checkpoint(&mut self, checkpoint: &SharedCheckpoint) -> Result<()> {
        self.change(|_, manifest| manifest.take_checkpoint(&checkpoint.id, checkpoint.version))
    }

    /// Only a local folder has locks.
    fn lock(&mut self, tables: &[TableName]) -> Result<()> {
        let Some(folder) = self.bucket.folder().map(|folder| folder.join(layout::LOCKS)) else { return Ok(()) };
        self.locks.retain(|table, _| tables.contains(table));
        for table in tables {
            if !self.locks.contains_key(table) {
                let file =
                    std::fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(layout::tag(table))));
                let file = file.within(|| format!("cannot write in {}", folder.display()))?;
                file.try_lock().map_err(|_| Error::taken(table))?;
                self.locks.insert(table.clone(), file);
            }
        }
        Ok(())
    }
}
