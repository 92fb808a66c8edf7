//! `connections`: sources and destinations that are written once, and used by their names.

use alluvion_core::{Content, Entries, Error, Node, Result, suggest};

use crate::config::as_map;

const KEY: &str = "connection";

/// Replaces a connection's name in a source or a destination with its definition. The node's own keys override the
/// connection's. `fill` fills in a connection's placeholders and variables.
pub fn resolve(node: Node, role: &str, connections: &Entries, fill: &dyn Fn(&Node) -> Result<Node>) -> Result<Node> {
    if let Some(connection) = node.text().ok().and_then(|name| connections.get(name)) {
        return fill(connection);
    }
    // Taken for a path, a mistyped name would quietly make a new file.
    let is_name =
        role == "destination" && !connections.is_empty() && node.text().is_ok_and(|text| !text.contains(['.', '/']));
    let Some(name) = node.get(KEY).or(is_name.then_some(&node)) else { return Ok(node) };
    let text = name.text()?;
    let Some(connection) = connections.get(text) else {
        let error = Error::config(format!("there is no connection `{text}`")).hint("add it under `connections`");
        return Err(name.blame(suggest(error, text, &connections.keys().collect::<Vec<_>>())));
    };
    let (connection, mut own) = (fill(connection)?, node.entries()?);
    own.shift_remove(KEY);
    if own.is_empty() {
        return Ok(connection);
    }
    let mut entries = as_map(&connection, role)?;
    entries.extend(own);
    Ok(connection.with_entries(entries))
}

pub fn check(connections: &Entries) -> Result<()> {
    let is_unfit = |node: &&Node| matches!(node.content, Content::Null | Content::List(_)) || node.get(KEY).is_some();
    connections
        .values()
        .find(is_unfit)
        .map_or(Ok(()), |node| Err(node.blame(Error::config("a connection is a path, a URL, or a map with `type`"))))
}
