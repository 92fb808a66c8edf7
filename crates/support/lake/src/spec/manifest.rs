//! A manifest: some of a snapshot's data files, or some of its delete files.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use alluvion_core::Result;
use apache_avro::types::Value as Avro;
use serde_json::{Value as Json, json};

use super::avro::{self, Record, list_type, nullable, optional, record, record_type, required};
use super::{ManifestFile, Metadata, PartitionKey, Primitive, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    /// Deletes apply to the data files with an earlier number; those by position also to those with the same.
    pub sequence: i64,
    pub file_sequence: i64,
    pub file: Arc<DataFile>,
}

#[derive(Debug, Clone, Default)]
pub struct DataFile {
    pub content: Content,
    pub path: String,
    pub format: String,
    pub spec_id: i32,
    pub partition: PartitionKey,
    pub rows: u64,
    pub size: u64,
    pub metrics: Metrics,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
}

/// By field id.
#[derive(Debug, Clone, Default)]
pub struct Metrics {
    pub sizes: BTreeMap<i32, i64>,
    pub values: BTreeMap<i32, i64>,
    pub nulls: BTreeMap<i32, i64>,
    pub nans: BTreeMap<i32, i64>,
    pub lower: BTreeMap<i32, Vec<u8>>,
    pub upper: BTreeMap<i32, Vec<u8>>,
}

/// Each map's name, field id and key id. Its value id is the key id plus one.
const COUNTS: [(&str, i32, i32); 4] = [
    ("column_sizes", 108, 117),
    ("value_counts", 109, 119),
    ("null_value_counts", 110, 121),
    ("nan_value_counts", 137, 138),
];
const BOUNDS: [(&str, i32, i32); 2] = [("lower_bounds", 125, 126), ("upper_bounds", 128, 129)];

impl DataFile {
    /// No value of the column is outside these.
    pub fn bounds(&self, id: i32, ty: Primitive) -> Option<(Value, Value)> {
        let bound = |bounds: &BTreeMap<i32, Vec<u8>>| Value::from_bytes(bounds.get(&id)?, ty);
        bound(&self.metrics.lower).zip(bound(&self.metrics.upper))
    }

    pub fn partition_id(&self) -> (i32, &PartitionKey) {
        (self.spec_id, &self.partition)
    }
}

pub fn read_manifest(bytes: &[u8], manifest: &ManifestFile) -> Result<Vec<Entry>> {
    avro::read(bytes, |mut entry| {
        let sequence = entry.number("sequence_number").unwrap_or(manifest.sequence);
        Ok(Entry {
            status: match entry.count("status")? {
                0 => Status::Existing,
                1 => Status::Added,
                _ => Status::Deleted,
            },
            snapshot_id: entry.number("snapshot_id").unwrap_or(manifest.snapshot_id),
            sequence,
            file_sequence: entry.number("file_sequence_number").unwrap_or(sequence),
            file: Arc::new(read_file(Record::of(entry.take("data_file")), manifest.spec_id)?),
        })
    })
}

fn read_file(mut file: Record, spec_id: i32) -> Result<DataFile> {
    fn by_id<T>(file: &mut Record, name: &str, value: fn(&mut Record, &str) -> Option<T>) -> BTreeMap<i32, T> {
        let pair = |mut pair: Record| Some((pair.number("key")? as i32, value(&mut pair, "value")?));
        file.list(name).map(Record::of).filter_map(pair).collect()
    }
    let [sizes, values, nulls, nans] = COUNTS.map(|(name, ..)| by_id(&mut file, name, Record::number));
    let [lower, upper] = BOUNDS.map(|(name, ..)| by_id(&mut file, name, Record::bytes));
    Ok(DataFile {
        content: match file.number("content").unwrap_or(0) {
            0 => Content::Data,
            1 => Content::PositionDeletes,
            _ => Content::EqualityDeletes,
        },
        path: file.text("file_path")?,
        format: file.text("file_format")?,
        spec_id,
        partition: Record::of(file.take("partition")).0.into_iter().map(|(_, value)| partition_value(value)).collect(),
        rows: file.count("record_count")?,
        size: file.count("file_size_in_bytes")?,
        metrics: Metrics { sizes, values, nulls, nans, lower, upper },
        key_metadata: file.bytes("key_metadata"),
        split_offsets: file.list("split_offsets").filter_map(avro::number).collect(),
        equality_ids: file.list("equality_ids").filter_map(avro::number).map(|id| id as i32).collect(),
        sort_order_id: file.number("sort_order_id").map(|id| id as i32),
    })
}

