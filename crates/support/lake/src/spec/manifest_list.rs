//! A snapshot's list of manifests.

use alluvion_core::Result;
use apache_avro::types::Value as Avro;

use super::avro::{self, Record, list_type, nullable, optional, record, record_type, required};
use super::{Content, Entry, Metadata, Snapshot, Status, Value};

/// The order in which a manifest's counts are kept.
const STATUSES: [(Status, &str); 3] =
    [(Status::Added, "added"), (Status::Existing, "existing"), (Status::Deleted, "deleted")];

#[derive(Debug, Clone)]
pub struct ManifestFile {
    pub path: String,
    pub size: u64,
    pub spec_id: i32,
    pub has_deletes: bool,
    pub sequence: i64,
    pub least_sequence: i64,
    pub snapshot_id: i64,
    /// Files and rows, by [`STATUSES`].
    counts: [(i64, i64); 3],
    partitions: Vec<Summary>,
    key_metadata: Option<Vec<u8>>,
}

/// The values of one partition field in a manifest.
#[derive(Debug, Clone)]
struct Summary {
    has_null: bool,
    has_nan: Option<bool>,
    bounds: [Option<Vec<u8>>; 2],
}

impl ManifestFile {
    /// For a manifest of these entries, of which there is at least one, that the snapshot adds.
    pub fn describe(path: String, size: u64, entries: &[Entry], snapshot: &Snapshot, table: &Metadata) -> Result<Self> {
        let spec_id = entries.first().map_or(table.default_spec_id, |entry| entry.file.spec_id);
        let count = |(status, _): (Status, &str)| {
            let rows = entries.iter().filter(|entry| entry.status == status).map(|entry| entry.file.rows.cast_signed());
            (rows.clone().count() as i64, rows.sum())
        };
        let summary = |(at, (_, ty))| {
            let values = entries.iter().map(|entry| entry.file.partition.get::<usize>(at).and_then(Option::as_ref));
            let is_nan = |value: &&Value| value.as_float().is_some_and(f64::is_nan);
            let ordered = values.clone().flatten().filter(|value| !is_nan(value));
            Summary {
                has_null: values.clone().any(|value| value.is_none()),
                has_nan: Some(values.flatten().any(|value| is_nan(&value))),
                bounds: [ordered.clone().min(), ordered.max()].map(|bound| bound.map(|value| value.to_bytes(ty))),
            }
        };
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        Ok(Self {
            path,
            size,
            spec_id,
            has_deletes: entries.iter().any(|entry| entry.file.content != Content::Data),
            sequence: snapshot.sequence_number,
            least_sequence: live.map(|entry| entry.sequence).min().unwrap_or(snapshot.sequence_number),
            snapshot_id: snapshot.snapshot_id,
            counts: STATUSES.map(count),
            partitions: table.partition_types(spec_id)?.into_iter().enumerate().map(summary).collect(),
            key_metadata: None,
        })
    }
}

pub fn read_manifest_list(bytes: &[u8]) -> Result<Vec<ManifestFile>> {
    let summary = |mut own: Record| Summary {
        has_null: own.number("contains_null") != Some(0),
        has_nan: own.number("contains_nan").map(|flag| flag != 0),
        bounds: ["lower_bound", "upper_bound"].map(|name| own.bytes(name)),
    };
    avro::read(bytes, |mut own| {
        Ok(ManifestFile {
            path: own.text("manifest_path")?,
            size: own.count("manifest_length")?,
            spec_id: own.count("partition_spec_id")? as i32,
            has_deletes: own.number("content") == Some(1),
            sequence: own.number("sequence_number").unwrap_or(0),
            least_sequence: own.number("min_sequence_number").unwrap_or(0),
            snapshot_id: own.number("added_snapshot_id").unwrap_or(0),
            counts: STATUSES.map(|(_, word)| {
                // Iceberg's Java library has long used the second name.
                let files = own
                    .number(&format!("{word}_files_count"))
                    .or_else(|| own.number(&format!("{word}_data_files_count")));
                (files.unwrap_or(0), own.number(&format!("{word}_rows_count")).unwrap_or(0))
            }),
            partitions: own.list("partitions").map(Record::of).map(summary).collect(),
            key_metadata: own.bytes("key_metadata"),
        })
    })
}

pub fn write_manifest_list(manifests: &[ManifestFile], snapshot: &Snapshot) -> Result<Vec<u8>> {
    let [files, rows] = ["files", "rows"].map(|what| STATUSES.map(|(_, word)| format!("{word}_{what}_count")));
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
    ];
    fields.extend((504..).zip(&files).map(|(id, name)| required(id, name, "int")));
    fields.extend((512..).zip(&rows).map(|(id, name)| required(id, name, "long")));
    fields.extend([
        optional(507, "partitions", list_type(508, record_type("r508", summary))),
        optional(519, "key_metadata", "bytes"),
    ]);

    let summary = |Summary { has_null, has_nan, bounds }: &Summary| {
        let [lower, upper] = bounds.clone().map(|bound| nullable(bound.map(Avro::Bytes)));
        let flags =
            [("contains_null", Avro::Boolean(*has_null)), ("contains_nan", nullable(has_nan.map(Avro::Boolean)))];
        record(flags.into_iter().chain([("lower_bound", lower), ("upper_bound", upper)]))
    };
    let manifest = |own: &ManifestFile| {
        let plain = [
            ("manifest_path", own.path.as_str().into()),
            ("manifest_length", own.size.cast_signed().into()),
            ("partition_spec_id", own.spec_id.into()),
            ("content", i32::from(own.has_deletes).into()),
            ("sequence_number", own.sequence.into()),
            ("min_sequence_number", own.least_sequence.into()),
            ("added_snapshot_id", own.snapshot_id.into()),
            ("partitions", nullable(Some(Avro::Array(own.partitions.iter().map(summary).collect())))),
            ("key_metadata", nullable(own.key_metadata.clone().map(Avro::Bytes))),
        ];
        let counts = (0..3).flat_map(|at| {
            [(files[at].as_str(), Avro::Int(own.counts[at].0 as i32)), (&rows[at], Avro::Long(own.counts[at].1))]
        });
        record(plain.into_iter().chain(counts))
    };
    let properties = [
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", snapshot.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
        ("sequence-number", snapshot.sequence_number.to_string()),
    ];
    avro::write(&record_type("manifest_file", fields), &properties, manifests.iter().map(manifest))
}
