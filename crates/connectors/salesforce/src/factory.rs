//! A Salesforce org in the config.

use std::path::Path;

use alluvion_core::{
    Delivery, Keys, Node, OpenSource, Result, Settings, SourceConfig, SourceFactory, SourceTable, Stop, Tables,
};
use alluvion_http_client::{HttpOptions, path_within};

use crate::config::{Login, OrgOptions};
use crate::{SalesforceOptions, SalesforceSource};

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
        Ok(Box::new(SalesforceSource {
            login: self.clone(),
            stop: stop.clone(),
            org: Default::default(),
            objects: Default::default(),
        }))
    }
}
