//! The project file: finding it, and reading its syncs.

mod recurrence;
mod schedule;
pub mod schema;
pub mod yaml;

use std::path::{Path, PathBuf};
use std::time::Duration;

use alluvion_core::{Content, Entries, Error, Keys, Node, Result, Settings, Tables, Wait, unknown};
use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::schedule::Schedule;
use self::schedule::{ScheduleKeys, read_handlers};
use crate::alerts::Alerts;
use crate::registry::{TABLE_KEYS, read_settings};
use crate::{DestinationSpec, Input, SourceSpec};

pub const FILE_NAMES: [&str; 2] = ["alluvion.yml", "alluvion.yaml"];

const DEFAULT_KEEP_HISTORY: Duration = Duration::from_secs(30 * 86_400);

pub struct Project {
    /// In the file's order.
    pub syncs: Vec<SyncConfig>,
    pub keep_history: Duration,
}

#[derive(Clone)]
pub struct SyncConfig {
    /// None for a sync given on the command line.
    pub name: Option<String>,
    pub input: Input,
    pub destination: DestinationSpec,
    pub schedule: Schedule,
    pub alerts: Alerts,
    /// It differs after any change to the sync's config.
    pub digest: Vec<u8>,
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
            digest: Vec::new(),
        })
    }
}

/// The syncs with these names, or all. The whole file is checked either way.
pub fn load_project(config: Option<&Path>, names: &[String]) -> Result<Vec<SyncConfig>> {
    let path = find_project(config)?;
    let mut syncs = Project::parse(&path, &Project::read_file(&path)?)?.syncs;
    let known: Vec<&String> = syncs.iter().filter_map(|sync| sync.name.as_ref()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(unknown("sync", name, &known));
    }
    syncs.retain(|sync| names.is_empty() || sync.name.as_ref().is_some_and(|name| names.contains(name)));
    Ok(syncs)
}

impl Project {
    pub fn read_file(path: &Path) -> Result<Vec<u8>> {
        let unreadable = |error| {
            Error::config(format!("cannot read the project file {}: {error}", path.display()))
                .hint("check the path after -c")
        };
        std::fs::read(path).map_err(unreadable)
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let root = yaml::parse(&path.display().to_string(), bytes)?;
        let top = top_level(&root)?;
        let listed = top.get("syncs").unwrap_or(&root);
        let entries = top.get("syncs").map(Node::entries).transpose()?.unwrap_or_default();
        if entries.is_empty() {
            let hint = "under `syncs:`, give each sync a name, and beneath that a `source` and a `destination`";
            return Err(listed.blame(Error::config("the project has no syncs").hint(hint)));
        }
        let (base, alerts) = (path.parent().unwrap_or(Path::new("")), top.get("alerts"));
        alerts.map(read_handlers).transpose()?;
        let state = std::env::var_os("ALLUVION_STATE_DIR").map_or_else(|| base.join(".alluvion"), PathBuf::from);
        let syncs =
            entries.iter().map(|(name, node)| read_sync(name, node, base, alerts, &state)).collect::<Result<_>>()?;
        let keep_history = top.get("keep_history").map(Node::read::<Wait>).transpose()?;
        Ok(Self { syncs, keep_history: keep_history.map_or(DEFAULT_KEEP_HISTORY, |wait| wait.0) })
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

fn top_level(root: &Node) -> Result<Entries> {
    let entries = root.entries()?;
    if let Some(node) = ["source", "destination", "schedule"].into_iter().find_map(|key| entries.get(key)) {
        let hint = "put it under `syncs:` and a name for the sync";
        return Err(node.blame(Error::config("this key belongs to a sync").hint(hint)));
    }
    root.entries_among(&["syncs", "alerts", "keep_history"])
}

/// `alerts` are the project's, and `state` is the folder in which those that have been sent are remembered.
pub fn read_sync(name: &str, node: &Node, base: &Path, alerts: Option<&Node>, state: &Path) -> Result<SyncConfig> {
    if name.is_empty() {
        return Err(node.blame(Error::config("a sync's name is empty")));
    }
    let of_schedule = Keys::of::<ScheduleKeys>();
    let keys: Vec<&str> = ["source", "destination", "tables", "alerts"]
        .into_iter()
        .chain(of_schedule.names())
        .chain(TABLE_KEYS.names())
        .collect();
    let mut entries = node.entries_among(&keys)?;
    let (schedule, own_alerts) = Schedule::read(name, node, alerts, state)?;
    entries.retain(|key, _| key != "alerts" && !of_schedule.has(key));
    let mut take = |key: &str| entries.shift_remove(key).filter(|node| !node.is_null());
    let lacks = |key: &str, example: &str| {
        let error = Error::config(format!("the sync `{name}` has no `{key}`"));
        node.blame(error.hint(format!("add a line like `{key}: {example}`")))
    };
    let source = SourceSpec::read(&take("source").ok_or_else(|| lacks("source", "./exports"))?, base)?;
    let destination = take("destination").ok_or_else(|| lacks("destination", "warehouse.duckdb"))?;
    let destination = DestinationSpec::read(&destination, base)?;
    let tables = take("tables");
    let defaults = read_settings(&node.with_entries(entries))?.over(&source.options);
    let tables = match tables {
        Some(tables) => Tables::Listed(read_tables(&tables, &defaults)?),
        // A `path` or a `query` is one table, which takes the name of the sync.
        None if defaults.get("path").or(defaults.get("query")).is_some() => {
            Tables::Listed(vec![(name.to_owned(), defaults.clone())])
        }
        None => Tables::All,
    };
    let sync = SyncConfig::new(Some(name), Input::new(source, defaults, tables)?, destination)?;
    if schedule.follows && !sync.input.has_log() {
        return Err(node.entries()?["follow"].blame(nothing_to_follow()));
    }
    let digest = Sha256::digest(json!([node.to_json(), alerts.map(Node::to_json)]).to_string()).to_vec();
    Ok(SyncConfig { schedule, alerts: own_alerts, digest, ..sync })
}

pub fn nothing_to_follow() -> Error {
    Error::config("no table is read from a change log, so there is nothing to follow").hint(
        "for a database, add `extract: log` (--extract log); for files, run on a schedule with `extract: incremental`",
    )
}

/// A map of tables with their settings, or just their names.
fn read_tables(node: &Node, defaults: &Settings) -> Result<Vec<(String, Settings)>> {
    let bare = |name: &Node| Ok((name.text()?.to_owned(), name.with_entries(Entries::new())));
    let entries: Entries = match &node.content {
        Content::List(names) => names.iter().map(bare).collect::<Result<_>>()?,
        Content::Text(_) => [bare(node)?].into(),
        _ => node.entries()?,
    };
    if entries.is_empty() {
        let hint = "list the tables, or leave the key out to sync all that the source offers";
        return Err(node.blame(Error::config("`tables` is empty").hint(hint)));
    }
    entries.into_iter().map(|(name, table)| Ok((name, read_settings(&table)?.over(defaults)))).collect()
}
