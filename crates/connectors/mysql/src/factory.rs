//! MySQL and MariaDB in the config.

use alluvion_core::{
    Delivery, Keys, OpenSource, Result, ServerSyntax, Settings, SourceConfig, SourceFactory, SourceTable, Stop, Tables,
    has_scheme, keywords_of,
};
use alluvion_source_kit::{SqlOptions, assumed_table};

use crate::MySqlSource;
use crate::config::{Config, KEYWORDS};

const NAMES: &[&str] = &["mysql", "mariadb"];
const SYNTAX: ServerSyntax = ServerSyntax { scheme: NAMES[0], keywords: KEYWORDS, beside_url: KEYWORDS };

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |text| has_scheme(text, NAMES),
    keys: || SYNTAX.keys(),
    table_keys: Keys::of::<SqlOptions>,
    configure: |node, _| {
        let of_url = |url: Option<&str>| url.map(|url| keywords_of(url, KEYWORDS)).unwrap_or_default();
        Ok(Box::new(SYNTAX.read(node, |url, keywords| Config::from_keywords(&[of_url(url), keywords].concat()))?))
    },
};

impl SourceConfig for Config {
    fn delivery(&self) -> Delivery {
        Delivery::Database
    }

    fn assumed_table(&self, name: &str, _: &Settings) -> Result<SourceTable> {
        Ok(assumed_table(name))
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(&self.origin(""))
    }

    fn open(&self, _: &Settings, _: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let mut config = self.clone();
        config.stop = stop.clone();
        Ok(Box::new(MySqlSource { config, ..Default::default() }))
    }
}
