//! A tap's catalog: the streams that it offers, and the selection that we hand back.

use alluvion_core::{Error, Extract, Result, SourceTable, Table};
use serde_json::{Map, Value, json};

use crate::read::message::names;
use crate::stream_table;

#[derive(Clone)]
pub struct Catalog(Value);

/// One stream of a catalog.
#[derive(Clone, Copy)]
pub struct Entry<'c>(&'c Value);

impl Catalog {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let catalog: Value =
            serde_json::from_slice(json).map_err(|error| Error::data(format!("the catalog is not JSON: {error}")))?;
        let is_sound =
            catalog["streams"].as_array().is_some_and(|all| all.iter().all(|stream| !Entry(stream).id().is_empty()));
        if is_sound { Ok(Self(catalog)) } else { Err(Error::data("the catalog has no list of named `streams`")) }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0["streams"].as_array().into_iter().flatten().map(Entry)
    }

    /// The streams that go by a name, in a config or in a message.
    pub fn find(&self, name: &str) -> Vec<Entry<'_>> {
        let loose = |text: &str| text.to_lowercase().replace('.', "-");
        let tests: [&dyn Fn(&Entry<'_>) -> bool; 4] = [
            &|entry| entry.id() == name,
            &|entry| entry.aliases().contains(&name),
            &|entry| entry.aliases().into_iter().any(|alias| loose(alias) == loose(name)),
            &|entry| loose(entry.id()).ends_with(&format!("-{}", loose(name))),
        ];
        let matches = |test| self.entries().filter(test).collect::<Vec<_>>();
        tests.into_iter().map(matches).find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The catalog in which just these tables are selected. `has_default_method` says that the tap's config names a
    /// replication method.
    pub fn select(&self, tables: &[Table], has_default_method: bool) -> String {
        let mut catalog = self.0.clone();
        for stream in catalog["streams"].as_array_mut().into_iter().flatten() {
            let table = tables.iter().find(|table| table.source.name == Entry(stream).id());
            metadata(stream, &[]).insert("selected".to_owned(), table.is_some().into());
            // Older taps look here.
            if let Some(schema) = stream["schema"].as_object_mut() {
                schema.insert("selected".to_owned(), table.is_some().into());
            }
            if let Some(table) = table {
                choose_method(stream, table, has_default_method);
                select_fields(stream, table);
            }
        }
        catalog.to_string()
    }
}

impl<'c> Entry<'c> {
    pub fn id(self) -> &'c str {
        self.0["tap_stream_id"].as_str().or(self.0["stream"].as_str()).unwrap_or_default()
    }

    pub fn aliases(self) -> Vec<&'c str> {
        ["tap_stream_id", "stream", "table_name"].into_iter().filter_map(|key| self.0[key].as_str()).collect()
    }

    pub fn schema(self) -> &'c Value {
        &self.0["schema"]
    }

    fn entries(self) -> impl Iterator<Item = (Vec<String>, &'c Value)> {
        let entries = self.0["metadata"].as_array().into_iter().flatten();
        entries.map(|entry| (names(&entry["breadcrumb"]), &entry["metadata"]))
    }

    /// What the metadata says of the stream as a whole.
    fn property(self, key: &str) -> &'c Value {
        let of_stream = self.entries().find(|(breadcrumb, _)| breadcrumb.is_empty());
        of_stream.map_or(&Value::Null, |(_, metadata)| &metadata[key])
    }

    /// Whether a catalog that somebody has prepared takes it.
    pub fn is_selected(self) -> bool {
        *self.property("selected") == true
    }

    pub fn unsupported_fields(self) -> Vec<String> {
        let unsupported = self.entries().filter(|(_, metadata)| metadata["inclusion"] == "unsupported");
        unsupported.filter_map(|(mut breadcrumb, _)| breadcrumb.pop()).collect()
    }

    pub fn describe(self, tap: &str) -> SourceTable {
        let keys =
            [self.property("table-key-properties"), self.property("view-key-properties"), &self.0["key_properties"]];
        let id = self.id();
        // What stands before the table's own name, if the tap says that it has schemas.
        let schema = [self.property("schema-name"), self.property("database-name")]
            .into_iter()
            .filter_map(Value::as_str)
            .find_map(|schema| {
                let start = format!("-{id}").find(&format!("-{schema}-"))?;
                Some(id[..start + schema.len()].to_owned())
            });
        let key = keys.into_iter().map(names).find(|key| !key.is_empty()).unwrap_or_default();
        SourceTable { schema, key, ..stream_table(id, format!("{tap} {id}")) }
    }
}

/// The metadata under a breadcrumb, which is made if there is none.
fn metadata<'s>(stream: &'s mut Value, breadcrumb: &[&str]) -> &'s mut Map<String, Value> {
    let entries = as_list(&mut stream["metadata"]);
    let found = entries.iter().position(|entry| entry.is_object() && names(&entry["breadcrumb"]) == breadcrumb);
    let at = found.unwrap_or(entries.len());
    entries.extend(found.is_none().then(|| json!({"breadcrumb": breadcrumb})));
    as_map(&mut entries[at]["metadata"])
}

fn as_list(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(list) => list,
        _ => as_list(value_set(value, json!([]))),
    }
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        _ => as_map(value_set(value, json!({}))),
    }
}

fn value_set(place: &mut Value, value: Value) -> &mut Value {
    *place = value;
    place
}

/// Sets the stream's replication method. If the config names none, the tap's own choice stays.
fn choose_method(stream: &mut Value, table: &Table, has_default_method: bool) {
    let own = ["replication-method", "forced-replication-method", "replication-key", "valid-replication-keys"];
    let has_own = own.iter().any(|key| !names(Entry(stream).property(key)).is_empty())
        || stream["replication_method"].is_string();
    let method = match (table.extract, table.cursor.first()) {
        (Extract::Log, _) => "LOG_BASED",
        (Extract::Incremental, Some(cursor)) => {
            metadata(stream, &[]).insert("replication-key".to_owned(), json!(cursor));
            stream["replication_key"] = json!(cursor);
            "INCREMENTAL"
        }
        (Extract::Incremental, None) if has_own || has_default_method => return,
        // Only a database's tap needs to be told. Another might take this as an order to forget its bookmark.
        (Extract::Incremental, None) if Entry(stream).property("is-view").is_null() => return,
        _ => "FULL_TABLE",
    };
    metadata(stream, &[]).insert("replication-method".to_owned(), json!(method));
    stream["replication_method"] = json!(method);
}

fn select_fields(stream: &mut Value, table: &Table) {
    let fields: Vec<String> =
        stream["schema"]["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
    for field in fields {
        let metadata = metadata(stream, &["properties", &field]);
        let inclusion = metadata.get("inclusion").and_then(Value::as_str);
        if inclusion != Some("automatic") && table.never_needs(&field) {
            metadata.insert("selected".to_owned(), false.into());
        } else if inclusion != Some("unsupported") {
            metadata.entry("selected").or_insert(true.into());
        }
    }
}