fn partition_value(value: Avro) -> Option<Value> {
    match avro::bare(value) {
        Avro::Float(number) => Some(Value::of_float(number.into())),
        Avro::Double(number) => Some(Value::of_float(number)),
        Avro::String(text) => Some(Value::Bytes(text.into())),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Some(Value::Bytes(bytes)),
        Avro::Uuid(uuid) => Some(Value::Bytes(uuid.as_bytes().into())),
        Avro::Decimal(digits) => {
            Value::from_bytes(&Vec::try_from(&digits).ok()?, Primitive::Decimal { precision: 38, scale: 0 })
        }
        other => avro::number(other).map(Value::Long),
    }
}

/// The entries are of one spec, and all of data or all of deletes.
pub fn write_manifest(entries: &[Entry], table: &Metadata, spec_id: i32, has_deletes: bool) -> Result<Vec<u8>> {
    let partition: Vec<_> = table
        .partition_types(spec_id)?
        .into_iter()
        .map(|(field, ty)| (field.field_id, avro_name(&field.name), ty))
        .collect();
    let properties = [
        ("schema", json!(table.schema()).to_string()),
        ("schema-id", table.current_schema_id.to_string()),
        ("partition-spec", json!(table.spec(spec_id)?.fields).to_string()),
        ("partition-spec-id", spec_id.to_string()),
        ("content", if has_deletes { "deletes" } else { "data" }.to_owned()),
    ];
    let entry = |Entry { status, snapshot_id, sequence, file_sequence, file }: &Entry| {
        let number = |number: &i64| nullable(Some(Avro::Long(*number)));
        record([
            ("status", Avro::Int(*status as i32)),
            ("snapshot_id", number(snapshot_id)),
            ("sequence_number", number(sequence)),
            ("file_sequence_number", number(file_sequence)),
            ("data_file", file_record(file, &partition)),
        ])
    };
    avro::write(&entry_type(&partition), &properties, entries.iter().map(entry))
}

fn file_record(file: &DataFile, partition: &[(i32, String, Primitive)]) -> Avro {
    fn list(items: impl Iterator<Item = Avro>) -> Avro {
        nullable(Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty()).map(Avro::Array))
    }
    fn by_id<T: Clone + Into<Avro>>(values: &BTreeMap<i32, T>) -> Avro {
        list(values.iter().map(|(id, value)| record([("key", Avro::Int(*id)), ("value", value.clone().into())])))
    }
    let values = partition
        .iter()
        .zip(&file.partition)
        .map(|((_, name, ty), value)| (name.as_str(), nullable(value.as_ref().map(|value| to_avro(value, *ty)))));
    let Metrics { sizes, values: counts, nulls, nans, lower, upper } = &file.metrics;
    let own = [
        ("content", Avro::Int(file.content as i32)),
        ("file_path", file.path.as_str().into()),
        ("file_format", file.format.as_str().into()),
        ("partition", record(values)),
        ("record_count", file.rows.cast_signed().into()),
        ("file_size_in_bytes", file.size.cast_signed().into()),
        ("key_metadata", nullable(file.key_metadata.clone().map(Avro::Bytes))),
        ("split_offsets", list(file.split_offsets.iter().copied().map(Avro::Long))),
        ("equality_ids", list(file.equality_ids.iter().copied().map(Avro::Int))),
        ("sort_order_id", nullable(file.sort_order_id.map(Avro::Int))),
    ];
    let counts = COUNTS.iter().zip([sizes, counts, nulls, nans]).map(|((name, ..), values)| (*name, by_id(values)));
    let bounds = BOUNDS.iter().zip([lower, upper]).map(|((name, ..), values)| (*name, by_id(values)));
    record(own.into_iter().chain(counts).chain(bounds))
}

