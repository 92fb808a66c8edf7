//! Any JSON API as a source. A table is an [`Endpoint`], whose [pages](read::page) are [walked](read::walk) one after the other.

mod catalog;
mod config;
mod factory;
mod fields;
mod read;

use alluvion_core::{
    Error, Extracted, Increments, OpenSource, Output, Position, Result, Settings, Source, SourceTable, Table,
};
use alluvion_http_client::{Client, Url};
use alluvion_source_kit::digest;
use indexmap::IndexMap;

use crate::catalog::{Endpoint, query};
use crate::config::EndpointOptions;

pub use factory::SOURCE;

struct HttpSource {
    client: Client,
    endpoints: IndexMap<String, Endpoint>,
}

impl HttpSource {
    pub fn describe(base: &Url, name: &str, options: &EndpointOptions) -> SourceTable {
        let (path, _) = options.path_and_query();
        let api = alluvion_http_client::shown(base).trim_end_matches('/').to_owned();
        let origin = format!("{api}/{}", path.trim_start_matches('/'));
        let identity = vec![format!("http {:x}", digest(api.as_bytes()))];
        SourceTable {
            name: name.to_owned(),
            origin,
            identity,
            increments: Increments::ByCursor,
            ..SourceTable::default()
        }
    }

    /// To be called once the source has all its tables.
    pub fn check_parents(&self, name: &str) -> Result<()> {
        let (mut child, mut ancestors) = (self.endpoint(name)?, vec![name]);
        while let Some(name) = &child.options.parent {
            let unknown = || {
                Error::config(format!("the parent `{name}` is no table of this sync"))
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
