//! Makes a table of the rows of a CSV file or a sheet: finds the header, and decides which rows are data. The `writer` reads the
//! cells of those.

mod dates;
mod evidence;
mod header;
mod layout;
mod row;
mod spelling;
mod sums;
mod totals;
mod writer;

use alluvion_core::{Error, Naming, Result, Table, Type};

pub use self::dates::is_date;
pub use self::evidence::TableEvidence;
use self::header::{Header, Likeness};
pub use self::layout::{Shape, header_at, shape};
pub use self::row::{Fault, FilteredRows, Row, Rows, UNSOLVED};
use self::totals::{Totals, Verdict};
use self::writer::Writer;
use crate::{GridOptions, RowSink, setting};

const SAMPLE_ROWS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Every row has all its cells, between these delimiters.
    Delimited(u8),
    /// A row ends at its last value.
    Sheet,
}

pub type Visit<'a> = &'a mut dyn FnMut(&mut dyn Rows) -> Result<()>;
/// Opens the same rows once more, from the top.
pub type Reopen<'a> = &'a dyn Fn(Visit<'_>) -> Result<()>;

struct Grid<'a, 's> {
    writer: Writer<'a, 's>,
    header: &'a Header,
    skip_footer: Option<usize>,
    totals: Totals,
    /// The number of the first data row, if it may be a row of totals.
    suspect: Option<u64>,
    /// That first row, held back until the sums are known, with its index among the file's records.
    leading: Option<(Row, u64)>,
}

pub fn read(
    rows: &mut dyn Rows,
    again: Option<Reopen<'_>>,
    style: Style,
    options: &GridOptions,
    sink: &mut dyn RowSink<'_>,
) -> Result<()> {
    let mut rows = FilteredRows::new(rows, options);
    let mut sample = rows.sample(SAMPLE_ROWS)?;
    if sample.is_empty() {
        let message = "`skip_footer` leaves no row, not even a header";
        return rows.held.front().map_or(Ok(()), |row| Err(sink.fault(row.number, message, "lower it")));
    }
    let (has_header, has_key) = (options.header != Some(false), !sink.table().key.is_empty());
    let header = if has_header { Header::take(&mut sample, style, options, sink)? } else { Header::default() };
    let writer = Writer::new(sink, options, style, again, &header, &sample)?;
    // A first row without a label is not held back in a table with a key: it would then overwrite a later row with its key.
    let is_suspect = |first: &&Row| totals::starts_with_word(first) || (!has_key && layout::is_unnamed_first(&sample));
    let suspect = sample.first().filter(is_suspect).map(|first| first.number);
    let (skip_footer, totals) = (options.skip_footer, Totals::default());
    let mut grid = Grid { writer, header: &header, skip_footer, totals, suspect, leading: None };

    let mut waiting = sample.pop();
    sample.iter().try_for_each(|row| grid.add(row, false))?;
    let mut next = Row::default();
    while let Some(row) = &mut waiting {
        // A row that is too large is refused before the rest of it is read.
        let is_broken = row.fault.is_some();
        if is_broken {
            grid.add(row, false)?;
        }
        let has_next = rows.next(&mut next);
        if !is_broken {
            grid.add(row, matches!(has_next, Ok(false)))?;
        }
        if has_next? { std::mem::swap(row, &mut next) } else { waiting = None }
    }
    grid.finish(rows.held.make_contiguous())
}

fn describe(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::TooLarge => ("the row is larger than `max_record_size`", "check for an unclosed quote, or raise it"),
        Fault::UnclosedQuote => (
            "a quote is opened and never closed, which takes in the rest of the file",
            "close it; if quotes are plain text in this file, set `quote: none` (--quote none)",
        ),
        Fault::StrayQuote => (
            "a quoted cell continues after its closing quote",
            "double each quote inside a cell, or set `escape` (--escape) or `quote: none` (--quote none)",
        ),
        Fault::JoinedRows => (
            "a quoted cell takes in what look like further rows",
            "if quotes are plain text in this file, set `quote: none` (--quote none), and else `quote: '\"'`",
        ),
    }
}

/// The config may name "Order ID" as `order_id`.
fn declared_type(table: &Table, name: &str) -> Option<Type> {
    let alike = || table.columns.iter().find(|(own, _)| Naming::Snake.apply(own) == Naming::Snake.apply(name));
    table.columns.get(name).or_else(|| Some(alike()?.1))?.ty
}

