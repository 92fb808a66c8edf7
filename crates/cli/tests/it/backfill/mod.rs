//! `run --table`, with `--full-refresh` or a range of the cursor. The backfills of APIs are tested in `http_source`.

mod choosing;
mod logs;
mod ranges;
mod sources;

use serde_json::{Value, json};

use self::sources::Source;
use crate::singer::merged;
use crate::support::{Folder, Run, WAREHOUSE};

/// A project with one sync.
struct Project {
    folder: Folder,
    source: Source,
}

impl Project {
    fn new(source: fn(&Folder) -> Source) -> Self {
        let folder = Folder::new();
        Self { source: source(&folder), folder }
    }

    fn configure(&self, sync: Value) -> &Self {
        let sync = merged(json!({"source": self.source.url(), "destination": WAREHOUSE}), sync);
        self.folder.write("alluvion.yml", json!({"syncs": {"shop": sync}}).to_string());
        self
    }

    /// The `v` of the live rows, in the order of their ids.
    #[track_caller]
    fn values(&self, table: &str) -> String {
        let sql = format!("select string_agg(v::text, '' order by id) from {table} where not _sync_deleted");
        self.folder.rows(&sql)[0][0].as_str().unwrap().to_owned()
    }
}

/// The name of each table in the jobs of a run with `--json`, and how many records it has read.
fn read(run: &Run) -> Value {
    let jobs = run.json()["jobs"].as_array().unwrap().clone();
    let name = |table: &Value| table["table"].as_str().unwrap().rsplit('.').next().unwrap().to_owned();
    let tables = jobs.iter().flat_map(|job| job["tables"].as_array().unwrap());
    tables.map(|table| (name(table), table["read"].clone())).collect()
}
