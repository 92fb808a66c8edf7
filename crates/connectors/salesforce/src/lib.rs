//! Salesforce as a source. Small extracts come by [REST](read::rest) and large ones by [Bulk API 2.0](read::bulk); both
//! give rows of text, which become records in one way, through [`catalog::Layout`].

mod catalog;
mod client;
mod config;
mod factory;
mod read;

use std::collections::HashMap;
use std::sync::OnceLock;

use alluvion_core::{
    Error, Extracted, Listing, OpenSource, Output, Position, Result, Settings, Source, SourceTable, Stop, Table,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::Object;
use crate::client::Org;
use crate::config::Login;

pub use factory::SOURCE;

/// The doc comments are the descriptions that editors show.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct SalesforceOptions {
    pub start: Option<String>,
    /// Salesforce: which API reads the object. Default: `auto`.
    pub api: Option<Api>,
    /// Salesforce: whether to load the content of `base64` fields, which takes a request for each record. Default: `true`.
    pub blobs: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Bulk for over 20,000 records.
    #[default]
    Auto,
    Rest,
    /// REST only for an object that Bulk refuses.
    Bulk,
}

struct SalesforceSource {
    login: Login,
    stop: Stop,
    org: OnceLock<Org>,
    /// By the name of their table.
    objects: HashMap<String, (Object, SalesforceOptions)>,
}

impl SalesforceSource {
    fn org(&self) -> Result<&Org> {
        alluvion_source_kit::cached(&self.org, || self.login.connect(&self.stop))
    }
}

impl OpenSource for SalesforceSource {
    /// An org has a thousand objects, many of which cannot be read whole.
    fn listing(&self, _: &Settings) -> Result<Listing> {
        Ok(Listing::OnlyNamed)
    }

    fn connect(&self) -> Result<()> {
        self.org().map(drop)
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        let Some(object) = Object::describe(self.org()?, name)? else { return Ok(None) };
        let table = object.as_table(self.login.origin(&object.name), self.org()?);
        self.objects.insert(table.name.clone(), (object, settings.read()?));
        Ok(Some(table))
    }
}

impl Source for SalesforceSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let table = |name: String| SourceTable { origin: self.login.origin(&name), name, ..SourceTable::default() };
        Ok(catalog::names(self.org()?)?.into_iter().map(table).collect())
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let (object, options) =
            self.objects.get(&table.source.name).ok_or_else(|| Error::bug("the object has not been described"))?;
        read::Read { org: self.org()?, object, options, table }.run(position, output)
    }
}
