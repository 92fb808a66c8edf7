//! Where the table is among the first rows: what lies above its header, and which rows name its columns.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::{Form, is_null_marker, numeral};

use super::dates;
use super::row::Row;

/// How far down the header is looked for.
const MAX_TITLE_ROWS: usize = 50;

/// What a cell looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Empty,
    Text,
    Number,
    Date,
    Boolean,
    /// An address, a long id or digits with a leading zero: text that names no column.
    Code,
}

impl Kind {
    pub fn of(row: &Row, at: usize) -> Self {
        let text = row.text(at).trim();
        let is_id = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_uuid = text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let is_address = text.contains("://") || text.split_once('@').is_some_and(|(_, host)| host.contains('.'));
        match row.form(at) {
            _ if is_null_marker(text) => Self::Empty,
            Some(Form::Number) => Self::Number,
            _ if row.is_unsolved(at) || numeral::parse_amount(text).is_some() => Self::Number,
            _ if dates::is_date(text) => Self::Date,
            _ if is_boolean(text) => Self::Boolean,
            _ if is_id || is_uuid || (is_address && !text.contains(' ')) => Self::Code,
            _ => Self::Text,
        }
    }

    fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Date | Self::Boolean)
    }
}

pub fn is_boolean(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

fn is_year(row: &Row, at: usize) -> bool {
    row.text(at).trim().parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
}

/// Whether each cell could name a column, as a year can.
pub fn has_only_names(row: &Row) -> bool {
    row.filled().all(|at| !Kind::of(row, at).is_value() || is_year(row, at))
}

/// The columns in which these rows hold no text, with the kind of their first value.
fn value_columns(rows: &[Row]) -> BTreeMap<usize, Kind> {
    let mut columns = BTreeMap::new();
    for row in rows.iter().filter(|row| row.fault.is_none()).take(20) {
        for (at, kind) in row.filled().map(|at| (at, Kind::of(row, at))).filter(|(_, kind)| *kind != Kind::Empty) {
            let known = columns.entry(at).or_insert(kind);
            if !(known.is_value() && kind.is_value()) && *known != kind {
                *known = Kind::Text;
            }
        }
    }
    columns.retain(|_, kind| *kind != Kind::Text);
    columns
}

/// Whether the first row has only names, and one of them stands above a column of values.
pub fn heads_values(rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else { return false };
    has_only_names(first) && named_value_columns(first, below).next().is_some()
}

pub fn named_value_columns<'a>(names: &'a Row, below: &[Row]) -> impl Iterator<Item = usize> + use<'a> {
    let columns = value_columns(below).into_iter();
    columns.filter(|(at, kind)| kind.is_value() && Kind::of(names, *at) == Kind::Text).map(|(at, _)| at)
}

/// Whether the first row has only names or years, leaves out what the header says of a column, and stands above values.
pub fn completes_header(header: &Row, rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else { return false };
    let is_open = |at: usize| !header.is_filled(at) || (at > 0 && header.text(at) == header.text(at - 1));
    let is_left_out = |at: usize| !first.is_filled(at) || first.text(at) == header.text(at);
    has_only_names(first)
        && header.filled().any(is_left_out)
        && value_columns(below).into_keys().any(|at| is_open(at) && is_year(first, at))
}

fn has_comment_sign(row: &Row) -> bool {
    row.text(0).starts_with('#') || row.text(0).starts_with("//")
}

/// Whether it is like `Account:,1234`, perhaps several times over.
fn has_labels(row: &Row) -> bool {
    let ends: Vec<bool> = row.filled().map(|at| row.text(at).trim_end().ends_with([':', '：'])).collect();
    !ends.is_empty() && ends.chunks(2).all(|pair| pair == [true, false])
}

