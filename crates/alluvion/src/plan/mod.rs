//! From a sync's config to what the engine runs: the source opened, and its tables found and resolved.

mod choice;
mod patterns;

use std::any::Any;

use alluvion_core::{
    Catalog, Class, Delivery, Destination, Error, Extract, Extracted, Listing, Log, OpenSource, Output, Position,
    Range, Renamed, Reopened, Result, Settings, Source, SourceTable, Stop, StoredRows, Streams, Table, Tables, secrets,
};
use alluvion_engine::{RunOptions, SyncSpec};
use indexmap::IndexSet;

use self::choice::{choose, find, is_glob, names_of};
use crate::config::resolve;
use crate::{Input, selects};

pub struct Plan {
    pub spec: SyncSpec,
    source: Box<dyn OpenSource>,
    listing: Listing,
    /// For [`Source::reopen`].
    input: Input,
    stop: Stop,
    /// The settings of each table of the spec.
    settings: Vec<Settings>,
    /// The tables that the source lacks. They stay in the spec, so that a job runs the others and records these as
    /// failed.
    missing: Vec<(String, Error)>,
}

impl Plan {
    pub fn new(name: Option<&str>, input: &Input, stop: &Stop) -> Result<Self> {
        Self::of_source(name, input, input.open(stop)?, stop)
    }

    /// Like [`Self::new`], but waits for a database that is away for the moment.
    pub fn for_run(name: Option<&str>, input: &Input, options: &RunOptions) -> Result<Self> {
        let source = input.open(&options.stop)?;
        if input.source.config.delivery() == Delivery::Database {
            options.retrying(|| source.discover()).map_err(|error| input.source.node.blame_if_config(error))?;
        }
        let plan = Self::of_source(name, input, source, &options.stop)?;
        plan.check_choice().map_err(|error| input.source.node.blame(error))?;
        Ok(plan)
    }

    fn of_source(name: Option<&str>, input: &Input, mut source: Box<dyn OpenSource>, stop: &Stop) -> Result<Self> {
        let listing = source.listing(&input.defaults)?;
        let mut chosen = match (&input.tables, listing) {
            _ if !input.rules.is_empty() => patterns::choose(source.as_mut(), input)?,
            (Tables::Listed(tables), _) => tables.clone(),
            (Tables::All, Listing::OnlyNamed | Listing::AsTheyCome) => Vec::new(),
            (Tables::All, _) => choose(source.as_mut(), input, &[])?,
            (Tables::Flags(values), _) => choose(source.as_mut(), input, values)?,
        };
        if chosen.len() > 1 && input.rules.is_empty() {
            for (_, settings) in &mut chosen {
                *settings = settings.clone().sharing(&input.defaults)?;
            }
        }
        let (mut tables, mut missing) = (Vec::new(), Vec::new());
        for (name, settings) in &chosen {
            let found = match find(source.as_mut(), name, settings)? {
                Ok(found) => found,
                Err(error) => {
                    let error = settings.blame(input.source.node.hide_variables(error));
                    let is_source_at_fault =
                        source.listing(settings)? == Listing::One && settings.get("path").is_none();
                    let place = if is_source_at_fault { &input.source.node } else { settings.node_of("path") };
                    missing.push((name.clone(), place.blame(error)));
                    input.source.config.assumed_table(name, settings)?
                }
            };
            let is_one_of_many =
                chosen.len() > 1 && !(matches!(input.tables, Tables::Listed(_)) && input.rules.is_empty());
            tables.push(match resolve(settings, found.clone()) {
                Ok(table) => table,
                // Anybody may add a table to a database, so one that the sync's settings do not fit must not stop the
                // others.
                Err(failure) if is_one_of_many && input.source.config.delivery() == Delivery::Database => {
                    missing.push((found.name.clone(), failure));
                    settings.of_place().resolve(found)?
                }
                Err(error) => return Err(if is_one_of_many { error.within(name) } else { error }),
            });
        }
        for (sync, table) in name.filter(|_| input.project_syncs.is_some()).into_iter().cycle().zip(&mut tables) {
            let [sync, own] = [sync, &table.source.name].map(as_shell_word);
            table.refresh_command = Some(format!("alluvion run {sync} --table {own} --full-refresh"));
        }
        let mut plan = Self {
            spec: SyncSpec { name: name.map(str::to_owned), tables },
            source,
            input: input.clone(),
            stop: stop.clone(),
            settings: chosen.into_iter().map(|(_, settings)| settings).collect(),
            missing,
            listing,
        };
        plan.find_log_obstacles()?;
        Ok(plan)
    }

