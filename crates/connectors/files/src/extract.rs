//! One table's extract: where it starts, what it may be relied on for, and where it ends.

use std::collections::HashSet;

use alluvion_core::{Doubt, Error, Extract, Extracted, FilePass, FileReport, Mode, Output, Position, Result, Table};

use crate::position::{self, Entry, Ledger};
use crate::read::Run;
use crate::store::{STANDARD_INPUT, StoredFile, Successor};
use crate::{FileOptions, Sheets, options};

/// What a location has for a table.
pub struct Selected {
    pub files: Vec<StoredFile>,
    /// The files of unknown kind that are passed over.
    pub unknown: Vec<String>,
    /// Set if the table has only these sheets, from the workbooks with these full paths.
    pub sheets: Option<Sheets>,
    pub workbooks: HashSet<String>,
    /// See [`crate::sink::Sink::loaded_sheets`].
    pub loaded_sheets: Vec<String>,
}

pub fn extract(
    selected: Selected,
    table: &Table,
    options: &FileOptions,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let Selected { mut files, unknown, sheets, workbooks, loaded_sheets } = selected;
    if !unknown.is_empty() {
        let more = if unknown.len() > 3 { format!(" and {} more", unknown.len() - 3) } else { String::new() };
        output.warn(format!(
            "passed over files of unknown kind: {}{more}; to load them, set `format` (--format)",
            unknown[..unknown.len().min(3)].join(", ")
        ));
    }
    let is_repair = output.file_pass() == FilePass::Repair;
    let is_standard_input = table.source.origin == STANDARD_INPUT;
    let earlier = position.or(output.earlier_position()).filter(|earlier| position::is_ours(earlier));
    let report = FileReport {
        are_known: table.source.is_named_by_files && are_known(&files, &Ledger::new(earlier)?),
        doubt: doubt_of_pipes(&files, table),
        correction: None,
    };
    // Rows appended from standard input must not make the table forget its files.
    let mut ledger = Ledger::new(position.or(earlier.filter(|_| is_standard_input && table.mode == Mode::Append)))?;
    let repaired = is_repair.then(|| Ledger::new(earlier)).transpose()?;
    let (readings, is_waiting) = (position::readings(earlier), files.is_empty() && options.may_be_empty);
    if is_waiting && position.is_none() {
        output.warn(format!("no file has arrived at {} yet", table.source.origin));
    }
    let loaded_until =
        table.resume_from.as_deref().filter(|_| output.takes_over() && table.extract == Extract::Incremental);
    if let Some(until) = loaded_until.map(|text| options::time("resume_from", text)).transpose()? {
        let is_loaded = |file: &StoredFile| file.modified.is_some_and(|time| time <= until);
        files.extract_if(.., |file| is_loaded(file)).for_each(|file| ledger.record(None, Entry::unread(&file)));
    }

    let is_retired = |entry: &Entry| {
        workbooks.contains(&entry.absolute) && entry.sheet.iter().zip(&sheets).any(|(own, wanted)| wanted.matches(own))
    };
    let mut run = Run {
        table,
        options,
        loaded_sheets: &loaded_sheets,
        output,
        ledger,
        readings,
        notes: Default::default(),
        report,
    };
    let outcome = run.read(&files, is_retired);
    drop(files);
    run.notes.tell(run.output);
    let outcome = outcome?;
    let is_all = outcome.is_reload || (position.is_none() && loaded_until.is_none() && !is_waiting);
    let ledger = repaired.map(|stored| stored.with_load_times_of(&run.ledger)).unwrap_or(run.ledger);
    let reached = (!is_standard_input || !run.readings.is_empty()).then(|| ledger.position(&run.readings));
    Ok(Extracted { position: reached, complete: is_all && outcome.are_whole })
}

/// Whether one of the files has been loaded before, at this path or before its whole project moved.
fn are_known(files: &[StoredFile], earlier: &Ledger) -> bool {
    let paths: HashSet<&String> = earlier.entries.iter().map(|entry| &entry.absolute).collect();
    let has_moved = |file: &StoredFile, entry: &Entry| {
        entry.path == file.shown && matches!(file.successor_at(&entry.absolute), Successor::Nothing)
    };
    files.iter().any(|file| paths.contains(&file.absolute()))
        || files.first().is_some_and(|file| earlier.entries.iter().any(|entry| has_moved(file, entry)))
}

/// A writer that has crashed ends its pipe just as one that is done.
fn doubt_of_pipes(files: &[StoredFile], table: &Table) -> Option<Doubt> {
    let is_said = |key: &str, word: &str| table.settings.get(key).is_some_and(|said| said == word);
    let pipe =
        files.iter().find(|file| !file.can_reopen() && !is_said("extract", "full") && !is_said("mode", "replace"))?;
    let hint = "if it has all rows, say so with --extract full; to add to the table, use --extract incremental";
    Some(Doubt::Piped(Error::conflict(format!("{} cannot show that it is whole", pipe.shown)).hint(hint)))
}
