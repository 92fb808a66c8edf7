//! A database server as the config names it: a URL, or a map with `type`, and `url` or that system's keywords.

use serde_json::json;

use crate::{Error, Keys, Node, Result};

pub type Keywords = Vec<(String, String)>;

/// How the servers of one system are written.
pub struct ServerSyntax {
    pub scheme: &'static str,
    pub keywords: &'static [&'static str],
    /// Those that may stand beside `url`.
    pub beside_url: &'static [&'static str],
}

impl ServerSyntax {
    pub fn keys(&self) -> Keys {
        let url = json!({"description": format!("A {}:// URL.", self.scheme), "type": "string"});
        self.keywords
            .iter()
            .fold(Keys::default().with("url", url), |keys, key| keys.with(key, json!({"type": ["string", "integer"]})))
    }

    /// Gives the node's URL and keywords to `configure`.
    pub fn read<T>(&self, node: &Node, configure: impl FnOnce(Option<&str>, Keywords) -> Result<T>) -> Result<T> {
        let url = if node.get("type").is_some() { node.get("url") } else { Some(node) };
        let mut keywords = Keywords::new();
        for (&key, value) in self.keywords.iter().filter_map(|key| Some((key, node.get(key)?))) {
            if url.is_some() && !self.beside_url.contains(&key) {
                let error = Error::config(format!("`{key}` cannot stand beside `url`"));
                return Err(value.blame(error.hint(format!("put it in the URL, as ?{key}=..., or do without the URL"))));
            }
            keywords.push((key.to_owned(), value.text()?.to_owned()));
        }
        configure(url.map(Node::text).transpose()?, keywords).map_err(|error| url.unwrap_or(node).blame(error))
    }
}
