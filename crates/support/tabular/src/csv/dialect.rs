//! Works out a file's delimiter and quoting, by trying each on its first rows.

use alluvion_core::Result;

use super::parser::{Dialect, Parser};
use crate::GridOptions;
use crate::grid::{self, Fault, Row};

const SAMPLE_ROWS: usize = 200;

/// The dialect, and how many lines at the top are not rows. `is_whole` says that `head` is the whole text.
pub fn detect(head: &[u8], is_whole: bool, is_tsv: bool, options: &GridOptions) -> Result<(Dialect, u64)> {
    let declared = declared_delimiter(head);
    let skip_lines = (options.skip_rows.unwrap_or(0) as u64).max(declared.is_some().into());
    let first = |most, dialect| sample(head, is_whole, dialect, skip_lines, most);
    let sample = |dialect| first(SAMPLE_ROWS, dialect);
    let (quote, escape) = (options.quote_byte()?, options.escape_byte()?);
    let usual = if is_tsv { b'\t' } else { b',' };
    let delimiters = options.delimiter_byte()?.or(declared).map_or(vec![usual, b'\t', b';', b',', b'|'], |it| vec![it]);

    let is_dump = escape == Some(Some(b'\\'));
    let standard =
        Dialect { delimiter: usual, quote: Some(b'"'), escape: None, is_dump, doubts_quotes: false, is_spaced: true };

    let mut best = None;
    for delimiter in delimiters {
        let mut dialect = Dialect { delimiter, quote: quote.unwrap_or(standard.quote), ..standard };
        dialect.escape = escape.flatten().filter(|escape| Some(*escape) != dialect.quote);
        // A backslash is taken only where it explains all the quotes that the standard does not.
        let backslash = Dialect { escape: Some(b'\\'), ..dialect };
        if escape.is_none()
            && sample(dialect).iter().any(has_quote_fault)
            && !sample(backslash).iter().any(has_quote_fault)
        {
            dialect = backslash;
        }
        // Many programs that write tabs never quote.
        if quote.is_none() && delimiter == b'\t' {
            let literal = Dialect { quote: None, ..dialect };
            let is_text = || are_quotes_text(&first(usize::MAX, dialect), &first(usize::MAX, literal), is_whole);
            let is_literal = (is_dump && !shows_quoting(head)) || (head.contains(&b'"') && is_text());
            dialect = if is_literal { literal } else { Dialect { doubts_quotes: true, ..dialect } };
        }
        let score = score(&sample(dialect), delimiter == usual, options);
        if best.is_none_or(|(_, most)| score > most) {
            best = Some((dialect, score));
        }
    }
    let mut dialect = best.map_or(standard, |(dialect, _)| dialect);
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

fn sample(mut head: &[u8], is_whole: bool, dialect: Dialect, skip_lines: u64, most: usize) -> Vec<Row> {
    let (mut parser, mut rows, mut row) = (Parser::new(dialect, skip_lines, usize::MAX), Vec::new(), Row::default());
    while rows.len() < most && (parser.feed(&mut head, &mut row) || (is_whole && parser.finish(&mut row))) {
        if !row.is_blank() {
            rows.push(std::mem::take(&mut row));
        }
    }
    rows
}

fn has_quote_fault(row: &Row) -> bool {
    matches!(row.fault, Some(Fault::StrayQuote | Fault::UnclosedQuote))
}

/// Whether a dump quotes its cells, as COPY never does: it starts with a quote, or escapes one.
fn shows_quoting(head: &[u8]) -> bool {
    let is_escaped = |at: usize| head[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    head.starts_with(b"\"") || memchr::memchr_iter(b'"', head).any(is_escaped)
}

/// Compares the rows that the same text gives with and without quoting.
fn are_quotes_text(quoted: &[Row], literal: &[Row], is_whole: bool) -> bool {
    let is_even = |rows: &[Row]| {
        let rows = &rows[grid::header_at(rows, false)..];
        rows.iter().all(|row| row.fault.is_none() && row.len() == rows[0].len() && row.len() > 1)
    };
    // A quote that is open where the text ends may just be cut off.
    let is_cut_off = quoted.len() == literal.len() && literal.last().is_some_and(|row| row.ends_file);
    let swallows_rows = literal.len() > quoted.len() + usize::from(!is_whole);
    quoted.iter().any(|row| row.fault == Some(Fault::StrayQuote))
        || (is_even(literal) && (swallows_rows || (!is_even(quoted) && !is_cut_off)))
}

/// How well a delimiter explains the rows; the greatest wins.
fn score(rows: &[Row], is_usual: bool, options: &GridOptions) -> (usize, bool, usize) {
    let start = if options.skip_rows.is_some() { 0 } else { grid::header_at(rows, options.ragged == Some(true)) };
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
