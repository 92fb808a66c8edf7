//! A Singer tap or target as the config names it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvion_core::Error;
use alluvion_singer::{CatalogFlag, Program, ProgramConfig, TapConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::node::{Content, Entries, Node};
use super::schema;
use crate::failure::Result;
use crate::output::transcript;
use crate::secrets;

pub const TYPE: &str = "singer";

/// The keys of a tap beside `type`, `command` and `config`. The doc comments are the descriptions that editors show.
#[derive(Deserialize, JsonSchema)]
pub struct TapKeys {
    /// A catalog file to use in place of discovery.
    catalog: Option<String>,
    /// False for a tap that has no `--discover`. Default: true.
    discover: Option<bool>,
    /// The flag with which the tap takes its catalog. Default: `catalog`.
    catalog_flag: Option<CatalogFlag>,
    /// A state file, from which adopted tables go on until a run has stored a state.
    state: Option<String>,
}

/// The tap, and the table options that stand in its map.
pub fn read_tap(node: &Node, base: &Path) -> Result<(TapConfig, Entries)> {
    let own_keys = schema::TAP.keys().chain(schema::SINGER.keys()).map(String::as_str);
    let mut entries =
        node.entries_among(&["type", "command", "config"].into_iter().chain(own_keys).collect::<Vec<_>>())?;
    let TapKeys { catalog, discover, catalog_flag, state } = node.read()?;
    let config = TapConfig {
        program: program(node, &entries, base)?,
        catalog: catalog.map(|path| base.join(path)),
        discovers: discover.unwrap_or(true),
        catalog_flag: catalog_flag.unwrap_or_default(),
        first_state: state.map(|path| base.join(path)),
    };
    entries.retain(|key, _| schema::SINGER.contains_key(key));
    Ok((config, entries))
}

/// The target, and the file of its state.
pub fn read_target(node: &Node, base: &Path) -> Result<(Program, PathBuf)> {
    let entries = node.entries_among(&["type", "command", "config", "state"])?;
    let lacks_state = || {
        node.blame(
            Error::config("a Singer target needs `state`").hint("name a file in which Alluvion can keep its positions"),
        )
    };
    Ok((program(node, &entries, base)?, base.join(entries.get("state").ok_or_else(lacks_state)?.text()?)))
}

fn program(node: &Node, entries: &Entries, base: &Path) -> Result<Program> {
    let command: Vec<String> = entries.get("command").map(Node::read).transpose()?.unwrap_or_default();
    if command.first().is_none_or(String::is_empty) {
        return Err(node.blame(Error::config("there is no `command`").hint("add one like `command: [tap-github]`")));
    }
    let config = match entries.get("config") {
        Some(Node { content: Content::Text(path), .. }) => ProgramConfig::File(base.join(path)),
        Some(map) => ProgramConfig::Inline(map.with_entries(map.entries()?).to_json()),
        None => ProgramConfig::Inline(json!({})),
    };
    let secrets = secrets::in_json(&match &config {
        ProgramConfig::Inline(config) => config.clone(),
        // The program itself says what is wrong with its file.
        ProgramConfig::File(path) => {
            std::fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or(Value::Null)
        }
    });
    let node = node.clone();
    let show_log = Arc::new(move |line: &str, is_shown: bool| {
        let line = secrets::without(&node.hide_variables(Error::system(line)).message, &secrets);
        if is_shown {
            transcript::show_program_line(&line);
        }
        line
    });
    Ok(Program { command, folder: base.to_owned(), config, show_log })
}
