//! Reads one file: tells its format, and calls that format's reader.

use alluvion_core::{Context, Error, Result};
use alluvion_tabular::{RowSink, Text, csv};

use super::position::Entry;
use super::recognise;
use crate::client::content::Content;
use crate::client::whole::Whole;
use crate::formats::sink::Sink;
use crate::formats::{arrow, json, parquet, pickle, workbook};
use crate::{FileOptions, Format, kind};

/// Gives the records to the sink, and what has been read as an entry.
pub fn load(options: &FileOptions, content: &mut Content, sink: &mut Sink<'_>) -> Result<Entry> {
    let file = sink.file;
    let named = options.format_of(file);
    let magic = content.peek(10).within(|| sink.place(1))?;
    let is_python = magic.starts_with(pickle::CHUNK_START) && file.is_program();
    match if is_python { Family::Streams } else { family(magic, named).within(|| &file.shown)? } {
        Family::Parquet => parquet::read(&Whole::new(file, content)?, sink)?,
        Family::ArrowFile => arrow::read_file(&Whole::new(file, content)?, sink)?,
        Family::Streams => read_streams(content, sink)?,
        Family::Workbook => workbook::read(&Whole::new(file, content)?, options, sink)?,
        Family::Text => {
            let mut text = Text::new(content, &file.shown, options.grid.text_encoding()?);
            let is_json = match named {
                Some(format) => matches!(format, Format::Json | Format::Jsonl),
                None => options.records.is_some() || json::is_json(text.head()?.0),
            };
            if is_json {
                json::read(text, named, options.records.as_deref(), sink)?;
            } else {
                read_csv(text, options, sink)?;
            }
        }
    }
    Ok(Entry {
        size: content.size(),
        sha256: content.sha256(),
        records: sink.records,
        loaded_at: std::mem::take(&mut sink.load_times),
        has_partitions: !sink.partitions.is_empty(),
        cut_off: sink.is_cut_off,
        closer: if sink.is_array { Entry::closer_in(content.tail()) } else { String::new() },
        sheet: sink.sheet.as_deref().map(workbook::sheet_key),
        default_sheet: sink.sheet.is_some() && file.sheet.is_none(),
        array: recognise::array_of(file, options).cloned(),
        ..Entry::unread(file)
    })
}

/// Arrow streams, each with a schema of its own. The Python package puts chunks of records among them.
fn read_streams(content: &mut Content, sink: &mut Sink<'_>) -> Result<()> {
    let file = sink.file;
    sink.count_rows(None);
    loop {
        match content.peek(pickle::CHUNK_START.len()).within(|| &file.shown)? {
            [] => return Ok(()),
            [0xff, ..] => arrow::read_stream(content, sink)?,
            pickle::CHUNK_START if file.is_program() => pickle::read_chunk(content, sink)?,
            _ => {
                let error = Error::data("something else follows the Arrow stream").within(&file.shown);
                return Err(error.hint("a program has to print its messages on standard error"));
            }
        }
    }
}

fn read_csv(text: Text<'_>, options: &FileOptions, sink: &mut Sink<'_>) -> Result<()> {
    let (file, stop, mut grid) = (sink.file, sink.output.stop().clone(), options.grid.clone());
    // What Alluvion has written is a header and then rows, whatever those look like.
    if kind::is_our_part(&file.name) {
        grid.header.get_or_insert(true);
        grid.header_rows.get_or_insert(1);
        grid.skip_rows.get_or_insert(0);
        grid.skip_footer.get_or_insert(0);
    }
    let reopen: csv::Reopen<'_> = &|visit| {
        let mut content = Content::open(file, options.compression, &stop)?;
        visit(Text::new(&mut content, &file.shown, grid.text_encoding()?))
    };
    csv::read(text, file.can_reopen().then_some(reopen), options.format_of(file) == Some(Format::Tsv), &grid, sink)
}

enum Family {
    Parquet,
    ArrowFile,
    Streams,
    Workbook,
    Text,
}

/// The file's first bytes take precedence over its name.
fn family(magic: &[u8], named: Option<Format>) -> Result<Family> {
    let refuse = |what: &str, hint: &str| Err(Error::data(format!("this is {what}")).hint(hint));
    match magic {
        [b'P', b'A', b'R', b'1', 0x15 | 0x00, ..] => Ok(Family::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => Ok(Family::ArrowFile),
        [0xff, 0xff, 0xff, 0xff, ..] => Ok(Family::Streams),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => Ok(Family::Workbook),
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [4, 0x22, 0x4d, 0x18, ..] => {
            refuse("compressed with xz, bzip2 or lz4", "decompress it first; gzip and zstd are read directly")
        }
        [0x1f, 0x8b, ..] => refuse("still gzip data", "decompress it once, or leave out `compression` (--compression)"),
        _ if magic.starts_with(b"SQLite for") => refuse("a database", "to read it, put sqlite:// in front of its path"),
        _ if magic.starts_with(b"%PDF-") || magic.starts_with(b"Obj\x01") => {
            refuse("not a format that can be read", "use JSON, JSON Lines, CSV, TSV, Parquet, Arrow or a workbook")
        }
        _ if named == Some(Format::Parquet) => Ok(Family::Parquet),
        [] if named == Some(Format::Arrow) => refuse("empty, and so not Arrow", "fetch or export it again"),
        _ if named == Some(Format::Arrow) => refuse(
            "not Arrow IPC, whatever its name says",
            "write Feather in version 2; for another format, set `format` (--format)",
        ),
        _ if named.is_some_and(Format::is_workbook) => refuse(
            "not a workbook, whatever its name says",
            "if it is text, set `format: csv` (--format csv); if it is a web page, save it from a spreadsheet program",
        ),
        _ => Ok(Family::Text),
    }
}
