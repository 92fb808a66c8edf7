//! `convert`: the project as an `alluvion.yml`, in which no secret from the vault or the environment is written out.

use std::collections::BTreeSet;
use std::fmt::Write;

use alluvion::FILE_NAMES;
use alluvion_console::{Console, yaml_text};
use alluvion_core::{Error, Result, replace_file};
use serde_json::Value;

use crate::files::{File, Project};
use crate::runtime::Runtime;
use crate::{Args, import, required};

pub fn convert(args: &Args, console: &mut Console) -> Result<()> {
    let (project, runtime) = (Project::read(args)?, Runtime::locate()?);
    let path = args.output.clone().unwrap_or(required(&args.dir, "dir")?.join(FILE_NAMES[0]));
    if path.exists() && !args.force {
        return Err(Error::config(format!("{} exists already", path.display()))
            .hint("overwrite it with --force, or name another with --output"));
    }
    let mut writer = Writer::default();
    for (tap, file) in project.chosen(args)?.into_iter().filter(|(tap, _)| tap.tables().next().is_some()) {
        let (target, target_file) = project.target_of(tap, file)?;
        let pair = runtime.pair(tap, target);
        import::review(&pair, file, console)?;
        let _ = writeln!(writer.text, "  {}:", quoted(&tap.id));
        for (key, value) in pair.settings()?.as_object().into_iter().flatten() {
            let origin = match key.as_str() {
                "source" | "alerts" => Some((tap.id.as_str(), file)),
                "destination" => Some((target.id.as_str(), target_file)),
                _ => None,
            };
            writer.entry(key, value, 2, origin);
        }
    }
    if writer.text.is_empty() {
        return Err(Error::config("the project has no tap with tables"));
    }
    let secrets = Vec::from_iter(writer.secrets).join(", ");
    let advice = (!secrets.is_empty())
        .then(|| format!("The secrets of the vault are now these environment variables: {secrets}"));
    let comment = advice.as_ref().map(|advice| format!("# {advice}\n")).unwrap_or_default();
    replace_file(&path, &format!("{comment}syncs:\n{}", writer.text))?;
    console.line(format!("wrote {}", path.display()));
    advice.into_iter().for_each(|advice| console.warn(advice));
    Ok(())
}

/// The id of a tap or target, and the file that a value has come from.
type Origin<'o> = Option<(&'o str, &'o File)>;

#[derive(Default)]
struct Writer {
    text: String,
    /// The variables that stand for values of the vault.
    secrets: BTreeSet<String>,
}

impl Writer {
    fn entry(&mut self, key: &str, value: &Value, level: usize, origin: Origin<'_>) {
        // A replica's secrets need other variables than its primary's.
        let of_replica = origin.filter(|_| key == "replica").map(|(id, file)| (format!("{id}_replica"), file));
        let origin = of_replica.as_ref().map(|(id, file)| (id.as_str(), *file)).or(origin);
        let start = format!("{}{}:", "  ".repeat(level), quoted(key));
        match value {
            Value::Object(entries) if !entries.is_empty() => {
                let _ = writeln!(self.text, "{start}");
                entries.iter().for_each(|(key, value)| self.entry(key, value, level + 1, origin));
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let _ = writeln!(self.text, "{start}");
                for item in items {
                    let item = self.inline(key, item, origin);
                    let _ = writeln!(self.text, "{}- {item}", "  ".repeat(level + 1));
                }
            }
            _ => {
                // Only outside brackets can a variable stand without quotes, and so for a number.
                let variable = (value.is_number() || value.is_boolean())
                    .then(|| self.variable(key, &value.to_string(), origin))
                    .flatten();
                let value = variable.unwrap_or_else(|| self.inline(key, value, origin));
                let _ = writeln!(self.text, "{start} {value}");
            }
        }
    }

    fn inline(&mut self, key: &str, value: &Value, origin: Origin<'_>) -> String {
        match value {
            Value::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.inline(key, item, origin)).collect::<Vec<_>>().join(", "))
            }
            Value::Object(entries) => {
                let entries =
                    entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), self.inline(key, value, origin)));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
            Value::String(text) => {
                self.variable(key, text, origin).map_or_else(|| quoted(text), |filled| Value::from(filled).to_string())
            }
            _ => value.to_string(),
        }
    }

    /// The text with `${NAME}` for what it has from the vault or the environment, if it has anything from there.
    fn variable(&mut self, key: &str, text: &str, origin: Origin<'_>) -> Option<String> {
        // The shortest value to look for inside a text. Shorter ones would match by accident.
        const TELLING_LENGTH: usize = 6;
        let (id, file) = origin.filter(|_| key != "type" && key != "command" && !text.is_empty())?;
        if file.secrets.iter().any(|secret| secret == text) {
            let name =
                format!("{id}_{key}").to_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            self.secrets.insert(name.clone());
            return Some(format!("${{{name}}}"));
        }
        let is_in =
            |(_, value): &&(String, String)| value == text || (value.len() >= TELLING_LENGTH && text.contains(value));
        let (name, value) = file.variables.iter().filter(is_in).max_by_key(|(_, value)| value.len())?;
        let (before, after) = text.split_once(value.as_str())?;
        let after = self.variable(key, after, origin).unwrap_or_else(|| escaped(after));
        let before = self.variable(key, before, origin).unwrap_or_else(|| escaped(before));
        Some(format!("{before}${{{name}}}{after}"))
    }
}

fn escaped(text: &str) -> String {
    text.replace("${", "$${")
}

fn quoted(text: &str) -> String {
    yaml_text(&escaped(text))
}
