//! Any JSON or CSV API as a source. A table is an [`Endpoint`], whose [pages](read::page) are [walked](read::walk) one after the other.

mod catalog;
mod config;
mod read;
mod record;

use std::path::Path;

use alluvion_core::{
    Delivery, Error, Extracted, Increments, Keys, Node, OpenSource, Output, Position, Result, Settings, Source,
    SourceConfig, SourceFactory, SourceTable, Stop, Table, Tables,
};
use alluvion_http_client::{Auth, AuthOptions, Client, HttpOptions, Url, parse_url, path_within};
use alluvion_source_kit::digest;
use alluvion_tabular::GridOptions;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::catalog::window::START_FIELD;
use crate::catalog::{Endpoint, query};
use crate::config::EndpointOptions;

pub const SOURCE: SourceFactory = SourceFactory {
    names: &["http"],
    claims: |_| false,
    keys: || {
        let keys = Keys::of::<ApiKeys>().and(Keys::of::<HttpOptions>()).requiring(&["base_url"]);
        keys.with_table_defaults(["headers", "params", "paginate", "records", "start", "format"])
            .with_table_defaults(Keys::of::<GridOptions>().names())
    },
    table_keys: || {
        let format = json!({"description": "The responses' format.", "enum": ["json", "jsonl", "csv", "tsv"]});
        Keys::of::<EndpointOptions>().with("format", format).and(Keys::of::<GridOptions>())
    },
    configure,
};

#[derive(Deserialize, JsonSchema)]
struct ApiKeys {
    /// The URL to which each table's `path` is appended. Credentials are sent only to its origin.
    base_url: String,
    /// How to log in. Default: no login.
    auth: Option<AuthOptions>,
}

struct Api {
    base: Url,
    auth: Auth,
    http: HttpOptions,
}

fn configure(node: &Node, folder: &Path) -> Result<Box<dyn SourceConfig>> {
    let (http, ApiKeys { base_url, auth }) = (HttpOptions::read(node, folder)?, node.read()?);
    let (mut auth, at) = (auth.unwrap_or_default(), |key| node.get(key).unwrap_or(node));
    auth.oauth2.iter_mut().for_each(|oauth| oauth.token_file = path_within(folder, oauth.token_file.take()));
    let base = parse_url(&base_url, "base_url").map_err(|error| at("base_url").blame(error))?;
    let auth = Auth::new(auth, &http).map_err(|error| at("auth").blame(error))?;
    Ok(Box::new(Api { base, auth, http }))
}

impl Api {
    /// Builds the source with the config's tables. They are added together, since a child needs its parent.
    fn source(&self, tables: &[(String, Settings)]) -> Result<HttpSource> {
        let client = Client::new(self.base.clone(), self.auth.clone(), &self.http)?;
        let mut source = HttpSource { client, endpoints: IndexMap::new() };
        for (name, settings) in tables {
            let request =
                ["path", "params", "headers", "body", "start"].into_iter().filter_map(|key| settings.get(key));
            // Only in a body do numbers and booleans have to stay what they are.
            let (variables, body) = (request.flat_map(variables).collect(), settings.get("body").map(Node::to_json));
            let (format, grid) = (settings.get("format").map(Node::read).transpose()?, settings.read()?);
            let options = EndpointOptions { variables, body, format, grid, ..settings.read()? };
            let table = settings.resolve(self.describe(name, &options))?;
            let endpoint = Endpoint::new(table, options).map_err(|error| settings.blame(error))?;
            source.endpoints.insert(name.clone(), endpoint);
        }
        tables
            .iter()
            .try_for_each(|(name, settings)| source.check_parents(name).map_err(|error| settings.blame(error)))?;
        Ok(source)
    }

    fn describe(&self, name: &str, options: &EndpointOptions) -> SourceTable {
        let (path, _) = options.path_and_query();
        let api = alluvion_http_client::shown(&self.base).trim_end_matches('/').to_owned();
        let origin = format!("{api}/{}", path.trim_start_matches('/'));
        let cursor = options.window.is_some().then(|| START_FIELD.to_owned());
        SourceTable { origin, cursor, identity: vec![format!("http {:x}", digest(api.as_bytes()))], ..bare_table(name) }
    }
}

fn bare_table(name: &str) -> SourceTable {
    SourceTable { name: name.to_owned(), increments: Increments::ByCursor, ..SourceTable::default() }
}

fn variables(node: &Node) -> Vec<(String, String)> {
    node.variables.iter().cloned().chain(node.children().into_iter().flat_map(variables)).collect()
}

impl SourceConfig for Api {
    fn delivery(&self) -> Delivery {
        Delivery::ByTable
    }

    fn assumed_table(&self, name: &str, _: &Settings) -> Result<SourceTable> {
        Ok(bare_table(name))
    }

    fn check_tables(&self, tables: &Tables) -> Result<()> {
        match tables {
            Tables::Listed(tables) => self.source(tables).map(drop),
            _ => {
                Err(Error::config("the sync has no `tables`").hint("add one like `tables: {orders: {path: /orders}}`"))
            }
        }
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.base.origin().ascii_serialization())
    }

    fn open(&self, _: &Settings, tables: &Tables, _: &Stop) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(self.source(if let Tables::Listed(tables) = tables { tables } else { &[] })?))
    }
}

struct HttpSource {
    client: Client,
    endpoints: IndexMap<String, Endpoint>,
}

impl HttpSource {
    /// To be called once the source has all its tables.
    fn check_parents(&self, name: &str) -> Result<()> {
        let (mut child, mut ancestors) = (self.endpoint(name)?, vec![name]);
        while let Some(name) = &child.options.parent {
            let unknown = || {
                Error::config(format!("the parent `{name}` is not a table of this sync"))
                    .hint("add it under `tables`")
                    .at_key("parent")
            };
            let parent = self.endpoints.get(name).ok_or_else(unknown)?;
            if ancestors.contains(&name.as_str()) {
                return Err(Error::config(format!("`{name}` is among its own parents")).at_key("parent"));
            }
            child.check_as_child_of(parent)?;
            ancestors.push(name);
            child = parent;
        }
        Ok(())
    }

    fn endpoint(&self, name: &str) -> Result<&Endpoint> {
        self.endpoints.get(name).ok_or_else(|| Error::config(format!("the source has no table `{name}`")))
    }
}

impl Source for HttpSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let describe = |endpoint: &Endpoint| {
            Ok(SourceTable { query: Some(query::of_table(self, endpoint)?), ..endpoint.table.source.clone() })
        };
        self.endpoints.values().map(describe).collect()
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        read::run(self, table, position, output)
    }
}

impl OpenSource for HttpSource {
    fn select(&mut self, name: &str, _: &Settings) -> Result<Option<SourceTable>> {
        Ok(self.discover()?.into_iter().find(|table| table.name == name))
    }
}
