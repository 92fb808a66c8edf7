//! CSV and TSV: text becomes rows here, and the grid makes a table of them.

mod dialect;
mod parser;

use alluvion_core::Result;

use self::parser::Parser;
use super::content::Content;
use super::grid::{self, Row, Rows, Style, Visit};
use super::sink::Sink;
use super::text::Text;
use crate::FileOptions;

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

pub fn read(mut text: Text<'_>, options: &FileOptions, sink: &mut Sink<'_>) -> Result<()> {
    let file = sink.file;
    let (head, is_whole) = text.head()?;
    let (dialect, skip_lines) = dialect::detect(head, is_whole, options.format_of(file), options)?;
    let (limit, stop) = (sink.max_record_size(), sink.output.stop().clone());
    let parser = || Parser::new(dialect, skip_lines, limit);
    let again = |visit: Visit<'_>| {
        let mut content = Content::open(file, options.compression, &stop)?;
        let text = Text::new(&mut content, &file.shown, options.text_encoding()?);
        visit(&mut Lines { text, parser: parser(), chunk: Vec::new(), at: 0 })
    };
    let mut lines = Lines { text, parser: parser(), chunk: Vec::new(), at: 0 };
    let style = Style::Delimited(dialect.delimiter);
    grid::read(&mut lines, if file.can_reopen() { Some(&again) } else { None }, style, options, sink)?;
    sink.unfinished_at = sink.unfinished_at.or(lines.parser.unclosed_at);
    Ok(())
}
