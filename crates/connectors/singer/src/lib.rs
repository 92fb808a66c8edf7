//! The Singer protocol, in three roles: [`Tap`] runs a tap as a source, [`TargetInput`] takes a tap's messages as its target,
//! and `write` runs a target as a destination.
//!
//! The first two share `read`, which parses each message, turns a JSON Schema into declared `types`,
//! and keeps records in a `buffer` until a state covers them.

mod catalog;
mod client;
mod config;
mod input;
mod read;
mod state;
mod tap;
mod types;
mod write;

use std::path::Path;
use std::sync::Arc;

use alluvion_core::{
    Content, DestinationConfig, DestinationFactory, Error, Keys, Node, PROGRAM_LOG, Result, SourceConfig,
    SourceFactory, process, secrets,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Program, ProgramConfig};
use crate::tap::TapConfig;
use crate::write::TargetConfig;

pub use config::{CatalogFlag, SingerOptions, Types, resolve_stream};
pub use input::TargetInput;
pub use read::{Resolve, stream_table};
pub use tap::{Leftovers, Tap};

const NAMES: &[&str] = &["singer"];
/// A record in which this field is not null is a delete.
const DELETED_AT: &str = "_sdc_deleted_at";

pub const SOURCE: SourceFactory = SourceFactory {
    names: NAMES,
    claims: |_| false,
    keys: || program_keys().and(Keys::of::<TapKeys>()).with_table_defaults(Keys::of::<SingerOptions>().names()),
    table_keys: Keys::of::<SingerOptions>,
    configure: read_tap,
};

pub const DESTINATION: DestinationFactory = DestinationFactory {
    names: NAMES,
    claims: |_| false,
    keys: || {
        let state =
            json!({"description": "The file in which Alluvion keeps catalogs and positions.", "type": "string"});
        program_keys().with("state", state).requiring(&["state"])
    },
    configure: read_target,
};

/// The keys of a tap beside `type`, `command` and `config`.
#[derive(Deserialize, JsonSchema)]
struct TapKeys {
    /// A catalog file to use in place of discovery.
    catalog: Option<String>,
    /// False for a tap that has no `--discover`. Default: true.
    discover: Option<bool>,
    /// The flag with which the tap takes its catalog. Default: `catalog`.
    catalog_flag: Option<CatalogFlag>,
    /// A Singer state file. Adopted tables continue from it until a job has stored its own state.
    state: Option<String>,
}

fn read_tap(node: &Node, base: &Path) -> Result<Box<dyn SourceConfig>> {
    let TapKeys { catalog, discover, catalog_flag, state } = node.read()?;
    Ok(Box::new(TapConfig {
        program: read_program(node, base)?,
        catalog: catalog.map(|path| base.join(path)),
        discovers: discover.unwrap_or(true),
        catalog_flag: catalog_flag.unwrap_or_default(),
        first_state: state.map(|path| base.join(path)),
    }))
}

fn read_target(node: &Node, base: &Path) -> Result<Box<dyn DestinationConfig>> {
    let lacks_state =
        || Error::config("a Singer target needs `state`").hint("name a file in which Alluvion can keep its positions");
    Ok(Box::new(TargetConfig {
        program: read_program(node, base)?,
        state: base.join(node.get("state").ok_or_else(lacks_state)?.text()?),
    }))
}

fn program_keys() -> Keys {
    let config = json!({"description": "The program's config: a map, or the path of a JSON file.", "type": ["object", "string", "null"]});
    let command = json!({"description": "The executable and its first arguments.", "type": ["array", "string"]});
    Keys::default().with("command", command).with("config", config).requiring(&["command"])
}

fn read_program(node: &Node, base: &Path) -> Result<Program> {
    let command = process::words_in(node, "[tap-github]")?;
    let config = match node.get("config") {
        Some(Node { content: Content::Text(path), .. }) => ProgramConfig::File(base.join(path)),
        Some(map) => ProgramConfig::Inline(map.with_entries(map.entries()?).to_json()),
        None => ProgramConfig::Inline(json!({})),
    };
    let secrets = secrets::in_json(&match &config {
        ProgramConfig::Inline(config) => config.clone(),
        // Ignore errors here: the program itself reports what is wrong with its file.
        ProgramConfig::File(path) => {
            std::fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or(Value::Null)
        }
    });
    let node = node.clone();
    let show_log = Arc::new(move |line: &str, is_shown: bool| {
        let line = secrets::without(&node.hide_variables(Error::system(line)).message, &secrets);
        if is_shown {
            tracing::info!(target: PROGRAM_LOG, "{line}");
        }
        line
    });
    Ok(Program { command, folder: base.to_owned(), config, show_log })
}
