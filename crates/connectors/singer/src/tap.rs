//! A Singer tap as a source. One run of it feeds all the sync's tables, and its state is kept with their rows.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use alluvion_core::{
    Block, ByteSize, Context, Declared, Delivery, Error, Extract, Extracted, Listing, OpenSource, Output, Position,
    Rejected, Result, Settings, Source, SourceConfig, SourceTable, Stop, StreamOutput, StreamRead, Streams, Table,
    Tables, Waiting, locked,
};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::catalog::{Catalog, Entry};
use crate::client::{PrivateFolder, Program, ProgramConfig};
use crate::config::{resolve_stream, with_defaults};
use crate::read::lines::{self, Lines, Next};
use crate::read::message::Parser;
use crate::read::receiver::{Receiver, Start, Versioned};
use crate::read::{Pump, Role};
use crate::{CatalogFlag, SingerOptions, state, stream_table, types};

const LARGEST_CATALOG: ByteSize = ByteSize::mib(256);

#[derive(Clone)]
pub struct TapConfig {
    pub program: Program,
    /// A file to use in place of discovery.
    pub catalog: Option<PathBuf>,
    pub discovers: bool,
    pub catalog_flag: CatalogFlag,
    /// A file with the state from which adopted tables continue.
    pub first_state: Option<PathBuf>,
}

pub struct Tap {
    config: TapConfig,
    stop: Stop,
    longest_line: ByteSize,
    /// Read once. It holds `None` if the tap has no catalog.
    catalog: OnceLock<Option<Catalog>>,
    /// The settings of each selected stream. A stream is resolved again as it begins, with the key that it names then.
    settings: HashMap<String, Settings>,
    /// For the other streams of a tap without a catalog, if the sync takes those.
    of_unknown: Option<Settings>,
    leftovers: Mutex<Leftovers>,
}

/// What the tap's runs have left behind.
#[derive(Default, Clone)]
pub struct Leftovers {
    /// The last state that was committed.
    pub state: Option<String>,
    /// An inline config that the tap has rewritten, as it may to keep a new token.
    pub config: Option<Value>,
}

impl SourceConfig for TapConfig {
    fn delivery(&self) -> Delivery {
        Delivery::OneStream
    }

    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        let table = SourceTable { key: vec!["its primary key".to_owned()], ..stream_table(name, String::new()) };
        Ok(with_defaults(table, settings))
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin.starts_with(self.program.name())
    }

    fn open(&self, defaults: &Settings, tables: &Tables, stop: &Stop) -> Result<Box<dyn OpenSource>> {
        let of_unknown = matches!(tables, Tables::All).then(|| defaults.clone().sharing(defaults)).transpose()?;
        Ok(Box::new(Tap {
            config: self.clone(),
            stop: stop.clone(),
            longest_line: defaults.max_record_size()?,
            catalog: OnceLock::new(),
            settings: HashMap::new(),
            of_unknown,
            leftovers: Mutex::default(),
        }))
    }
}

impl Tap {
    pub fn leftovers(&self) -> Leftovers {
        locked(&self.leftovers).clone()
    }

    /// Finds a stream by name. The schema may be omitted, and the case may differ, if only one stream matches.
    pub fn table(&self, name: &str) -> Result<Option<SourceTable>> {
        let tap = self.config.program.name();
        let Some(catalog) = self.catalog()? else { return Ok(Some(stream_table(name, format!("{tap} {name}")))) };
        match catalog.find(name).as_slice() {
            [] => Ok(None),
            [only] => Ok(Some(only.describe(tap))),
            several => {
                let names: Vec<&str> = several.iter().map(|entry| entry.id()).collect();
                Err(Error::config(format!("`{name}` fits several streams"))
                    .hint(format!("use one of: {}", names.join(", "))))
            }
        }
    }

    /// What the catalog declares of a stream's fields.
    pub fn declared(&self, table: &Table) -> Result<Declared> {
        let declare = |entry: Entry<'_>| types::declare(entry.schema(), &SingerOptions::default(), false);
        Ok(self.entry(&table.source.name)?.map_or(Declared::Any, declare))
    }

