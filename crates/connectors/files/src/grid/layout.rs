//! Where the table is among the first rows: what lies above its header, and which rows only look like data.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::Form;

use super::row::Row;
use super::{dates, numbers};

/// How far down the header is looked for.
const MAX_TITLE_ROWS: usize = 50;

/// Whether a cell is a number, a date or a truth value.
fn is_value(row: &Row, at: usize) -> bool {
    let text = row.text(at).trim();
    row.form(at) == Some(Form::Number) || numbers::parse(text).is_some() || dates::is_date(text) || is_boolean(text)
}

pub fn is_boolean(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

/// Whether a cell could name a column, as a year can.
fn is_name(row: &Row, at: usize) -> bool {
    !is_value(row, at) || row.text(at).trim().parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
}

/// The columns in which these rows hold values and no text.
fn value_columns(rows: &[Row]) -> Vec<usize> {
    let mut columns = BTreeMap::new();
    for row in rows.iter().take(20) {
        row.filled().for_each(|at| *columns.entry(at).or_insert(true) &= is_value(row, at));
    }
    columns.into_iter().filter_map(|(at, are_values)| are_values.then_some(at)).collect()
}

/// Whether the first row has only names, and one of them stands above a column of values.
pub fn heads_values(rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else { return false };
    first.filled().all(|at| is_name(first, at))
        && value_columns(below).into_iter().any(|at| first.is_filled(at) && !is_value(first, at))
}

fn is_marked(row: &Row) -> bool {
    row.text(0).starts_with('#') || row.text(0).starts_with("//")
}

/// The header's index. All rows above it must be plainly titles or comments; in doubt it is the first row.
/// `is_ragged` says that rows end at their last value, as in a sheet.
pub fn header_at(rows: &[Row], is_ragged: bool) -> usize {
    let rows = &rows[..rows.len().min(2 * MAX_TITLE_ROWS)];
    let body: Vec<&Row> = rows.iter().skip_while(|row| is_marked(row)).collect();
    let body = if body.is_empty() { rows.iter().collect() } else { body };
    let commonest =
        body.iter().map(|row| row.len()).max_by_key(|len| (body.iter().filter(|row| row.len() == *len).count(), *len));
    let width = commonest.unwrap_or(0);
    let fits = |row: &Row| is_ragged || row.len() == width;
    let used = body.iter().filter(|row| fits(row)).flat_map(|row| row.filled()).collect::<BTreeSet<_>>().len();

    // `#,name` and `# id,name` are headers, unless a plainer one follows.
    let is_comment = |at: usize| {
        let row = &rows[at];
        let is_lone = used > 1 && row.filled().count() == 1 && row.text(0).trim() != "#";
        let is_misshapen = (is_lone || !fits(row)) && row.extent() != width.max(2);
        let header_follows =
            || (at..rows.len()).find(|next| !is_marked(&rows[*next])).is_some_and(|next| heads_values(&rows[next..]));
        is_marked(row) && (is_misshapen || row.text(0).contains(": ") || header_follows())
    };
    let is_full = |at: usize| {
        let filled = rows[at].filled().count();
        (fits(&rows[at]) || filled == used) && filled * 2 > used && !is_comment(at)
    };
    let Some(at) = (0..rows.len().min(MAX_TITLE_ROWS)).find(|at| is_full(*at)) else { return 0 };
    let header = &rows[at];
    let is_title = |row: &Row| {
        let (filled, names) = (row.filled().count(), header.filled().count());
        let is_set_apart = rows[at - 1].number + 1 < header.number;
        let is_small = filled * 2 <= names;
        let stands_alone = (filled == 1 && row.filled().next() <= header.filled().next()) || !fits(row);
        let is_confirmed = used > 2 || fits(row) || heads_values(&rows[at..]);
        (is_set_apart && filled < names && (is_small || !fits(row))) || (is_small && stands_alone && is_confirmed)
    };
    let has_names = header.filled().all(|column| is_name(header, column));
    if (0..at).all(|above| is_comment(above) || (has_names && is_title(&rows[above]))) {
        return at;
    }
    (0..at).take_while(|above| is_comment(*above)).count()
}

/// Whether the rows, from the header on, are a table rather than a few notes.
pub fn is_table(rows: &[Row]) -> bool {
    rows.iter().filter(|row| row.filled().count() > 1).count() > 1 || heads_values(rows)
}

/// Whether the header has values where the rows below it have.
pub fn header_looks_like_data(rows: &[Row]) -> bool {
    let Some((header, below)) = rows.split_first() else { return false };
    let columns = if below.is_empty() { header.filled().collect() } else { value_columns(below) };
    !columns.is_empty() && columns.into_iter().all(|at| !is_name(header, at))
}

pub fn is_totals(row: &Row) -> bool {
    const WORDS: [&str; 9] =
        ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totaal", "totale"];
    let label = row.filled().next().map_or("", |at| row.text(at)).trim().trim_end_matches(':');
    WORDS.iter().any(|word| label.eq_ignore_ascii_case(word))
}
