//! A command as a source: a program that prints a table's records in one of the formats of files.

mod cursor;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use alluvion_core::{
    Delivery, Error, Extract, Extracted, Increments, Keys, Listing, Node, OpenSource, Output, Position, Result,
    Settings, Source, SourceConfig, SourceFactory, SourceTable, Stop, Table, Tables, process,
};
use alluvion_source_kit::{Bookmarks, CursorSpec};
use alluvion_tabular::GridOptions;
use alluvion_tabular::grid::TableEvidence;
use indexmap::IndexMap;
use serde_json::json;

use self::cursor::CursorFilter;
use crate::client::{Program, StoredFile};
use crate::formats::sink::RecordFilter;
use crate::read::Run;
use crate::{FileOptions, file_options};

/// The origin omits the program's path and arguments, which may change or hold a secret.
const ORIGIN: &str = "a command";
const NAME: &str = "command";

pub const COMMAND: SourceFactory = SourceFactory {
    names: &[NAME],
    claims: |_| false,
    keys: || {
        let command = json!({"description": "The executable and its arguments.", "type": ["array", "string"]});
        Keys::default().with("command", command).requiring(&["command"]).with_table_defaults(table_keys().names())
    },
    table_keys,
    configure,
};

fn table_keys() -> Keys {
    let mut keys = Keys::of::<FileOptions>();
    keys.properties.retain(|key, _| ["format", "compression", "records"].contains(&key.as_str()));
    keys.and(Keys::of::<GridOptions>())
}

#[derive(Clone)]
struct CommandSource {
    program: Program,
    tables: IndexMap<String, FileOptions>,
}

fn configure(node: &Node, base: &Path) -> Result<Box<dyn SourceConfig>> {
    let (words, folder) = (process::words_in(node, "[python, export.py]")?, base.to_owned());
    let program = Program { words, folder, node: node.clone(), variables: Vec::new(), failure: OnceLock::new() };
    Ok(Box::new(CommandSource { program, tables: IndexMap::new() }))
}

fn describe(name: &str) -> SourceTable {
    SourceTable { name: name.into(), origin: ORIGIN.into(), increments: Increments::ByCursor, ..SourceTable::default() }
}

impl SourceConfig for CommandSource {
    fn delivery(&self) -> Delivery {
        Delivery::ByTable
    }

    fn assumed_table(&self, name: &str, settings: &Settings) -> Result<SourceTable> {
        file_options(settings).map(|_| describe(name))
    }

    fn names_tables(&self) -> bool {
        false
    }

    fn is_origin_of(&self, origin: &str) -> bool {
        origin == ORIGIN
    }

    fn open(&self, _: &Settings, _: &Tables, _: &Stop) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(self.clone()))
    }
}

impl OpenSource for CommandSource {
    fn listing(&self, _: &Settings) -> Result<Listing> {
        Ok(Listing::One)
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        self.tables.insert(name.to_owned(), file_options(settings)?);
        Ok(Some(describe(name)))
    }
}

impl Source for CommandSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        if self.tables.is_empty() {
            return Err(Error::config("a command's table needs a name").hint("give it one with `table` (--table)"));
        }
        Ok(self.tables.keys().map(|name| describe(name)).collect())
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        // A position left by the file source is not a bookmark.
        let earlier = output.earlier_position().cloned();
        let position = position.filter(|position| position.get("label").is_some());
        let spec = CursorSpec {
            table,
            source: NAME.to_owned(),
            cursor: table.cursor.first().cloned().unwrap_or_default(),
            start: None,
            lookback: table.lookback,
            format: None,
        };
        let bookmarks = Bookmarks::new(spec, position, output)?;
        let mut filter = CursorFilter::new(table, &bookmarks, earlier.as_ref())?;
        let mut variables = vec![("ALLUVION_TABLE", Some(table.source.name.clone()))];
        variables.extend(CursorFilter::variables(filter.as_ref()));
        let program = Arc::new(Program { variables, ..self.program.clone() });

        let options =
            FileOptions { partitions: Some(false), ..self.tables.get(&table.source.name).cloned().unwrap_or_default() };
        let evidence =
            earlier.as_ref().map(|earlier| TableEvidence::from_stored(&earlier["readings"])).unwrap_or_default();
        let (sheets, loaded_files, notes, report, progress) = Default::default();
        let lent = filter.as_mut().map(|filter| filter as &mut dyn RecordFilter);
        let mut run = Run {
            table,
            options: &options,
            sheets,
            output,
            loaded_files,
            evidence,
            notes,
            report,
            progress,
            filter: lent,
        };
        let loaded = run.load_file(&StoredFile::output_of(Arc::clone(&program)));
        run.notes.tell(run.output);
        let (_, cut_at) = loaded.map_err(|error| program.failure.get().cloned().unwrap_or(error))?;
        let (evidence, is_whole) = (run.evidence.stored(), cut_at.is_none());

        // Without a cursor, nothing tells an incremental program that all rows are wanted.
        let is_asked_for_all = bookmarks.is_whole && (table.extract == Extract::Full || filter.is_some());
        let complete = is_whole && is_asked_for_all && table.range.is_none();
        let kind = filter.map(|filter| filter.finish(&bookmarks, is_whole, output)).transpose()?;
        let mut position = match table.extract {
            Extract::Incremental => kind.map(|kind| cursor::position(bookmarks.finish(is_whole), kind)),
            // An appended table keeps its bookmark through a full extract, or the next incremental one would add all again.
            _ => earlier.filter(|earlier| earlier.is_object() && !table.replay_is_safe()),
        };
        if !evidence.is_empty() {
            position.get_or_insert_default()["readings"] = evidence.into();
        }
        Ok(Extracted { position, complete })
    }
}
