//! The config of `alluvion target`: that of PipelineWise's target-postgres, target-snowflake or target-s3-csv, or
//! one with a destination of ours.

use std::path::Path;

use alluvion::DestinationSpec;
use alluvion::registry::{COMMON_TABLE_KEYS, TABLE_KEYS, read_settings};
use alluvion_core::{Entries, Error, Node, Result, Settings, SourceTable, Table, unknown};
use alluvion_singer::{SingerOptions, resolve_stream};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::conventions;
use crate::conventions::{DeleteFlags, without_blanks};

pub struct TargetConfig {
    pub destination: DestinationSpec,
    /// The settings of a stream that has none of its own.
    pub defaults: Settings,
    pub keys: Keys,
    /// Our own table keys, for all streams and for single ones.
    own: Settings,
    tables: IndexMap<String, Settings>,
    needs_schema: bool,
    /// It is the config of target-s3-csv, whose files are named after their streams.
    is_csv: bool,
    takes_indexes: bool,
}

/// Other keys are ignored, since runners add their own.
#[derive(Deserialize, JsonSchema)]
pub struct Keys {
    /// The schema of the streams that `schema_mapping` does not cover.
    default_target_schema: Option<String>,
    /// The roles that may read those tables.
    default_target_schema_select_permissions: Option<Vec<String>>,
    /// For each source schema, where its tables go.
    schema_mapping: Option<IndexMap<String, Mapping>>,
    /// Commit after this many records.
    pub batch_size_rows: Option<u64>,
    /// Refuse a stream without a key. Default: true.
    primary_key_required: Option<bool>,
    /// Turn objects with declared properties into columns this many levels deep. Default: 0.
    data_flattening_max_level: Option<usize>,
    /// Check each record against its stream's JSON Schema.
    validate_records: Option<bool>,
    /// False, without `hard_delete`, for no `_sdc_` columns and no deletes.
    add_metadata_columns: Option<bool>,
    /// False to keep deleted rows, with `_sdc_deleted_at` set.
    hard_delete: Option<bool>,
    /// The name under which the jobs are recorded.
    pub tap_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Mapping {
    target_schema: Option<String>,
    target_schema_select_permissions: Option<Vec<String>>,
    indices: Option<IndexMap<String, Vec<String>>>,
}

impl TargetConfig {
    pub fn schema() -> Value {
        let mut schema = schemars::schema_for!(Keys).to_value();
        for key in [
            "destination",
            "host",
            "port",
            "user",
            "password",
            "dbname",
            "ssl",
            "account",
            "warehouse",
            "role",
            "private_key",
        ] {
            schema["properties"][key] = json!({"secret": matches!(key, "destination" | "password" | "private_key")});
        }
        schema
    }

    pub fn read(config: &Node) -> Result<Self> {
        let (keys, mut own): (Keys, _) = (config.read()?, config.entries()?);
        let given = own.shift_remove("destination").filter(|node| !node.is_null());
        let tables = own.shift_remove("tables").map(|tables| tables.entries()).transpose()?;
        refuse_near_misses(&own)?;
        let all = without_blanks(config.to_json());
        let is_csv = given.is_none() && all.contains_key("s3_bucket") && !all.contains_key("account");
        // For target-s3-csv, the keys of a file source mean something else.
        own.retain(|key, _| if is_csv { COMMON_TABLE_KEYS.has(key) } else { TABLE_KEYS.has(key) });
        let connection = match all.contains_key("account") {
            true => conventions::snowflake(&all),
            false if is_csv => conventions::s3_csv(&all),
            false => conventions::postgres(&all),
        };
        if given.is_none() && connection["type"] == "postgres" && connection["dbname"].is_null() {
            let hint = "give the keys of target-postgres, target-snowflake or target-s3-csv, or a `destination`";
            return Err(Error::config("the config names no database").hint(hint));
        }
        let needs_schema = given.is_none() && !is_csv;
        if needs_schema && keys.default_target_schema.is_none() && keys.schema_mapping.is_none() {
            return Err(Error::config("the config has neither `default_target_schema` nor `schema_mapping`"));
        }
        let flags = DeleteFlags { add_metadata_columns: keys.add_metadata_columns, hard_delete: keys.hard_delete };
        let mut defaults = without_blanks(json!({
            "adopt": true, "singer_types": "pipelinewise", "validate_records": keys.validate_records,
            "flatten_levels": keys.data_flattening_max_level.or((!own.contains_key("nested")).then_some(0)),
        }));
        if !own.contains_key("system_columns") {
            defaults
                .extend(flags.deleted().settings().into_iter().chain([("naming".to_owned(), json!("pipelinewise"))]));
        }
        defaults.extend(is_csv.then(|| conventions::as_csv_files(flags.deleted())).into_iter().flatten());
        let own = read_settings(&config.with_entries(own))?;
        let tables = tables.into_iter().flatten().map(|(stream, table)| Ok((stream, read_settings(&table)?)));
        Ok(Self {
            needs_schema,
            is_csv,
            takes_indexes: given.is_some() || connection["type"] == "postgres",
            destination: DestinationSpec::read(&given.unwrap_or_else(|| Node::from_json(&connection)), Path::new(""))?,
            defaults: own.over(&read_settings(&Node::from_json(&defaults.into()))?),
            tables: tables.collect::<Result<_>>()?,
            keys,
            own,
        })
    }

