//! Iceberg as a destination and as a source, with pyiceberg and Trino as the other programs.

mod catalogs;
mod loads;
mod locks;
mod logs;
mod source;
pub mod trino;
mod upkeep;

use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::{minio, pyiceberg, seaweedfs};
use serde_json::{Value, json};

use crate::support::{Folder, Run};

/// A folder to work in, and an empty lake.
pub struct Lake {
    pub folder: Folder,
    pub config: Value,
}

impl Lake {
    pub fn embedded() -> Self {
        let folder = Folder::new();
        Self { config: json!({"type": "iceberg", "path": folder.path("lake")}), folder }
    }

    pub fn rest() -> Self {
        let server = seaweedfs::Server::shared();
        Self { config: server.config(&server.bucket()), folder: Folder::new() }
    }

    /// With its files in MinIO.
    pub fn in_postgres() -> (Self, Database) {
        let (store, database) = (minio::Server::shared(), Server::shared().database());
        let config = json!({
            "type": "iceberg", "catalog": database.url(), "warehouse": format!("s3://{}/lake", store.bucket().0),
            "endpoint": store.endpoint(), "region": "us-east-1", "access_key_id": minio::KEY, "secret_access_key": minio::SECRET,
        });
        (Self { config, folder: Folder::new() }, database)
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config[key] = value.into();
        self
    }

    /// The config as an argument.
    pub fn url(&self) -> String {
        let keys = self.config.as_object().unwrap().iter().filter(|(key, _)| !["type", "path"].contains(&key.as_str()));
        let options: Vec<String> = keys.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
        format!("iceberg://{}?{}", self.config["path"].as_str().unwrap_or_default(), options.join("&"))
    }

    pub fn write(&self, records: impl IntoIterator<Item = Value>) -> &Self {
        self.folder.write("t.jsonl", records.into_iter().map(|record| format!("{record}\n")).collect::<String>());
        self
    }

    /// A command on the file `t.jsonl`.
    pub fn run(&self, command: &str, flags: &str) -> Run {
        self.folder.run(&format!("{command} t.jsonl '{}' {flags}", self.url()))
    }

    #[track_caller]
    pub fn sync(&self, records: impl IntoIterator<Item = Value>, flags: &str) -> Run {
        self.write(records).run("sync", &format!("--json {flags}")).exits(0)
    }

    /// Merges these records into `t`, and deletes none.
    #[track_caller]
    pub fn upsert(&self, records: impl IntoIterator<Item = Value>) -> Run {
        self.sync(records, "--key id --deletes ignore")
    }

    #[track_caller]
    pub fn python(&self, code: &str) -> Value {
        pyiceberg::run(&self.config, code)
    }

    /// The value of some Python, in which `t` is that table.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.python(&format!("t = catalog.load_table('main.t')\nresult = {expression}"))
    }

    /// Some columns of a table, as pyiceberg reads them, sorted.
    #[track_caller]
    pub fn rows(&self, table: &str, columns: &str) -> Value {
        let rows = format!("catalog.load_table('{table}').scan().to_arrow().select('{columns}'.split()).to_pylist()");
        self.python(&format!(
            "result = sorted((list(row.values()) for row in {rows}), key=lambda row: [(v is None, v) for v in row])"
        ))
    }

    /// How many data files, files of position deletes and files of equality deletes `t` has.
    pub fn file_counts(&self) -> Value {
        self.eval("[sum(e.data_file.content == kind for m in t.current_snapshot().manifests(t.io) for e in m.fetch_manifest_entry(t.io)) for kind in range(3)]")
    }
}

pub fn order(id: u32, edition: u32) -> Value {
    json!({"id": id, "edition": edition, "items": Vec::from_iter((0..id % 3).map(|at| json!({"sku": format!("{edition}-{at}")})))})
}

pub fn flat(id: u32, edition: u32) -> Value {
    json!({"id": id, "edition": edition})
}
