//! Which tables a location offers, and which files feed each of them.

pub mod sheets;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use alluvion_core::{
    Error, Extract, Extracted, Increments, Listing, Naming, OpenSource, Output, Position, Result, Settings, Source,
    SourceTable, Stop, Table, locked,
};
use alluvion_object_store::{StoreOptions, split_url};

use crate::client::{Location, STANDARD_INPUT, StoredFile};
use crate::formats::workbook::{Contents, sheet_key};
use crate::read::absent::Searched;
use crate::read::extract::{self, Selected};
use crate::{FileOptions, kind, partitions};

#[derive(Debug)]
pub struct FileSource {
    /// `None` is standard input.
    location: Option<Location>,
    defaults: FileOptions,
    tables: HashMap<String, FileOptions>,
    memory: Mutex<Memory>,
    stop: Stop,
    /// True if the user has named no table.
    pub(crate) names_its_tables: bool,
}

#[derive(Debug, Default)]
struct Memory {
    /// A folder's files by table, so that it is not walked once for each. A read takes its files out, so another read of
    /// that table sees the folder afresh.
    stems: BTreeMap<String, Vec<StoredFile>>,
    /// The tables offered for workbooks' additional sheets, by name.
    sheet_tables: BTreeMap<String, SheetTable>,
    /// For each table named after its file: the sheet that it is read from.
    first_sheets: HashMap<String, String>,
    /// By path and stamp, so that a workbook is not opened once for each sheet.
    workbooks: HashMap<(String, String), Contents>,
    has_warned_of_unknown: bool,
    /// The pipes that have been read. Read again, they would look like empty files.
    drained: HashSet<String>,
}

#[derive(Debug, Clone)]
struct SheetTable {
    /// The table of the same workbooks' first sheet.
    first: String,
    sheet: String,
}

impl FileSource {
    /// `-` is standard input; a relative location is relative to `base`.
    pub fn new(location: &str, base: &Path, defaults: FileOptions) -> Result<Self> {
        Self::in_store(location, base, defaults, &StoreOptions::default(), &Stop::default())
    }

    /// Like [`Self::new`], with the options of an object store.
    pub fn in_store(
        location: &str,
        base: &Path,
        defaults: FileOptions,
        store: &StoreOptions,
        stop: &Stop,
    ) -> Result<Self> {
        defaults.check()?;
        let path = location.strip_prefix("file://").unwrap_or(location);
        if path.is_empty() || (path.contains("://") && split_url(path).is_none()) {
            let hint = "give the path of a file, a folder or a glob, or - for standard input";
            return Err(Error::config("the source is not a local path").hint(hint).at_key("source"));
        }
        let location = (location != "-").then(|| Location::new(path, base, store, stop)).transpose()?;
        let source = Self {
            location,
            defaults,
            tables: HashMap::new(),
            memory: Mutex::default(),
            stop: stop.clone(),
            names_its_tables: false,
        };
        source.location_of(&source.defaults)?;
        Ok(source)
    }

    /// Whether the source is one file, a glob or standard input.
    pub fn is_single_table(&self) -> bool {
        self.folder_of_stems(&self.defaults).is_none()
    }

    /// Registers a table with its options. In a folder, a table without a `path` is named by its files' stem.
    pub fn table(&mut self, name: &str, options: FileOptions) -> Result<SourceTable> {
        options.check()?;
        let is_stem = || locked(&self.memory).stems.get(name).is_some_and(|files| has_data(files, &options));
        let is_offered = || is_stem() || self.sheet_table(name).is_some();
        let may_be_offered = name.contains('_') || !self.is_single_table();
        if !options.selects_files() && may_be_offered && !is_offered() {
            // Ignore an error here: it matters only if the table turns out to have no files.
            drop(self.discover());
        }
        match self.folder_of_stems(&options) {
            Some(folder) if !is_offered() && !options.may_be_empty => return Err(self.unknown_table(name, folder)),
            Some(_) => {}
            None => self.location_of(&options)?.map_or(Ok(()), |location| files_at(&location, &options).map(drop))?,
        }
        let table = self.describe(name, &options)?;
        self.tables.insert(name.to_owned(), options);
        Ok(table)
    }