    fn entry(&self, name: &str) -> Result<Option<Entry<'_>>> {
        Ok(self.catalog()?.and_then(|catalog| catalog.find(name).first().copied()))
    }

    fn catalog(&self) -> Result<Option<&Catalog>> {
        if let Some(known) = self.catalog.get() {
            return Ok(known.as_ref());
        }
        let catalog = match &self.config.catalog {
            Some(path) => {
                let read = std::fs::read(path).map_err(Error::from).and_then(|json| Catalog::parse(&json));
                Some(read.map_err(|error| Error::config(error.description()).within(path.display()))?)
            }
            None if self.config.discovers => self.with_config(|_, arguments| self.run_discovery(arguments))?,
            None => None,
        };
        Ok(self.catalog.get_or_init(|| catalog).as_ref())
    }

    /// Gives the work a private folder and the arguments that name the config.
    fn with_config<T>(&self, work: impl FnOnce(&PrivateFolder, Vec<OsString>) -> Result<T>) -> Result<T> {
        let (private, mut program) = (PrivateFolder::new()?, self.config.program.clone());
        program.config = self.leftovers().config.map_or(program.config, ProgramConfig::Inline);
        let file = program.config_file(&private)?;
        let result = work(&private, vec!["--config".into(), file.clone().into()]);
        let now = std::fs::read(file).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        if matches!((&program.config, &now), (ProgramConfig::Inline(before), Some(now)) if before != now) {
            locked(&self.leftovers).config = now;
        }
        result
    }

    fn run_discovery(&self, mut arguments: Vec<OsString>) -> Result<Option<Catalog>> {
        let place = || format!("{} --discover", self.config.program.name());
        arguments.push("--discover".into());
        let mut process = self.config.program.start(&arguments, false, false)?;
        let (lines, mut json) = (Lines::start(process.take_output()?, LARGEST_CATALOG), Vec::new());
        let mut waiting = Waiting::start();
        loop {
            self.stop.check()?;
            match lines.next().within(place)? {
                // A tap that knows no discovery just starts to send.
                Next::Chunk(chunk)
                    if json.is_empty()
                        && lines::split(&chunk).next().is_some_and(|line| Parser::default().parse(line).is_ok()) =>
                {
                    return Ok(None);
                }
                Next::Chunk(_) if json.len() > LARGEST_CATALOG.as_usize() => {
                    return Err(Error::data(format!("the catalog is larger than {LARGEST_CATALOG}")).within(place()));
                }
                Next::Chunk(chunk) => json.extend(chunk),
                Next::Quiet => waiting.tell(place),
                Next::End => break,
            }
        }
        let hint = "check its `config`; for a tap without discovery, set `discover: false`";
        process
            .wait(&self.stop, 10)
            .map_err(|error| self.stop.check().err().unwrap_or(error.within("discovery").hint(hint)))?;
        (!json.trim_ascii().is_empty())
            .then(|| Catalog::parse(&json).map_err(|error| error.within(place()).hint(hint)))
            .transpose()
    }

    /// The state to start from, without the bookmarks that no longer hold.
    fn starting_state(&self, read: &StreamRead<'_>) -> Result<Option<String>> {
        let first = self.config.first_state.as_deref().filter(|_| read.state.is_none()).map(read_state).transpose()?;
        let mut names: Vec<&str> = read.anew.iter().map(String::as_str).collect();
        for name in read.anew {
            let is_its_alone =
                |alias: &&str| self.table(alias).is_ok_and(|table| table.is_some_and(|table| table.name == *name));
            names.extend(self.entry(name)?.into_iter().flat_map(Entry::aliases).filter(is_its_alone));
        }
        let state =
            read.state.or(first.as_deref()).filter(|state| !read.is_all_anew && !matches!(state.trim(), "" | "null"));
        Ok(state.map(|state| state::without(state, &names)))
    }

    /// Runs the tap. Without a `read`, it gets no state, and only the given tables are taken.
    fn run(&self, tables: &[Table], read: Option<&StreamRead<'_>>, output: &mut dyn Receiver) -> Result<()> {
        let state = read.map(|read| self.starting_state(read)).transpose()?.flatten();
        let (state, stored_state, only_these) = (state.as_deref(), read.and_then(|read| read.state), read.is_none());
        let (program, catalog) = (&self.config.program, self.catalog()?);
        self.with_config(|private, mut arguments| {
            if let Some(catalog) = catalog {
                let flag = if self.config.catalog_flag == CatalogFlag::Properties { "--properties" } else { "--catalog" };
                let has_default_method = matches!(&program.config, ProgramConfig::Inline(config) if config["default_replication_method"].is_string());
                arguments.extend([flag.into(), private.write("catalog.json", &catalog.select(tables, has_default_method))?.into()]);
            }
            // A tap that follows a log looks into this file to learn what it may forget.
            if let Some(state) = state.or(tables.iter().any(|table| table.extract == Extract::Log).then_some("{}")) {
                arguments.extend(["--state".into(), private.write("state.json", state)?.into()]);
            }
            let mut process = program.start(&arguments, false, true)?;
            let lines = Lines::start(process.take_output()?, self.longest_line);
            let run = Run { tap: self, private, state, stored_state, tables, only_these, has_catalog: catalog.is_some() };
            Pump::new(&run, output).run(&lines, |pump| {
                // The last line of its log may quote a record.
                let is_open = !tables.is_empty() && tables.iter().all(|table| table.selection.is_everything());
                process.wait(&self.stop, is_open.into())?;
                self.warn_of_absences(tables, pump)
            })
        })
    }

    fn warn_of_absences(&self, tables: &[Table], pump: &mut Pump<'_>) -> Result<()> {
        let (begun, tap) = (pump.begun(), self.config.program.name());
        let names = tables.iter().map(|table| table.source.name.as_str());
        let silent: Vec<&str> = names.filter(|name| !begun.iter().any(|own| own == name)).collect();
        if begun.is_empty() && !silent.is_empty() {
            let hint =
                "if it always does that, it may take its catalog with another flag: set `catalog_flag: properties`";
            let warning = format!("warning: {tap} has sent none of the selected streams; {hint}");
            (self.config.program.show_log)(&warning, true);
        } else if !silent.is_empty() {
            pump.output.warn(None, format!("{tap} has sent nothing for `{}`", silent.join("`, `")));
        }
        for (at, name) in begun.iter().enumerate() {
            let mut fields = self.entry(name)?.map(Entry::unsupported_fields).unwrap_or_default();
            fields
                .retain(|field| tables.iter().any(|table| table.source.name == *name && table.selection.keeps(field)));
            if !fields.is_empty() {
                pump.output
                    .warn(Some(at), format!("{tap} does not support `{}`, and leaves that out", fields.join("`, `")));
            }
        }
        Ok(())
    }
}