/// The header's index. All rows above it must be plainly titles, comments or labels with their values; in doubt it is the first row.
/// `is_ragged` says that rows end at their last value, as in a sheet.
pub fn header_at(rows: &[Row], is_ragged: bool) -> usize {
    let rows = &rows[..rows.len().min(2 * MAX_TITLE_ROWS)];
    let body: Vec<&Row> = rows.iter().skip_while(|row| has_comment_sign(row)).collect();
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
        let header_follows = || {
            (at..rows.len())
                .find(|next| !has_comment_sign(&rows[*next]))
                .is_some_and(|next| heads_values(&rows[next..]))
        };
        has_comment_sign(row) && (is_misshapen || row.text(0).contains(": ") || header_follows())
    };
    let is_full = |at: usize| {
        let filled = rows[at].filled().count();
        (fits(&rows[at]) || filled == used) && filled * 2 > used && !is_comment(at)
    };
    let follows_labels = |at: &usize| {
        let (above, names) = (&rows[..*at], rows[*at].filled().count());
        let is_set_apart = above[at - 1].last_number + 1 < rows[*at].number;
        // A header's upper row stands over other columns than the lower one, or apart.
        let is_padded = |row: &Row| names > 2 && rows[*at].filled().take(2).eq(row.filled());
        let is_apart = |row: &Row| {
            (is_set_apart || !fits(row) || is_padded(row)) && row.filled().count() == 2 && heads_values(&rows[*at..])
        };
        let is_pair = |row: &Row| has_labels(row) || is_apart(row);
        (is_full(*at) && names > 1 && has_only_names(&rows[*at]) && !has_labels(&rows[*at]))
            && above.iter().any(is_pair)
            && (0..*at).all(|row| is_pair(&above[row]) || is_comment(row) || above[row].filled().count() == 1)
    };
    if let Some(at) = (1..rows.len().min(MAX_TITLE_ROWS)).find(follows_labels) {
        return at;
    }
    let Some(at) = (0..rows.len().min(MAX_TITLE_ROWS)).find(|at| is_full(*at)) else { return 0 };
    let header = &rows[at];
    let is_title = |row: &Row| {
        let (filled, names) = (row.filled().count(), header.filled().count());
        let is_set_apart = rows[at - 1].number + 1 < header.number;
        let is_small = filled * 2 <= names;
        let stands_alone = (filled == 1 && row.filled().next() <= header.filled().next()) || !fits(row);
        let is_phrase = row.filled().skip(1).all(|at| row.text(at).starts_with(' '));
        let is_confirmed = (used > 2 && is_phrase) || fits(row) || heads_values(&rows[at..]);
        (is_set_apart && filled < names && (is_small || !fits(row))) || (is_small && stands_alone && is_confirmed)
    };
    let has_names = has_only_names(header);
    if (0..at).all(|above| is_comment(above) || (has_names && is_title(&rows[above]))) {
        return at;
    }
    (0..at).take_while(|above| is_comment(*above)).count()
}

/// What a sheet holds.
pub enum Shape {
    Empty,
    /// A table, possibly with only a header.
    Table,
    /// One column of short texts.
    List,
    Notes,
}

pub fn shape(sample: &[Row]) -> Shape {
    let rows = &sample[header_at(sample, true)..];
    let wide = rows.iter().filter(|row| row.filled().count() > 1 && !has_labels(row)).count();
    let is_short =
        |row: &Row| row.filled().all(|at| row.text(at).split(' ').count() <= 4 && !row.text(at).ends_with(['.', ':']));
    match rows {
        [] => Shape::Empty,
        [header] if sample.len() == 1 && wide == 1 && has_only_names(header) => Shape::Table,
        _ if wide > 1 || heads_values(rows) => Shape::Table,
        [first, _, _, ..] if rows.iter().all(|row| row.filled().eq(first.filled()) && is_short(row)) => Shape::List,
        _ => Shape::Notes,
    }
}

/// Whether the first row has only numbers, and lacks the first cell, which all others have.
pub fn is_unnamed_first(rows: &[Row]) -> bool {
    let Some((first, others)) = rows.split_first() else { return false };
    !first.is_filled(0)
        && first.filled().all(|at| Kind::of(first, at) == Kind::Number)
        && others.iter().all(|row| row.is_filled(0))
}

/// Whether its first cell recurs below, or is built like one there, as `A1` is like `A2`. A name or a unit does neither.
pub fn is_like_data(row: &Row, below: &[Row]) -> bool {
    let pattern = |row: &Row| Vec::from_iter(row.text(0).chars().map(|c| if c.is_ascii_digit() { '0' } else { c }));
    let mut others = below.iter().filter(|other| row.filled().any(|at| other.text(at) != row.text(at)));
    matches!(Kind::of(row, 0), Kind::Text | Kind::Code) && others.any(|other| pattern(other) == pattern(row))
}

/// A cell which shows that the first row is like those below it, unless another shows that it names them.
pub fn value_in_header(rows: &[Row]) -> Option<usize> {
    let (header, below) = rows.split_first()?;
    let years = header.filled().filter(|at| is_year(header, *at)).count();
    let is_value = |at: &usize| !matches!(Kind::of(header, *at), Kind::Text | Kind::Empty);
    if below.is_empty() {
        return header.filled().find(|at| is_value(at) && !is_year(header, *at));
    }
    let columns = value_columns(below);
    let names_it = |(at, kind): (&usize, &Kind)| match Kind::of(header, *at) {
        Kind::Empty => false,
        Kind::Number if years > 1 && is_year(header, *at) => !is_year(&below[0], *at),
        Kind::Code | Kind::Number if matches!(kind, Kind::Code | Kind::Number) => false,
        own => own != *kind,
    };
    let is_other =
        |row: &&Row| header.filled().any(|at| row.text(at).trim_start_matches('\u{feff}') != header.text(at));
    let recurs = |at: &usize| {
        Kind::of(header, *at) == Kind::Text
            && below.iter().filter(is_other).filter(|row| row.text(*at) == header.text(*at)).count() > 1
    };
    // A first column may lack its name, and so may one beside the table.
    let is_missing = |at: &usize| {
        let is_within = header.filled().next() < Some(*at) && *at < header.extent();
        Kind::of(header, *at) == Kind::Empty && (header.is_filled(*at) || is_within)
    };
    let value =
        columns.keys().copied().find(|at| is_value(at) || is_missing(at)).or_else(|| header.filled().find(recurs));
    value.filter(|_| !columns.iter().any(names_it))
}
