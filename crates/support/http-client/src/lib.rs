//! The HTTP client of the connectors. It logs in, keeps to rate limits, tries again, and gives credentials to one origin only.

mod auth;
mod client;
mod gate;
mod http_options;
pub mod jwt;
mod oauth;
mod reply;
mod token_file;
mod transport;

pub use auth::{Auth, AuthOptions};
pub use client::{Client, Request};
pub use http_options::HttpOptions;
pub use oauth::{Grant, OAuth, OAuthOptions};
pub use reply::Reply;
pub use url::Url;

use std::path::Path;

use alluvion_core::{Error, Result};

pub fn parse_url(text: &str, key: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(is_http);
    let url = url
        .ok_or_else(|| Error::config(format!("`{key}` is not a URL")).hint("write it like https://api.example.com"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::config(format!("`{key}` has a login in it"))
            .hint("give that with `auth: {basic: {user: ..., password: ...}}`"));
    }
    Ok(url)
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// A URL for messages: without its query, which may hold secrets.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Gives the parameter this value in place of any that it has; with none, takes it out. The others keep their spelling.
pub fn set_param(url: &mut Url, name: &str, value: Option<&str>) {
    let is_other =
        |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(own, _)| own != name);
    let others = url.query().unwrap_or_default().split('&').filter(is_other).collect::<Vec<_>>().join("&");
    url.set_query(Some(others.as_str()).filter(|others| !others.is_empty()));
    value.into_iter().for_each(|value| add_param(url, name, value));
}

/// Not every server reads `+` as a space.
pub fn add_param(url: &mut Url, name: &str, value: &str) {
    let pair =
        url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish().replace('+', "%20");
    let query =
        url.query().filter(|query| !query.is_empty()).map_or_else(|| pair.clone(), |query| format!("{query}&{pair}"));
    url.set_query(Some(&query));
}

pub fn path_within(folder: &Path, path: Option<String>) -> Option<String> {
    path.map(|path| folder.join(path).display().to_string())
}