fn read_state(path: &Path) -> Result<String> {
    let json = std::fs::read_to_string(path).within(|| format!("cannot read the state {}", path.display()))?;
    let checked = serde_json::from_str::<IgnoredAny>(if json.trim().is_empty() { "{}" } else { &json });
    checked.map(|_| json).map_err(|error| Error::config(format!("the state {} is not JSON: {error}", path.display())))
}

impl Source for Tap {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let entries: Vec<Entry<'_>> = self.catalog()?.into_iter().flat_map(Catalog::entries).collect();
        let is_prepared = self.config.catalog.is_some() && entries.iter().any(|entry| entry.is_selected());
        let offered = entries.into_iter().filter(|entry| !is_prepared || entry.is_selected());
        Ok(offered.map(|entry| entry.describe(self.config.program.name())).collect())
    }

    fn read(&self, table: &Table, _: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let mut whole = Whole { output, has_begun: false };
        self.run(&[Table { extract: Extract::Full, ..table.clone() }], None, &mut whole)?;
        Ok(Extracted { position: None, complete: whole.has_begun })
    }

    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }
}

impl OpenSource for Tap {
    fn listing(&self, _: &Settings) -> Result<Listing> {
        Ok(if self.catalog()?.is_some() { Listing::Discovered } else { Listing::AsTheyCome })
    }

    fn connect(&self) -> Result<()> {
        self.catalog().map(drop)
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        let table = self.table(name)?;
        self.settings.extend(table.as_ref().map(|table| (table.name.clone(), settings.clone())));
        Ok(table.map(|table| with_defaults(table, settings)))
    }

    fn warning_after_run(&self) -> Option<&'static str> {
        let advice = "the tap has rewritten its config, as taps do to keep a new token; give `config` as a file's path to keep that";
        self.leftovers().config.map(|_| advice)
    }
}

impl Streams for Tap {
    fn is_resumable(&self) -> bool {
        true
    }

    fn read_all(&self, read: &StreamRead<'_>, output: &mut dyn StreamOutput) -> Result<()> {
        self.run(read.tables, Some(read), &mut Versioned::new(output, true))
    }
}

struct Run<'r> {
    tap: &'r Tap,
    private: &'r PrivateFolder,
    /// The state that the run has started from.
    state: Option<&'r str>,
    /// The stored state, before any bookmark was removed.
    stored_state: Option<&'r str>,
    tables: &'r [Table],
    only_these: bool,
    has_catalog: bool,
}