    fn folder_of_stems(&self, options: &FileOptions) -> Option<&Location> {
        self.location.as_ref().filter(|location| !options.selects_files() && location.is_folder())
    }

    fn location_of(&self, options: &FileOptions) -> Result<Option<Location>> {
        match (&self.location, &options.path) {
            (Some(location), Some(path)) => Ok(Some(location.join(path))),
            (location, None) => Ok(location.clone()),
            (None, Some(_)) => Err(Error::config("`path` (--path) does not apply to standard input")
                .hint("remove it, or make a folder the source")
                .at_key("path")),
        }
    }

    fn describe(&self, name: &str, options: &FileOptions) -> Result<SourceTable> {
        let (of_sheet, folder) = (self.sheet_table_of(name, options), self.folder_of_stems(options));
        let stem = of_sheet.as_ref().map_or(name, |table| &table.first);
        let mut origin = match folder {
            Some(folder) => format!("{}/**/{stem}.*", folder.absolute().trim_end_matches('/')),
            None => self.location_of(options)?.map_or(STANDARD_INPUT.into(), |location| location.absolute()),
        };
        origin.extend(options.pattern.iter().map(|pattern| format!(" pattern {pattern:?}")));
        origin.extend(of_sheet.as_ref().map(|table| format!(" sheet {:?}", table.sheet)));
        let is_default = options.sheet.is_none() && options.path.is_none();
        let first = locked(&self.memory).first_sheets.get(name).filter(|_| is_default).cloned();
        Ok(SourceTable {
            name: name.to_owned(),
            origin,
            increments: Increments::ByFile,
            sheet: of_sheet.map(|table| table.sheet).or(first),
            is_named_by_files: folder.is_some() || self.names_its_tables,
            ..SourceTable::default()
        })
    }

    /// A sheet's table may also be named in snake case, as in the destination.
    fn sheet_table(&self, name: &str) -> Option<SheetTable> {
        let memory = locked(&self.memory);
        let alike =
            || memory.sheet_tables.iter().find(|(own, _)| Naming::Snake.apply(own) == name).map(|(_, table)| table);
        memory.sheet_tables.get(name).or_else(alike).filter(|_| !memory.stems.contains_key(name)).cloned()
    }

    fn sheet_table_of(&self, name: &str, options: &FileOptions) -> Option<SheetTable> {
        self.sheet_table(name).filter(|_| !options.selects_files() && options.sheet.is_none())
    }

    /// The name of a single source's table: the one that all its files share, or else its folder's.
    fn own_name(&self, files: &[StoredFile]) -> String {
        let Ok(Some(location)) = self.location_of(&self.defaults) else { return "stdin".to_owned() };
        let is_one_file = !location.is_glob() && !location.is_folder();
        let mut names = files
            .iter()
            .map(|file| if is_one_file { Some(kind::stem(&file.name)) } else { partitions::table_of(file) });
        let shared = names.next().flatten().filter(|first| names.all(|name| name == Some(first)));
        shared.map(str::to_owned).or_else(|| location.folder_name()).unwrap_or_else(|| "files".to_owned())
    }

    fn list_stems(&self, folder: &Location) -> Result<()> {
        let own = folder.folder_name().unwrap_or_else(|| "files".to_owned());
        let mut stems = BTreeMap::<_, Vec<_>>::new();
        for file in folder.list()? {
            stems.entry(partitions::table_of(&file).unwrap_or(&own).to_owned()).or_default().push(file);
        }
        locked(&self.memory).stems = stems;
        Ok(())
    }

    fn stems_with_data(&self) -> Vec<String> {
        let memory = locked(&self.memory);
        memory.stems.iter().filter(|(_, files)| has_data(files, &self.defaults)).map(|(stem, _)| stem.clone()).collect()
    }

    fn unknown_table(&self, name: &str, folder: &Location) -> Error {
        let mut stems = self.stems_with_data();
        stems.extend(locked(&self.memory).sheet_tables.keys().cloned());
        stems.sort_by_cached_key(|stem| strsim::damerau_levenshtein(&stem.to_lowercase(), &name.to_lowercase()));
        let nearest = match &stems[..stems.len().min(3)] {
            [] => String::new(),
            nearest => format!("the nearest names are `{}`; or ", nearest.join("`, `")),
        };
        Error::config(format!("the folder {} has no data file named `{name}`", folder.shown()))
            .hint(format!("{nearest}give the table a `path` (--path)"))
            .at_key("tables")
    }

