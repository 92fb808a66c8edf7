//! From a sync's config to what the engine runs: the source opened, and its tables found and resolved.

use std::collections::HashMap;

use alluvion_core::{
    Catalog, Class, Destination, Error, Extract, Extracted, Log, Naming, Output, Position, Renamed, Reopened, Source,
    SourceTable, Stop, StoredRows, Streams, Table,
};
use alluvion_engine::{RunOptions, SyncSpec};
use alluvion_singer::Tap;

use crate::config::{Input, OpenSource, Settings, Tables};
use crate::failure::{Failure, Place, Result, suggest};
use crate::secrets;

pub struct Plan {
    pub spec: SyncSpec,
    source: OpenSource,
    /// These two open it anew.
    input: Input,
    stop: Stop,
    /// The settings of each table of the spec.
    settings: Vec<Settings>,
    /// The tables that the source lacks. They stay in the spec, so that a job runs the others and records these as
    /// failed.
    missing: Vec<(String, Failure)>,
    /// For the streams of a tap that are not known beforehand, if the sync takes those.
    of_unknown: Option<Settings>,
}

impl Plan {
    pub fn new(name: Option<&str>, input: &Input, stop: &Stop) -> Result<Self> {
        Self::of_source(name, input, input.open(stop)?, stop)
    }

    /// Like [`Self::new`], but waits for a database that is away for the moment.
    pub fn for_run(name: Option<&str>, input: &Input, options: &RunOptions) -> Result<Self> {
        let source = input.open(&options.stop)?;
        if input.source.is_served() {
            options.retrying(|| source.get().discover()).map_err(|error| input.source.node.blame_if_config(error))?;
        }
        let plan = Self::of_source(name, input, source, &options.stop)?;
        plan.check_choice().map_err(|error| input.source.node.blame(error))?;
        Ok(plan)
    }

    fn of_source(name: Option<&str>, input: &Input, mut source: OpenSource, stop: &Stop) -> Result<Self> {
        let takes_unknown =
            matches!((&source, &input.tables), (OpenSource::Singer(tap), Tables::All) if !tap.has_catalog()?);
        let mut chosen = match &input.tables {
            Tables::All if takes_unknown || matches!(source, OpenSource::Salesforce(_)) => Vec::new(),
            Tables::Listed(tables) => tables.clone(),
            Tables::All => choose(&mut source, input, &[])?,
            Tables::Flags(values) => choose(&mut source, input, values)?,
        };
        if chosen.len() > 1 {
            chosen.iter_mut().try_for_each(|(_, settings)| {
                settings.clone().sharing(&input.defaults).map(|shared| *settings = shared)
            })?;
        }
        let (mut tables, mut missing) = (Vec::new(), Vec::new());
        for (name, settings) in &chosen {
            let mut found = source.find(name, settings)?.unwrap_or_else(|error| {
                let failure = settings.blame(input.source.node.hide_variables(error));
                let is_source_at_fault = source.is_single_table(settings) && settings.get("path").is_none();
                let place = if is_source_at_fault { &input.source.node } else { settings.node_of("path") };
                missing.push((name.clone(), place.blame(failure.error)));
                input.source.unseen_table(name)
            });
            found.is_named_by_files |= found.is_files() && input.names_no_table();
            let is_one_of_many = chosen.len() > 1 && !matches!(input.tables, Tables::Listed(_));
            tables.push(match settings.resolve(found.clone()) {
                Ok(table) => table,
                // Anybody may add a table to a database, and one that the sync's settings do not fit stops no other.
                Err(failure) if is_one_of_many && input.source.is_served() => {
                    missing.push((found.name.clone(), failure));
                    settings.of_place().resolve(found)?
                }
                Err(Failure { error, place }) => {
                    return Err(Failure { error: if is_one_of_many { error.within(name) } else { error }, place });
                }
            });
        }
        let mut plan = Self {
            spec: SyncSpec { name: name.map(str::to_owned), tables },
            source,
            input: input.clone(),
            stop: stop.clone(),
            settings: chosen.into_iter().map(|(_, settings)| settings).collect(),
            missing,
            of_unknown: takes_unknown.then(|| input.defaults.clone().sharing(&input.defaults)).transpose()?,
        };
        plan.tell_tap();
        plan.find_log_obstacles()?;
        Ok(plan)
    }

    /// Has the tables that the source's log cannot carry read in full.
    pub fn find_log_obstacles(&mut self) -> Result<()> {
        let Some(log) = self.source.get().log() else { return Ok(()) };
        let is_asked = |table: &&mut Table| {
            table.extract == Extract::Log && !self.missing.iter().any(|(name, _)| *name == table.source.name)
        };
        let tables: Vec<&mut Table> = self.spec.tables.iter_mut().filter(is_asked).collect();
        if !tables.is_empty() {
            let obstacles = log.obstacles(&tables.iter().map(|table| &**table).collect::<Vec<_>>());
            let obstacles = obstacles.map_err(|error| self.input.source.node.blame_if_config(error))?;
            tables
                .into_iter()
                .zip(obstacles)
                .for_each(|(table, obstacle)| obstacle.into_iter().for_each(|it| table.leave_log(it)));
        }
        Ok(())
    }

