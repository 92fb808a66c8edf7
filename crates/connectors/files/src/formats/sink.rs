//! Gives one file's records to the engine: counts them, leaves out those that were loaded before, and reports progress.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use alluvion_core::{AddedValue, Block, FromFile, LoadTime, Output, Records, Rejected, Result, Stop, Table};
use alluvion_tabular::grid::TableEvidence;
use alluvion_tabular::{Notes, RowSink};
use arrow_array::RecordBatch;
use jiff::Timestamp;

use super::workbook::SheetUse;
use crate::client::StoredFile;
use crate::{FileOptions, partitions};

/// The names are PipelineWise's.
const SOURCE_COLUMNS: [&str; 3] = ["_sdc_source_bucket", "_sdc_source_file", "_sdc_source_lineno"];

/// Looks at the records on their way to the engine, and gives those that are wanted.
pub trait RecordFilter {
    fn apply(&mut self, records: Records) -> Result<Records>;
}

/// How far the read of a table's files has come, in bytes as they are stored.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The size of the files before the one that is being read.
    pub before: u64,
    pub total: Option<u64>,
}

/// What the read of a table lends to the sink of each of its files.
pub struct SinkContext<'a> {
    pub output: &'a mut dyn Output,
    pub table: &'a Table,
    pub options: &'a FileOptions,
    pub evidence: &'a mut TableEvidence,
    pub notes: &'a mut Notes,
    pub sheets: &'a mut SheetUse,
    pub filter: Option<&'a mut dyn RecordFilter>,
    pub progress: Progress,
}

pub struct Sink<'a> {
    pub output: &'a mut dyn Output,
    pub table: &'a Table,
    evidence: &'a mut TableEvidence,
    notes: &'a mut Notes,
    pub sheets: &'a mut SheetUse,
    filter: Option<&'a mut dyn RecordFilter>,
    has_source_columns: bool,
    /// The fields of the file's folders.
    pub partitions: Vec<(String, AddedValue)>,
    /// The load times given to this file's rows.
    pub load_times: Vec<LoadTime>,
    /// The sheet that is read, in a workbook.
    pub sheet: Option<String>,
    pub file: &'a StoredFile,
    /// The file, or the file and its sheet.
    pub shown: String,
    /// What a record's number counts: `orders.csv line`.
    place: Arc<str>,
    loaded_before: u64,
    /// Records so far, bad ones and those loaded before included.
    pub records: u64,
    /// Whether the file ends within a record, which then is not counted: its writer may yet finish it.
    pub is_cut_off: bool,
    /// The line of a last record that is plainly unfinished, and not just bad: more records may be missing.
    pub unfinished_at: Option<u64>,
    /// Whether the records are the elements of a JSON array that is the whole file.
    pub is_array: bool,
    progress: Progress,
    /// How many of this file's bytes have been read.
    meter: Rc<Cell<u64>>,
}

impl<'a> Sink<'a> {
    /// `loaded` is how many of the file's records the table already has.
    pub fn new(context: SinkContext<'a>, file: &'a StoredFile, loaded: u64, meter: Rc<Cell<u64>>) -> Self {
        let SinkContext { output, table, options, evidence, notes, sheets, filter, progress } = context;
        let has_partitions = options.partitions != Some(false);
        Self {
            output,
            table,
            evidence,
            notes,
            sheets,
            filter,
            has_source_columns: options.source_columns == Some(true),
            partitions: if has_partitions { partitions::fields(&file.shown) } else { Vec::new() },
            load_times: Vec::new(),
            sheet: None,
            file,
            shown: file.shown.clone(),
            place: format!("{} line", file.shown).into(),
            loaded_before: loaded,
            records: 0,
            is_cut_off: false,
            unfinished_at: None,
            is_array: false,
            progress,
            meter,
        }
    }

    /// Numbers the records as rows, not as lines.
    pub fn count_rows(&mut self, sheet: Option<&str>) {
        self.sheet = sheet.map(str::to_owned);
        if let Some(sheet) = sheet {
            self.shown = format!("{} sheet {sheet:?}", self.file.shown);
        }
        self.place = format!("{} row", self.shown).into();
    }

