//! Parquet files in a local folder. They have no driver to tap, so faults come at the calls that the engine makes.

use alluvion_core::{
    Capabilities, Commit, Destination, JobStore, Result, SharedCheckpoint, StateStore, Stop, StoredColumn, TableName,
    TableState, TableWriter, Type,
};
use alluvion_folder::{Folder, FolderOptions};
use alluvion_object_store::Bucket;
use tempfile::TempDir;

use super::tables::{Cells, cells_of};
use super::tap::Tap;
use super::warehouse::Warehouse;

pub struct Files(TempDir, duckdb::Connection);

impl Warehouse for Files {
    const NAME: &str = "files";
    const MERGES: bool = false;

    fn fresh() -> Self {
        Self(TempDir::new().unwrap(), duckdb::Connection::open_in_memory().unwrap())
    }

    fn open(&self, tap: &Tap) -> Box<dyn Destination> {
        let bucket = Bucket::local(self.0.path()).unwrap();
        let folder = Folder::open(bucket, FolderOptions::default(), true, &Stop::default()).unwrap();
        Box::new(Tapped(Box::new(folder), tap.clone()))
    }

    /// Each file has the columns and types of its time, and the last one the present ones.
    fn table(&self, name: &str) -> Option<(Vec<StoredColumn>, Vec<Cells>)> {
        let (mut columns, mut rows) = (None, Vec::new());
        for file in glob::glob(&format!("{}/{name}/*.parquet", self.0.path().display())).unwrap() {
            let from = format!("FROM read_parquet('{}')", file.unwrap().display());
            let column = |row: Vec<Option<String>>| StoredColumn {
                name: row[0].clone().unwrap(),
                ty: Some(row[1].as_ref().unwrap().parse().unwrap()),
                native: None,
            };
            let own: Vec<StoredColumn> = self.query(&format!("DESCRIBE {from}")).into_iter().map(column).collect();
            let as_text = |StoredColumn { name, ty, .. }: &StoredColumn| {
                format!("CAST({}(\"{name}\") AS VARCHAR)", if *ty == Some(Type::TimestampTz) { "epoch_us" } else { "" })
            };
            let list = own.iter().map(as_text).collect::<Vec<_>>().join(", ");
            rows.extend(self.query(&format!("SELECT {list} {from}")).into_iter().map(|row| cells_of(&own, row)));
            columns = Some(own);
        }
        Some((columns?, rows))
    }

    fn has_transactional_ddl(&self) -> bool {
        true
    }

    fn has_state(&self) -> bool {
        self.0.path().join("_alluvion").exists()
    }
}

impl Files {
    fn query(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let cells = |row: &duckdb::Row<'_>| (0..row.as_ref().column_count()).map(|at| row.get(at)).collect();
        self.1.prepare(sql).unwrap().query_map([], cells).unwrap().map(|row| row.unwrap()).collect()
    }
}

struct Tapped(Box<dyn Destination>, Tap);

impl Destination for Tapped {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn tables(&mut self) -> &mut dyn TableWriter {
        self
    }

    fn state(&mut self) -> &mut dyn StateStore {
        self
    }

    fn history(&mut self) -> &mut dyn JobStore {
        self.0.history()
    }
}

impl TableWriter for Tapped {
    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        self.1.pass(&format!("-- columns of {table}"), || self.0.tables().columns(table))
    }

    fn commit(&mut self, commit: Commit<'_>) -> Result<()> {
        self.1.pass("COMMIT", || self.0.tables().commit(commit))
    }

    fn remove(&mut self, state: &TableState) -> Result<()> {
        self.0.tables().remove(state)
    }
}

/// Locks are left out, so that the suite sees what the versions of states alone achieve.
impl StateStore for Tapped {
    fn table_states(&mut self) -> Result<Vec<TableState>> {
        self.1.pass("-- states", || self.0.state().table_states())
    }

    fn checkpoints(&mut self) -> Result<Vec<SharedCheckpoint>> {
        self.0.state().checkpoints()
    }

    fn advance(&mut self, state: &TableState) -> Result<()> {
        self.1.pass("COMMIT", || self.0.state().advance(state))
    }

    fn remove_checkpoint(&mut self, checkpoint: &SharedCheckpoint) -> Result<()> {
        self.0.state().remove_checkpoint(checkpoint)
    }
}
