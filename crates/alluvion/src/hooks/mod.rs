//! `before` and `after`: SQL and commands that run around a job.

mod following;
mod hook;

use std::path::Path;

use alluvion_core::{Content, Node, Result, Status, TableOutcome};
use alluvion_engine::RunOptions;

pub(crate) use self::following::AfterCatchUp;
use self::hook::Hook;
pub(crate) use self::hook::HookKeys;
use crate::DestinationSpec;

#[derive(Clone, Default)]
pub struct Hooks {
    pub before: Vec<Hook>,
    pub after: Vec<Hook>,
}

/// What a hook is told of its job.
pub struct JobFacts<'a> {
    pub sync: &'a str,
    pub id: &'a str,
    pub status: Status,
    /// The tables in which rows have changed.
    pub changed: Vec<String>,
}

/// The names of those that have changes, each once.
pub(crate) fn changed<'a>(tables: impl IntoIterator<Item = &'a TableOutcome>) -> Vec<String> {
    let names = tables.into_iter().filter(|table| table.counts.has_changes()).map(|table| table.name.to_string());
    names.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

impl Hooks {
    /// Relative paths start from `base`.
    pub(crate) fn read(sync: &Node, base: &Path, destination: &DestinationSpec) -> Result<Self> {
        let read = |key: &'static str| {
            let listed = match sync.get(key) {
                Some(Node { content: Content::List(items), .. }) => items.iter().collect(),
                node => Vec::from_iter(node.filter(|node| !node.is_null())),
            };
            listed.into_iter().map(|node| Hook::read(key, node, base, destination)).collect::<Result<Vec<_>>>()
        };
        Ok(Self { before: read("before")?, after: read("after")? })
    }

    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// What would keep them from running, found without running them.
    pub fn check(&self) -> Vec<alluvion_core::Error> {
        self.before.iter().chain(&self.after).filter_map(|hook| hook.check().err()).collect()
    }
}

/// Runs them in order, until one fails.
pub(crate) fn run(hooks: &[Hook], job: &JobFacts<'_>, options: &RunOptions) -> Result<()> {
    hooks.iter().try_for_each(|hook| hook.run(job, options))
}