/// Only rows that may be data count as evidence of a column's spelling.
fn may_be_data(header: &Header, row: &Row) -> bool {
    row.fault.is_none() && header.likeness(row) == Likeness::None
}

impl Grid<'_, '_> {
    fn add(&mut self, row: &Row, is_last: bool) -> Result<()> {
        let (record, is_new) = self.writer.sink.count_record();
        if is_new && row.empty_above > 0 {
            self.writer.empty_rows(row, record)?;
        }
        let likeness = if row.fault.is_none() { self.header.likeness(row) } else { Likeness::None };
        let verdict = match likeness {
            Likeness::None if row.fault.is_some() || self.writer.misfit(row).is_some() => {
                return if is_new { self.writer.write(row, record) } else { Ok(()) };
            }
            _ if likeness != Likeness::None || self.skip_footer == Some(0) => Verdict::Data,
            _ if self.suspect == Some(row.number) && !is_last => {
                self.leading = is_new.then(|| (row.clone(), record));
                return Ok(());
            }
            _ => self.totals.judge(row, is_last),
        };
        if likeness == Likeness::None && self.skip_footer != Some(0) {
            // A row that an earlier job has loaded counts as data, not as a note.
            self.totals.add(row, if is_new || verdict == Verdict::Totals { verdict } else { Verdict::Data });
        }
        match likeness {
            _ if !is_new => Ok(()),
            Likeness::None => self.take_row(row, record, verdict, is_last),
            Likeness::Same => self.leave_out(row, "that repeated the header"),
            Likeness::Reordered => Err(Error::data("the header comes again, with its columns in another order")
                .hint("load the files that were joined here as separate files")
                .within(self.writer.sink.place(row.number))),
        }
    }

    /// `what` follows "left out 3 rows".
    fn leave_out(&mut self, row: &Row, what: &str) -> Result<()> {
        self.writer.sink.left_out(what, row.number, 1);
        Ok(())
    }

    fn take_row(&mut self, row: &Row, record: u64, verdict: Verdict, is_last: bool) -> Result<()> {
        // The user has said where the table ends.
        let is_confirmed = is_last && self.skip_footer.is_some() && !totals::is_labelled(row);
        match verdict {
            Verdict::Totals => self.leave_out(row, "of totals; `skip_footer: 0` (--skip-footer 0) keeps every row"),
            Verdict::LikeTotals if !is_confirmed => {
                Err(self.doubt("a row of totals, but nothing proves that it is", row.number, 1, is_last))
            }
            _ => self.writer.write(row, record),
        }
    }

    /// The error for `rows` doubtful rows, starting at row `number`.
    fn doubt(&self, likeness: &str, number: u64, rows: usize, are_last: bool) -> Error {
        let (all, more) = (setting("skip_footer", 0), setting("skip_footer", self.skip_footer.unwrap_or(0) + rows));
        let hint = match are_last {
            true => format!(
                "to leave out the last rows, set `skip_footer` to their number, as in {more}; if all rows are data, {all}"
            ),
            false => format!(
                "{all} loads every row that `where` (--where) does not leave out; to leave out the last rows, set `skip_footer` to their number"
            ),
        };
        self.writer.sink.fault(number, &format!("this looks like {likeness}"), &hint)
    }

    fn finish(mut self, footer: &[Row]) -> Result<()> {
        if let Some((number, rows)) = self.totals.notes {
            return Err(self.doubt("a note below the table", number, rows, true));
        }
        if let Some((row, record)) = self.leading.take() {
            let verdict = self.totals.judge(&row, false);
            self.take_row(&row, record, verdict, false)?;
        }
        for row in footer {
            let is_row = row.fault.is_none() && self.writer.misfit(row).is_none();
            let verdict = if is_row { self.totals.judge(row, true) } else { Verdict::LikeNote };
            self.totals.add(row, verdict);
            if matches!(verdict, Verdict::Data | Verdict::LikeSubtotal) {
                let what = "under `skip_footer` that looked like data; totals are left out without that option";
                self.leave_out(row, what)?;
            }
        }
        self.writer.finish()
    }
}
