//! From a tap and its target to a sync of our own config.

use std::path::{Path, PathBuf};

use alluvion::{SyncConfig, read_sync};
use alluvion_core::{Error, Node, Result};
use serde_json::{Map, Value, json};

use crate::conventions::{Deleted, text, without_blanks};
use crate::kinds::Kind;
use crate::model::{Method, Schema, Table, Tap, Target, Transformation};
use crate::sources::{Native, csv_table};
use crate::{conventions, runtime};

pub struct Pair<'p> {
    pub tap: &'p Tap,
    pub target: &'p Target,
    pub kind: Kind,
    /// The tap's place in the runtime folder.
    pub folder: PathBuf,
}

impl Pair<'_> {
    pub fn sync(&self) -> Result<SyncConfig> {
        let sync = self
            .settings()
            .and_then(|settings| read_sync(&self.tap.id, &Node::from_json(&settings), Path::new(""), &self.folder));
        sync.map_err(|error| error.without_place().within(format!("tap {}", self.tap.id)))
    }

    pub fn settings(&self) -> Result<Value> {
        let destination = self.destination();
        let is_forwarded = destination["type"] == "singer";
        let is =
            |kind: &str| destination["type"] == kind || destination.as_str().is_some_and(|url| url.starts_with(kind));
        let is_csv = self.target.kind == "target-s3-csv";
        let (takes_indexes, takes_grants) = (is("postgres"), is("postgres") || is("snowflake"));
        let mut sync = without_blanks(
            json!({"source": self.source()?, "destination": destination, "alerts": self.alerts(), "adopt": true,
                "parallel": self.tap.parallelism().filter(|count| *count > 0)}),
        );
        // A target's executable is told of every delete, and does with it as its own config says.
        sync.extend(if is_forwarded { Deleted::Flagged } else { self.deleted() }.settings());
        let naming = match self.kind.native {
            _ if is_forwarded => "preserve",
            Some(_) => "fold",
            None => "pipelinewise",
        };
        sync.insert("naming".to_owned(), naming.into());
        sync.extend(is_csv.then(|| conventions::as_csv_files(self.deleted())).into_iter().flatten());
        if self.kind.native == Some(Native::Mongo) {
            sync.insert("mongodb_shape".to_owned(), "document".into());
        }
        let (state, mut tables) = (self.state()?, Map::new());
        for (schema, table) in self.tap.tables() {
            let mut settings = match (is_forwarded, is_csv) {
                (true, _) => self.as_stream(schema, table),
                (_, true) => without_blanks(json!({"name": self.stream_name(schema, table)})),
                _ => placement(self.tap, schema, table),
            };
            settings.retain(|key, _| (takes_grants || key != "grants") && (takes_indexes || key != "indexes"));
            settings.extend(self.reading(table));
            settings.extend(self.start(table));
            if self.kind.native == Some(Native::S3Csv) {
                settings.extend(csv_table(table));
                settings.shift_remove("cursor");
            }
            let is_shared = self.tap.shared_tables.contains(&destination_table(self.tap, schema, table));
            settings.extend(is_shared.then(|| ("shared".to_owned(), true.into())));
            settings.extend(self.bookmark(schema, table, &state));
            tables.insert(self.source_name(schema, table), settings.into());
        }
        sync.insert("tables".to_owned(), tables.into());
        Ok(sync.into())
    }

    fn alerts(&self) -> Vec<Value> {
        let (tap, handlers) = (self.tap, &self.tap.alert_handlers);
        let slack = |channel: &Value| json!({"type": "slack", "token": handlers["slack"]["token"], "channel": channel, "base_url": handlers["slack"]["base_url"]});
        let own_channel =
            tap.slack_alert_channel.as_deref().map(Value::from).filter(|own| *own != handlers["slack"]["channel"]);
        let channels =
            [&handlers["slack"]["channel"]].into_iter().chain(&own_channel).filter(|_| handlers["slack"].is_object());
        let victorops = handlers["victorops"].as_object().map(|keys| json!({"type": "victorops", "base_url": keys.get("base_url"), "routing_key": keys.get("routing_key")}));
        let of_failures = |mut handler: Value| {
            handler["on"] = json!(["failure", "guard", "recovery"]);
            without_blanks(handler).into()
        };
        channels.map(slack).chain(victorops).filter(|_| tap.send_alert != Some(false)).map(of_failures).collect()
    }

    /// Whether a connector of our own reads it as a database. PipelineWise has FastSync for the same taps.
    pub fn is_native_database(&self) -> bool {
        self.kind.native.is_some() && self.kind.is_database
    }

    pub fn deleted(&self) -> Deleted {
        self.tap.flags().over(self.target.flags).deleted()
    }

    fn method(&self, table: &Table) -> Method {
        table.replication_method.unwrap_or(self.kind.default_method)
    }

    pub fn source_name(&self, schema: &Schema, table: &Table) -> String {
        if self.is_native_database() {
            return format!("{}.{}", self.source_schema(schema), table.table_name);
        }
        self.stream_name(schema, table)
    }

    fn stream_name(&self, schema: &Schema, table: &Table) -> String {
        let name = &table.table_name;
        if self.kind.is_database { format!("{}-{name}", self.source_schema(schema)) } else { name.clone() }
    }

    fn source_schema(&self, schema: &Schema) -> String {
        let dbname = self.tap.db_conn.get("dbname").filter(|_| self.kind.native == Some(Native::Mongo));
        dbname.and_then(text).unwrap_or_else(|| schema.source_schema.clone())
    }

    fn state_file(&self) -> PathBuf {
        self.folder.join(runtime::STATE)
    }

    fn state(&self) -> Result<Value> {
        let path = self.state_file();
        let Some(json) = std::fs::read(&path).ok().filter(|json| !json.trim_ascii().is_empty()) else {
            return Ok(Value::Null);
        };
        let unreadable = |error| {
            Error::config(format!("{} is not JSON: {error}", path.display()))
                .hint("restore it from state.json.bak, or delete it to reload every table")
        };
        serde_json::from_slice(&json).map_err(unreadable)
    }

    fn source(&self) -> Result<Value> {
        let (tap, kind) = (self.tap, self.tap.kind.as_str());
        if let Some(native) = self.kind.native {
            return Ok(native.source(&tap.db_conn));
        }
        let mut config = tap.db_conn.clone();
        if kind == "tap-snowflake" {
            // PipelineWise adds this key to the tap's config.
            let dbname = tap.db_conn.get("dbname").and_then(Value::as_str).unwrap_or_default();
            let names =
                tap.tables().map(|(schema, table)| format!("{dbname}.{}.{}", schema.source_schema, table.table_name));
            config.insert("tables".to_owned(), names.collect::<Vec<_>>().join(",").into());
        }
        Ok(without_blanks(json!({
            "type": "singer", "command": [runtime::executable(kind)], "config": config,
            "catalog_flag": self.kind.takes_properties.then_some("properties"),
            "state": Some(self.state_file()).filter(|path| path.exists()),
            "singer_types": "pipelinewise", "flatten_levels": self.flatten_levels(), "validate_records": tap.validate_records,
        }))
        .into())
    }

    fn flatten_levels(&self) -> usize {
        self.tap.data_flattening_max_level.unwrap_or(self.kind.flatten_levels)
    }

    fn destination(&self) -> Value {
        let (connection, kind) = (&self.target.db_conn, self.target.kind.as_str());
        match (kind, ["destination", "path", "filepath", "database"].into_iter().find_map(|key| connection.get(key))) {
            ("target-postgres", _) => conventions::postgres(connection),
            ("target-snowflake", _) => conventions::snowflake(connection),
            ("target-s3-csv", _) => conventions::s3_csv(connection),
            ("target-alluvion" | "target-duckdb", Some(destination)) => destination.clone(),
            _ => {
                let mut config = connection.clone();
                config.extend(self.inherited_keys());
                json!({"type": "singer", "command": [runtime::executable(kind)], "config": config, "state": self.folder.join(runtime::RELAY)})
            }
        }
    }

    /// What PipelineWise adds to a target's config.
    fn inherited_keys(&self) -> Map<String, Value> {
        let (tap, deleted) = (self.tap, self.deleted());
        let mapping = |schema: &Schema| {
            let tables = schema.tables.iter().flatten();
            let indices = tables.filter_map(|table| Some((table.table_name.clone(), json!(table.indices.as_ref()?))));
            let mapping = json!({
                "target_schema": schema.target_schema, "target_schema_select_permissions": schema.target_schema_select_permissions,
                "indices": indices.collect::<Map<_, _>>(),
            });
            (schema.source_schema.clone(), without_blanks(mapping).into())
        };
        without_blanks(json!({
            "tap_id": tap.id, "parallelism": tap.parallelism(), "batch_size_rows": tap.batch_size_rows.unwrap_or(20_000),
            "hard_delete": deleted == Deleted::Removed, "add_metadata_columns": deleted != Deleted::Stay,
            "primary_key_required": tap.primary_key_required.unwrap_or(true), "data_flattening_max_level": self.flatten_levels(),
            "default_target_schema": tap.default_target_schema.as_ref().or(tap.schemas.first().map(|schema| &schema.target_schema)),
            "default_target_schema_select_permissions": tap.default_target_schema_select_permissions,
            "schema_mapping": tap.schemas.iter().map(mapping).collect::<Map<_, _>>(),
        }))
    }

    fn as_stream(&self, schema: &Schema, table: &Table) -> Map<String, Value> {
        without_blanks(
            json!({"name": table.table_name, "schema": self.kind.is_database.then_some(&schema.source_schema)}),
        )
    }

    fn reading(&self, table: &Table) -> Map<String, Value> {
        let (extract, cursor) = match self.method(table) {
            Method::FullTable => ("full", None),
            Method::LogBased if self.kind.is_database => ("log", None),
            Method::LogBased => ("incremental", None),
            Method::Incremental => ("incremental", table.replication_key.as_ref().map(|key| [key])),
        };
        // Without a method, the Salesforce connector chooses one for each object.
        let extract = Some(extract)
            .filter(|_| table.replication_method.is_some() || self.kind.native != Some(Native::Salesforce));
        let mut transformations: Vec<&Transformation> = table.transformations.iter().flatten().collect();
        // FastSync tests its conditions before it applies the other masks.
        if self.is_native_database() {
            transformations.sort_by_key(|transformation| transformation.when.is_none());
        }
        without_blanks(
            json!({"extract": extract, "cursor": cursor, "masks": transformations.into_iter().flat_map(masks).collect::<Vec<_>>()}),
        )
    }

    fn start(&self, table: &Table) -> Option<(String, Value)> {
        let start = table.sync_start_from.as_ref().filter(|_| self.kind.native.is_some_and(Native::takes_start))?;
        let start = without_blanks(json!({
            "column": start.column, "value": start.static_value, "query": start.dynamic_value, "delete_earlier": start.drop_target_table,
        }));
        Some(("start_from".to_owned(), start.into()))
    }

    /// Where PipelineWise has left a table, for a connector of our own. A Singer tap reads the state file itself.
    fn bookmark(&self, schema: &Schema, table: &Table, state: &Value) -> Map<String, Value> {
        let Some(native) = self.kind.native else { return Map::new() };
        let stream = self.stream_name(schema, table);
        let all = &state["bookmarks"];
        let in_other_case = || {
            all.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(&stream)).map(|(_, bookmark)| bookmark)
        };
        let bookmark = all.get(&stream).or_else(in_other_case).unwrap_or(&Value::Null);
        without_blanks(match self.method(table) {
            _ if native == Native::S3Csv => json!({"resume_from": bookmark["modified_since"]}),
            Method::Incremental if native == Native::Salesforce && bookmark["JobID"].is_null() => {
                let usual_keys = ["SystemModstamp", "LastModifiedDate", "CreatedDate", "LoginTime"];
                let of_any = || usual_keys.into_iter().find_map(|key| bookmark.get(key));
                json!({"resume_from": table.replication_key.as_ref().map_or_else(of_any, |key| bookmark.get(key))})
            }
            Method::LogBased => native.log_bookmark(self.tap, bookmark),
            Method::Incremental if bookmark["replication_key"].as_str() == table.replication_key.as_deref() => {
                json!({"resume_from": text(&bookmark["replication_key_value"])})
            }
            _ => Value::Null,
        })
    }
}

