//! `target`: Alluvion as a Singer target.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use alluvion::yaml;
use alluvion_console::{Console, OutputStyle, report};
use alluvion_core::{Access, Class, Context, Error, Node, Result, locked};
use alluvion_engine::{RunOptions, SyncSpec};
use alluvion_singer::TargetInput;
use serde_json::{Value, json};

use crate::target::TargetConfig;

/// `input` is a file of messages, in place of standard input. Without a config, it only describes itself.
pub fn target(config: Option<&Path>, input: Option<&Path>, options: &RunOptions, console: &mut Console) -> Result<()> {
    let Some(path) = config else {
        let about = json!({
            "name": "target-alluvion", "version": env!("CARGO_PKG_VERSION"),
            "capabilities": ["about", "activate-version", "batch", "hard-delete", "soft-delete", "schema-flattening"],
            "settings": TargetConfig::schema(),
        });
        console.write(format!("{about:#}\n").as_bytes());
        return Ok(());
    };
    console.style = OutputStyle::Target;
    let config = read_config(path).map_err(|error| error.without_place().within(path.display()))?;
    let name = input.map_or("input".to_owned(), |path| path.display().to_string());
    let input: Box<dyn Read + Send> = match input {
        Some(path) => Box::new(File::open(path).within(|| format!("cannot open {name}"))?),
        None => Box::new(std::io::stdin()),
    };
    let spec = SyncSpec { name: config.keys.tap_id.clone(), tables: Vec::new() };
    let (config, streams) = (Arc::new(config), Arc::new(Mutex::new(Vec::new())));
    let (own_config, seen_streams) = (Arc::clone(&config), Arc::clone(&streams));
    let input = TargetInput {
        input: Mutex::new(Some(input)),
        states: Mutex::new(Box::new(std::io::stdout())),
        name,
        batch_rows: config.keys.batch_size_rows,
        longest_line: config.defaults.max_record_size()?,
        resolve: Box::new(move |stream| {
            locked(&seen_streams).push(stream.name.clone());
            own_config.resolve(stream).map(Some)
        }),
    };
    let report = config.destination.with(Access::Write, options, |destination| {
        alluvion_engine::run(&spec, &input, destination, options, &mut |_| {})
    })?;
    report::show(&report, &config.destination, false, console);
    let unused = config.unused_tables(&locked(&streams));
    console.lines(unused.iter().map(|table| format!("warning: `tables` has `{table}`, and no such stream has come")));
    // An error caused by a stream's messages is a data error, not a usage error.
    let as_failed_run = |error: Error| if error.class == Class::Config { error.with_class(Class::Data) } else { error };
    report.errors.into_iter().for_each(|error| console.fail(as_failed_run(error)));
    Ok(())
}

fn read_config(path: &Path) -> Result<TargetConfig> {
    let json = std::fs::read(path).map_err(|error| Error::config(format!("cannot read the config: {error}")))?;
    let config: Value = serde_json::from_str(&yaml::decode(&path.display().to_string(), &json)?)
        .map_err(|error| Error::config(format!("the config is not JSON: {error}")))?;
    TargetConfig::read(&Node::from_json(&config))
}