fn to_avro(value: &Value, ty: Primitive) -> Avro {
    let float = value.as_float().unwrap_or_default();
    match (value, ty) {
        (Value::Long(flag), Primitive::Boolean) => Avro::Boolean(*flag != 0),
        (Value::Long(number), Primitive::Int | Primitive::Date) => Avro::Int(*number as i32),
        (Value::Long(number), _) => Avro::Long(*number),
        (Value::Float(_), Primitive::Float) => Avro::Float(float as f32),
        (Value::Float(_), _) => Avro::Double(float),
        (Value::Decimal(digits), _) => {
            Avro::Fixed(decimal_size(ty), digits.to_be_bytes()[16 - decimal_size(ty)..].into())
        }
        (Value::Bytes(text), Primitive::String) => Avro::String(String::from_utf8_lossy(text).into()),
        (Value::Bytes(bytes), Primitive::Binary) => Avro::Bytes(bytes.clone()),
        (Value::Bytes(bytes), _) => Avro::Fixed(bytes.len(), bytes.clone()),
    }
}

/// The fewest bytes that hold the type's digits.
fn decimal_size(ty: Primitive) -> usize {
    let Primitive::Decimal { precision, .. } = ty else { return 16 };
    (1..16).find(|size| 10_u128.pow(precision.into()) <= 1 << (8 * size - 1)).unwrap_or(16)
}

fn entry_type(partition: &[(i32, String, Primitive)]) -> Json {
    let map = |value: &'static str| {
        move |(name, id, key): (&str, i32, i32)| {
            let pair = record_type(
                &format!("k{key}_v{}", key + 1),
                vec![required(key, "key", "int"), required(key + 1, "value", value)],
            );
            optional(id, name, json!({"type": "array", "items": pair, "logicalType": "map"}))
        }
    };
    let partition = partition.iter().map(|(id, name, ty)| optional(*id, name, avro_type(*ty, *id))).collect();
    let mut file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_type("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
    ];
    file.extend(COUNTS.map(map("long")).into_iter().chain(BOUNDS.map(map("bytes"))).chain([
        optional(131, "key_metadata", "bytes"),
        optional(132, "split_offsets", list_type(133, "long")),
        optional(135, "equality_ids", list_type(136, "int")),
        optional(140, "sort_order_id", "int"),
    ]));
    let entry = vec![
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record_type("r2", file)),
    ];
    record_type("manifest_entry", entry)
}

fn avro_type(ty: Primitive, id: i32) -> Json {
    let name = format!("fixed_{id}");
    match ty {
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Primitive::Timestamp | Primitive::TimestampTz => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": ty == Primitive::TimestampTz})
        }
        Primitive::Decimal { precision, scale } => {
            json!({"type": "fixed", "name": name, "size": decimal_size(ty), "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Primitive::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        Primitive::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        Primitive::Binary => "bytes".into(),
        _ => ty.to_string().into(),
    }
}

/// Avro takes fewer names than Iceberg, whose readers go by the id.
fn avro_name(name: &str) -> String {
    let start = if name.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" };
    name.chars().fold(start.to_owned(), |mut spelled, letter| {
        let is_plain = letter.is_ascii_alphanumeric() || letter == '_';
        let _ = if is_plain { write!(spelled, "{letter}") } else { write!(spelled, "_x{:X}", u32::from(letter)) };
        spelled
    })
}
