//! Salesforce as a source. Small extracts come by [REST](rest) and large ones by [Bulk API 2.0](bulk); both give rows of
//! text, which become records in one way, through [`object`].

mod catalog;
mod client;
mod config;
mod read;

use std::collections::HashMap;
use std::sync::OnceLock;

use alluvion_core::{Error, Extracted, Output, Position, Result, Source, SourceTable, Stop, Table};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::Object;
use crate::client::Org;
pub use config::{Login, OrgOptions};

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

pub struct SalesforceSource {
    login: Login,
    stop: Stop,
    org: OnceLock<Org>,
    /// By the name of their table.
    objects: HashMap<String, (Object, SalesforceOptions)>,
}

impl SalesforceSource {
    /// It logs in only when it is asked for something.
    pub fn new(login: Login, stop: Stop) -> Self {
        Self { login, stop, org: OnceLock::new(), objects: HashMap::new() }
    }

    /// Registers a table. None if the org has no such object.
    pub fn table(&mut self, name: &str, options: SalesforceOptions) -> Result<Option<SourceTable>> {
        let Some(object) = Object::describe(self.org()?, name)? else { return Ok(None) };
        let table = object.as_table(self.login.origin(&object.name), self.org()?);
        self.objects.insert(table.name.clone(), (object, options));
        Ok(Some(table))
    }

    pub fn org(&self) -> Result<&Org> {
        match self.org.get() {
            Some(org) => Ok(org),
            None => self.login.connect(&self.stop).map(|org| self.org.get_or_init(|| org)),
        }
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
