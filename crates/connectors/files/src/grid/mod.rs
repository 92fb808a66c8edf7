//! Makes a table of the rows of a CSV file or a sheet: finds the header, and decides which rows are data. The `writer` reads the
//! cells of those.

mod dates;
mod evidence;
mod header;
mod layout;
mod row;
mod spelling;
mod totals;
mod writer;

use alluvion_core::{Error, Naming, Result, Table, Type};

use crate::FileOptions;
use crate::options::setting;
use crate::sink::Sink;
pub use evidence::Readings;
use header::{Header, Likeness};
pub use layout::{header_at, is_table};
pub use row::{Fault, Row, Rows, UNSOLVED, Wanted};
use totals::{Totals, Verdict};
use writer::Writer;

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
pub type Again<'a> = &'a dyn Fn(Visit<'_>) -> Result<()>;

struct Grid<'a, 's> {
    writer: Writer<'a, 's>,
    header: &'a Header,
    skip_footer: Option<usize>,
    totals: Totals,
    /// A first row that is labelled as totals waits for the sums, with its place among the file's records.
    leading: Option<(Row, u64)>,
    is_first: bool,
}

pub fn read(
    rows: &mut dyn Rows,
    again: Option<Again<'_>>,
    style: Style,
    options: &FileOptions,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut rows = Wanted::new(rows, options);
    let mut sample = rows.sample(SAMPLE_ROWS)?;
    if sample.is_empty() {
        return Ok(());
    }
    let has_header = options.header != Some(false);
    let header = if has_header { Header::take(&mut sample, style, options, sink)? } else { Header::default() };
    let writer = Writer::new(sink, options, style, again, &header, &sample)?;
    let mut grid = Grid {
        writer,
        header: &header,
        skip_footer: options.skip_footer,
        totals: Totals::default(),
        leading: None,
        is_first: true,
    };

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
            "a quoted cell goes on after its closing quote",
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

/// Rows that are not data are never shown to the spellings.
fn may_be_data(header: &Header, row: &Row) -> bool {
    row.fault.is_none() && header.likeness(row) == Likeness::None
}

impl Grid<'_, '_> {
    fn add(&mut self, row: &Row, is_last: bool) -> Result<()> {
        let is_new = self.writer.sink.admit();
        let record = self.writer.sink.records;
        if is_new && row.empty_above > 0 {
            self.writer.empty_rows(row, record)?;
        }
        let likeness = if row.fault.is_none() { self.header.likeness(row) } else { Likeness::None };
        let verdict = match likeness {
            Likeness::None if row.fault.is_some() || self.writer.misfit(row).is_some() => {
                return if is_new { self.writer.write(row, record) } else { Ok(()) };
            }
            _ if likeness != Likeness::None || self.skip_footer == Some(0) => Verdict::Data,
            _ if std::mem::take(&mut self.is_first) && totals::is_labelled(row) && !is_last => {
                self.leading = is_new.then(|| (row.clone(), record));
                return Ok(());
            }
            _ => self.totals.judge(row, is_last),
        };
        match verdict {
            Verdict::Totals => self.totals.start_section(),
            _ if likeness == Likeness::None && self.skip_footer != Some(0) => self.totals.add(row),
            _ => {}
        }
        match likeness {
            _ if !is_new => Ok(()),
            Likeness::None => self.settle(row, record, verdict),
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

    fn settle(&mut self, row: &Row, record: u64, verdict: Verdict) -> Result<()> {
        let doubt = match verdict {
            Verdict::Totals => {
                return self.leave_out(row, "of totals; `skip_footer: 0` (--skip-footer 0) keeps every row");
            }
            // The user has said where the table ends.
            _ if self.skip_footer.is_some() && !totals::is_labelled(row) => return self.writer.write(row, record),
            Verdict::LikeTotals => "this looks like a row of totals, but nothing proves that it is",
            Verdict::LikeNote => "this looks like a note below the table",
            Verdict::Data => return self.writer.write(row, record),
        };
        let hint = format!(
            "to leave out the last rows, set `skip_footer` to their number, as in {}; if all rows are data, {}",
            setting("skip_footer", self.skip_footer.unwrap_or(0) + 1),
            setting("skip_footer", 0)
        );
        Err(Error::data(doubt).hint(hint).within(self.writer.sink.place(row.number)))
    }

    fn finish(mut self, footer: &[Row]) -> Result<()> {
        if let Some((row, record)) = self.leading.take() {
            let verdict = self.totals.judge(&row, false);
            self.settle(&row, record, verdict)?;
        }
        for row in footer {
            let is_row = row.fault.is_none() && self.writer.misfit(row).is_none();
            if is_row && self.totals.judge(row, true) == Verdict::Data {
                self.leave_out(
                    row,
                    "under `skip_footer` that looked like data; totals are left out without that option",
                )?;
            }
        }
        self.writer.finish()
    }
}