    /// A load time that no other file has. It advances in growing steps, so that even a large file gets only a few.
    fn load_time(&mut self) -> LoadTime {
        const LEAST_STEP: i64 = 1000;
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let now = Timestamp::now().as_microsecond();
        match (self.load_times.first(), self.load_times.last()) {
            (Some(first), Some(last)) if now - last < LEAST_STEP.max((last - first) / 4) => *last,
            _ => {
                NEXT.fetch_max(now, Ordering::SeqCst);
                let time = NEXT.fetch_add(1, Ordering::SeqCst);
                self.load_times.push(time);
                time
            }
        }
    }

    /// Passes on the next rows, skipping those that the table already has.
    pub fn batch(&mut self, batch: RecordBatch) -> Result<()> {
        let (rows, before) = (batch.num_rows(), self.records);
        let loaded = (self.loaded_before.saturating_sub(before) as usize).min(rows);
        self.records += rows as u64;
        if loaded == rows && rows > 0 {
            return Ok(());
        }
        let first_number = before + loaded as u64 + 1;
        self.block(Records::Arrow { batch: batch.slice(loaded, rows - loaded), first_number }, first_number)
    }

    /// For a reader that does not stream the file's bytes.
    pub fn set_bytes_read(&mut self, bytes: u64) {
        self.meter.set(bytes);
    }
}

impl<'a> RowSink<'a> for Sink<'a> {
    fn table(&self) -> &'a Table {
        self.table
    }

    fn stop(&self) -> &Stop {
        self.output.stop()
    }

    fn evidence(&mut self) -> &mut TableEvidence {
        self.evidence
    }

    fn shown(&self) -> &str {
        &self.shown
    }

    fn place(&self, number: u64) -> String {
        format!("{} {number}", self.place)
    }

    fn source_columns(&self) -> &'static [&'static str] {
        if self.has_source_columns { &SOURCE_COLUMNS } else { &[] }
    }

    fn count_record(&mut self) -> (u64, bool) {
        self.records += 1;
        (self.records, self.records > self.loaded_before)
    }

    fn cut_off(&mut self) {
        self.records = self.records.saturating_sub(1);
        self.is_cut_off = true;
    }

    fn unfinished(&mut self, number: u64) {
        self.unfinished_at.get_or_insert(number);
    }

    fn block(&mut self, mut records: Records, first_record: u64) -> Result<()> {
        if let Some(filter) = &mut self.filter {
            records = filter.apply(records)?;
        }
        let mut fields = self.partitions.clone();
        if self.has_source_columns {
            let ((bucket, key), has_header) = (self.file.bucket_and_key(), matches!(records, Records::Cells(_)));
            let values = [
                AddedValue::Text(bucket.map(str::to_owned)),
                AddedValue::Text(Some(key.to_owned())),
                AddedValue::Counter(first_record.cast_signed() + i64::from(has_header)),
            ];
            fields.extend(SOURCE_COLUMNS.map(str::to_owned).into_iter().zip(values));
        }
        let file =
            FromFile { name: self.file.shown.clone(), sheet: self.sheet.clone(), loaded_at: self.load_time(), fields };
        let file = self.table.source.is_files().then_some(file);
        self.output.block(Block { file, ..Block::new(Arc::clone(&self.place), records) })?;
        self.output.progress(self.progress.before + self.meter.get(), self.progress.total);
        Ok(())
    }

    fn reject(&mut self, record: Rejected, hint: &str) -> Result<()> {
        self.output.bad_record(record, Some(hint))
    }

    fn note(&mut self, topic: &str, number: Option<u64>, message: String) {
        let place = number.map_or_else(|| self.shown.clone(), |number| self.place(number));
        self.notes.add(topic, &self.file.shown, &place, message);
    }

    fn left_out(&mut self, what: &str, number: u64, rows: u64) {
        self.notes.left_out(what, &self.file.shown, || format!("{} {number}", self.place), rows);
    }
}
