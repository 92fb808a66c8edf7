//! MongoDB in the config.

use alluvion_core::{
    Delivery, Error, Keys, Keywords, OpenSource, Result, ServerSyntax, Settings, SourceConfig, SourceFactory,
    SourceTable, Stop, Tables, has_scheme,
};
use alluvion_source_kit::assumed_table;

use crate::config::Config;
use crate::{MongoOptions, MongoSource};

const NAMES: &[&str] = &["mongodb", "mongodb+srv"];
const LOGIN: &[&str] = &["user", "password"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: LOGIN, beside_url: LOGIN };

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys(),
    table_keys: Keys::of::<MongoOptions>,
    configure: |node, _| Ok(Box::new(SYNTAX.read(node, configure)?)),
};

fn configure(url: Option<&str>, keywords: Keywords) -> Result<Config> {
    let url =
        url.ok_or_else(|| Error::config("the source has no `url`").hint("add one like mongodb://host/database"))?;
    let get = |key: &str| keywords.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
    Config::new(url, get("user"), get("password"))
}

impl SourceConfig for Config {
    fn delivery(&self) -> Delivery {
        Delivery::Database
    }

    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        crate::in_shape(assumed_table(name), settings)
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.origin(""))
    }

    fn open(&self, _: &Settings, _: &Tables, _: &Stop) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(MongoSource::new(self.clone())))
    }
}
