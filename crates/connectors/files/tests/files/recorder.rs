//! Reads files in a scratch folder, and keeps each record as a line of text.

use std::fs;
use std::io::Write;

use alluvion_core::{
    Block, ByteSize, ColumnOptions, Error, Extracted, FileReport, Form, Output, Position, Records, Rejected, Result,
    Source, SourceTable, Stop, Table, TableOptions, Type,
};
use alluvion_files::{FileOptions, FileSource};
use arrow_array::RecordBatch;
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Default)]
pub struct Recorder {
    pub header: Vec<String>,
    /// JSON as it is. Cells between `|`: `∅` for null, `∅<marker>`, `'text'` where no type is inferred, `plain<spelling>`.
    pub rows: Vec<String>,
    pub numbers: Vec<u64>,
    pub batches: Vec<RecordBatch>,
    pub blocks: usize,
    pub bad: Vec<String>,
    pub warnings: Vec<String>,
    pub checkpoints: usize,
    pub progress: Option<(u64, Option<u64>)>,
    pub stop: Stop,
    pub report: FileReport,
    /// What another program does once the first block has been read.
    pub meanwhile: Option<Box<dyn FnOnce()>>,
    pub end: Option<Result<Extracted>>,
}

impl Output for Recorder {
    fn block(&mut self, block: Block) -> Result<()> {
        self.blocks += 1;
        self.meanwhile.take().into_iter().for_each(|write| write());
        match block.records {
            Records::Json(json) => {
                assert!(json.spans.len() <= Block::MAX_RECORDS);
                for (span, line) in json.spans {
                    self.rows.push(String::from_utf8_lossy(&json.bytes[span]).into_owned());
                    self.numbers.push(line);
                }
            }
            Records::Cells(cells) => {
                self.header = cells.header().to_vec();
                self.numbers.extend(cells.numbers());
                for row in 0..cells.numbers().len() {
                    let show = |column| match cells.get(row, column) {
                        None => "∅".to_owned(),
                        Some(cell) if cell.form == Form::Typed(Type::Text) => format!("'{}'", cell.text),
                        Some(cell) if cell.form == Form::Marker => format!("∅<{}>", cell.text),
                        Some(cell) if cell.spelling.is_some() => format!("{}<{}>", cell.text, cell.as_written()),
                        Some(cell) if cell.form == Form::String => format!("\"{}\"", cell.text),
                        Some(cell) => cell.text.to_owned(),
                    };
                    self.rows.push((0..self.header.len()).map(show).collect::<Vec<_>>().join("|"));
                }
            }
            Records::Arrow { batch, first_number } => {
                self.numbers.push(first_number);
                self.batches.push(batch);
            }
            Records::Typed { .. } => panic!("a file gave a database's rows"),
        }
        Ok(())
    }

    fn bad_record(&mut self, record: Rejected, _: Option<&str>) -> Result<()> {
        self.bad.push(format!("{}: {}", record.place, record.reason));
        Ok(())
    }

    fn checkpoint(&mut self, _: &dyn Fn() -> Position) -> Result<()> {
        self.checkpoints += 1;
        Ok(())
    }

    fn report_files(&mut self, report: FileReport) {
        self.report = report;
    }

    fn warn_on(&mut self, _: Option<String>, message: String) {
        self.warnings.push(message);
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        self.progress = Some((done, total));
    }

    fn stop(&self) -> &Stop {
        &self.stop
    }
}

impl Recorder {
    pub fn extracted(&self) -> &Extracted {
        self.end.as_ref().unwrap().as_ref().unwrap()
    }

    #[track_caller]
    pub fn error(&self) -> &Error {
        self.end.as_ref().unwrap().as_ref().unwrap_err()
    }

    /// The rows of a read that had no error, bad record or warning.
    #[track_caller]
    pub fn clean(&self) -> &[String] {
        self.extracted();
        assert_eq!((&self.bad, &self.warnings), (&vec![], &vec![]));
        &self.rows
    }

    /// The rows of a read that had just one warning, with all these parts.
    #[track_caller]
    pub fn warned(&self, parts: &[&str]) -> &[String] {
        self.extracted();
        let is_it = self.warnings.len() == 1 && parts.iter().all(|part| self.warnings[0].contains(part));
        assert!(is_it && self.bad.is_empty(), "{:?} {:?}", self.warnings, self.bad);
        &self.rows
    }

    #[track_caller]
    pub fn failed(&self, part: &str) {
        assert!(self.error().description().contains(part) && self.error().hint.is_some(), "{:?}", self.error());
    }
}

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn source(&self, location: &str, settings: Value) -> FileSource {
        FileSource::new(location, self.0.path(), options(settings)).unwrap()
    }

    /// Reads the location's first table.
    pub fn read(&self, location: &str, settings: Value, position: Option<&Position>) -> Recorder {
        let source = self.source(location, settings);
        match source.discover() {
            Ok(mut tables) => read_table(&source, tables.remove(0), position, Recorder::default()),
            Err(error) => Recorder { end: Some(Err(error)), ..Recorder::default() },
        }
    }
}

pub fn options(settings: Value) -> FileOptions {
    FileOptions { grid: serde_json::from_value(settings.clone()).unwrap(), ..serde_json::from_value(settings).unwrap() }
}

pub fn read_table(
    source: &FileSource,
    table: SourceTable,
    position: Option<&Position>,
    mut into: Recorder,
) -> Recorder {
    let limited = TableOptions { max_record_size: Some(ByteSize::mib(2)), ..TableOptions::default() };
    let table = Table { finds_load_times: true, ..Table::resolve(table, limited).unwrap() };
    into.end = Some(source.read(&table, position, &mut into));
    into
}

pub fn read_with(name: &str, content: impl AsRef<[u8]>, settings: Value) -> Recorder {
    Folder::new().write(name, content).read(name, settings, None)
}

/// Reads a CSV file whose column `v` has a declared type.
pub fn read_declared(content: &str, ty: Type) -> Recorder {
    let (folder, mut into) = (Folder::new(), Recorder::default());
    let source = folder.write("t.csv", content).source("t.csv", json!({}));
    let mut table = Table::resolve(source.discover().unwrap().remove(0), TableOptions::default()).unwrap();
    table.columns.insert("v".into(), ColumnOptions { ty: Some(ty), ..ColumnOptions::default() });
    into.end = Some(source.read(&table, None, &mut into));
    into
}

pub fn read(name: &str, content: impl AsRef<[u8]>) -> Recorder {
    read_with(name, content, json!({}))
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}
