//! One sync of a project, from its keys to its config.

use std::num::NonZeroUsize;
use std::path::Path;

use alluvion_core::{Code, Entries, Error, Keys, Node, Result, Tables};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::schedule::{Schedule, ScheduleKeys};
use super::tables::read_rules;
use crate::alerts::Alerts;
use crate::hooks::Hooks;
use crate::registry::{TABLE_KEYS, read_settings};
use crate::{DestinationSpec, Input, SourceSpec};

#[derive(Clone)]
pub struct SyncConfig {
    /// None for a sync given on the command line.
    pub name: Option<String>,
    pub input: Input,
    pub destination: DestinationSpec,
    pub schedule: Schedule,
    pub alerts: Alerts,
    pub hooks: Hooks,
    pub parallel: Option<NonZeroUsize>,
    /// Changes whenever the sync's config does.
    pub digest: Vec<u8>,
    /// The error for a variable that is not set. The parts that need it fail when they are opened.
    unset: Option<Error>,
}

/// How a sync's jobs run.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RunKeys {
    /// How many tables load at once, and how many connections read one large table. --parallel overrides it.
    parallel: Option<usize>,
}

/// A sync's keys, with their variables filled in. A key holds an error if it needs a variable that is not set.
pub(super) struct SyncKeys<'a> {
    pub node: &'a Node,
    pub entries: indexmap::IndexMap<String, Result<Node>>,
    /// The keys that the sync inherits from the project's `defaults`.
    pub inherited: indexmap::IndexMap<String, Result<Node>>,
}

impl SyncConfig {
    pub fn new(name: Option<&str>, input: Input, destination: DestinationSpec) -> Result<Self> {
        destination.check_fit(&input)?;
        Ok(Self {
            name: name.map(str::to_owned),
            input,
            destination,
            schedule: Schedule::default(),
            alerts: Alerts::default(),
            hooks: Hooks::default(),
            parallel: None,
            digest: Vec::new(),
            unset: None,
        })
    }

    /// Fails if any variable is unset. For commands that need the whole sync.
    pub fn check_variables(&self) -> Result<()> {
        self.unset.clone().map_or(Ok(()), Err)
    }
}

/// Every key that a sync takes, apart from `for_each`.
pub(super) fn sync_keys() -> Vec<String> {
    let own = Keys::of::<ScheduleKeys>().and(Keys::of::<RunKeys>());
    let all = ["source", "destination", "tables", "alerts", "before", "after"].into_iter().chain(own.names());
    all.chain(TABLE_KEYS.names()).map(str::to_owned).collect()
}

/// For a sync that has no variables. `state` is the folder in which sent alerts are remembered.
pub fn read_sync(name: &str, node: &Node, base: &Path, state: &Path) -> Result<SyncConfig> {
    let entries = node.entries_among(&sync_keys())?.into_iter().map(|(key, node)| (key, Ok(node))).collect();
    SyncKeys { node, entries, inherited: indexmap::IndexMap::new() }.read(name, base, state)
}

impl SyncKeys<'_> {
    pub fn read(&self, name: &str, base: &Path, state: &Path) -> Result<SyncConfig> {
        if name.is_empty() {
            return Err(self.node.blame(Error::config("a sync's name is empty")));
        }
        let input = unless_unset(self.input(name, base), Input::unset)?;
        let destination = self.required(name, "destination", "warehouse.duckdb");
        let destination = destination.and_then(|node| DestinationSpec::read(&node, base));
        let mut sync = SyncConfig::new(Some(name), input, unless_unset(destination, DestinationSpec::unset)?)?;

        let all = self.inherited.iter().chain(&self.entries).collect::<indexmap::IndexMap<_, _>>();
        sync.unset = all.values().find_map(|node| node.as_ref().err()).cloned();
        let mut entries: Entries =
            all.into_iter().filter_map(|(key, node)| Some((key.clone(), node.clone().ok()?))).collect();
        // A default applies only to the syncs that it fits.
        let lacks_schedule = entries.get("schedule").is_none_or(Node::is_null);
        for (key, is_unfit) in [("timezone", lacks_schedule), ("follow", !sync.input.has_log())] {
            if is_unfit && (!self.entries.contains_key(key) || sync.unset.is_some()) {
                entries.shift_remove(key);
            }
        }
        let node = self.node.with_entries(entries);
        (sync.schedule, sync.alerts) = Schedule::read(name, &node, state)?;
        if let Some(follow) = node.get("follow").filter(|_| sync.schedule.follows && !sync.input.has_log()) {
            return Err(follow.blame(nothing_to_follow()));
        }
        sync.hooks = Hooks::read(&node, base, &sync.destination)?;
        let too_few =
            || node.get("parallel").unwrap_or(&node).blame(Error::config("`parallel` is 0").hint("use 1 or more"));
        sync.parallel =
            node.read::<RunKeys>()?.parallel.map(|count| NonZeroUsize::new(count).ok_or_else(too_few)).transpose()?;
        let inherited: Vec<_> = self.inherited.values().flatten().map(Node::to_json).collect();
        sync.digest = Sha256::digest(json!([node.to_json(), inherited]).to_string()).to_vec();
        Ok(sync)
    }

    /// A sync's own key replaces the default, also with `null`.
    fn get(&self, key: &str) -> Result<Option<Node>> {
        let node = self.entries.get(key).or(self.inherited.get(key)).cloned().transpose()?;
        Ok(node.filter(|node| !node.is_null()))
    }

    fn required(&self, name: &str, key: &str, example: &str) -> Result<Node> {
        let error = Error::config(format!("the sync `{name}` has no `{key}`"));
        self.get(key)?.ok_or_else(|| self.node.blame(error.hint(format!("add a line like `{key}: {example}`"))))
    }

    fn input(&self, name: &str, base: &Path) -> Result<Input> {
        let source = SourceSpec::read(&self.required(name, "source", "./exports")?, base)?;
        let settings_of = |entries: &indexmap::IndexMap<String, Result<Node>>, takes: &dyn Fn(&str) -> bool| {
            let own = entries.iter().filter(|(key, _)| TABLE_KEYS.has(key) && takes(key));
            let own = own.map(|(key, node)| Ok((key.clone(), node.clone()?))).collect::<Result<Entries>>()?;
            read_settings(&self.node.with_entries(own))
        };
        let of_project = settings_of(&self.inherited, &|key| source.takes_key(key))?.with_lasting_exclusions();
        let of_sync = settings_of(&self.entries, &|_| true)?;
        let defaults = of_sync.over(&source.options.over(&of_project)).with_lasting_exclusions();
        match self.get("tables")? {
            Some(tables) => Input::of_rules(source, defaults, read_rules(&tables)?),
            // A `path`, a `query` or a command is one table, which takes the name of the sync.
            None if defaults.get("path").or(defaults.get("query")).is_some() || !source.config.names_tables() => {
                Input::new(source, defaults.clone(), Tables::Listed(vec![(name.to_owned(), defaults)]))
            }
            None => Input::new(source, defaults, Tables::All),
        }
    }
}

fn unless_unset<T>(read: Result<T>, unset: fn(Error) -> Result<T>) -> Result<T> {
    read.or_else(|error| if error.is(Code::UnsetVariable) { unset(error) } else { Err(error) })
}

pub fn nothing_to_follow() -> Error {
    Error::config("no table is read from a change log, so there is nothing to follow").hint(
        "for a database, add `extract: log` (--extract log); for files, run on a schedule with `extract: incremental`",
    )
}
