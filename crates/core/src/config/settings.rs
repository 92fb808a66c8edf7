//! The settings of a table as one map of table keys and source options, laid over the defaults of its sync.

use alluvion_core::{ByteSize, Error, Extract, MaskKey, Nested, RecordLimits, SourceTable, Table, TableOptions};
use alluvion_files::FileOptions;
use alluvion_http::EndpointOptions;
use alluvion_mongodb::{MongoOptions, Shape};
use alluvion_postgres::PostgresOptions;
use alluvion_salesforce::SalesforceOptions;
use alluvion_singer::SingerOptions;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::node::{Content, Entries, Node};
use super::schema::{self, Properties, SqlOptions};
use crate::failure::{Failure, Result};

#[derive(Debug, Clone)]
pub struct Settings {
    /// What the settings belong to: a table, a sync or the command line.
    owner: Node,
    entries: Entries,
    /// The fields whose masks several tables share.
    shared_masks: Vec<String>,
}

impl Settings {
    /// Checks each key and value by itself, so that a default is checked even if every table overrides it.
    pub fn read(map: &Node) -> Result<Self> {
        let entries = map.entries_among(&schema::table_keys().collect::<Vec<_>>())?;
        let settings = Self { owner: map.with_entries(Entries::new()), entries, shared_masks: Vec::new() };
        settings.part::<TableOptions>(&schema::TABLE)?;
        settings.part::<FileOptions>(&schema::FILE)?;
        settings.postgres_options()?;
        settings.query()?;
        settings.endpoint_options()?;
        settings.salesforce_options()?;
        settings.mongo_options()?;
        settings.singer_options()?;
        Ok(settings)
    }

    /// These settings, with the defaults for all that they leave out.
    pub fn over(&self, defaults: &Self) -> Self {
        let mut entries = defaults.entries.clone();
        for (key, own) in &self.entries {
            // `columns` merges field by field, and each field key by key.
            let levels = match key.as_str() {
                "columns" => 2,
                "params" | "headers" | "add_columns" => 1,
                _ => 0,
            };
            entries.insert(key.clone(), overlay(own, defaults.entries.get(key), levels));
        }
        Self { entries, ..self.clone() }
    }

    /// Notes that these defaults are those of several tables, not all of which need have the masked fields.
    pub fn sharing(mut self, defaults: &Self) -> Result<Self> {
        let TableOptions { columns, masks, .. } = defaults.part(&schema::TABLE)?;
        let of_columns =
            columns.into_iter().flatten().filter(|(_, options)| options.mask.is_some()).map(|(field, _)| field);
        self.shared_masks = of_columns.chain(masks.into_iter().flatten().map(|rule| rule.field)).collect();
        Ok(self)
    }

    /// These settings with more text after their `name`, if they have one.
    pub fn with_name_suffix(&self, suffix: &str) -> Self {
        let mut settings = self.clone();
        if let Some(Node { content: Content::Text(name), .. }) = settings.entries.get_mut("name") {
            name.push_str(suffix);
        }
        settings
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries.get(key).filter(|node| !node.is_null())
    }

    pub fn file_options(&self) -> Result<FileOptions> {
        let TableOptions { extract, cursor, .. } = self.part(&schema::TABLE)?;
        let may_be_empty = extract.map_or(cursor.is_some(), |extract| extract == Extract::Incremental);
        let options = FileOptions { may_be_empty, ..self.part(&schema::FILE)? };
        options.check().map_err(|error| self.blame(error))?;
        Ok(options)
    }

    pub fn query(&self) -> Result<Option<String>> {
        Ok(self.part::<SqlOptions>(&schema::SQL)?.query)
    }

    pub fn endpoint_options(&self) -> Result<EndpointOptions> {
        // Only here do numbers and booleans have to stay what they are.
        Ok(EndpointOptions { body: self.get("body").map(Node::to_json), ..self.part(&schema::HTTP)? })
    }

    pub fn salesforce_options(&self) -> Result<SalesforceOptions> {
        self.part(&schema::SALESFORCE)
    }

    pub fn mongo_options(&self) -> Result<MongoOptions> {
        self.part(&schema::MONGODB)
    }

    pub fn postgres_options(&self) -> Result<PostgresOptions> {
        self.part(&schema::POSTGRES)
    }

    pub fn singer_options(&self) -> Result<SingerOptions> {
        self.part(&schema::SINGER)
    }

    pub fn max_record_size(&self) -> Result<ByteSize> {
        Ok(self.part::<TableOptions>(&schema::TABLE)?.max_record_size.unwrap_or(RecordLimits::USUAL_SIZE))
    }

    /// Like [`Self::resolve`], for a stream that begins while a job runs.
    pub fn resolve_stream(&self, source: SourceTable) -> Result<(Table, SingerOptions), Error> {
        self.resolve(source).and_then(|table| Ok((table, self.singer_options()?))).map_err(|failure| failure.error)
    }

    /// Only the settings that say where a table goes and how it is read, for one that the others do not fit.
    pub fn of_place(&self) -> Self {
        let mut settings = self.clone();
        let is_kept = |key: &String| {
            matches!(key.as_str(), "schema" | "naming" | "system_columns") || (key == "extract" && self.is_by_log())
        };
        settings.entries.retain(|key, _| is_kept(key));
        settings
    }

    pub fn is_by_log(&self) -> bool {
        self.get("extract").is_some_and(|node| node.text().is_ok_and(|text| text == "log"))
    }

    pub fn resolve(&self, source: SourceTable) -> Result<Table> {
        let mut options: TableOptions = self.part(&schema::TABLE)?;
        options.mask_key = options.mask_key.or_else(|| std::env::var("ALLUVION_MASK_KEY").ok().map(MaskKey));
        let stays_json =
            self.get("flatten_levels").is_some() || self.mongo_options()?.mongodb_shape == Some(Shape::Document);
        options.nested = options.nested.or(stays_json.then_some(Nested::Json));
        let mut table = Table::resolve(source, options).map_err(|error| self.blame(error))?;
        table.settings.extend(self.get("mongodb_shape").map(|shape| ("mongodb_shape".to_owned(), shape.to_json())));
        table.masks.iter_mut().for_each(|rule| rule.is_optional = self.shared_masks.contains(&rule.field));
        alluvion_engine::check_table(&table).map_err(|error| self.blame(error))?;
        Ok(table)
    }

    /// Lays an error at the key that it names, or else at the table.
    pub fn blame(&self, error: Error) -> Failure {
        let error = self.entries.values().fold(error, |error, node| node.hide_variables(error));
        error.key.map_or(&self.owner, |key| self.node_of(key)).blame(error)
    }

    /// Where a key is set, or else the table.
    pub fn node_of(&self, key: &str) -> &Node {
        self.entries.get(key).unwrap_or(&self.owner)
    }

    fn part<T: DeserializeOwned>(&self, keys: &Properties) -> Result<T> {
        let mut entries = self.entries.clone();
        entries.retain(|key, _| keys.contains_key(key));
        Deserialize::deserialize(&self.owner.with_entries(entries))
    }
}

/// A value over its default. Where both are maps, they merge this many levels deep.
fn overlay(own: &Node, default: Option<&Node>, levels: usize) -> Node {
    let (Content::Map(entries), Some(Content::Map(defaults)), 1..) =
        (&own.content, default.map(|node| &node.content), levels)
    else {
        return own.clone();
    };
    let mut merged = defaults.clone();
    merged.extend(entries.iter().map(|(key, node)| (key.clone(), overlay(node, defaults.get(key), levels - 1))));
    own.with_entries(merged)
}
