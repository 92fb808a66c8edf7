//! Reads a project's folder: each file is decrypted, rendered as a template, and then parsed.

use std::path::Path;

use alluvion::yaml;
use alluvion_core::{Error, Node, Result, secrets, suggest, unknown};

use crate::dialect::Yaml11;
use crate::model::{Tap, Target, blame_key};
use crate::vault::Password;
use crate::{Args, dialect, listed, required, template, translate, vault};

pub struct File {
    pub node: Node,
    /// What it has from the environment, and from the vault.
    pub variables: Vec<(String, String)>,
    pub secrets: Vec<String>,
}

impl File {
    fn add(&mut self, key: &str, value: Node) -> Result<()> {
        let mut entries = self.node.entries()?;
        entries.insert(key.to_owned(), value);
        self.node = self.node.with_entries(entries);
        Ok(())
    }
}

pub struct Project {
    pub taps: Vec<(Tap, File)>,
    pub targets: Vec<(Target, File)>,
}

impl Project {
    pub fn read(args: &Args) -> Result<Self> {
        let folder = required(&args.dir, "dir")?;
        let password = args.secret.as_deref().map(Password::read).transpose()?;
        let unreadable = |error| Error::config(format!("cannot read the folder {}: {error}", folder.display()));
        let entries = std::fs::read_dir(folder).map_err(unreadable)?;
        let mut names: Vec<String> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.retain(|name| (name.ends_with(".yml") || name.ends_with(".yaml")) && folder.join(name).is_file());
        names.sort();
        let files = |prefix: &'static str| {
            let is_empty = |name: &String| Error::config(format!("{} is empty", folder.join(name).display()));
            let read = |name: &String| read_file(&folder.join(name), password.as_ref())?.ok_or_else(|| is_empty(name));
            names.iter().filter(|name| name.starts_with(prefix)).map(read).collect::<Result<Vec<File>>>()
        };
        let config = names.iter().find(|name| *name == "config.yml");
        let config = config.map(|name| read_file(&folder.join(name), password.as_ref()));
        let taps = files("tap_")?.into_iter().map(|file| Ok((Tap::read(&file.node)?, file))).collect::<Result<_>>()?;
        let targets = files("target_")?.into_iter().map(|file| Ok((Target::read(&file.node)?, file)));
        let mut project = Self { taps, targets: targets.collect::<Result<_>>()? };
        check_ids("tap", project.taps.iter().map(|(tap, file)| (&tap.id, file)).collect())?;
        check_ids("target", project.targets.iter().map(|(target, file)| (&target.id, file)).collect())?;
        project.taps.iter().try_for_each(|(tap, file)| project.target_of(tap, file).map(drop))?;
        project.note_shared_tables()?;
        config.transpose()?.flatten().map_or(Ok(()), |config| project.note_alert_handlers(&config))?;
        Ok(project)
    }

    fn note_alert_handlers(&mut self, config: &File) -> Result<()> {
        let mut keys =
            config.node.entries_among(&["alert_handlers", "allowed_resync_max_size", "switch_over_data_file"])?;
        let Some(handlers) = keys.shift_remove("alert_handlers") else { return Ok(()) };
        handlers.entries_among(&["slack", "victorops"])?;
        for (tap, file) in &mut self.taps {
            tap.alert_handlers = handlers.to_json();
            file.add("alert_handlers", handlers.clone())?;
            file.variables.extend_from_slice(&config.variables);
            file.secrets.extend_from_slice(&config.secrets);
        }
        Ok(())
    }

    /// Shards of one database are often loaded into one table.
    fn note_shared_tables(&mut self) -> Result<()> {
        let places = |tap: &Tap| {
            tap.tables().map(|(schema, table)| translate::destination_table(tap, schema, table)).collect::<Vec<_>>()
        };
        let all: Vec<(String, String, Vec<String>)> =
            self.taps.iter().map(|(tap, _)| (tap.id.clone(), tap.target.clone(), places(tap))).collect();
        for (tap, file) in &mut self.taps {
            let others = all.iter().filter(|(id, target, _)| *id != tap.id && *target == tap.target);
            let is_shared = |place: &String| others.clone().any(|(.., places)| places.contains(place));
            tap.shared_tables = places(tap).into_iter().filter(is_shared).collect();
            file.add("shared_tables", Node::from_json(&tap.shared_tables.clone().into()))?;
        }
        Ok(())
    }

    pub fn target_of(&self, tap: &Tap, file: &File) -> Result<&(Target, File)> {
        if let Some(found) = self.targets.iter().find(|(target, _)| target.id == tap.target) {
            return Ok(found);
        }
        let ids: Vec<&String> = self.targets.iter().map(|(target, _)| &target.id).collect();
        let error = Error::config(format!("no target has the id `{}`", tap.target));
        Err(blame_key(&file.node, "target", suggest(error, &tap.target, &ids)))
    }

    /// The taps that `--taps` names, or all.
    pub fn chosen(&self, args: &Args) -> Result<Vec<&(Tap, File)>> {
        let named = listed(&args.taps);
        let ids: Vec<&str> = self.taps.iter().map(|(tap, _)| tap.id.as_str()).collect();
        if let Some(name) = named.iter().find(|name| !ids.contains(name)) {
            return Err(unknown("tap", name, &ids));
        }
        Ok(self.taps.iter().filter(|(tap, _)| named.is_empty() || named.contains(&tap.id.as_str())).collect())
    }
}

fn check_ids(role: &str, ids: Vec<(&String, &File)>) -> Result<()> {
    match (0..ids.len()).find(|&at| ids[..at].iter().any(|(id, _)| *id == ids[at].0)).map(|at| ids[at]) {
        Some((id, file)) => {
            Err(blame_key(&file.node, "id", Error::config(format!("duplicate id: another {role} is `{id}` too"))))
        }
        None => Ok(()),
    }
}

/// None if the file is empty.
fn read_file(path: &Path, password: Option<&Password>) -> Result<Option<File>> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).map_err(|error| Error::config(format!("cannot read {name}: {error}")))?;
    let mut text = yaml::decode(&name, &bytes)?;
    let is_sealed = text.trim_start().starts_with(vault::HEADER_START);
    if is_sealed {
        text = yaml::decode(&name, &dialect::open(&text, password).map_err(|error| error.within(&name))?)?;
    }
    let rendered = template::render(&name, &text)?;
    // An error shows the template's line, which holds no secret, if that is known.
    let count = rendered.text.lines().count();
    let shown = if is_sealed || count != text.lines().count() { "\n".repeat(count) } else { text };
    let mut dialect = Yaml11 { password, variables: &rendered.variables, secrets: Vec::new() };
    let Some(node) = yaml::parse_text(&name, &rendered.text, &shown, &mut dialect)?.filter(|node| !node.is_null())
    else {
        return Ok(None);
    };
    let mut secrets = dialect.secrets;
    secrets.extend(is_sealed.then(|| secrets::in_json(&node.to_json())).into_iter().flatten());
    Ok(Some(File { node, variables: rendered.variables, secrets }))
}
