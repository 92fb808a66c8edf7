//! The tables of workbooks: each sheet after the first is one of its own, unless `sheet` gathers some into one.

use std::collections::HashMap;

use alluvion_core::{RecordLimits, Result, Stop};

use crate::client::StoredFile;
use crate::formats::content::Content;
use crate::formats::whole::Whole;
use crate::formats::workbook::{Contents, Workbook, sheet_key};
use crate::{FileOptions, Format, Sheets};

/// What has been seen of each workbook, by its path and stamp, so that it is not opened once for each sheet.
#[derive(Debug, Default)]
pub struct Seen(HashMap<(String, String), Contents>);

pub fn is_workbook(file: &StoredFile, options: &FileOptions) -> bool {
    file.can_reopen() && options.format_of(file).is_some_and(Format::is_workbook)
}

fn look<T>(
    file: &StoredFile,
    options: &FileOptions,
    stop: &Stop,
    at: impl FnOnce(&Workbook<'_>) -> Result<T>,
) -> Result<T> {
    let whole = Whole::unread(file, &mut Content::open(file, options.compression, stop)?)?;
    at(&Workbook::open(&whole, RecordLimits::USUAL_SIZE)?)
}

pub fn contents(file: &StoredFile, options: &FileOptions, stop: &Stop) -> Result<Contents> {
    look(file, options, stop, |book| book.contents(options))
}

impl Seen {
    fn contents(&mut self, file: &StoredFile, options: &FileOptions, stop: &Stop) -> Result<Contents> {
        let key = file.stamp.clone().map(|stamp| (file.shown.clone(), stamp));
        if let Some(known) = key.as_ref().and_then(|key| self.0.get(key)) {
            return Ok(known.clone());
        }
        let found = contents(file, options, stop)?;
        self.0.extend(key.map(|key| (key, found.clone())));
        Ok(found)
    }

    /// The first sheet of a table's first file, and the sheets of all that are tables of their own. A damaged workbook fails
    /// when its first table is read.
    pub fn sheets(
        &mut self,
        files: &[StoredFile],
        options: &FileOptions,
        stop: &Stop,
    ) -> (Option<String>, Vec<String>) {
        let (mut first, mut others) = (None, indexmap::IndexMap::new());
        for file in files.iter().filter(|file| options.sheet.is_none() && is_workbook(file, options)) {
            let contents = self.contents(file, options, stop).unwrap_or_default();
            first = first.or(contents.first);
            for sheet in contents.other_tables {
                others.entry(sheet_key(&sheet)).or_insert(sheet);
            }
        }
        (first, others.into_values().collect())
    }

    /// Those of the files that feed the table of this sheet.
    pub fn with_sheet(
        &mut self,
        files: Vec<StoredFile>,
        sheet: &str,
        options: &FileOptions,
        stop: &Stop,
    ) -> Result<Vec<StoredFile>> {
        let mut found = Vec::new();
        for file in files.into_iter().filter(|file| is_workbook(file, options)) {
            let own = self
                .contents(&file, options, stop)?
                .other_tables
                .into_iter()
                .find(|own| sheet_key(own) == sheet_key(sheet));
            found.extend(own.map(|own| file.with_sheet(Some(own))));
        }
        Ok(found)
    }
}

/// Each workbook once for each of its sheets that `wanted` names, so that each is loaded once, whatever else is named later.
pub fn by_sheet(
    files: Vec<StoredFile>,
    wanted: &Sheets,
    options: &FileOptions,
    stop: &Stop,
) -> Result<Vec<StoredFile>> {
    let mut found = Vec::new();
    for file in files {
        let sheets = match wanted.plain_name() {
            Some(name) => vec![Some(name.to_owned())],
            None if is_workbook(&file, options) => {
                look(&file, options, stop, |book| book.matching(wanted))?.into_iter().map(Some).collect()
            }
            None => vec![None],
        };
        found.extend(sheets.into_iter().map(|sheet| file.with_sheet(sheet)));
    }
    Ok(found)
}
