//! One table's extract: the position that it starts from, whether it has all rows, and the position that it reaches.

use std::collections::HashSet;

use alluvion_core::text::first_of;
use alluvion_core::{
    Correction, Doubt, Error, Extract, Extracted, FilePass, FileReport, Output, Position, Result, Table,
};
use alluvion_tabular::grid::TableEvidence;

use super::Run;
use super::absent::Searched;
use super::position::{self, Entry, LoadedFiles};
use crate::client::{AtPath, STANDARD_INPUT, StoredFile};
use crate::formats::workbook::SheetUse;
use crate::{FileOptions, config};

/// What a location has for a table.
pub struct Selected {
    pub files: Vec<StoredFile>,
    /// The files of unknown kind that are skipped.
    pub unknown: Vec<String>,
    pub searched: Searched,
    /// The keys of the sheets that are tables of their own.
    pub other_sheets: Vec<String>,
}

pub fn extract(
    selected: Selected,
    table: &Table,
    options: &FileOptions,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let Selected { mut files, unknown, searched, other_sheets } = selected;
    if !unknown.is_empty() {
        let names = first_of(&unknown, 3);
        output.warn(format!("skipped files of unknown kind: {names}; to load them, set `format` (--format)"));
    }
    let is_repair = output.file_pass() == FilePass::Repair;
    let is_standard_input = table.source.origin == STANDARD_INPUT;
    let earlier = position.or(output.earlier_position()).filter(|earlier| position::is_ours(earlier));
    let stored = LoadedFiles::new(position.or(earlier))?;
    let is_ad_hoc = table.source.is_named_by_files;
    let are_known = is_ad_hoc && are_known(&files, &stored);
    let elsewhere = if is_ad_hoc { searched.elsewhere(&files, &stored.entries) } else { None };
    let other_file = elsewhere.map(|entry| entry.absolute.clone());
    let report = FileReport { are_known, other_file, doubt: doubt_of_pipes(&files, table), correction: None };
    let own_sheets = stored.entries.iter().filter(|entry| entry.default_sheet).filter_map(|entry| entry.sheet.clone());
    let sheets = SheetUse { own: own_sheets.collect(), others: other_sheets };
    // Rows appended from standard input must not make the table forget its files.
    let continues = position.is_some() || (is_standard_input && !table.replay_is_safe());
    let (mut loaded_files, repaired) =
        if continues { (stored, None) } else { (LoadedFiles::default(), is_repair.then_some(stored)) };
    // What earlier files have shown of their columns holds whether or not they are read again.
    let evidence = earlier.map(|earlier| TableEvidence::from_stored(&earlier["readings"])).unwrap_or_default();
    let is_waiting = files.is_empty() && options.may_be_empty;
    if is_waiting && position.is_none() {
        output.warn(format!("no file has arrived at {} yet", table.source.origin));
    }
    let loaded_until =
        table.resume_from.as_deref().filter(|_| output.takes_over() && table.extract == Extract::Incremental);
    if let Some(until) = loaded_until.map(|text| config::time("resume_from", text)).transpose()? {
        let is_loaded = |file: &StoredFile| file.modified.is_some_and(|time| time <= until);
        files.extract_if(.., |file| is_loaded(file)).for_each(|file| loaded_files.record(None, Entry::unread(&file)));
    }

    let (notes, progress) = Default::default();
    let mut run = Run { table, options, sheets, output, loaded_files, evidence, notes, report, progress, filter: None };
    let outcome = run.read(&files, &searched);
    drop(files);
    run.notes.tell(run.output);
    let are_whole = outcome?;
    let is_reload = matches!(run.report.correction, Some(Correction::Reload { .. }));
    let is_all = is_reload || (position.is_none() && loaded_until.is_none() && !is_waiting);
    let mut loaded_files =
        repaired.map(|stored| stored.with_load_times_of(&run.loaded_files)).unwrap_or(run.loaded_files);
    if run.output.file_pass() == FilePass::Compared {
        loaded_files.entries.iter_mut().for_each(|entry| entry.loaded_at.clear());
    }
    let reached = (!is_standard_input || !run.evidence.is_empty()).then(|| loaded_files.position(&run.evidence));
    Ok(Extracted { position: reached, complete: is_all && are_whole })
}

/// Whether one of the files has been loaded before, at this path or before its whole project moved.
fn are_known(files: &[StoredFile], earlier: &LoadedFiles) -> bool {
    let paths: HashSet<&String> = earlier.entries.iter().map(|entry| &entry.absolute).collect();
    let has_moved = |file: &StoredFile, entry: &Entry| {
        entry.path == file.shown && matches!(file.look_at(&entry.absolute), AtPath::Nothing)
    };
    files.iter().any(|file| paths.contains(&file.absolute()))
        || files.first().is_some_and(|file| earlier.entries.iter().any(|entry| has_moved(file, entry)))
}

/// A pipe cannot show that it is complete: a writer that crashes closes it just as one that finishes.
fn doubt_of_pipes(files: &[StoredFile], table: &Table) -> Option<Doubt> {
    let is_said = |key: &str, word: &str| table.settings.get(key).is_some_and(|said| said == word);
    let pipe =
        files.iter().find(|file| !file.can_reopen() && !is_said("extract", "full") && !is_said("mode", "replace"))?;
    let hint = "if it has all rows, say so with --extract full; to add to the table, use --extract incremental";
    Some(Doubt::Unproven(Error::conflict(format!("{} cannot show that it is whole", pipe.shown)).hint(hint)))
}
