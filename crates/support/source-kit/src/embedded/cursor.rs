//! Reads the rows of a [`Window`] that are not in its [ledger](crate::Ledger).

use alluvion_core::{Error, Lookback, Result, quote_text};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::read::Reader;
use super::{Column, Ordering};
use crate::{
    Activity, COMMIT_WAIT_SECONDS, CursorKind, CursorValue, CursorValues, LedgerBookmark, NewRows, Part, RowDigests,
    RowKey, Side, Visit, Window, WindowRows, appends_by_key, cursor_restarted, digest, look_backs,
};

/// Stored in the destination, so its format must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    rows: LedgerBookmark,
    definition: Vec<Column>,
    /// The digest of the row with the greatest cursor value. See [`super::Session::holder_of`].
    holder: Option<u64>,
}

struct Cursor<'c, 'r> {
    reader: &'c mut Reader<'r>,
    /// The key columns and the loaded columns. A change in any other column does not make a row new.
    definition: Vec<Column>,
    orderings: Vec<Ordering>,
    now: Timestamp,
    /// The conditions for the rows in the earlier window, beyond its greatest values, and in the next window.
    conditions: [String; 3],
    /// Extra expressions to select: the row's [`Side`], its key, its content, and, if columns were added, its content
    /// in the earlier columns. All but the side are null outside the two windows.
    extras: Vec<String>,
}

/// Returns the next bookmark, and whether the whole table was read.
pub fn read_new(reader: &mut Reader<'_>, earlier: Option<Bookmark>) -> Result<(Bookmark, bool)> {
    let table = reader.table;
    let orderings = table.cursor.iter().map(|field| reader.ordering(field, "cursor")).collect::<Result<Vec<_>>>()?;
    let labels: Vec<String> =
        orderings.iter().zip(&table.cursor).map(|(ordering, name)| ordering.kind.label(name)).collect();
    let counts = |column: &&Column| !table.never_needs(&column.name) || table.source.key.contains(&column.name);
    let definition: Vec<Column> = reader.columns.iter().filter(counts).cloned().collect();
    let resume_from = table.resume_from.as_deref().filter(|_| reader.output.takes_over());
    let (conditions, extras) = Default::default();
    let mut cursor =
        Cursor { reader, definition: definition.clone(), orderings, now: Timestamp::now(), conditions, extras };

    let earlier_columns = earlier.as_ref().map_or(&definition, |earlier| &earlier.definition).clone();
    let earlier = earlier.map(|earlier| cursor.usable(earlier, &labels)).transpose()?.flatten();
    let is_whole = earlier.is_none() && resume_from.is_none();
    let first = || LedgerBookmark::new(Window::first(labels.clone(), resume_from));
    let (mut window, ledger) = earlier.unwrap_or_else(first).into_parts(table);
    window.columns = labels;
    let seconds = cursor.now.as_second();
    let next =
        window.next(Activity { complete_at: seconds - 1, read_at: seconds + 1, open: Vec::new() }, &mut cursor)?;
    let was_inside = if is_whole { "false".to_owned() } else { cursor.inside(&window, ledger.lookback(table))? };
    let mut new_rows = NewRows::new(table, ledger, None);
    new_rows.compares_contents = earlier_columns.iter().all(|column| definition.contains(column));
    let fewer = Some(&earlier_columns).filter(|columns| new_rows.compares_contents && **columns != definition);
    cursor.prepare(was_inside, &window, &next, fewer)?;
    if is_whole {
        cursor.visit("true", &mut |side, digests| {
            new_rows.note(side, digests);
            true
        })?;
    } else {
        new_rows.load_new(&mut cursor, true, false)?;
    }
    let (holder, mut rows) = (cursor.holder(&next)?, LedgerBookmark::new(next));
    rows.ledger = Some(new_rows.finish(reader.output));
    Ok((Bookmark { rows, definition, holder }, is_whole))
}