    /// The entries under `tables` for which no stream has come.
    pub fn unused_tables<'c>(&'c self, streams: &[String]) -> Vec<&'c String> {
        let is_used = |table: &&String| streams.iter().any(|stream| stream == *table || self.split(stream).1 == *table);
        self.tables.keys().filter(|table| !is_used(table)).collect()
    }

    /// A stream is `table`, `schema-table` or `database-schema-table`, and each part may hold hyphens. So a schema that
    /// the config maps is looked for first.
    fn split<'s>(&self, stream: &'s str) -> (Option<&Mapping>, &'s str) {
        let mapped = || self.keys.schema_mapping.iter().flatten();
        let after = |text: &'s str, schema: &str| text.strip_prefix(schema)?.strip_prefix('-');
        let mapped_at = |text: &'s str| {
            mapped()
                .filter_map(|(schema, mapping)| Some((Some(mapping), after(text, schema)?)))
                .min_by_key(|(_, table)| table.len())
        };
        let Some((_, rest)) = stream.split_once('-') else { return (None, stream) };
        let in_usual_schema = || ["public", "dbo"].into_iter().find_map(|schema| after(rest, schema));
        mapped_at(stream).or_else(|| mapped_at(rest)).unwrap_or((None, in_usual_schema().unwrap_or(rest)))
    }

    pub fn resolve(&self, stream: SourceTable) -> Result<(Table, SingerOptions)> {
        let (mapping, name) = self.split(&stream.name);
        let schema =
            mapping.and_then(|mapping| mapping.target_schema.as_ref()).or(self.keys.default_target_schema.as_ref());
        if schema.is_none() && self.needs_schema {
            return Err(Error::config("`schema_mapping` does not cover the stream")
                .hint("add its schema, or a `default_target_schema`"));
        }
        let readers =
            mapping.map(|mapping| &mapping.target_schema_select_permissions).filter(|readers| readers.is_some());
        let readers = readers.unwrap_or(&self.keys.default_target_schema_select_permissions);
        let indices = mapping.and_then(|mapping| mapping.indices.as_ref()?.get(name));
        let placement = match self.is_csv {
            true => json!({"name": stream.name}),
            false => conventions::placement(name, schema, readers, indices.filter(|_| self.takes_indexes)).into(),
        };
        let placement = read_settings(&Node::from_json(&placement)).map_err(Error::without_place)?;
        let shared = self.own.over(&placement.over(&self.defaults));
        let single = self.tables.get(&stream.name).or(self.tables.get(name));
        let settings = single.map_or_else(|| shared.clone(), |single| single.over(&shared));
        let settings = settings.sharing(&self.own).map_err(Error::without_place)?;
        let (table, options) = resolve_stream(stream, &settings)?;
        if table.key.is_empty() && self.keys.primary_key_required != Some(false) && !self.is_csv {
            return Err(conventions::no_key("the stream"));
        }
        Ok((table, options))
    }
}

/// Runners add keys of their own, so an unknown one is no mistake. But a misspelt one could delete rows or drop a mask.
fn refuse_near_misses(entries: &Entries) -> Result<()> {
    // PipelineWise's samples have this key, which PipelineWise itself ignores.
    const TOLERATED: &str = "default_target_schema_select_permission";
    let schema = TargetConfig::schema();
    let own = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let known: Vec<&str> = own.chain(["tables"]).chain(COMMON_TABLE_KEYS.names()).collect();
    let is_known = |key: &str| key == TOLERATED || known.contains(&key) || TABLE_KEYS.has(key);
    let is_near = |key: &str| known.iter().any(|own| own.len() > 4 && strsim::damerau_levenshtein(own, key) == 1);
    let misspelt = entries.keys().find(|key| !is_known(key) && is_near(key));
    misspelt.map_or(Ok(()), |key| Err(unknown("key", key, &known)))
}