    /// A table's files, and the names of those of unknown kind that are skipped.
    fn files_of(&self, name: &str, options: &FileOptions) -> Result<(Vec<StoredFile>, Vec<String>)> {
        let Some(folder) = self.folder_of_stems(options) else {
            return match self.location_of(options)? {
                Some(location) => files_at(&location, options),
                None => Ok((vec![StoredFile::standard_input()], Vec::new())),
            };
        };
        if !locked(&self.memory).stems.contains_key(name) {
            self.list_stems(folder)?;
        }
        let mut memory = locked(&self.memory);
        let mut unknown = Vec::new();
        if !std::mem::replace(&mut memory.has_warned_of_unknown, true) {
            for (stem, files) in &memory.stems {
                let options = self.tables.get(stem).unwrap_or(&self.defaults);
                unknown.extend(files.iter().filter(|file| !is_data(file, options)).map(|file| file.shown.clone()));
            }
        }
        let mut files = memory.stems.remove(name).unwrap_or_default();
        files.retain(|file| is_data(file, options));
        if files.is_empty() && !options.may_be_empty {
            return Err(folder.join(&format!("{name}.*")).no_match());
        }
        check_one_schema(&files)?;
        Ok((files, unknown))
    }
}

impl OpenSource for FileSource {
    fn listing(&self, _: &Settings) -> Result<Listing> {
        Ok(if self.is_single_table() { Listing::One } else { Listing::Discovered })
    }

    /// The tables of a [single](Self::is_single_table) source that the user has named: that name, and one table for
    /// each further sheet. If the name is that of a sheet's table, only that table.
    fn tables_named(&self, name: &str) -> Vec<String> {
        let files = self.files_of(name, &self.defaults).map(|(files, _)| files).unwrap_or_default();
        self.offer_sheets(&self.own_name(&files), &files);
        if self.sheet_table(name).is_some() {
            return vec![name.to_owned()];
        }
        locked(&self.memory).sheet_tables.clear();
        [name.to_owned()].into_iter().chain(self.offer_sheets(name, &files)).collect()
    }

    fn select(&mut self, name: &str, settings: &Settings) -> Result<Option<SourceTable>> {
        self.table(name, crate::file_options(settings)?).map(Some)
    }
}

impl Source for FileSource {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        let mut names;
        if let Some(folder) = self.folder_of_stems(&self.defaults) {
            self.list_stems(folder)?;
            names = self.stems_with_data();
            if names.is_empty() && !self.defaults.may_be_empty {
                return Err(folder.no_match());
            }
            for stem in names.clone() {
                let is_workbook = |file: &&StoredFile| sheets::is_workbook(file, &self.defaults);
                let workbooks: Vec<StoredFile> =
                    locked(&self.memory).stems[&stem].iter().filter(is_workbook).cloned().collect();
                names.extend(self.offer_sheets(&stem, &workbooks));
            }
        } else {
            let (files, _) = self.files_of("", &self.defaults)?;
            names = vec![self.own_name(&files)];
            names.extend(self.offer_sheets(&names[0], &files));
        }
        names.iter().map(|name| self.describe(name, &self.defaults)).collect()
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let name = &table.source.name;
        let options = self.tables.get(name).unwrap_or(&self.defaults);
        let options = &FileOptions {
            may_be_empty: options.may_be_empty && table.extract == Extract::Incremental,
            ..options.clone()
        };
        let of_sheet = self.sheet_table_of(name, options);
        let (mut files, unknown) = self.files_of(of_sheet.as_ref().map_or(name, |table| &table.first), options)?;
        for file in files.iter().filter(|file| !file.can_reopen()) {
            if !locked(&self.memory).drained.insert(file.absolute()) {
                let hint = "save it to a file, and sync that";
                return Err(Error::system(format!("{} cannot be read a second time", file.shown)).hint(hint));
            }
        }
        if let Some(lake) = files.iter().find_map(|file| file.lake.as_ref()) {
            return Err(Error::data(format!(
                "{} is {} table, whose files also hold rows that have been removed",
                lake.folder, lake.format
            ))
            .hint("export the table's present rows with a tool that reads its log, and sync that export; Iceberg can also be read through its catalog, with `type: iceberg`"));
        }
        let (_, after) = options.filter()?;
        files.retain(|file| after.is_none() || file.modified.is_none() || file.modified > after);
        files.sort_by(|a, b| in_natural_order(&a.shown).cmp(in_natural_order(&b.shown)));
        if options.oldest_first == Some(true) {
            files.sort_by_key(|file| file.modified);
        }