/// The SQL literal for a bookmark or a user-written bound.
pub fn literal(ordering: &Ordering, text: &str) -> Result<String> {
    match ordering.kind {
        CursorKind::Number if text.parse().is_ok_and(f64::is_finite) => Ok(text.to_owned()),
        CursorKind::Time if CursorValue::new(text, None).time().is_some() => Ok((ordering.value)(quote_text(text))),
        CursorKind::Other => Ok((ordering.value)(quote_text(text))),
        _ => Err(Error::config(format!("`{text}` does not suit the column's values"))),
    }
}

impl Cursor<'_, '_> {
    /// Returns the earlier bookmark if the read can continue from it, or None if the whole table must be read.
    fn usable(&mut self, earlier: Bookmark, labels: &[String]) -> Result<Option<LedgerBookmark>> {
        let Bookmark { rows: earlier, definition, holder } = earlier;
        let (table, Window { columns, high, .. }) = (self.reader.table, &earlier.window);
        let has_same_columns = definition == self.definition;
        // A column that had no values may have been labelled with the wrong kind.
        let is_same = |at: usize| high[at].is_none() || columns[at] == labels[at];
        if columns.len() != labels.len() || high.len() != labels.len() || !(0..labels.len()).all(is_same) {
            return Window::give_up(table, self.reader.output).map(|()| None);
        }
        let is_reused =
            has_same_columns && holder.zip(self.holder(&earlier.window)?).is_some_and(|(then, now)| then != now);
        if is_reused && !table.replay_is_safe() {
            let message =
                "the last row has changed, or was deleted and its id given to a new one; append cannot tell which";
            return Err(Error::data(message)
                .hint("set `mode: merge`, or take a time as the cursor; then run once with --full-refresh"));
        }
        let has_restarted = is_reused || self.has_gone_down(high)?;
        if !table.replay_is_safe() {
            return if has_restarted && appends_by_key(table) { Err(cursor_restarted()) } else { Ok(Some(earlier)) };
        }
        let reason = if has_restarted { "the cursor may have gone back" } else { "the table's columns have changed" };
        if has_restarted || !has_same_columns {
            self.reader.output.warn(format!("every row is read again, because {reason}"));
            return Ok(None);
        }
        Ok(Some(earlier))
    }

    /// Whether the cursor is a single numeric column whose maximum is now below the bookmark.
    fn has_gone_down(&mut self, high: &[Option<String>]) -> Result<bool> {
        let ([ordering @ Ordering { kind: CursorKind::Number, .. }], [Some(high)]) = (&self.orderings[..], high) else {
            return Ok(false);
        };
        let (from, column, high) = (self.reader.from, &ordering.expression, literal(ordering, high)?);
        // Append cannot read the table again. If the auto-increment counter has reached the bookmark, the last rows
        // were merely deleted, so it continues.
        let counter =
            if self.reader.table.replay_is_safe() { None } else { self.reader.session.counter(from, column)? };
        let counter = counter.as_deref().unwrap_or("NULL");
        let sql = format!(
            "SELECT 'yes' WHERE (SELECT max({column}) FROM {from}) < {high} AND ({counter} >= {high}) IS NOT TRUE"
        );
        Ok(self.reader.session.value(&sql)?.is_some())
    }

    fn holder(&mut self, window: &Window) -> Result<Option<u64>> {
        let ([column], [Some(high)]) = (self.orderings.as_slice(), window.high.as_slice()) else { return Ok(None) };
        self.reader.session.holder_of(self.reader.from, &column.expression, &literal(column, high)?, &self.definition)
    }

    fn expressions(&self) -> Vec<String> {
        self.orderings.iter().map(|ordering| ordering.expression.clone()).collect()
    }

    fn inside(&self, window: &Window, lookback: Option<Lookback>) -> Result<String> {
        let sizes = look_backs(lookback, self.orderings.iter().map(|ordering| ordering.kind))?;
        window.sql(&self.expressions(), |at, floor| match (sizes[at], &self.orderings[at]) {
            (None, ordering) => literal(ordering, floor),
            (Some(size), ordering) if ordering.kind == CursorKind::Number => {
                Ok(format!("{} - {size}", literal(ordering, floor)?))
            }
            (Some(_), ordering) => literal(ordering, &CursorValue::new(floor, None).lowered(lookback)?.text),
        })
    }

