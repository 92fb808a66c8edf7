//! From a sync's config to what the engine runs: the source opened, and its tables found and resolved.

use alluvion_core::{
    Catalog, Class, Destination, Error, Extracted, Output, Position, Source, SourceTable, Stop, Table,
};
use alluvion_engine::SyncSpec;
use alluvion_files::FileSource;

use crate::config::{Input, Settings, Tables};
use crate::failure::{Failure, Place, Result, suggest};
use crate::secrets;

pub struct Plan {
    pub spec: SyncSpec,
    source: Box<dyn Source>,
    /// The settings of each table of the spec.
    settings: Vec<Settings>,
    /// The tables that the source lacks. They stay in the spec, so that a job runs the others and records these as
    /// failed.
    missing: Vec<(String, Failure)>,
}

impl Plan {
    pub fn new(name: Option<&str>, input: &Input) -> Result<Self> {
        let mut source = input.source.open(&input.defaults)?;
        let chosen = match &input.tables {
            Tables::Listed(tables) => tables.clone(),
            Tables::All => choose(&source, input, &[])?,
            Tables::Flags(values) => choose(&source, input, values)?,
        };
        let (mut tables, mut missing) = (Vec::new(), Vec::new());
        for (name, settings) in &chosen {
            let found = input.source.find(&mut source, name, settings.file_options()?).unwrap_or_else(|error| {
                let failure = settings.blame(input.source.node.hide_variables(error));
                let is_source_at_fault = source.is_single_table() && settings.get("path").is_none();
                let place = if is_source_at_fault { &input.source.node } else { settings.node_of("path") };
                missing.push((name.clone(), place.blame(failure.error)));
                Input::unseen_table(name)
            });
            tables.push(settings.resolve(found)?);
        }
        Ok(Self {
            spec: SyncSpec { name: name.map(str::to_owned), tables },
            source: Box::new(source),
            settings: chosen.into_iter().map(|(_, settings)| settings).collect(),
            missing,
        })
    }

    /// Why this table cannot be read, if that is known before the reading.
    pub fn fault_of(&self, table: &Table) -> Option<&Failure> {
        self.missing.iter().find(|(name, _)| *name == table.source.name).map(|(_, failure)| failure)
    }

    /// The failures of all tables, if the source has none of them.
    pub fn hopeless(&self) -> Option<Vec<Failure>> {
        self.spec.tables.iter().map(|table| self.fault_of(table).cloned()).collect()
    }

    /// The tables and columns that the first records of the table with this index would make.
    pub fn preview(&self, table: usize, stop: &Stop) -> Result<Catalog> {
        alluvion_engine::preview(&self.spec.tables[table], self, stop).map_err(|error| self.blame(table, error))
    }

    /// Lays an error of the table with this index at its config, if that is where the fault is.
    fn blame(&self, table: usize, error: Error) -> Failure {
        if let Some(fault) = self.spec.tables.get(table).and_then(|table| self.fault_of(table)) {
            return Failure { error, place: fault.place.clone() };
        }
        match self.settings.get(table) {
            Some(settings) if error.class == Class::Config => settings.blame(error),
            _ => error.into(),
        }
    }

    /// Like [`Self::blame`], for the engine's errors, each of which starts with its destination table.
    pub fn blame_all(&self, errors: Vec<Error>, destination: &mut dyn Destination) -> Vec<Failure> {
        if errors.is_empty() {
            return Vec::new();
        }
        let names = alluvion_engine::destination_names(&self.spec, destination).unwrap_or_default();
        let blame =
            |error: Error| match names.iter().position(|name| error.message.starts_with(&format!("table {name}:"))) {
                Some(table) => self.blame(table, error),
                None => error.into(),
            };
        errors.into_iter().map(blame).collect()
    }
}

impl Source for Plan {
    fn discover(&self) -> Result<Vec<SourceTable>, Error> {
        self.source.discover()
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted, Error> {
        match self.fault_of(table) {
            // The job stores this message.
            Some(Failure { error, .. }) => {
                let hint = error.hint.as_deref().map(secrets::in_message);
                Err(Error { message: secrets::in_message(&error.message), hint, ..*error })
            }
            None => self.source.read(table, position, output),
        }
    }
}

/// The tables that `--table` names or selects; without it, all.
fn choose(source: &FileSource, input: &Input, values: &[String]) -> Result<Vec<(String, Settings)>> {
    let flag = Place::Flag("table".into());
    let names = match values {
        [name] if source.is_single_table() => vec![name.clone()],
        [_, _, ..] if source.is_single_table() => {
            let error = Error::config("the source is one table, and so takes one name");
            return Err(flag.blame(error.hint("to load several tables, give their folder as the source")));
        }
        _ => {
            let offered = source.discover().map_err(|error| input.source.node.blame(error))?;
            let mut names: Vec<String> = offered.into_iter().map(|table| table.name).collect();
            if let Some(value) = values.iter().find(|value| !names.iter().any(|name| selects(value, name))) {
                let error = Error::config(format!("`{value}` matches no table of the source"));
                return Err(flag.blame(suggest(error, value, &names)));
            }
            names.retain(|name| values.is_empty() || values.iter().any(|value| selects(value, name)));
            names
        }
    };
    if names.is_empty() {
        return Err(input.source.node.blame(Error::config("the source has no tables").hint("check its path")));
    }
    input.check_table_count(names.len())?;
    Ok(names.into_iter().map(|name| (name, input.defaults.clone())).collect())
}

/// Whether a value of `--table` is this name, or a glob that matches it.
pub fn selects(value: &str, name: &str) -> bool {
    value == name || glob::Pattern::new(value).is_ok_and(|pattern| pattern.matches(name))
}
