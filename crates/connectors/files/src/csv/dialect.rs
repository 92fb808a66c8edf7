//! Works out a file's delimiter and quoting, by trying each on its first rows.

use alluvion_core::Result;

use super::parser::{Dialect, Parser};
use crate::grid::{self, Fault, Row};
use crate::{FileOptions, Format};

const SAMPLE_ROWS: usize = 200;

/// The dialect, and how many lines at the top are not rows. `is_whole` says that `head` is the whole text.
pub fn detect(head: &[u8], is_whole: bool, named: Option<Format>, options: &FileOptions) -> Result<(Dialect, u64)> {
    let declared = declared_delimiter(head);
    let skip_lines = (options.skip_rows.unwrap_or(0) as u64).max(declared.is_some().into());
    let sample = |dialect| sample(head, is_whole, dialect, skip_lines);
    let (quote, escape) = (options.quote_byte()?, options.escape_byte()?);
    let usual = if named == Some(Format::Tsv) { b'\t' } else { b',' };
    let delimiters = options.delimiter_byte()?.or(declared).map_or(vec![usual, b'\t', b';', b',', b'|'], |it| vec![it]);

    let mut best = None;
    for delimiter in delimiters {
        let mut dialect = Dialect { delimiter, quote: quote.unwrap_or(Some(b'"')), escape: None, is_spaced: true };
        dialect.escape = escape.flatten().filter(|escape| Some(*escape) != dialect.quote);
        // Each of these is taken only where it explains all the quotes that the standard does not.
        if sample(dialect).iter().any(has_quote_fault) {
            let backslash = escape.is_none().then_some(Dialect { escape: Some(b'\\'), ..dialect });
            let has_stray = || sample(dialect).iter().any(|row| row.fault == Some(Fault::StrayQuote));
            let literal =
                (quote.is_none() && delimiter == b'\t' && has_stray()).then_some(Dialect { quote: None, ..dialect });
            let mut others = backslash.into_iter().chain(literal);
            dialect = others.find(|other| !sample(*other).iter().any(has_quote_fault)).unwrap_or(dialect);
        }
        let score = score(&sample(dialect), delimiter == usual, options);
        if best.is_none_or(|(_, most)| score > most) {
            best = Some((dialect, score));
        }
    }
    let fallback = Dialect { delimiter: usual, quote: Some(b'"'), escape: None, is_spaced: false };
    let mut dialect = best.map_or(fallback, |(dialect, _)| dialect);
    dialect.is_spaced =
        is_spaced(&sample(dialect), &sample(Dialect { is_spaced: false, ..dialect }), dialect.delimiter)
            || (options.trim == Some(true) && dialect.delimiter != b' ');
    Ok((dialect, skip_lines))
}

/// Excel's first line `sep=;`.
fn declared_delimiter(head: &[u8]) -> Option<u8> {
    let line = head.split(|byte| matches!(byte, b'\n' | b'\r')).next()?;
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    match line.split_at_checked(4)? {
        (key, [delimiter, rest @ ..]) if key.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|it| it == delimiter) => {
            Some(*delimiter)
        }
        _ => None,
    }
}

fn sample(mut head: &[u8], is_whole: bool, dialect: Dialect, skip_lines: u64) -> Vec<Row> {
    let (mut parser, mut rows, mut row) = (Parser::new(dialect, skip_lines, usize::MAX), Vec::new(), Row::default());
    while rows.len() < SAMPLE_ROWS && (parser.feed(&mut head, &mut row) || (is_whole && parser.finish(&mut row))) {
        if !row.is_blank() {
            rows.push(std::mem::take(&mut row));
        }
    }
    rows
}

fn has_quote_fault(row: &Row) -> bool {
    matches!(row.fault, Some(Fault::StrayQuote | Fault::UnclosedQuote))
}

/// How well a delimiter explains the rows; the greatest wins.
fn score(rows: &[Row], is_usual: bool, options: &FileOptions) -> (usize, bool, usize) {
    let start = if options.skip_rows.is_some() { 0 } else { grid::header_at(rows, false) };
    let rows = &rows[start..];
    let width = rows.first().map_or(0, Row::len);
    // A delimiter that the header lacks is only a character in the values.
    if width < 2 || rows.first().is_some_and(has_quote_fault) {
        return (0, false, 0);
    }
    let fits = |row: &&Row| !has_quote_fault(row) && row.len() >= rows[0].extent() && row.extent() <= width;
    let fitting = rows.iter().filter(fits).count();
    let is_split = rows.len() == 1 || rows[1..].iter().any(|row| row.len() > 1);
    // In `a;1,5` under `name;price, net`, both marks split evenly, but only one leaves no other delimiter behind.
    let is_clean = !rows.iter().all(|row| (0..row.len()).any(|at| row.text(at).contains([';', '\t'])));
    if is_usual || is_split { (fitting, is_clean, width) } else { (0, false, 0) }
}

/// Whether every delimiter has a space after it, as in `id, name`.
fn is_spaced(with: &[Row], without: &[Row], delimiter: u8) -> bool {
    let start = grid::header_at(with, false);
    let pairs = || with.iter().zip(without).skip(start);
    // People leave the space out before a quote, where many readers would trip over it.
    let needed_quotes = |text: &str| text.contains([char::from(delimiter), '"', '\n']);
    let is_padded =
        |row: &Row| (1..row.extent()).all(|at| row.text(at).starts_with(' ') || needed_quotes(row.text(at)));
    // Where a quoted cell hides a delimiter, the two readings differ, which itself shows that the space is there.
    pairs().next().is_some_and(|(_, header)| header.len() > 1 && header.text(1).starts_with(' '))
        && pairs()
            .all(|(with, without)| is_padded(without) || with.len() != without.len() || with.number != without.number)
}