impl Run<'_> {
    fn names_of<'n>(&'n self, table: &'n Table) -> Vec<&'n str> {
        let entry = self.tap.entry(&table.source.name).ok().flatten();
        entry.map_or_else(|| vec![table.source.name.as_str()], Entry::aliases)
    }

    fn has_bookmark_in(&self, state: &str, table: &Table) -> bool {
        let names = self.names_of(table);
        state::is_underway(&state::bookmark(state, &names)) || state::has_nested_bookmark(state, &names)
    }

    fn may_cover(&self, state: &str, table: &Table) -> bool {
        let streams = || Vec::from_iter(self.tables.iter().flat_map(|table| self.names_of(table)));
        self.has_bookmark_in(state, table) || state::has_own_form(state, &streams())
    }
}

impl Role for Run<'_> {
    fn resolve(&self, stream: &str, key: &[String]) -> Result<Option<(Table, SingerOptions)>> {
        let mut source =
            self.tap.table(stream)?.unwrap_or_else(|| stream_table(stream, format!("{} {stream}", self.name())));
        if !key.is_empty() {
            source.key = key.to_vec();
        }
        let is_selected = self.tables.iter().any(|table| table.source.name == source.name);
        // A tap may send a table of the sync that this run has not asked for, and its state then moves past those records.
        let own = self.tap.settings.get(&source.name).filter(|_| is_selected || !self.only_these);
        let settings = own.or(self.tap.of_unknown.as_ref().filter(|_| !self.only_these && !self.has_catalog));
        settings.map(|settings| resolve_stream(source, settings)).transpose()
    }

    fn schema_unsent(&self, stream: &str) -> Result<Value> {
        Ok(self.tap.entry(stream)?.map_or(Value::Null, |entry| entry.schema().clone()))
    }

    fn is_target(&self) -> bool {
        false
    }

    fn has_bookmark(&self, table: &Table) -> bool {
        self.state.is_some_and(|state| state::is_underway(&state::bookmark(state, &self.names_of(table))))
    }

    fn start(&self, table: &Table) -> Start {
        let is_asked_for = self.tables.is_empty() || self.tables.iter().any(|own| own.source.name == table.source.name);
        let had_its_own = || self.stored_state.is_some_and(|stored| self.has_bookmark_in(stored, table));
        match self.state {
            Some(state) if self.may_cover(state, table) => Start::Resumed,
            Some(state) if state::has_any_bookmark(state) && !had_its_own() => Start::Unmarked,
            _ if is_asked_for => Start::Beginning,
            _ => Start::Unmarked,
        }
    }

    fn resumes(&self, state: &str, table: &Table) -> bool {
        table.extract == Extract::Log || !table.cursor.is_empty() || self.may_cover(state, table)
    }

    fn check_state(&self, state: &str, table: &Table) -> Result<()> {
        if table.masks.is_empty() {
            return Ok(());
        }
        let bookmark = state::bookmark(state, &self.names_of(table));
        let keys = bookmark.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let mut fields = keys.filter(|key| *key != "version").chain(bookmark["replication_key"].as_str());
        let Some(field) = fields.find(|field| table.is_masked(field)) else { return Ok(()) };
        let name = &table.source.name;
        Err(Error::config(format!("the tap's bookmark for {name} holds a value of the masked field `{field}`"))
            .hint("take the mask off it"))
    }

    fn committed(&self, state: &str) -> Result<()> {
        locked(&self.tap.leftovers).state = Some(state.to_owned());
        self.private.write("state.json", state).map(drop)
    }

    fn name(&self) -> &str {
        self.tap.config.program.name()
    }

    fn folder(&self) -> &Path {
        &self.tap.config.program.folder
    }
}

/// Takes one stream as a plain extract, of which nothing is committed.
struct Whole<'o> {
    output: &'o mut dyn Output,
    has_begun: bool,
}

impl Receiver for Whole<'_> {
    fn open(&mut self, _: Table, _: Start) -> Result<()> {
        self.has_begun = true;
        Ok(())
    }

    fn block(&mut self, _: usize, block: Block) -> Result<()> {
        self.output.block(block)
    }

    fn bad_record(&mut self, _: usize, record: Rejected) -> Result<()> {
        self.output.bad_record(record, None)
    }

    fn warn(&mut self, _: Option<usize>, message: String) {
        self.output.warn(message);
    }

    fn native_types(&self) -> Option<&'static str> {
        self.output.native_types()
    }

    fn stop(&self) -> &Stop {
        self.output.stop()
    }
}