    /// Switches the tables that the source's log cannot carry to full reads.
    pub fn find_log_obstacles(&mut self) -> Result<()> {
        let Some(log) = self.source.log() else { return Ok(()) };
        let is_asked = |table: &&mut Table| {
            table.extract == Extract::Log && !self.missing.iter().any(|(name, _)| *name == table.source.name)
        };
        let tables: Vec<&mut Table> = self.spec.tables.iter_mut().filter(is_asked).collect();
        if tables.is_empty() {
            return Ok(());
        }
        let obstacles = log.obstacles(&tables.iter().map(|table| &**table).collect::<Vec<_>>());
        let obstacles = obstacles.map_err(|error| self.input.source.node.blame_if_config(error))?;
        for (table, obstacle) in tables.into_iter().zip(obstacles) {
            obstacle.into_iter().for_each(|obstacle| table.leave_log(obstacle));
        }
        Ok(())
    }

    fn check_choice(&self) -> Result<()> {
        if self.listing == Listing::OnlyNamed && self.spec.tables.is_empty() {
            return Err(Error::config("the sync has no `tables`")
                .hint("name them, like `tables: [Account]`; `alluvion discover` lists them"));
        }
        Ok(())
    }

    /// What to run in this destination. A sync that has been renamed takes over what is stored under its former name.
    /// Without `may_write`, it runs under the former name instead.
    pub fn spec_in(&self, destination: &mut dyn Destination, may_write: bool) -> Result<SyncSpec> {
        let Some((name, project)) = self.spec.name.as_ref().zip(self.input.project_syncs.as_ref()) else {
            return Ok(self.spec.clone());
        };
        while let Some(renamed) = alluvion_engine::find_renamed(&self.spec, project, destination)? {
            if !may_write {
                return Ok(SyncSpec { name: Some(renamed.former_name), ..self.spec.clone() });
            }
            renamed.store(name, destination)?;
            tracing::warn!(
                "the sync `{name}` continues with the tables of `{}`, which had the same source",
                renamed.former_name
            );
        }
        Ok(self.spec.clone())
    }

    /// Downcasts the source, for a caller that knows the connector.
    pub fn source_as<T: OpenSource>(&self) -> Option<&T> {
        (self.source.as_ref() as &dyn Any).downcast_ref()
    }

    pub fn is_one_stream(&self) -> bool {
        self.input.is_one_stream()
    }

