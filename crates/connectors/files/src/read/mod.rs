//! Reads what is new in a table's files, one after the other, and notes it in the list of loaded files.

pub mod absent;
pub mod changes;
pub mod corrections;
pub mod extract;
pub mod file;
pub mod position;
pub mod recognise;
mod sample;

use alluvion_core::{Class, Doubt, Error, FileReport, OnError, Output, Result, Table};
use alluvion_tabular::grid::TableEvidence;
use alluvion_tabular::{Notes, RowSink};

use self::absent::Searched;
use self::corrections::Corrections;
use self::file::load;
use self::position::{Change, Entry, LoadedFiles};
use self::recognise::FileStatus;
use self::sample::Sample;
use crate::FileOptions;
use crate::client::StoredFile;
use crate::client::content::Content;
use crate::formats::sink::{Progress, RecordFilter, Sink, SinkContext};
use crate::formats::workbook::SheetUse;

const WAIT: &str = "run the sync again when its writer has finished";

/// One read of one table.
pub struct Run<'a> {
    pub table: &'a Table,
    pub options: &'a FileOptions,
    pub sheets: SheetUse,
    pub output: &'a mut dyn Output,
    pub loaded_files: LoadedFiles,
    pub evidence: TableEvidence,
    pub notes: Notes,
    pub report: FileReport,
    pub progress: Progress,
    pub filter: Option<&'a mut dyn RecordFilter>,
}

enum Step {
    /// Read this entry's file again, to restore keys that a corrected file no longer has.
    Fill(usize),
    Read(Result<FileStatus>),
}

fn steps(files: &[StoredFile], statuses: Vec<Result<FileStatus>>, fills: bool) -> Vec<(&StoredFile, Step)> {
    let mut steps = Vec::with_capacity(files.len());
    for (file, status) in files.iter().zip(statuses) {
        if fills && let Ok(FileStatus::Known(at, Change::None | Change::Grown)) = status {
            steps.push((file, Step::Fill(at)));
        }
        steps.push((file, Step::Read(status)));
    }
    steps
}

