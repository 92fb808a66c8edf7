//! A database server as the config names it: a URL, or a map with `type`, and `url` or that system's keywords.

use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::{Error, Keys, Node, Result};

pub type Keywords = Vec<(String, String)>;

/// How the config writes a server of one kind of database.
pub struct ServerSyntax {
    pub scheme: &'static str,
    pub keywords: &'static [&'static str],
    /// The keywords that may be given together with `url`.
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

/// Splits a URL into `host`, `port`, `user`, `password` and `database`, then the settings after the `?`. A password may
/// hold any character unescaped, so it runs to the last `@` before the first of the `known` settings.
pub fn keywords_of(url: &str, known: &[&str]) -> Vec<(String, String)> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let starts_settings =
        |at: &usize| known.iter().any(|key| rest[at + 1..].replace('-', "_").starts_with(&format!("{key}=")));
    let known_settings = rest.match_indices('?').map(|(at, _)| at).find(starts_settings).unwrap_or(rest.len());
    let (login, rest) = rest[..known_settings].rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, settings) = rest.split_once('?').unwrap_or((rest, ""));
    let (server, database) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
    let host = host.trim_matches(['[', ']']);
    let parts = [("host", host), ("port", port), ("user", user), ("password", password), ("database", database)];
    let settings = settings.split('&').filter(|setting| !setting.is_empty());
    let settings = settings.map(|setting| setting.split_once('=').unwrap_or((setting, "")));
    let decoded = |(key, value): (&str, &str)| {
        (key.replace('-', "_"), percent_decode_str(value).decode_utf8_lossy().into_owned())
    };
    parts.into_iter().filter(|(_, value)| !value.is_empty()).chain(settings).map(decoded).collect()
}
