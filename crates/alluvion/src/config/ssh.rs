//! The key `ssh`, which only some connectors have, and the flags that stand for it.

use alluvion_core::{Entries, Error, Keys, Node, Result};

/// A connector's name and keys.
type Factory = (&'static str, fn() -> Keys);

/// A command's argument as a map with this `ssh`. `kind` is the type that claims the argument.
pub fn with_ssh(argument: &str, kind: &str, ssh: &Node) -> Node {
    let entries = [("type", Node::argument(kind)), ("url", Node::argument(argument)), ("ssh", ssh.clone())];
    Node::argument(argument).with_entries(Entries::from_iter(entries.map(|(key, node)| (key.to_owned(), node))))
}

/// Refuses `ssh` unless the chosen one of the factories has it.
pub fn check_ssh(node: &Node, role: &str, factories: &[Factory], chosen: usize) -> Result<()> {
    let Some(ssh) = node.get("ssh").filter(|_| !factories[chosen].1().has("ssh")) else { return Ok(()) };
    let types: Vec<&str> = factories.iter().filter(|(_, keys)| keys().has("ssh")).map(|(name, _)| *name).collect();
    let error = Error::config(format!("SSH is only for these types of {role}: {}", types.join(", ")));
    Err(ssh.blame(error.hint(format!("remove it, since this {role} is of the type {}", factories[chosen].0))))
}