    /// An org has a thousand objects, many of which cannot be read whole.
    fn check_choice(&self) -> Result<(), Error> {
        if matches!(self.source, OpenSource::Salesforce(_)) && self.spec.tables.is_empty() {
            return Err(Error::config("the sync has no `tables`")
                .hint("name the objects, like `tables: [Account]`; `alluvion discover` lists them"));
        }
        Ok(())
    }

    pub fn tap(&self) -> Option<&Tap> {
        if let OpenSource::Singer(tap) = &self.source { Some(tap) } else { None }
    }

    /// A tap resolves each table again as its stream begins, with the key that it names then.
    fn tell_tap(&mut self) {
        let OpenSource::Singer(tap) = &mut self.source else { return };
        let names = self.spec.tables.iter().map(|table| table.source.name.clone());
        let (known, of_unknown): (HashMap<String, Settings>, _) =
            (names.zip(self.settings.clone()).collect(), self.of_unknown.clone());
        tap.resolve_with(Box::new(move |stream| {
            known.get(&stream.name).or(of_unknown.as_ref()).map(|settings| settings.resolve_stream(stream)).transpose()
        }));
    }

    /// Takes note of a tap's stream that an earlier run has loaded, with this key.
    pub fn learn_of_stream(&mut self, name: &str, key: &[String]) -> Result<()> {
        let Some(mut stream) = self.tap().map(|tap| tap.table(name)).transpose()?.flatten() else { return Ok(()) };
        stream.key = key.to_vec();
        match (self.spec.tables.iter().position(|table| table.source.name == name), &self.of_unknown) {
            (Some(at), _) => self.spec.tables[at] = self.settings[at].resolve(stream)?,
            (None, Some(settings)) => {
                self.spec.tables.push(settings.resolve(stream)?);
                self.settings.push(settings.clone());
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// Keeps only some of the tables.
    pub fn retain(&mut self, mut keeps: impl FnMut(&Table) -> bool) {
        let both = std::mem::take(&mut self.spec.tables).into_iter().zip(std::mem::take(&mut self.settings));
        (self.spec.tables, self.settings) = both.filter(|(table, _)| keeps(table)).unzip();
        self.tell_tap();
    }

    /// Keeps these source tables. Those of one log run together, or the ones left out would need a new copy.
    pub fn narrow_to(&mut self, names: &[String]) {
        let is_chosen = |table: &Table| names.contains(&table.source.name);
        let takes_log =
            self.tap().is_none() && self.spec.tables.iter().any(|table| is_chosen(table) && table.wants_log());
        self.retain(|table| is_chosen(table) || (takes_log && table.wants_log()));
    }

    /// Leaves out the tables that the source lacks, and says why each is.
    pub fn drop_missing(&mut self) -> Vec<Failure> {
        let missing = std::mem::take(&mut self.missing);
        self.retain(|table| !missing.iter().any(|(name, _)| *name == table.source.name));
        missing.into_iter().map(|(_, failure)| failure).collect()
    }

    /// Gives the table with this index defaults for the settings that it has not been given.
    pub fn fall_back_on(&mut self, table: usize, defaults: &Settings) -> Result<()> {
        self.settings[table] = self.settings[table].over(defaults);
        if let OpenSource::Mongo(source) = &mut self.source {
            source.table(&self.spec.tables[table].source.name, self.settings[table].mongo_options()?)?;
        }
        self.spec.tables[table] = self.settings[table].resolve(self.spec.tables[table].source.clone())?;
        Ok(())
    }

    /// Why this table cannot be read, if that is known before the reading.
    pub fn fault_of(&self, table: &Table) -> Option<&Failure> {
        self.missing.iter().find(|(name, _)| *name == table.source.name).map(|(_, failure)| failure)
    }

    /// The failures of all tables, if the source has none of them.
    pub fn all_tables_missing(&self) -> Option<Vec<Failure>> {
        self.spec
            .tables
            .iter()
            .map(|table| self.fault_of(table).cloned())
            .collect::<Option<_>>()
            .filter(|failures: &Vec<Failure>| self.of_unknown.is_none() && !failures.is_empty())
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

    /// Like [`Self::blame`], for the engine's errors, which know their destination tables.
    pub fn blame_all(&self, errors: Vec<Error>, destination: &mut dyn Destination) -> Vec<Failure> {
        if errors.is_empty() {
            return Vec::new();
        }
        let names = alluvion_engine::destination_names(&self.spec, destination).unwrap_or_default();
        let blame = |error: Error| match names.iter().position(|name| error.is_in_table(name)) {
            Some(table) => self.blame(table, error),
            None => error.into(),
        };
        errors.into_iter().map(blame).collect()
    }
}

impl Source for Plan {
    fn discover(&self) -> Result<Vec<SourceTable>, Error> {
        self.source.get().discover()
    }

    fn find(&self, table: &Table) -> Result<(), Error> {
        let Some(Failure { error, .. }) = self.fault_of(table) else { return Ok(()) };
        // The job stores this message.
        Err(error.clone().map_text(secrets::in_message))
    }

    fn renamed_columns(
        &self,
        table: &Table,
        position: &Position,
        stored: StoredRows<'_>,
    ) -> Result<Option<Renamed>, Error> {
        self.source.get().renamed_columns(table, position, stored)
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted, Error> {
        self.find(table).and_then(|()| self.source.get().read(table, position, output))
    }

    fn check(&self, tables: &[&Table], has_log: bool) -> Result<Vec<Error>, Error> {
        self.check_choice()?;
        let found: Vec<&Table> = tables.iter().copied().filter(|table| self.fault_of(table).is_none()).collect();
        self.source.get().check(&found, has_log)
    }

    fn reopen(&self) -> Result<Option<Reopened>, Error> {
        let plan = Self::new(self.spec.name.as_deref(), &self.input, &self.stop).map_err(|failure| failure.error)?;
        Ok(Some(Reopened { tables: plan.spec.tables.clone(), source: Box::new(plan) }))
    }

    fn log(&self) -> Option<&dyn Log> {
        self.source.get().log()
    }

    fn streams(&self) -> Option<&dyn Streams> {
        self.source.get().streams()
    }
}

/// The tables that `--table` names or selects; without it, all.
fn choose(source: &mut OpenSource, input: &Input, values: &[String]) -> Result<Vec<(String, Settings)>> {
    let (flag, is_single) = (Place::Flag("table".into()), source.is_single_table(&input.defaults));
    let has_sheets = || matches!(&*source, OpenSource::Files(files) if files.discover().is_ok_and(|all| all.len() > 1));
    let names = match (values, &*source) {
        ([name], OpenSource::Files(files)) if is_single => files.tables_named(name),
        ([name], _) if is_single => vec![name.clone()],
        ([_, _, ..], _) if is_single && !has_sheets() => {
            let error = Error::config("the source is one table, and so takes one name");
            return Err(flag.blame(error.hint("to load several tables, give a folder or a database as the source")));
        }
        ([], _) if input.defaults.get("query").is_some() => {
            return Err(flag.blame(Error::config("a query's table needs a name").hint("give it one with --table")));
        }
        _ => select(source, input, values)?,
    };
    // Files say themselves whether a folder may be empty.
    if names.is_empty() && !matches!(source, OpenSource::Files(_)) {
        let error = Error::config("the source has no tables")
            .hint("check its path, or the database's name and the role's rights");
        return Err(input.source.node.blame(error));
    }
    if is_single {
        // The further tables are a workbook's sheets, which take their names from the first.
        let first = names.first().cloned().unwrap_or_default();
        let with_settings = |name: String| {
            let settings = input.defaults.with_name_suffix(name.strip_prefix(&first).unwrap_or_default());
            (name, settings)
        };
        return Ok(names.into_iter().map(with_settings).collect());
    }
    input.check_table_count(names.len())?;
    Ok(names.into_iter().map(|name| (name, input.defaults.clone())).collect())
}

fn select(source: &mut OpenSource, input: &Input, values: &[String]) -> Result<Vec<String>> {
    let mut offered = source.get().discover().map_err(|error| input.source.node.blame(error))?;
    // A view has no log, and its rows are those of other tables. It is loaded only if it is named.
    offered.retain(|table| (table.has_log && !table.is_view) || !input.defaults.is_by_log());
    let is_meant = |value: &str, table: &SourceTable| {
        selects(value, &table.name)
            || selects(value, table.bare_name())
            || (table.is_files() && value == Naming::Snake.apply(&table.name))
    };
    let is_chosen = |table: &&SourceTable| values.is_empty() || values.iter().any(|value| is_meant(value, table));
    let mut names: Vec<String> = offered.iter().filter(is_chosen).map(|table| table.name.clone()).collect();
    for value in values.iter().filter(|value| !offered.iter().any(|table| is_meant(value, table))) {
        match source.find(value, &input.defaults)? {
            Ok(table) if table.takes_queries() => names.extend((!names.contains(&table.name)).then_some(table.name)),
            // A drop folder may have no file of it now.
            Ok(table) if table.is_files() && glob::Pattern::escape(value) == *value => names.push(table.name),
            // A table that has been dropped fails alone, or the source would keep its log for the others.
            _ if input.defaults.is_by_log() && !names.is_empty() && glob::Pattern::escape(value) == *value => {
                names.push(value.clone());
            }
            _ => {
                let known: Vec<&str> = offered.iter().map(|table| table.name.as_str()).collect();
                let error = Error::config(format!("`{value}` matches no table of the source"));
                return Err(Place::Flag("table".into()).blame(suggest(error, value, &known)));
            }
        }
    }
    Ok(names)
}

/// Whether a value of `--table` is this name, or a glob that matches it.
pub fn selects(value: &str, name: &str) -> bool {
    value == name || glob::Pattern::new(value).is_ok_and(|pattern| pattern.matches(name))
}
