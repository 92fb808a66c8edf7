//! The project file: finding it, and reading its syncs.
//!
//! Each sync gets the project's `defaults`, then the values of its `for_each`, its variables and its connections.

mod connections;
mod env_file;
mod for_each;
mod recurrence;
mod schedule;
pub mod schema;
mod sync;
mod tables;
mod variables;
pub mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use alluvion_core::{Code, Entries, Error, Node, Result, Wait, unknown};
use indexmap::IndexMap;

pub use self::env_file::read_env_file;
use self::for_each::Binding;
pub use self::schedule::Schedule;
use self::schedule::read_handlers;
pub use self::sync::{SyncConfig, nothing_to_follow, read_sync};
use self::sync::{SyncKeys, sync_keys};
use self::variables::Variables;
use crate::registry::{TABLE_KEYS, read_settings};

pub const FILE_NAMES: [&str; 2] = ["alluvion.yml", "alluvion.yaml"];

const DEFAULT_KEEP_HISTORY: Duration = Duration::from_secs(30 * 86_400);
const FOR_EACH: &str = "for_each";

pub struct Project {
    /// In the file's order.
    pub syncs: Vec<SyncConfig>,
    pub keep_history: Duration,
}

/// A file whose top level has been checked.
struct Document<'a> {
    top: Entries,
    defaults: Entries,
    connections: Entries,
    variables: Variables<'a>,
}

/// The syncs with these names, or all. The name of a `for_each` stands for all its syncs. The whole file is checked
/// either way, but an unset variable is reported only by [`SyncConfig::check_variables`], or when what needs it is
/// opened.
pub fn load_project(config: Option<&Path>, names: &[String]) -> Result<Vec<SyncConfig>> {
    let path = find_project(config)?;
    let mut syncs = Document::parse(&path, &Project::read_file(&path)?)?.syncs()?;
    let names_of = |(group, sync): &(String, SyncConfig)| sync.name.clone().into_iter().chain([group.clone()]);
    let known: indexmap::IndexSet<String> = syncs.iter().flat_map(names_of).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(*name)) {
        return Err(unknown("sync", name, &Vec::from_iter(known)));
    }
    syncs.retain(|sync| names.is_empty() || names_of(sync).any(|name| names.contains(&name)));
    Ok(syncs.into_iter().map(|(_, sync)| sync).collect())
}

impl Project {
    pub fn read_file(path: &Path) -> Result<Vec<u8>> {
        let unreadable = |error| {
            Error::config(format!("cannot read the project file {}: {error}", path.display()))
                .hint("check the path after -c")
        };
        std::fs::read(path).map_err(unreadable)
    }

    /// Parses a project file. The variables of all its syncs must be set.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let document = Document::parse(path, bytes)?;
        let syncs: Vec<SyncConfig> = document.syncs()?.into_iter().map(|(_, sync)| sync).collect();
        syncs.iter().try_for_each(SyncConfig::check_variables)?;
        Ok(Self { syncs, keep_history: document.keep_history()? })
    }
}

impl<'a> Document<'a> {
    fn parse(path: &'a Path, bytes: &[u8]) -> Result<Self> {
        let root = yaml::parse(&path.display().to_string(), bytes)?;
        let top = top_level(&root)?;
        let entries_of = |key| top.get(key).map(Node::entries).transpose().map(Option::unwrap_or_default);
        if entries_of("syncs")?.is_empty() {
            let hint = "under `syncs:`, give each sync a name, and beneath that a `source` and a `destination`";
            return Err(top.get("syncs").unwrap_or(&root).blame(Error::config("the project has no syncs").hint(hint)));
        }
        let (connections, mut defaults) = (entries_of("connections")?, Entries::new());
        connections::check(&connections)?;
        defaults.extend(top.get("alerts").map(|alerts| ("alerts".to_owned(), alerts.clone())));
        defaults.extend(top.get("defaults").map(entries_of_sync).transpose()?.unwrap_or_default());
        let variables = Variables { folder: path.parent().unwrap_or(Path::new("")), further: &[] };
        let document = Self { top, defaults, connections, variables };
        document.check_unused().map(|()| document)
    }

    /// Checks the defaults and `keep_history`, even if no sync uses them.
    fn check_unused(&self) -> Result<()> {
        let check = |(key, node): (&String, &Node)| match self.variables.fill_node(node)? {
            node if key == "alerts" => read_handlers(&node).map(drop),
            node if TABLE_KEYS.has(key) => {
                read_settings(&node.with_entries([(key.clone(), node.clone())].into())).map(drop)
            }
            _ => Ok(()),
        };
        let has_no_placeholder =
            |(_, node): &(&String, &Node)| !yaml::any_text(node, &|text| text.replace("${", "").contains('{'));
        let mut checks =
            self.defaults.iter().filter(has_no_placeholder).map(check).chain([self.keep_history().map(drop)]);
        checks.find(|check| check.as_ref().is_err_and(|error| !error.is(Code::UnsetVariable))).unwrap_or(Ok(()))
    }

