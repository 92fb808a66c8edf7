//! The rows that name a table's columns. Where it is unclear whether a row is header or data, the table fails.

use alluvion_core::{Result, Type};

use super::row::Row;
use super::{Style, declared_type, describe, layout};
use crate::{GridOptions, RowSink, setting};

/// How many rows below a one-row header are checked for being part of it.
const MOST_SUSPECTS: usize = 3;

#[derive(Default)]
pub struct Header {
    /// None if the file has no header.
    rows: Vec<Row>,
    /// The title rows above the header, which a report may repeat on each page.
    titles: Vec<Row>,
    /// A name for each column, which may be empty.
    pub names: Row,
    /// A row that equals a header of one cell may be data, unless the column has values.
    can_repeat: bool,
}

/// How a row relates to the header.
#[derive(PartialEq, Eq)]
pub enum Likeness {
    None,
    Same,
    Reordered,
}

fn name(row: &Row, at: usize) -> &str {
    row.text(at).trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

impl Header {
    /// Removes the header, and what is above it, from the first rows.
    pub fn take(
        sample: &mut Vec<Row>,
        style: Style,
        options: &GridOptions,
        sink: &mut dyn RowSink<'_>,
    ) -> Result<Self> {
        let count = options.header_rows.unwrap_or(1);
        let mut at = 0;
        if options.skip_rows.is_none() {
            at = layout::header_at(sample, style == Style::Sheet || options.ragged == Some(true));
            // A header's upper row may be so sparse that it has passed for a title.
            let of_names = sample[at..].iter().take(count).take_while(|row| layout::has_only_names(row)).count();
            at = at.saturating_sub(count - of_names.max(1));
        }
        let number = sample[at].number;
        if at > 0 {
            let (first, last) = (sample[0].number, sample[at - 1].number);
            let skipped = if first == last { format!("row {first}") } else { format!("rows {first} to {last}") };
            let (agree, refuse) = (setting("skip_rows", number - 1), setting("skip_rows", first - 1));
            let found = format!("taken as the header, and {skipped} skipped as a title or comment");
            let message = format!("{found}; confirm that with {agree}, or start at the top with {refuse}");
            sink.note("title", Some(number), message);
        }
        let titles = sample.drain(..at).collect();
        if count > sample.len() {
            return Err(sink.fault(
                number,
                &format!("the file has fewer rows than `header_rows` ({count})"),
                "lower it",
            ));
        }
        if let Some((fault, number)) = sample.iter().take(count).find_map(|row| Some((row.fault?, row.number))) {
            let (reason, hint) = describe(fault);
            return Err(sink.fault(number, &format!("in the header, {reason}"), hint));
        }
        let is_confirmed = options.header.is_some() || options.header_rows.is_some();
        if let Some(column) = layout::value_in_header(sample).filter(|_| !is_confirmed) {
            let message = format!("this should be the header, but column {} looks like data", column + 1);
            let (none, own) = (setting("header", false), setting("header", true));
            let hint = format!(
                "if the file has no header, set {none}; if this is one, {own}; if it comes later, `skip_rows` (--skip-rows)"
            );
            return Err(sink.fault(number, &message, &hint));
        }
        let rows: Vec<Row> = sample.drain(..count).collect();
        let mut header = Self { names: join(&rows), rows, titles, can_repeat: true };
        let data: Vec<Row> =
            sample.iter().filter(|row| header.likeness(row) == Likeness::None).take(30).cloned().collect();
        header.can_repeat =
            header.names.len() > 1 || layout::named_value_columns(&header.names, &data).next().is_some();
        if options.header_rows.is_none() && !data.first().is_some_and(|first| layout::is_like_data(first, sample)) {
            header.refuse_further_rows(&data, sink)?;
        }
        Ok(header)
    }

    fn refuse_further_rows(&self, rows: &[Row], sink: &dyn RowSink<'_>) -> Result<()> {
        let is_open = |at: usize| declared_type(sink.table(), name(&self.names, at)) != Some(Type::Text);
        let ends_header = |count: &usize| {
            let (last, below) = (&rows[count - 1], &rows[*count..]);
            let named = layout::named_value_columns(last, below).filter(|at| is_open(*at)).count();
            let has_enough_rows = below.len() + 1 >= 2 * count;
            named > 1 || (has_enough_rows && (named > 0 || layout::completes_header(&self.names, &rows[count - 1..])))
        };
        let suspects =
            rows.iter().take(MOST_SUSPECTS).take_while(|row| row.fault.is_none() && layout::has_only_names(row));
        let Some(count) = (1..=suspects.count()).find(ends_header) else { return Ok(()) };
        let hint = format!(
            "to join it into the columns' names, set {}; if it is data, {}; if the header starts here, {}",
            setting("header_rows", count + 1),
            setting("header_rows", 1),
            setting("skip_rows", rows[count - 1].number - 1)
        );
        Err(sink.fault(rows[count - 1].number, "this looks like units or a further header row", &hint))
    }

    pub fn last_number(&self) -> u64 {
        self.rows.last().map_or(0, |row| row.number)
    }

    /// Compares a row with the header, which concatenated files repeat.
    pub fn likeness(&self, row: &Row) -> Likeness {
        let is_same = |header: &Row| {
            (0..header.len().max(row.len()))
                .all(|at| name(row, at).trim_matches('"').eq_ignore_ascii_case(name(header, at)))
        };
        let has_all = |of: &Row, within: &Row| {
            of.filled().all(|at| within.filled().any(|other| name(within, other) == name(of, at)))
        };
        match self.rows.first().filter(|_| self.can_repeat) {
            Some(_) if self.rows.iter().chain(&self.titles).any(is_same) => Likeness::Same,
            Some(first) if row.len() == first.len() && has_all(row, first) && has_all(first, row) => {
                Likeness::Reordered
            }
            _ => Likeness::None,
        }
    }
}

/// A cell of an upper row also stands above the empty ones to its right, as a merged cell does.
fn join(rows: &[Row]) -> Row {
    let (mut names, width) = (Row::default(), rows.iter().map(Row::len).max().unwrap_or(0));
    for at in 0..width {
        let mut parts: Vec<&str> = Vec::new();
        for (depth, row) in rows.iter().enumerate() {
            let spreads = rows[depth + 1..].iter().any(|lower| lower.is_filled(at));
            // It spreads only from a column that has a lower name too, and no further than the cells above it do.
            let start = (0..=at).rev().find(|left| rows[..=depth].iter().any(|upper| upper.is_filled(*left)));
            let is_group = |start: &usize| spreads && rows[depth + 1..].iter().any(|lower| lower.is_filled(*start));
            parts.push(name(row, start.filter(is_group).unwrap_or(at)));
        }
        parts.retain(|part| !part.is_empty());
        parts.dedup();
        names.push(None, &parts.join(" "));
    }
    names
}
