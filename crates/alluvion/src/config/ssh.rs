//! The key `ssh`, which only some connectors have, and the flags that stand for it.

use alluvion_core::{Error, Keys, Node, Result};

use super::as_map;

/// A connector's name and keys.
type Factory = (&'static str, fn() -> Keys);

/// A command's argument as a node, with this `ssh`.
pub fn with_ssh(argument: &str, role: &str, ssh: Option<&Node>) -> Result<Node> {
    let node = Node::argument(argument);
    let Some(ssh) = ssh else { return Ok(node) };
    let mut entries = as_map(&node, role)?;
    entries.insert("ssh".to_owned(), ssh.clone());
    Ok(node.with_entries(entries))
}

/// Refuses `ssh` unless the chosen connector supports it.
pub fn check_ssh(node: &Node, role: &str, factories: &[Factory], chosen: usize) -> Result<()> {
    let Some(ssh) = node.get("ssh").filter(|_| !factories[chosen].1().has("ssh")) else { return Ok(()) };
    let types: Vec<&str> = factories.iter().filter(|(_, keys)| keys().has("ssh")).map(|(name, _)| *name).collect();
    let error = Error::config(format!("SSH is only for these types of {role}: {}", types.join(", ")));
    Err(ssh.blame(error.hint(format!("remove it, since this {role} is of the type {}", factories[chosen].0))))
}