    pub fn warning_after_run(&self) -> Option<&'static str> {
        self.source.warning_after_run()
    }

    /// Whether the sync also takes tables that are known only as they come.
    fn takes_unknown(&self) -> bool {
        self.listing == Listing::AsTheyCome && matches!(self.input.tables, Tables::All)
    }

    /// Adds or updates a stream's table that an earlier job loaded with this key.
    pub fn learn_of_stream(&mut self, name: &str, key: &[String]) -> Result<()> {
        let known = self.spec.tables.iter().position(|table| table.source.name == name);
        let settings = match known {
            Some(at) => self.settings[at].clone(),
            None if self.takes_unknown() => self.input.defaults.clone().sharing(&self.input.defaults)?,
            None => return Ok(()),
        };
        let Some(found) = self.source.select(name, &settings)? else { return Ok(()) };
        let table = resolve(&settings, SourceTable { key: key.to_vec(), ..found })?;
        match known {
            Some(at) => self.spec.tables[at] = table,
            None => {
                self.spec.tables.push(table);
                self.settings.push(settings);
            }
        }
        Ok(())
    }

    /// Keeps only some of the tables.
    pub fn retain(&mut self, mut keeps: impl FnMut(&Table) -> bool) {
        let both = std::mem::take(&mut self.spec.tables).into_iter().zip(std::mem::take(&mut self.settings));
        (self.spec.tables, self.settings) = both.filter(|(table, _)| keeps(table)).unzip();
    }

    /// Keeps these source tables. Tables that share a log are kept together, or the ones left out would need a new
    /// copy.
    pub fn narrow_to(&mut self, names: &[String]) {
        let is_chosen = |table: &Table| names.contains(&table.source.name);
        let takes_log =
            !self.is_one_stream() && self.spec.tables.iter().any(|table| is_chosen(table) && table.wants_log());
        self.retain(|table| is_chosen(table) || (takes_log && table.wants_log()));
    }

    /// A sentence for each entry of `tables` that applies to no table now.
    pub fn unmatched_rules(&self) -> Vec<String> {
        let offered = if self.input.rules.is_empty() { Vec::new() } else { self.source.discover().unwrap_or_default() };
        let unmatched = patterns::unmatched(&self.input.rules, &offered).into_iter();
        unmatched.map(|rule| format!("`{}` under `tables` matches no table of the source", rule.name)).collect()
    }

    /// All names by which these values of `--table` could choose among the tables.
    pub fn table_names(&self, values: &[String]) -> Vec<String> {
        let names = self.spec.tables.iter().flat_map(names_of).chain(self.matching(values));
        names.collect::<IndexSet<_>>().into_iter().collect()
    }

    /// The source tables that these names or globs choose.
    pub fn matching(&self, values: &[String]) -> Vec<String> {
        let is_chosen = |name: String| values.iter().any(|value| selects(value, &name));
        let chosen = self.spec.tables.iter().filter(|table| names_of(table).any(is_chosen));
        let mut chosen: Vec<String> = chosen.map(|table| table.source.name.clone()).collect();
        // A source that announces its tables while it runs may turn out to have any name.
        chosen.extend(values.iter().filter(|value| self.takes_unknown() && !is_glob(value)).cloned());
        chosen
    }

    /// Limits each table to this range of its cursor.
    pub fn read_only(&mut self, range: &Range) {
        for table in &mut self.spec.tables {
            table.range = Some(Range { fields: table.cursor.clone(), ..range.clone() });
        }
    }

    /// Leaves out the tables that the source lacks, and returns their errors.
    pub fn drop_missing(&mut self) -> Vec<Error> {
        let missing = std::mem::take(&mut self.missing);
        self.retain(|table| !missing.iter().any(|(name, _)| *name == table.source.name));
        missing.into_iter().map(|(_, failure)| failure).collect()
    }

    /// Gives the table with this index defaults for the settings that it has not been given.
    pub fn fall_back_on(&mut self, table: usize, defaults: &Settings) -> Result<()> {
        self.settings[table] = self.settings[table].over(defaults);
        let (earlier, settings) = (&self.spec.tables[table].source, &self.settings[table]);
        let found = self.source.select(&earlier.name, settings).ok().flatten().unwrap_or_else(|| earlier.clone());
        self.spec.tables[table] = resolve(settings, found)?;
        Ok(())
    }

    /// Why this table cannot be read, if that is known before the reading.
    pub fn fault_of(&self, table: &Table) -> Option<&Error> {
        self.missing.iter().find(|(name, _)| *name == table.source.name).map(|(_, failure)| failure)
    }

    /// The errors of all tables, if the source has none of them.
    pub fn all_tables_missing(&self) -> Option<Vec<Error>> {
        let errors: Option<Vec<Error>> = self.spec.tables.iter().map(|table| self.fault_of(table).cloned()).collect();
        errors.filter(|errors| !self.takes_unknown() && !errors.is_empty())
    }

    /// The tables and columns that the first records of the table with this index would make.
    pub fn preview(&self, table: usize, stop: &Stop) -> Result<Catalog> {
        alluvion_engine::preview(&self.spec.tables[table], self, stop).map_err(|error| self.blame(table, error))
    }

    /// Points an error of the table with this index at its line in the config, if the config is at fault.
    fn blame(&self, table: usize, error: Error) -> Error {
        if let Some(fault) = self.spec.tables.get(table).and_then(|table| self.fault_of(table)) {
            return fault.place.iter().fold(error, |error, place| place.blame(error));
        }
        match self.settings.get(table) {
            Some(settings) if error.class == Class::Config => settings.blame(error),
            _ => error,
        }
    }

    /// Like [`Self::blame`], for the engine's errors, which know their destination tables.
    pub fn blame_all(&self, errors: Vec<Error>, destination: &mut dyn Destination) -> Vec<Error> {
        if errors.is_empty() {
            return Vec::new();
        }
        let names = alluvion_engine::destination_names(&self.spec, destination).unwrap_or_default();
        let blame = |error: Error| match names.iter().position(|name| error.is_in_table(name)) {
            Some(table) => self.blame(table, error),
            None => error,
        };
        errors.into_iter().map(blame).collect()
    }
}

fn as_shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Source for Plan {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        self.source.discover()
    }

    fn find(&self, table: &Table) -> Result<()> {
        let Some(error) = self.fault_of(table) else { return Ok(()) };
        // The job stores this message in the destination, so remove the secrets.
        Err(error.clone().without_place().map_text(secrets::in_message))
    }

    fn renamed_columns(&self, table: &Table, position: &Position, stored: StoredRows<'_>) -> Result<Option<Renamed>> {
        self.source.renamed_columns(table, position, stored)
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        self.find(table).and_then(|()| self.source.read(table, position, output))
    }

    fn most_reads_at_once(&self) -> usize {
        self.source.most_reads_at_once()
    }

    fn close_spare_connections(&self) {
        self.source.close_spare_connections();
    }

    fn check(&self, tables: &[&Table], has_log: bool) -> Result<Vec<Error>> {
        self.check_choice()?;
        let found: Vec<&Table> = tables.iter().copied().filter(|table| self.fault_of(table).is_none()).collect();
        self.source.check(&found, has_log)
    }

    fn reopen(&self) -> Result<Option<Reopened>> {
        let plan = Self::new(self.spec.name.as_deref(), &self.input, &self.stop).map_err(Error::without_place)?;
        Ok(Some(Reopened { tables: plan.spec.tables.clone(), source: Box::new(plan) }))
    }

    fn log(&self) -> Option<&dyn Log> {
        self.source.log()
    }

    fn streams(&self) -> Option<&dyn Streams> {
        self.source.streams()
    }
}