impl Run<'_> {
    /// Reads the files, and returns whether none of them was cut off.
    pub fn read(&mut self, files: &[StoredFile], searched: &Searched) -> Result<bool> {
        let mut statuses = recognise::files(self, files);
        self.note_changes(files, &mut statuses);
        let retired = searched.retired(files, &statuses, &mut self.loaded_files.entries)?;
        self.note_retired(&retired.entries);
        let mut corrections = Corrections::plan(self, &mut statuses, retired)?;
        let mut steps = steps(files, statuses, corrections.as_ref().is_some_and(|corrections| corrections.fills));
        if corrections.is_some() && self.options.oldest_first != Some(true) {
            // What is read again keeps its place in the order of arrival, ahead of all that is new.
            steps.sort_by_key(|(_, step)| match step {
                Step::Fill(at) | Step::Read(Ok(FileStatus::Known(at, Change::Other))) => *at,
                Step::Read(_) => usize::MAX,
            });
        }
        self.output.report_files(self.report.clone());

        self.progress.total = steps.iter().map(|(file, _)| file.size).sum();
        let mut are_whole = true;
        for (file, step) in steps {
            match step {
                Step::Fill(at) => {
                    let times = self.load_file(file)?.0.loaded_at;
                    corrections.iter_mut().for_each(|corrections| corrections.filled_at.extend(&times));
                    self.loaded_files.entries[at].loaded_at.extend(times);
                }
                Step::Read(Ok(FileStatus::Known(_, Change::None | Change::Emptied))) => {}
                Step::Read(status) => {
                    are_whole &= self.read_file(file, &status?, corrections.is_some())?;
                    // A correction commits together with all files that it may concern.
                    if file.can_reopen() && corrections.is_none() {
                        self.output.checkpoint(&|| self.loaded_files.position(&self.evidence))?;
                    }
                }
            }
            self.progress.before += file.size.unwrap_or(0);
            if self.progress.total.is_some() {
                self.output.progress(self.progress.before, self.progress.total);
            }
        }
        self.report.correction = corrections.map(|corrections| corrections.finish(self));
        self.output.report_files(self.report.clone());
        Ok(are_whole)
    }

    /// Loads all records. Returns the file's entry, and the place of its last record if that is cut off.
    pub fn load_file(&mut self, file: &StoredFile) -> Result<(Entry, Option<String>)> {
        self.load_sampled(file, None, None)
    }

    /// `grown` is the earlier entry of a file that has grown, whose records are skipped.
    fn load_sampled(
        &mut self,
        file: &StoredFile,
        grown: Option<&Entry>,
        sample: Option<&mut Sample>,
    ) -> Result<(Entry, Option<String>)> {
        let (options, last_write) = (self.options, file.last_write());
        let mut content = Content::open(file, options.compression, self.output.stop())?;
        grown.iter().for_each(|entry| content.hash_prefix(entry.fixed_size()));
        let context = SinkContext {
            output: &mut *self.output,
            table: self.table,
            options,
            evidence: &mut self.evidence,
            notes: &mut self.notes,
            sheets: &mut self.sheets,
            filter: sample
                .map(|sample| sample as &mut dyn RecordFilter)
                .or(self.filter.as_mut().map(|filter| &mut **filter as &mut dyn RecordFilter)),
            progress: self.progress,
        };
        let mut sink = Sink::new(context, file, grown.map_or(0, |entry| entry.records), content.meter());
        let loaded = load(options, &mut content, &mut sink);
        let is_written = file.last_write().is_some_and(|now| Some(now) != last_write);
        let entry =
            loaded.map_err(|error| if is_written && error.class == Class::Data { rewritten(file) } else { error })?;
        let cut_at = sink.unfinished_at.map(|line| sink.place(line));
        if grown.is_some_and(|earlier| !earlier.starts(&content)) {
            return Err(rewritten(file));
        }
        if is_written {
            self.check_written(file, &entry)?;
        }
        Ok((entry, cut_at))
    }

    /// Loads what is new in the file, and notes that in the list of loaded files. Returns whether the file is whole.
    fn read_file(&mut self, file: &StoredFile, status: &FileStatus, corrects: bool) -> Result<bool> {
        let (earlier, grown) = match *status {
            FileStatus::Known(at, Change::Grown) => (Some(at), Some(self.loaded_files.entries[at].clone())),
            FileStatus::Known(at, _) => (Some(at), None),
            _ => (None, None),
        };
        let sampled = earlier.map_or(&[][..], |at| &self.loaded_files.entries[at].sample);
        let mut sample = if grown.is_some() { Sample::continuing(sampled) } else { Sample::seeking(sampled) };
        // A merged table flags what a correction takes back, but here the rows would be gone.
        let is_sampled = self.table.mode.appends() && self.options.changed_files.is_none();
        let (mut entry, cut_at) = self.load_sampled(file, grown.as_ref(), is_sampled.then_some(&mut sample))?;
        if is_sampled && sample.lacks_earlier_records() {
            let message = format!("{} has changed, and has none of the records that it began with", file.shown);
            self.report.doubt = Some(Doubt::Unproven(corrections::doubt(message)));
        }
        entry.sample = sample.taken;
        if let Some(place) = &cut_at {
            let message = "the file ends in the middle of this record, so it counts as cut off and deletes nothing";
            let hint = "fetch it again, or wait until it is written";
            if corrects && earlier.is_some() && grown.is_none() {
                return Err(Error::data(message).hint(hint).within(place));
            }
            self.notes.add("cut off", &file.shown, place, format!("{message}; {hint}"));
        }
        if let Some(earlier) =
            earlier.map(|at| &self.loaded_files.entries[at]).filter(|_| self.table.mode.matches_by_key())
        {
            entry.arrived_at = if grown.is_some() { earlier.arrived_at } else { earlier.arrival() };
            entry.grown_at.extend(grown.iter().flat_map(|grown| grown.grown_at.iter().chain(&entry.loaded_at)));
        }
        // The row of a rejected record stays in a merged table, with its old load time.
        let keeps_rows =
            grown.is_some() || (corrects && self.table.mode.matches_by_key() && self.table.on_error == OnError::Reject);
        match earlier.map(|at| &self.loaded_files.entries[at]).filter(|earlier| keeps_rows && earlier.has_rows()) {
            Some(earlier) if earlier.loaded_at.is_empty() && grown.is_some() => entry.loaded_at.clear(),
            Some(earlier) => drop(entry.loaded_at.splice(0..0, earlier.loaded_at.iter().copied())),
            None => {}
        }
        if file.can_reopen() {
            self.loaded_files.record(earlier, entry);
        }
        Ok(cut_at.is_none())
    }

    /// Checks a file that was written to during the read. If it only grew, the records read are valid but may be
    /// incomplete.
    fn check_written(&mut self, file: &StoredFile, read: &Entry) -> Result<()> {
        let mut content = Content::open(file, self.options.compression, self.output.stop())?;
        if !read.read_start(&mut content).unwrap_or(false) {
            return Err(rewritten(file));
        }
        let message = format!(
            "{} is still being written, and the load would delete rows that may still be added to it",
            file.shown
        );
        self.report.doubt.get_or_insert(Doubt::StillWritten(Error::conflict(message).hint(WAIT)));
        Ok(())
    }
}

/// Not a transient error: on an immediate retry, the file could be half written and still look whole.
fn rewritten(file: &StoredFile) -> Error {
    Error::conflict(format!("{} was rewritten while it was being read", file.shown)).hint(WAIT)
}
