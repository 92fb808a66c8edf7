//! The ways in which the config spells a source or a destination.

use std::path::Path;

use alluvion_core::Error;
use alluvion_object_store::split_url;

use super::node::{Content, Entries, Node};
use crate::failure::{Result, unknown};

/// The `type` of files, as a source or a destination.
pub const FILE: &str = "file";
pub const ORDER_HINT: &str = "the source comes first, then the destination: a DuckDB file such as warehouse.duckdb";

/// What the three spellings come to: a path, `kind://path`, and a map with `type`, `path` and options.
pub struct Address {
    pub path: String,
    /// The node that holds the path.
    pub node: Node,
    pub options: Entries,
}

impl Address {
    /// `kinds` are the types that the role takes, the first of which has a path.
    pub fn read(node: &Node, role: &str, kinds: &[&str], option_keys: &[&str]) -> Result<Self> {
        let kind = kinds[0];
        let (node, options) = match &node.content {
            Content::Map(entries) => {
                let lacks = |key: &str| {
                    let hint = format!("write {{type: {kind}, path: ...}}, or just the path");
                    node.blame(Error::config(format!("the {role} has no `{key}`")).hint(hint))
                };
                let given = entries.get("type").ok_or_else(|| lacks("type"))?;
                if given.text()? != kind {
                    return Err(given.blame(unknown(&format!("{role} type"), given.text()?, kinds)));
                }
                let mut options = node.entries_among(&[&["type", "path"], option_keys].concat())?;
                options.shift_remove("type");
                (options.shift_remove("path").ok_or_else(|| lacks("path"))?, options)
            }
            _ => (node.clone(), Entries::new()),
        };
        let text = node.text()?;
        let path = match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            None => text,
            Some((scheme, path)) if scheme.eq_ignore_ascii_case(kind) => path,
            Some(_) if kind == FILE && split_url(text).is_some() => text,
            Some((scheme, _)) => {
                let error = Error::config(format!("`{scheme}://` is not supported as a {role}"));
                return Err(node.blame(
                    error.hint(format!("give a path, or a URL or a map of one of these types: {}", kinds.join(", "))),
                ));
            }
        };
        if path.is_empty() {
            return Err(node.blame(Error::config(format!("the {role} is empty")).hint("give a path")));
        }
        let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
            _ => path.to_owned(),
        };
        Ok(Self { path, node, options })
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}
