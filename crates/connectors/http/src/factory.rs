//! An HTTP API in the config.

use std::path::Path;

use alluvion_core::{
    Delivery, Error, Increments, Keys, Node, OpenSource, Result, Settings, SourceConfig, SourceFactory, SourceTable,
    Stop, Tables,
};
use alluvion_http_client::{Auth, AuthOptions, Client, HttpOptions, Url, parse_url, path_within};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::HttpSource;
use crate::catalog::Endpoint;
use crate::config::EndpointOptions;

pub const SOURCE: SourceFactory = SourceFactory {
    names: &["http"],
    claims: |_| false,
    keys: || {
        let keys = Keys::of::<ApiKeys>().and(Keys::of::<HttpOptions>()).requiring(&["base_url"]);
        keys.with_table_defaults(["headers", "params", "paginate", "records", "start"])
    },
    table_keys: Keys::of::<EndpointOptions>,
    configure,
};

#[derive(Deserialize, JsonSchema)]
struct ApiKeys {
    /// What each table's `path` is added to. Credentials go to its origin only.
    base_url: String,
    /// How to log in. Default: not at all.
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

fn variables(node: &Node) -> Vec<(String, String)> {
    node.variables.iter().cloned().chain(node.children().into_iter().flat_map(variables)).collect()
}

impl Api {
    /// It has just the tables that the config gives it. They are added together, since a child needs its parent.
    fn source(&self, tables: &[(String, Settings)]) -> Result<HttpSource> {
        let client = Client::new(self.base.clone(), self.auth.clone(), &self.http)?;
        let mut source = HttpSource { client, endpoints: IndexMap::new() };
        for (name, settings) in tables {
            let request =
                ["path", "params", "headers", "body", "start"].into_iter().filter_map(|key| settings.get(key));
            // Only in a body do numbers and booleans have to stay what they are.
            let (variables, body) = (request.flat_map(variables).collect(), settings.get("body").map(Node::to_json));
            let options = EndpointOptions { variables, body, ..settings.read()? };
            let table = settings.resolve(HttpSource::describe(&self.base, name, &options))?;
            source
                .endpoints
                .insert(name.clone(), Endpoint::new(table, options).map_err(|error| settings.blame(error))?);
        }
        tables
            .iter()
            .try_for_each(|(name, settings)| source.check_parents(name).map_err(|error| settings.blame(error)))?;
        Ok(source)
    }
}

impl SourceConfig for Api {
    fn delivery(&self) -> Delivery {
        Delivery::ByTable
    }

    fn assumed_table(&self, name: &str, _: &Settings) -> Result<SourceTable> {
        Ok(SourceTable { name: name.to_owned(), increments: Increments::ByCursor, ..SourceTable::default() })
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