fn placement(tap: &Tap, schema: &Schema, table: &Table) -> Map<String, Value> {
    let (target_schema, readers) = match tap.default_target_schema.as_ref().filter(|_| !Kind::of(&tap.kind).is_database)
    {
        Some(default) => (default, &tap.default_target_schema_select_permissions),
        None => (&schema.target_schema, &schema.target_schema_select_permissions),
    };
    conventions::placement(&table.table_name, Some(target_schema), readers, table.indices.as_ref())
}

/// A text that is the same for tables that go to the same place of one target.
pub fn destination_table(tap: &Tap, schema: &Schema, table: &Table) -> String {
    let place = placement(tap, schema, table);
    json!([place.get("schema"), place.get("name")]).to_string().to_lowercase()
}

fn masks(Transformation { column, mask, when, field_paths }: &Transformation) -> Vec<Value> {
    let field = |column: &String, path: Option<&String>| {
        let parts = path.into_iter().flat_map(|path| path.split('/')).filter(|part| !part.is_empty());
        parts.fold(column.clone(), |field, part| format!("{field}.{part}"))
    };
    let when = when.iter().flatten().map(|condition| {
        let mut test = without_blanks(json!({"field": field(&condition.column, condition.field_path.as_ref()), "regex_match": condition.regex_match}));
        test.extend(condition.equals.as_ref().map(|value| ("equals".to_owned(), json!(value))));
        test
    });
    let (when, paths) = (when.collect::<Vec<_>>(), field_paths.as_deref().unwrap_or_default());
    let paths = paths.iter().map(Some).chain(paths.is_empty().then_some(None));
    paths.map(|path| without_blanks(json!({"field": field(column, path), "mask": mask, "when": when})).into()).collect()
}