    fn prepare(&mut self, was_inside: String, then: &Window, next: &Window, fewer: Option<&Vec<Column>>) -> Result<()> {
        let Reader { table, session, .. } = &*self.reader;
        let ahead =
            |window: &Window| window.sql_ahead(&self.expressions(), |at, high| literal(&self.orderings[at], high));
        let is_inside = self.inside(next, table.lookback)?;
        let key =
            self.reader.columns_of(if table.source.key.is_empty() { &table.cursor } else { &table.source.key })?;
        let text = |columns: &Vec<Column>| {
            format!("CASE WHEN {is_inside} OR {was_inside} THEN {} END", session.exact_text(columns))
        };
        let side = format!("CAST({} AS TEXT)", Side::sql(&is_inside, &ahead(next)?));
        let was_ahead = ahead(then)?;
        self.extras = [side, text(&key), text(&self.definition)].into_iter().chain(fewer.map(text)).collect();
        self.conditions = [was_inside, was_ahead, is_inside];
        Ok(())
    }

    fn visit(&mut self, condition: &str, visit: Visit<'_>) -> Result<()> {
        let is_unique = self.reader.table.source.key.len() == 1;
        self.reader.scan(condition, &self.extras, &mut |texts| {
            let text = |at: usize| texts[at].unwrap_or_default();
            visit(text(0).parse().ok().and_then(Side::from_sql), &|| {
                let [content, earlier] = [2, texts.len() - 1].map(|at| digest(text(at).as_bytes()));
                let serial = text(1).parse().ok().filter(|_| is_unique);
                RowDigests::new(content, earlier, serial.map_or(RowKey::Other(text(1).as_bytes()), RowKey::Serial))
            })
        })
    }

    /// The greatest value of cursor column `at`, but at least `from`. Times after `until` are ignored.
    fn last(&mut self, at: usize, from: Option<&str>, until: Timestamp) -> Result<Option<String>> {
        let ordering @ Ordering { kind, expression, .. } = &self.orderings[at];
        let (least, most) = match kind {
            // Timestamps of nanoseconds reach back to 1678.
            CursorKind::Time => ("1700-01-01".to_owned(), until.strftime("%F %T%.6f").to_string()),
            CursorKind::Number => ("-1e308".to_owned(), "1e308".to_owned()),
            CursorKind::Other => Default::default(),
        };
        let bound = |sign: &str, text: &str| match text {
            "" => Ok("true".to_owned()),
            _ => literal(ordering, text).map(|value| format!("{expression} {sign} {value}")),
        };
        let (lower, upper) = (bound(">=", from.unwrap_or(&least))?, bound("<=", &most)?);
        let sql = format!("SELECT CAST(max({expression}) AS TEXT) FROM {} WHERE {lower} AND {upper}", self.reader.from);
        Ok(self.reader.session.value(&sql)?.or(from.map(str::to_owned)))
    }
}

impl CursorValues for Cursor<'_, '_> {
    fn greatest(&mut self, at: usize, from: Option<&str>) -> Result<Option<String>> {
        self.last(at, from, self.now)
    }

    fn final_below(&mut self, at: usize, from: Option<&str>, high: &str) -> Result<Option<String>> {
        let time = CursorValue::new(high, None).time().filter(|_| self.orderings[at].kind == CursorKind::Time);
        match time.and_then(|time| time.checked_sub(SignedDuration::from_secs(COMMIT_WAIT_SECONDS)).ok()) {
            Some(until) => self.last(at, from, until),
            None => Ok(from.map(str::to_owned)),
        }
    }
}

impl WindowRows for Cursor<'_, '_> {
    fn scan(&mut self, part: Part, visit: Visit<'_>) -> Result<()> {
        let [was_inside, was_ahead, is_inside] = &self.conditions;
        self.visit(&part.sql(was_inside, was_ahead, is_inside), visit)
    }

    /// No checksum: reading a local file's rows is about as fast as computing one.
    fn checksum(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
}
