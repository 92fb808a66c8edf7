//! Salesforce as a source. Small extracts come by [REST](read::rest) and large ones by [Bulk API 2.0](read::bulk); both
//! give rows of text, which become records in one way, through [`catalog::Layout`].

mod catalog;
mod client;
mod config;
mod read;

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use alluvion_core::{
    Delivery, Error, Extracted, Keys, Listing, Node, OpenSource, Output, Position, Result, Settings, Source,
    SourceConfig, SourceFactory, SourceTable, Stop, Table, Tables,
};
use alluvion_http_client::{HttpOptions, path_within};
use alluvion_source_kit::cached;

use crate::catalog::Object;
use crate::client::Org;
use crate::config::{Login, OrgOptions, SalesforceOptions};

pub const SOURCE: SourceFactory = SourceFactory {
    names: &["salesforce"],
    claims: |_| false,
    keys: || {
        Keys::of::<OrgOptions>()
            .and(Keys::of::<HttpOptions>())
            .with_table_defaults(["start", "api", "blobs"])
            .requiring(&["client_id"])
    },
    table_keys: Keys::of::<SalesforceOptions>,
    configure,
};

fn configure(node: &Node, base: &Path) -> Result<Box<dyn SourceConfig>> {
    let (http, mut org) = (HttpOptions::read(node, base)?, node.read::<OrgOptions>()?);
    org.token_file = path_within(base, org.token_file);
    if org.private_key.as_ref().is_some_and(|key| !key.contains("-----")) {
        org.private_key = path_within(base, org.private_key);
    }
    Ok(Box::new(Login::new(org, http).map_err(|error| node.blame(error))?))
}

impl SourceConfig for Login {
    fn delivery(&self) -> Delivery {
        Delivery::ByTable
    }

    fn assumed_table(&self, name: &str, _: &Settings) -> Result<SourceTable> {
        let (key, cursor) = (vec!["Id".to_owned()], Some("its cursor".to_owned()));
        Ok(SourceTable { key, cursor, ..SourceTable::of_database(name, String::new()) })
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.origin(""))
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let (login, stop) = (self.clone(), stop.clone());
        Ok(Box::new(SalesforceSource { login, stop, org: OnceLock::new(), objects: HashMap::new() }))
    }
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
        cached(&self.org, || Org::connect(&self.login, &self.stop))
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
