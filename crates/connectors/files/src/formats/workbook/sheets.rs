//! Which of a workbook's sheets are read.

use std::collections::HashSet;

use alluvion_core::{Error, Result};
use alluvion_tabular::grid::{self, FilteredRows, Shape};
use alluvion_tabular::{RowSink, setting};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Workbook;
use crate::formats::sink::Sink;
use crate::{FileOptions, kind};

/// A sheet's name, a glob, or a list of them. A name may contain commas, but no wildcards.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a sheet's name, a glob, or a list of them")]
pub enum Sheets {
    One(String),
    Several(Vec<String>),
}

/// The visible sheets that hold anything.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// The first sheet with a table, or else the first sheet. Its table is named after the file.
    pub first: Option<String>,
    pub other_tables: Vec<String>,
    pub notes: Vec<String>,
}

/// The sheets that feed a table with no `sheet` option, and those that have tables of their own. All are
/// [keys](sheet_key).
#[derive(Default)]
pub struct SheetUse {
    /// The sheets that the table has been loaded from.
    pub own: HashSet<String>,
    pub others: Vec<String>,
}

/// A sheet's name as it is compared: Excel itself ignores the case.
pub fn sheet_key(name: &str) -> String {
    name.trim().to_lowercase()
}

fn is_glob(wanted: &str) -> bool {
    wanted.contains(kind::WILDCARDS)
}

fn is_meant(wanted: &str, name: &str) -> bool {
    let (wanted, name) = (sheet_key(wanted), sheet_key(name));
    wanted == name || (is_glob(&wanted) && glob::Pattern::new(&wanted).is_ok_and(|pattern| pattern.matches(&name)))
}

impl Sheets {
    pub fn written(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Several(several) => several,
        }
    }

    /// The sheet's name, if the option names exactly one and needs no look at the workbook.
    pub fn plain_name(&self) -> Option<&str> {
        match self.written() {
            [name] if !is_glob(name) && !name.contains(',') => Some(name),
            _ => None,
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.written().iter().any(|wanted| is_meant(wanted, name) || wanted.split(',').any(|part| is_meant(part, name)))
    }
}

impl Workbook<'_> {
    /// The sheets to read from the sink's file.
    pub(super) fn choose(&self, options: &FileOptions, sink: &mut Sink<'_>) -> Result<Vec<usize>> {
        if let Some(sheet) = &sink.file.sheet {
            return self.find(sheet);
        }
        let names = match &options.sheet {
            Some(wanted) => self.matching(wanted)?,
            None => {
                let contents = self.contents(options)?;
                self.check_first(&contents, sink.sheets)?;
                let mut unread = contents.other_tables.clone();
                unread.retain(|sheet| !sink.sheets.others.contains(&sheet_key(sheet)));
                let hidden = self.sheets.iter().filter(|sheet| !sheet.is_visible && contents.first.is_none());
                unread.extend(contents.notes.into_iter().chain(hidden.map(|sheet| sheet.name.clone())));
                if !unread.is_empty() {
                    let message =
                        format!("skipped the sheets {}; `sheet` (--sheet) chooses what to load", quoted(&unread));
                    sink.note("sheets", None, message);
                }
                Vec::from_iter(contents.first)
            }
        };
        Ok(names.iter().filter_map(|name| self.sheets.iter().position(|sheet| sheet.name == *name)).collect())
    }

    /// Tabs are moved and emptied, and that must not send one sheet's rows into the table of another.
    fn check_first(&self, contents: &Contents, used: &mut SheetUse) -> Result<()> {
        let Some(first) = &contents.first else { return Ok(()) };
        // Many workbooks have an empty `Sheet1` that means nothing.
        let is_unused = |name: &String| name.ends_with('1') && !contents.other_tables.contains(name);
        let (key, mut sheets) = (sheet_key(first), self.sheets.iter());
        let usual = sheets.find(|sheet| used.own.contains(&sheet_key(&sheet.name)) && !is_unused(&sheet.name));
        let rival = match usual {
            _ if used.own.is_empty() || used.own.contains(&key) => None,
            Some(usual) => Some(format!("this table is loaded from {:?}", usual.name)),
            None => used.others.contains(&key).then(|| "that sheet has a table of its own".to_owned()),
        };
        used.own.insert(key);
        let Some(rival) = rival else { return Ok(()) };
        let hint = format!(
            "name the table's sheet, as in {}; to load a single workbook anew as it is now, use --full-refresh",
            setting("sheet", usual.map_or("NAME", |usual| &usual.name))
        );
        let message = format!("the first sheet with a table is {first:?}, but {rival}");
        Err(Error::conflict(message).hint(hint).within(&self.whole.file.shown))
    }

    /// The names of the selected sheets, in the workbook's order.
    pub fn matching(&self, wanted: &Sheets) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for written in wanted.written() {
            match self.find(written) {
                Err(_) if written.contains(',') => {
                    written.split(',').try_for_each(|part| self.find(part).map(|sheets| found.extend(sheets)))?;
                }
                sheets => found.extend(sheets?),
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found.into_iter().map(|at| self.sheets[at].name.clone()).collect())
    }

    /// Finds sheets by name or glob. A glob matches no hidden sheet.
    fn find(&self, wanted: &str) -> Result<Vec<usize>> {
        let sheets = &self.sheets;
        let is_it = |at: &usize| is_meant(wanted, &sheets[*at].name) && (sheets[*at].is_visible || !is_glob(wanted));
        Some(Vec::from_iter((0..sheets.len()).filter(is_it))).filter(|found| !found.is_empty()).ok_or_else(|| {
            let hint = format!("set `sheet` (--sheet) to some of {}", quoted(sheets.iter().map(|sheet| &sheet.name)));
            Error::data(format!("{} has no sheet {wanted:?}", self.whole.file.shown)).hint(hint).at_key("sheet")
        })
    }

    pub fn contents(&self, options: &FileOptions) -> Result<Contents> {
        const SAMPLE_ROWS: usize = 100;
        if let [only] = self.sheets.as_slice() {
            return Ok(Contents { first: only.is_visible.then(|| only.name.clone()), ..Contents::default() });
        }
        let (mut tables, mut lists, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for (at, sheet) in self.sheets.iter().enumerate().filter(|(_, sheet)| sheet.is_visible) {
            let sample = FilteredRows::new(&mut self.rows(at)?, &options.grid).sample(SAMPLE_ROWS)?;
            match grid::shape(&sample) {
                Shape::Empty => {}
                Shape::Table => tables.push(sheet.name.clone()),
                Shape::List => lists.push(sheet.name.clone()),
                Shape::Notes => notes.push(sheet.name.clone()),
            }
        }
        // A cover sheet may look like a list, so lists go last and do not get the file's name.
        tables.append(&mut lists);
        let leading = if tables.is_empty() { &mut notes } else { &mut tables };
        Ok(Contents { first: (!leading.is_empty()).then(|| leading.remove(0)), other_tables: tables, notes })
    }
}

fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