    fn keep_history(&self) -> Result<Duration> {
        let read = |node| self.variables.fill_node(node)?.read::<Wait>().map(|wait| wait.0);
        self.top.get("keep_history").map_or(Ok(DEFAULT_KEEP_HISTORY), read)
    }

    /// Each sync, with its name as written in the file, before `for_each` expands it.
    fn syncs(&self) -> Result<Vec<(String, SyncConfig)>> {
        let base = self.variables.folder;
        let state = std::env::var_os("ALLUVION_STATE_DIR").map_or_else(|| base.join(".alluvion"), PathBuf::from);
        let mut syncs = IndexMap::new();
        for (written, node) in self.top.get("syncs").map(Node::entries).transpose()?.unwrap_or_default() {
            let (mut entries, mut defaults) = (entries_of_sync(&node)?, self.defaults.clone());
            let for_each = [&mut entries, &mut defaults].map(|entries| entries.shift_remove(FOR_EACH));
            let bindings = match for_each.into_iter().flatten().next().filter(|node| !node.is_null()) {
                Some(node) => Binding::all_of(&self.variables.fill_node(&node)?)?,
                None => vec![Binding::default()],
            };
            defaults.retain(|key, _| TABLE_KEYS.has(key) || !entries.contains_key(key));
            for binding in bindings {
                let name = self.variables.fill_text(&binding.sync_name(&written)).map_err(|error| node.blame(error))?;
                let keys = SyncKeys {
                    node: &node,
                    entries: self.fill(&entries, &binding)?,
                    inherited: self.fill(&defaults, &binding)?,
                };
                if syncs.insert(name.clone(), (written.clone(), keys.read(&name, base, &state)?)).is_some() {
                    let error = Error::config(format!("two syncs are called `{name}`"));
                    return Err(node.blame(error.hint("rename one, or take the repeated value out of `for_each`")));
                }
            }
        }
        let names: Arc<[String]> = syncs.keys().cloned().collect();
        syncs.values_mut().for_each(|(_, sync)| sync.input.project_syncs = Some(Arc::clone(&names)));
        Ok(syncs.into_values().collect())
    }

    /// The inner errors are for variables that are not set.
    fn fill(&self, entries: &Entries, binding: &Binding) -> Result<IndexMap<String, Result<Node>>> {
        let fill = |node: &Node| self.variables.fill_node(&binding.fill_node(node)?);
        let of_entry = |(key, node): (&String, &Node)| {
            let filled = fill(node).and_then(|node| match key.as_str() {
                "source" | "destination" => connections::resolve(node, key, &self.connections, &fill),
                _ => Ok(node),
            });
            match filled {
                Err(error) if !error.is(Code::UnsetVariable) => Err(error),
                filled => Ok((key.clone(), filled)),
            }
        };
        entries.iter().map(of_entry).collect()
    }
}

pub fn find_project(config: Option<&Path>) -> Result<PathBuf> {
    let folder = match config {
        Some(file) if !file.is_dir() => return Ok(file.to_owned()),
        folder => folder.unwrap_or(Path::new("")),
    };
    let [yml, yaml] = FILE_NAMES.map(|name| folder.join(name));
    match (yml.exists(), yaml.exists()) {
        (true, false) => Ok(yml),
        (false, true) => Ok(yaml),
        (true, true) => Err(Error::config(format!("both {} and {} exist", yml.display(), yaml.display()))
            .hint("remove one, or choose with -c")),
        (false, false) => Err(Error::config(format!("there is no project file {}", yml.display()))
            .hint("name one with -c, or make one with `alluvion init`; see --help for what works without one")),
    }
}

fn entries_of_sync(node: &Node) -> Result<Entries> {
    node.entries_among(&[sync_keys(), vec![FOR_EACH.to_owned()]].concat())
}

/// Keys that start with `x-` only hold anchors.
fn top_level(root: &Node) -> Result<Entries> {
    let mut entries = root.entries()?;
    entries.retain(|key, _| !key.starts_with("x-"));
    if let Some((_, node)) = entries.iter().find(|(key, _)| *key != "alerts" && sync_keys().contains(key)) {
        let hint = "put it under `syncs:` and a name for the sync, or under `defaults:` for all syncs";
        return Err(node.blame(Error::config("this key belongs to a sync").hint(hint)));
    }
    root.with_entries(entries).entries_among(&["syncs", "defaults", "connections", "alerts", "keep_history"])
}
