//! CSV and TSV: text becomes rows here, and the grid makes a table of them.

mod dialect;
mod parser;

use alluvion_core::Result;

use self::parser::Parser;
use crate::grid::{self, Row, Rows, Style, Visit};
use crate::{GridOptions, RowSink, Text};

struct Lines<'a> {
    text: Text<'a>,
    parser: Parser,
    chunk: Vec<u8>,
    at: usize,
}

impl Rows for Lines<'_> {
    fn next(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            let mut rest = &self.chunk[self.at..];
            let is_complete = self.parser.feed(&mut rest, row);
            self.at = self.chunk.len() - rest.len();
            if is_complete {
                return Ok(true);
            }
            self.chunk.clear();
            self.at = 0;
            if !self.text.fill(&mut self.chunk)? {
                return Ok(self.parser.finish(row));
            }
        }
    }
}

/// Opens the same text once more, from the top.
pub type Reopen<'a> = &'a dyn Fn(&mut dyn FnMut(Text<'_>) -> Result<()>) -> Result<()>;

/// `is_tsv` says that the file's name or content type implies tabs.
pub fn read(
    mut text: Text<'_>,
    reopen: Option<Reopen<'_>>,
    is_tsv: bool,
    options: &GridOptions,
    sink: &mut dyn RowSink<'_>,
) -> Result<()> {
    let (head, is_whole) = text.head()?;
    let (dialect, skip_lines) = dialect::detect(head, is_whole, is_tsv, options)?;
    let limit = sink.max_record_size();
    let parser = || Parser::new(dialect, skip_lines, limit);
    let again = reopen.map(|reopen| {
        move |visit: Visit<'_>| {
            reopen(&mut |text| visit(&mut Lines { text, parser: parser(), chunk: Vec::new(), at: 0 }))
        }
    });
    let mut lines = Lines { text, parser: parser(), chunk: Vec::new(), at: 0 };
    let again = again.as_ref().map(|again| again as grid::Reopen<'_>);
    grid::read(&mut lines, again, Style::Delimited(dialect.delimiter), options, sink)?;
    lines.parser.unclosed_at.into_iter().for_each(|number| sink.unfinished(number));
    Ok(())
}
