//! A database server as the config names it: a URL, or a map with `type`, and `url` or that system's keywords.

use alluvion_core::Error;

use super::node::{Content, Entries, Node};
use crate::failure::Result;

type Keywords = Vec<(String, String)>;

pub struct System<Config> {
    /// As its `type` and its URL's scheme.
    pub names: &'static [&'static str],
    pub keywords: &'static [&'static str],
    /// Those that may stand beside `url`.
    beside_url: &'static [&'static str],
    configure: fn(Option<&str>, Keywords) -> Result<Config, Error>,
}

pub const POSTGRES: System<alluvion_postgres_client::Config> = System {
    names: &["postgres", "postgresql"],
    keywords: alluvion_postgres_client::KEYWORDS,
    beside_url: &[],
    configure: |url, keywords| {
        use alluvion_postgres_client::Config;
        url.map_or_else(|| Config::from_keywords(&keywords), Config::parse)
    },
};

pub const MYSQL: System<alluvion_mysql::Config> = System {
    names: &["mysql", "mariadb"],
    keywords: alluvion_mysql::KEYWORDS,
    beside_url: alluvion_mysql::KEYWORDS,
    configure: |url, keywords| {
        let of_url = url.map(|url| alluvion_core::keywords_of(url, alluvion_mysql::KEYWORDS));
        alluvion_mysql::Config::from_keywords(&[of_url.unwrap_or_default(), keywords].concat())
    },
};

pub const SNOWFLAKE: System<alluvion_snowflake::Config> = System {
    names: &["snowflake"],
    keywords: alluvion_snowflake::KEYWORDS,
    beside_url: alluvion_snowflake::KEYWORDS,
    configure: |url, keywords| {
        use alluvion_snowflake::Config;
        Config::from_keywords(&[url.map(Config::keywords_of).unwrap_or_default(), keywords].concat())
    },
};

pub const MONGODB: System<alluvion_mongodb::Config> = System {
    names: &["mongodb", "mongodb+srv"],
    keywords: &["user", "password"],
    beside_url: &["user", "password"],
    configure: |url, keywords| {
        let url =
            url.ok_or_else(|| Error::config("the source has no `url`").hint("add one like mongodb://host/database"))?;
        let get = |key: &str| keywords.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
        alluvion_mongodb::Config::new(url, get("user"), get("password"))
    },
};

impl<Config> System<Config> {
    /// The server, and the entries of the map that are among `option_keys`. None if the node names something else.
    pub fn read(&self, node: &Node, option_keys: &[&str]) -> Result<Option<(Config, Entries)>> {
        let is_own = |name: &str| self.names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let configure = |url: Option<&Node>, keywords| {
            (self.configure)(url.map(Node::text).transpose()?, keywords)
                .map_err(|error| url.unwrap_or(node).blame(error))
        };
        let Content::Map(entries) = &node.content else {
            let is_url = node.text()?.split_once("://").is_some_and(|(scheme, _)| is_own(scheme));
            return is_url.then(|| Ok((configure(Some(node), Vec::new())?, Entries::new()))).transpose();
        };
        if !entries.get("type").is_some_and(|kind| kind.text().is_ok_and(is_own)) {
            return Ok(None);
        }
        let entries = node.entries_among(&[&["type", "url"], option_keys, self.keywords].concat())?.into_iter();
        let (keywords, mut options): (Entries, Entries) =
            entries.partition(|(key, _)| self.keywords.contains(&key.as_str()));
        options.shift_remove("type");
        let url = options.shift_remove("url");
        if let Some((key, beside)) =
            keywords.iter().find(|(key, _)| url.is_some() && !self.beside_url.contains(&key.as_str()))
        {
            let error = Error::config(format!("`{key}` cannot stand beside `url`"));
            return Err(beside.blame(error.hint(format!("put it in the URL, as ?{key}=..., or do without the URL"))));
        }
        let pairs =
            keywords.iter().map(|(key, value)| Ok((key.clone(), value.text()?.to_owned()))).collect::<Result<_>>()?;
        Ok(Some((configure(url.as_ref(), pairs)?, options)))
    }
}
