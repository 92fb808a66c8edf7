//! The tables of workbooks: each sheet after the first is one of its own, unless `sheet` gathers some into one.

use alluvion_core::{Naming, Result, Stop, locked};
use indexmap::IndexMap;

use super::{FileSource, Memory, SheetTable};
use crate::client::StoredFile;
use crate::formats::workbook::{Contents, contents_of, sheet_key, with_workbook};
use crate::{FileOptions, Format};

pub fn is_workbook(file: &StoredFile, options: &FileOptions) -> bool {
    file.can_reopen() && options.format_of(file).is_some_and(Format::is_workbook)
}

impl Memory {
    fn contents(&mut self, file: &StoredFile, options: &FileOptions, stop: &Stop) -> Result<Contents> {
        let key = file.stamp.clone().map(|stamp| (file.shown.clone(), stamp));
        if let Some(known) = key.as_ref().and_then(|key| self.workbooks.get(key)) {
            return Ok(known.clone());
        }
        let found = contents_of(file, options, stop)?;
        self.workbooks.extend(key.map(|key| (key, found.clone())));
        Ok(found)
    }
}

impl FileSource {
    /// Names a table for each further sheet in the files of the table `first`.
    pub(super) fn offer_sheets(&self, first: &str, files: &[StoredFile]) -> Vec<String> {
        let mut memory = locked(&self.memory);
        let (mut own, mut others) = (None, IndexMap::new());
        for file in files.iter().filter(|file| self.defaults.sheet.is_none() && is_workbook(file, &self.defaults)) {
            // A damaged workbook fails when its first table is read.
            let contents = memory.contents(file, &self.defaults, &self.stop).unwrap_or_default();
            own = own.or(contents.first);
            for sheet in contents.other_tables {
                others.entry(sheet_key(&sheet)).or_insert(sheet);
            }
        }
        memory.first_sheets.extend(own.map(|own| (first.to_owned(), own)));
        let mut names = Vec::new();
        for sheet in others.into_values() {
            let name = format!("{first}_{sheet}");
            let is_taken = memory.stems.keys().any(|stem| Naming::Snake.apply(stem) == Naming::Snake.apply(&name));
            let name = if is_taken { name + "_sheet" } else { name };
            memory.sheet_tables.insert(name.clone(), SheetTable { first: first.to_owned(), sheet });
            names.push(name);
        }
        names
    }

    /// Keeps the workbooks that have this sheet.
    pub(super) fn with_sheet(
        &self,
        files: Vec<StoredFile>,
        sheet: &str,
        options: &FileOptions,
    ) -> Result<Vec<StoredFile>> {
        let (mut memory, mut found) = (locked(&self.memory), Vec::new());
        for file in files.into_iter().filter(|file| is_workbook(file, options)) {
            let sheets = memory.contents(&file, options, &self.stop)?.other_tables;
            let own = sheets.into_iter().find(|own| sheet_key(own) == sheet_key(sheet));
            found.extend(own.map(|own| file.with_sheet(Some(own))));
        }
        Ok(found)
    }

    /// Lists each workbook once for every sheet that `sheet` selects. Tracking sheets separately loads each only once,
    /// even if the option changes later.
    pub(super) fn split_by_sheet(&self, files: Vec<StoredFile>, options: &FileOptions) -> Result<Vec<StoredFile>> {
        let Some(wanted) = &options.sheet else { return Ok(files) };
        let mut found = Vec::new();
        for file in files {
            match wanted.plain_name() {
                Some(name) => found.push(file.with_sheet(Some(name.to_owned()))),
                None if is_workbook(&file, options) => {
                    let sheets = with_workbook(&file, options, &self.stop, |book| book.matching(wanted))?;
                    found.extend(sheets.into_iter().map(|sheet| file.with_sheet(Some(sheet))));
                }
                None => found.push(file.with_sheet(None)),
            }
        }
        Ok(found)
    }
}
