//! The ways in which the config spells a source or a destination: a path, a URL, or a map with `type`.

use std::path::{Path, PathBuf};

use crate::{Content, Error, Keys, Node, Result};

pub const ORDER_HINT: &str = "the source comes first, then the destination: a database file such as warehouse.duckdb";

/// Where data is, to tell whether two configs mean the same place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// A file that only one process can hold.
    File(PathBuf),
    /// Files at or beneath a path.
    Files(PathBuf),
    /// Files at or beneath a URL in an object store.
    Objects {
        url: String,
        endpoint: Option<String>,
    },
    Server(String),
}

/// Reads a path from a text or from a map's `path`. It may start with `kind://` or `~/`. Any other URL is refused,
/// unless `is_own` accepts it.
pub fn read_path(node: &Node, role: &str, kind: &str, is_own: fn(&str) -> bool) -> Result<String> {
    let lacks =
        || Error::config(format!("the {role} has no `path`")).hint(format!("write {{type: {kind}, path: ...}}"));
    let node = if node.get("type").is_some() { node.get("path").ok_or_else(|| node.blame(lacks()))? } else { node };
    let text = node.text()?;
    let refuse = |message: String| Err(node.blame(Error::config(message).hint("give a path")));
    let path = match scheme_of(text) {
        Some(scheme) if scheme.eq_ignore_ascii_case(kind) => &text[scheme.len() + "://".len()..],
        Some(scheme) if !is_own(text) => return refuse(format!("`{scheme}://` is not supported as a {role}")),
        _ => text,
    };
    if path.is_empty() {
        return refuse(format!("the {role} is empty"));
    }
    Ok(match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
        _ => path.to_owned(),
    })
}

/// Turns `path?key=value` into a map with `type`, `path` and those keys. A map is returned as it is.
pub fn path_with_options(node: &Node, kind: &str, keys: fn() -> Keys) -> Result<Node> {
    let Content::Text(text) = &node.content else { return Ok(node.clone()) };
    let (path, settings) = text.split_once('?').unwrap_or((text, ""));
    let settings =
        settings.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let entry = |(key, value): (&str, &str)| {
        (key.to_owned(), Node { content: Content::Text(value.to_owned()), ..node.clone() })
    };
    let map = node.with_entries(settings.chain([("type", kind), ("path", path)]).map(entry).collect());
    map.entries_among(&["type"].into_iter().chain(keys().names()).collect::<Vec<_>>()).map(|_| map)
}

pub fn scheme_of(text: &str) -> Option<&str> {
    text.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| is_scheme(scheme))
}

pub fn has_scheme(text: &str, schemes: &[&str]) -> bool {
    scheme_of(text).is_some_and(|own| schemes.iter().any(|scheme| scheme.eq_ignore_ascii_case(own)))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}
