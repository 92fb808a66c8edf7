//! The JSON document that a catalog has for a table.

use std::collections::BTreeMap;

use alluvion_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{PartitionField, PartitionSpec, Primitive, Schema};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub current_schema_id: i32,
    pub schemas: Vec<Schema>,
    pub default_spec_id: i32,
    pub partition_specs: Vec<PartitionSpec>,
    pub last_partition_id: i32,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    /// Some write -1 for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub refs: BTreeMap<String, Map<String, Value>>,
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub snapshot_log: Vec<Value>,
    #[serde(default)]
    pub metadata_log: Vec<Value>,
    /// Fields that Alluvion preserves without reading.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
}

impl Metadata {
    pub fn new(location: String, schema: Schema, properties: BTreeMap<String, String>) -> Self {
        let unsorted = [("sort-orders", json!([{"order-id": 0, "fields": []}])), ("default-sort-order-id", json!(0))];
        Self {
            format_version: 2,
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: jiff::Timestamp::now().as_millisecond(),
            last_column_id: schema.last_id(),
            current_schema_id: schema.schema_id,
            schemas: vec![schema],
            default_spec_id: 0,
            partition_specs: vec![PartitionSpec::default()],
            last_partition_id: 999,
            properties,
            current_snapshot_id: None,
            refs: BTreeMap::new(),
            snapshots: Vec::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            rest: unsorted.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Versioned {
            format_version: u8,
        }
        let damaged = |why: String| Error::system(format!("the table's metadata cannot be read: {why}"));
        if let Ok(Versioned { format_version: version @ 3.. }) = serde_json::from_slice(json) {
            return Err(Error::system(format!("the table has Iceberg's format {version}, and Alluvion reads 1 and 2")));
        }
        let metadata: Self = serde_json::from_slice(json).map_err(|error| damaged(error.to_string()))?;
        let has_snapshot = metadata.snapshot().is_some() || metadata.current_snapshot_id.is_none_or(|id| id == -1);
        let has_schema = metadata.schemas.iter().any(|schema| schema.schema_id == metadata.current_schema_id);
        if has_snapshot && has_schema {
            Ok(metadata)
        } else {
            Err(damaged("its current snapshot or schema is missing".to_owned()))
        }
    }

    pub fn schema(&self) -> Schema {
        self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id).cloned().unwrap_or_default()
    }

    pub fn spec(&self, id: i32) -> Result<&PartitionSpec> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| Error::system(format!("the table's metadata lacks the partition spec {id}")))
    }

    /// Each field of a spec, with the type of its values. Its column may have been dropped since.
    pub fn partition_types<'m>(&'m self, spec: i32) -> Result<Vec<(&'m PartitionField, Primitive)>> {
        let current = self.schema();
        let typed = |field: &'m PartitionField| {
            let PartitionField { source_id, name, .. } = field;
            let source = [&current]
                .into_iter()
                .chain(self.schemas.iter().rev())
                .find_map(|schema| schema.field(*source_id)?.primitive());
            let nested = || {
                Error::system(format!("the table's partition {name} is of a nested field, which Alluvion cannot write"))
            };
            source.map(|source| (field, field.ty(source))).ok_or_else(nested)
        };
        self.spec(spec)?.fields.iter().map(typed).collect()
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot_of(self.current_snapshot_id?)
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot().map(|snapshot| snapshot.snapshot_id)
    }

    pub fn snapshot_of(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.snapshot_id == id)
    }

    /// A snapshot, its parent and so on, as far as they have not expired.
    pub fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &Snapshot> {
        let by_id: BTreeMap<i64, &Snapshot> =
            self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        let first = id.and_then(|id| by_id.get(&id).copied());
        std::iter::successors(first, move |child| by_id.get(&child.parent_snapshot_id?).copied())
            .take(self.snapshots.len())
    }

    /// The snapshots that lead from an earlier one to the current one. None if no line of them does.
    pub fn snapshots_since(&self, earlier: Option<i64>) -> Option<Vec<&Snapshot>> {
        let since: Vec<&Snapshot> =
            self.ancestors(self.snapshot_id()).take_while(|own| Some(own.snapshot_id) != earlier).collect();
        (since.last().map_or(self.snapshot_id(), |oldest| oldest.parent_snapshot_id) == earlier).then_some(since)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// The files of earlier versions of this document.
    pub fn earlier_files(&self) -> impl Iterator<Item = &str> {
        self.metadata_log.iter().filter_map(|entry| entry["metadata-file"].as_str())
    }
}

impl Snapshot {
    /// Whether it has the rows of its parent, in other files.
    pub fn is_compaction(&self) -> bool {
        self.summary.get("operation").is_some_and(|operation| operation == "replace")
    }
}