        let sheets =
            of_sheet.as_ref().map(|table| crate::Sheets::One(table.sheet.clone())).or_else(|| options.sheet.clone());
        let workbooks = files.iter().filter(|file| sheets.is_some() && sheets::is_workbook(file, options));
        let workbooks = workbooks.map(StoredFile::absolute).collect();
        let files = match &of_sheet {
            Some(table) => self.with_sheet(files, &table.sheet, options)?,
            None => self.split_by_sheet(files, options)?,
        };
        let of_siblings = self.tables.iter().filter_map(|(other, options)| self.sheet_table_of(other, options));
        let other_sheets =
            of_siblings.filter(|other| other.first == *name).map(|other| sheet_key(&other.sheet)).collect();
        let searched = Searched { location: self.location_of(options)?, sheets, workbooks };
        extract::extract(Selected { files, unknown, searched, other_sheets }, table, options, position, output)
    }
}

/// Refuses same-named files that Alluvion wrote into two folders, since those are tables of two schemas.
fn check_one_schema(files: &[StoredFile]) -> Result<()> {
    let own = files.iter().filter(|file| kind::is_our_part(&file.name));
    let mut folders = own.filter_map(|file| file.shown.strip_suffix(&file.name));
    match folders.next().and_then(|first| Some((first, folders.find(|other| *other != first)?))) {
        Some((first, other)) => Err(Error::config(format!("{first} and {other} hold two tables of one name"))
            .hint("make one schema's folder the source, or give the table a `path` (--path)")),
        None => Ok(()),
    }
}

fn is_data(file: &StoredFile, options: &FileOptions) -> bool {
    options.format.is_some()
        || kind::format_of(&file.name).is_some()
        || file.lake.is_some()
        || (!file.name.contains('.') && partitions::is_part(&file.shown))
}

fn has_data(files: &[StoredFile], options: &FileOptions) -> bool {
    files.iter().any(|file| is_data(file, options))
}

fn files_at(location: &Location, options: &FileOptions) -> Result<(Vec<StoredFile>, Vec<String>)> {
    let (mut files, (pattern, _)) = (location.list()?, options.filter()?);
    let may_be_empty = options.may_be_empty && location.can_fill();
    if let Some(pattern) = pattern {
        files.retain(|file| pattern.is_match(file.bucket_and_key().1).unwrap_or(false));
        let none = Error::system(format!("no file in {} matches `pattern`", location.shown()))
            .hint("check the path and the pattern");
        return if files.is_empty() && !may_be_empty { Err(none) } else { Ok((files, Vec::new())) };
    }
    // A named file, or `*.txt`, is wanted whatever its ending; a folder or `*` also takes in what is not data.
    let is_open_ended = location.is_glob() && location.shown().ends_with('*') && has_data(&files, options);
    let takes_all = !location.is_folder() && !is_open_ended;
    let is_in_zips = kind::is_zip(&location.shown());
    let is_wanted = |file: &StoredFile| (takes_all && !is_in_zips) || is_data(file, options);
    let unknown = files.extract_if(.., |file| !is_wanted(file)).map(|file| file.shown).collect();
    if files.is_empty() && !may_be_empty {
        return Err(location.no_match());
    }
    Ok((files, unknown))
}

/// A path's key for sorting. Numbers count by their value, so `export_10` comes after `export_9`, and its records win.
fn in_natural_order(path: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    path.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| match run[0] {
        b'0'..=b'9' => {
            let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            (b'0', digits.len(), digits)
        }
        // A folder comes before a longer name that starts with its own.
        b'/' => (0, 0, run),
        other => (other, 0, run),
    })
}
